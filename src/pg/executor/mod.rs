//! A running custom scan: its callbacks, its rows, its expressions, its child plans and its sort.

mod children;
mod custom_scan;
mod entries;
mod node;
mod programs;
mod siblings;
mod sort;

pub use custom_scan::{Explain, Next, Provider, Scan};
pub(super) use custom_scan::{Methods, NAME};
pub use node::{Fetch, ScanState};
pub use programs::Failed;
pub use sort::{SortColumn, Sorter};

use pgrx::pg_sys;
use topk::RowId;

#[inline]
pub(super) fn row_id(address: pg_sys::ItemPointerData) -> RowId {
    RowId::new(
        u32::from(address.ip_blkid.bi_hi) << 16 | u32::from(address.ip_blkid.bi_lo),
        address.ip_posid,
    )
}

#[inline]
pub(super) fn address(row: RowId) -> pg_sys::ItemPointerData {
    let ip_blkid =
        pg_sys::BlockIdData { bi_hi: (row.page() >> 16) as u16, bi_lo: row.page() as u16 };
    pg_sys::ItemPointerData { ip_blkid, ip_posid: row.place() }
}
