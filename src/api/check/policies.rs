//! Row security. The planner uses an index only if it can decide each policy from an index entry.
//!
//! The table's owner is usually exempt, and so gets no word of that from EXPLAIN. All policies on
//! reading count here, whichever roles they are for.

use rank::Result;

use super::{Evidence, Finding, warning};
use crate::api::suggest::layout::{Layout, held_by};
use crate::pg::cursor;
use crate::planner::indexes::Indexed;

/// A column that a policy's USING clause reads.
pub struct PolicyColumn {
    pub name: String,
    /// The whole clause, as PostgreSQL prints it.
    clause: String,
}

/// SQL for the policies that limit what queries see.
fn on_reading(layout: &Layout) -> String {
    format!(
        "(SELECT p.* FROM pg_policy p JOIN pg_class c ON c.oid = polrelid
          WHERE polrelid = {}::oid AND relrowsecurity AND polcmd IN ('r', '*') AND polqual IS NOT NULL)",
        layout.oid.to_u32()
    )
}

/// The columns that policies depend on. Those of WITH CHECK are among them: see [`PolicyColumn::is_beyond`].
pub fn columns(layout: &Layout) -> Result<Vec<PolicyColumn>> {
    let rows = cursor::texts::<2>(&format!(
        "SELECT DISTINCT quote_ident(attname), pg_get_expr(polqual, polrelid) FROM {} p
         JOIN pg_depend ON (classid, objid, refclassid, refobjid) = ('pg_policy'::regclass, p.oid, 'pg_class'::regclass, polrelid)
         JOIN pg_attribute ON (attrelid, attnum) = (polrelid, refobjsubid) ORDER BY 1, 2",
        on_reading(layout)
    ))?;
    Ok(rows.into_iter().map(|[name, clause]| PolicyColumn { name, clause }).collect())
}

impl PolicyColumn {
    /// Whether the clause reads the column other than through the columns and expressions of `index`.
    ///
    /// PostgreSQL printed both, so equal expressions are equal texts.
    pub fn is_beyond(&self, index: Option<&Indexed>) -> bool {
        let mut rest = self.clause.clone();
        for sql in index.into_iter().flat_map(held_by) {
            if *sql == self.name {
                return false;
            } else if sql.ends_with(')') {
                rest = rest.replace(sql, "()");
            }
        }
        // A longer name, a function, a type or a text may hold the same letters.
        let is_apart = |neighbour: Option<char>, marks: &str| {
            !neighbour.is_some_and(|c| c.is_alphanumeric() || marks.contains(c))
        };
        rest.match_indices(&self.name).any(|(at, name)| {
            is_apart(rest[..at].chars().next_back(), "_':")
                && is_apart(rest[at + name.len()..].chars().next(), "_'(.")
        })
    }
}

/// A function is volatile unless it is declared otherwise. One in SQL may be inlined, and a subquery
/// may run only once, so those are left to EXPLAIN.
pub fn findings(evidence: &Evidence) -> Result<Vec<Finding>> {
    let functions = cursor::texts::<1>(&format!(
        "SELECT DISTINCT f.oid::regprocedure FROM {} p
         JOIN pg_depend ON (classid, objid, refclassid) = ('pg_policy'::regclass, p.oid, 'pg_proc'::regclass)
         JOIN pg_proc f ON f.oid = refobjid JOIN pg_language l ON l.oid = prolang
         WHERE provolatile = 'v' AND (lanname <> 'sql' OR prosecdef OR proconfig IS NOT NULL)
             AND strpos(polqual::text, format(':funcid %s ', f.oid)) > 0 AND strpos(polqual::text, '{{SUBLINK ') = 0
         ORDER BY 1",
        on_reading(&evidence.layout)
    ))?;
    let finding = |[function]: &[String; 1]| {
        warning(
            format!(
                "a row security policy calls {function}, which is volatile, so its roles can use no index: declare it STABLE if it writes nothing"
            ),
            format!("ALTER FUNCTION {function} STABLE;"),
        )
    };
    Ok(functions.iter().map(finding).collect())
}
