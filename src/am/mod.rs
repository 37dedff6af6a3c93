//! The `decay` index access method. The `store` crate does the work, within the server's settings.

use rank::Result;
use store::{Build, Page, Vacuumed};
use topk::RowId;

use crate::pg::am::{
    AccessMethod, Handler, Index, TableRows, Values, maintenance_memory, vacuum_delay_point,
};
use crate::pg::call::{Call, export};

export! {
    "decay_handler" => handler,
}

fn handler(_: &Call) -> Result<Handler<Decay>> {
    Ok(Handler::new())
}

struct Decay;

impl AccessMethod for Decay {
    fn build(index: &Index, rows: &TableRows) -> Result<(f64, usize)> {
        let (mut build, mut indexed) = (Build::new(index.store(), maintenance_memory())?, 0);
        let table_rows = rows.for_each(&mut |values| {
            indexed += 1;
            values.with_row(|row| build.add(row))
        });
        build.finish()?;
        Ok((table_rows, indexed))
    }

    fn build_empty(index: &Index, page: &mut Page) {
        store::empty_meta_page(index.store().pages, page);
    }

    fn insert(index: &Index, values: &Values) -> Result<()> {
        values.with_row(|row| index.store().insert(row, maintenance_memory()))
    }

    fn delete(index: &Index, is_removed: &mut dyn FnMut(RowId) -> bool) -> Result<usize> {
        index.store().delete(maintenance_memory(), is_removed, &vacuum_delay_point)
    }

    fn clean_up(index: &Index) -> Result<Vacuumed> {
        index.store().compact(maintenance_memory(), &vacuum_delay_point)
    }
}
