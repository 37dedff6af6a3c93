//! `decay_verify`

use rank::Result;

use crate::pg::Oid;
use crate::pg::am;
use crate::pg::call::{Call, export};
use crate::pg::value::Nothing;

export! {
    "decay_verify" => verify,
}

pub fn verify(call: &Call) -> Result<Nothing> {
    let named = Oid::from(call.required(0, "index")?.int32() as u32);
    for oid in am::indexes_under(named)? {
        am::while_verifying(oid, |index, rows| {
            index.store().verify(
                am::maintenance_memory(),
                am::began_in_recovery(),
                &mut |contents| {
                    rows.for_each(&mut |values| match contents.covers(values.id) {
                        true => values.with_row(|row| contents.check(row)),
                        false => Ok(()),
                    });
                    Ok(())
                },
            )
        })?;
    }
    Ok(Nothing)
}
