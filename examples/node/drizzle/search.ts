// Prints the plan of a search, and the ids that it finds.
import { cosineDistance, desc, isNull, sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { notes } from "./schema.ts";

const db = drizzle("postgresql://");
const similarity = sql`1 - (${cosineDistance(notes.embedding, [1, 0, 0])})`;
const score = sql`decay_score(${similarity}, ${notes.ts}, ${notes.noteType})`;
const search = db.select({ id: notes.id }).from(notes).where(isNull(notes.supersededAt)).orderBy(desc(score)).limit(10);

console.log((await db.execute(sql`EXPLAIN ${search.getSQL()}`)).rows);
console.log((await search).map((note) => note.id).join());
await db.$client.end();
