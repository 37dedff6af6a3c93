import { index, integer, pgTable, text, timestamp, vector } from "drizzle-orm/pg-core";

export const notes = pgTable(
  "notes",
  {
    id: integer().primaryKey(),
    topic: text().notNull(),
    noteType: text("note_type").notNull(),
    ts: timestamp({ withTimezone: true }).notNull(),
    embedding: vector({ dimensions: 3 }).notNull(),
    supersededAt: timestamp("superseded_at", { withTimezone: true }),
  },
  (table) => [
    // drizzle-kit wants an operator class on a vector column. An empty one means the default.
    index("notes_decay").using("decay", table.noteType, table.ts, table.embedding.op("")),
    // Supersession needs this index. Were it left to create its own, push would drop that.
    index("notes_versions").on(table.topic, table.ts, table.id),
  ],
);
