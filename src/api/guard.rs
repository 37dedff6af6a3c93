//! Refuses arguments that would rank wrongly without a word.

use rank::error::Class;
use rank::{Error, Result};

use crate::pg::expr::Expr;
use crate::pg::support::Located;

use crate::pg::vector::Distance;
use crate::pg::{session, types};

/// Refuses a `sim` that is visibly a distance.
pub fn check_similarity(mut argument: Option<Located>) -> Result<()> {
    while let Some(mut located) = argument {
        argument = match located.expr.unlabeled().application() {
            Some(cast) if cast.explicit_cast.is_some() => {
                located.expr = cast.args[0];
                Some(located)
            }
            Some(function) => return Distance::of(&function).map_or(Ok(()), refuse_distance),
            None => located.definition(),
        };
    }
    Ok(())
}

fn refuse_distance(distance: Distance) -> Result<()> {
    let (operator, similarity) = match distance {
        Distance::InnerProduct => return Ok(()),
        Distance::Cosine => ("<=>", "1 - (embedding <=> query)"),
        Distance::NegativeInnerProduct => ("<#>", "-(embedding <#> query)"),
        Distance::L2 => ("<->", "decay_similarity(embedding <-> query, 'l2_distance')"),
        Distance::Other => ("<+>, <~> or <%>", "1 - distance / largest_distance"),
    };
    Err(Error::invalid(
        format!("sim is a distance ({operator}), so the least similar rows would rank first"),
        format!("Pass a similarity: {similarity}."),
    ))
}

/// Refuses a `timestamp` or `date` column that was silently read in a zone other than UTC.
pub fn check_zone(ts: Option<&Expr>) -> Result<()> {
    let Some(cast) =
        ts.and_then(|ts| ts.application()).filter(|cast| cast.explicit_cast == Some(false))
    else {
        return Ok(());
    };
    let (kind, column) = match cast.args[0].type_oid() {
        types::TIMESTAMP => ("timestamp", "ts"),
        types::DATE => ("date", "ts::timestamp"),
        _ => return Ok(()),
    };
    match session::zone_unless_utc().filter(|_| cast.args[0].has_columns()) {
        None => Ok(()),
        Some(zone) => Err(Error::new(
            Class::InvalidArgument,
            format!(
                "ts is a {kind} column, which has no time zone, and the session's zone is \"{zone}\""
            ),
            format!(
                "Say which zone the column is in: {column} AT TIME ZONE 'UTC', or {column} AT TIME ZONE '{zone}'."
            ),
        )),
    }
}
