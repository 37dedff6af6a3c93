// node-postgres. It connects through PGHOST, PGUSER and PGDATABASE, to a scratch database that has
// the extensions vector and pg_decay.
import assert from "node:assert";
import pg from "pg";

const client = new pg.Client();
await client.connect();
await client.query(`
  CREATE TABLE notes (body text, note_type text, ts timestamptz, embedding vector(3));
  CREATE INDEX ON notes USING decay (note_type, ts, embedding);
  INSERT INTO notes SELECT 'old note', 'admin', now() - n * interval '1 day', ARRAY[1, n, 0]
  FROM generate_series(10, 2000) n;
  INSERT INTO notes VALUES ('therapy', 'therapy_note', now() - interval '120 days', '[1, 0, 0]');
  ANALYZE notes`);
await client.query("INSERT INTO decay_half_lives (note_type, half_life_hours) VALUES ($1, $2)", ["alert", 6]);
await client.query("INSERT INTO notes VALUES ($1, $2, $3, $4)", ["crisis", "alert", new Date(), JSON.stringify([1, 0, 1])]);

const search = `
  SELECT body FROM notes
  ORDER BY decay_score(1 - (embedding <=> $1), ts, note_type, $2) DESC LIMIT $3`;
// node-postgres would send an array as {1,0,0}, and pgvector reads [1,0,0].
const values = [JSON.stringify([1, 0, 0]), new Date(), 2];
const { rows } = await client.query<{ body: string }>(search, values);
const plan = await client.query(`EXPLAIN ${search}`, values);

assert.match(JSON.stringify(plan.rows), /Custom Scan \(DecayScan\)/);
assert.deepEqual(rows, [{ body: "crisis" }, { body: "therapy" }]);
console.log(rows);
await client.end();
