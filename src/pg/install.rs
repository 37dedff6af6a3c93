//! The install script. Each file requires the one before, so that their order is always the same.

pgrx::pg_module_magic!(name, version);

pgrx::extension_sql_file!("../../sql/config.sql", name = "config", bootstrap);
pgrx::extension_sql_file!("../../sql/scoring.sql", name = "scoring", requires = ["config"]);
pgrx::extension_sql_file!("../../sql/sketch.sql", name = "sketch", requires = ["scoring"]);
pgrx::extension_sql_file!("../../sql/index.sql", name = "index", requires = ["sketch"]);
pgrx::extension_sql_file!("../../sql/timestamp.sql", name = "timestamp", requires = ["index"]);
pgrx::extension_sql_file!("../../sql/tuning.sql", name = "tuning", requires = ["timestamp"]);
pgrx::extension_sql_file!("../../sql/columns.sql", name = "columns", requires = ["tuning"]);
pgrx::extension_sql_file!(
    "../../sql/supersession.sql",
    name = "supersession",
    requires = ["columns"]
);
pgrx::extension_sql_file!("../../sql/check.sql", name = "check", requires = ["supersession"]);
pgrx::extension_sql_file!("../../sql/suggest.sql", name = "suggest", requires = ["check"]);
