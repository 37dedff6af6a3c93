import { defineConfig } from "drizzle-kit";

export default defineConfig({
  dialect: "postgresql",
  schema: "schema.ts",
  tablesFilter: ["!decay_*", "!_decay_*"],
  // The server and the database come from PGHOST, PGUSER and PGDATABASE.
  dbCredentials: { url: "postgresql://" },
});
