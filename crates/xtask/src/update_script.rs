//! The script that `ALTER EXTENSION pg_decay UPDATE` runs, which is generated from `sql/update/`.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::Shell;

const PARTS: &str = "sql/update";
const SCRIPT: &str = "sql/pg_decay--0.1.0--0.2.0.sql";

pub fn write(sh: &Shell) -> Result<()> {
    Ok(sh.write_file(SCRIPT, generate(sh)?)?)
}

/// Fails unless the committed script is what [`write`] would write.
pub fn check(sh: &Shell) -> Result<()> {
    let is_current = sh.read_file(SCRIPT)? == generate(sh)?;
    ensure!(is_current, "{SCRIPT} is out of date: run `cargo xtask update-script`");
    Ok(())
}

/// The parts in name order, each followed by an empty line. As in psql, a line `\ir PATH` stands
/// for that file, so that the install and the update share one copy of a definition.
fn generate(sh: &Shell) -> Result<String> {
    let mut parts = sh.read_dir(PARTS)?;
    parts.retain(|part| part.extension().is_some_and(|extension| extension == "sql"));
    parts.sort();
    let mut script = String::new();
    for part in parts {
        for line in sh.read_file(part)?.split_terminator('\n') {
            match line.strip_prefix("\\ir ") {
                Some(path) => script += &sh.read_file(Path::new(PARTS).join(path))?,
                None => script.extend([line, "\n"]),
            }
        }
        script.push('\n');
    }
    Ok(script)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn script_joins_its_parts_and_goes_stale_when_an_included_file_changes() -> Result<()> {
        let sh = Shell::new()?;
        let root = sh.create_temp_dir()?;
        sh.change_dir(root.path());
        sh.write_file("sql/shared.sql", "shared\n")?;
        sh.write_file("sql/update/20-b.sql", "before\n\\ir ../shared.sql\nafter\n")?;
        sh.write_file("sql/update/10-a.sql", "first\n")?;
        sh.write_file("sql/update/10-a.sql.orig", "not a part\n")?;
        write(&sh)?;
        assert_eq!(sh.read_file(SCRIPT)?, "first\n\nbefore\nshared\nafter\n\n");
        check(&sh)?;

        sh.write_file("sql/shared.sql", "changed\n")?;
        assert!(check(&sh).is_err_and(|error| error.to_string().contains("update-script")));
        Ok(())
    }
}
