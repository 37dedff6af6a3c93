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
