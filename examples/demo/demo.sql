\pset footer off
SELECT body AS question FROM question;

\echo 'Similarity alone puts a four-month-old therapy note above a crisis from 90 minutes ago:'
\echo
\set ECHO queries
SELECT round((1 - (embedding <=> (SELECT embedding FROM question)))::numeric, 2) AS sim,
       date_trunc('minute', now() - ts) AS age, note_type, left(body, 52) AS note
FROM notes ORDER BY embedding <=> (SELECT embedding FROM question) LIMIT 3;
\set ECHO none

\echo 'With a half-life for each type, the crisis leads and the durable protocol keeps its place:'
\echo
\set ECHO queries
INSERT INTO decay_half_lives (note_type, half_life_hours)
VALUES ('acute_event', 6), ('sleep_log', 72), ('protocol', 24 * 90);
SELECT round(score::numeric, 2) AS score,
       date_trunc('minute', now() - ts) AS age, note_type, left(body, 52) AS note
FROM (SELECT *, decay_score(1 - (embedding <=> (SELECT embedding FROM question)), ts, note_type) AS score
      FROM notes) scored
ORDER BY scored.score DESC LIMIT 3;
\set ECHO none

\echo 'Half-lives need not be guessed. On a year of generated notes, decay_suggest fits them:'
\echo
\pset format wrapped
\pset columns 110
\set ECHO queries
CREATE INDEX ON history USING decay (note_type, ts, embedding);
SELECT regexp_split_to_table(decay_suggest('history') ->> 'message', '(?<=\.) ') AS message;
SELECT decay_apply(decay_suggest('history') -> 'policy', 'history');
SELECT decay_policy('history');
\set ECHO none

\echo 'The index then finds the top ten under those settings:'
\echo
\set ECHO queries
EXPLAIN (COSTS OFF)
SELECT id FROM history
ORDER BY decay_score(1 - (embedding <=> (SELECT embedding FROM history WHERE id = 100)),
                     ts, note_type, profile => 'history') DESC LIMIT 10;
\set ECHO none
