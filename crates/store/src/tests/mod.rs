mod memory;
mod search;

use std::cell::Cell;

use quant::sketch::Metric;
use rank::error::Class;

use memory::Table;
use search::{Question, is_hidden};

use crate::meta::{ListedRun, MAX_TAIL_PAGES, Meta};
use crate::view::View;
use crate::{PAGE_BYTES, Pages};

/// `short`, or fifty times that in a soak test.
fn rounds(short: usize) -> usize {
    if std::env::var_os("PG_DECAY_SOAK").is_some() { 50 * short } else { short }
}

fn runs(table: &Table) -> Vec<ListedRun> {
    View::new(&table.memory).unwrap().runs
}

#[test]
fn search_finds_the_best_rows_after_builds_inserts_and_deletes() {
    for (dimensions, rows) in [(1, 500), (2, 3000), (100, 6000), (1100, 500), (16_000, 40)] {
        let table = Table::new(dimensions, 1);
        let check = || {
            table.verify().unwrap();
            (0..12).for_each(|_| Question::random(&table).check(&table, &|| {}));
        };
        table.build(0);
        check();
        table.build(rows);
        check();
        table.insert(rows).unwrap();
        check();
        let left = table.delete(|id| id.place() % 2 == 0).unwrap();
        assert_eq!(left, table.notes.borrow().len());
        check();
    }
}

#[test]
fn soak_search_offers_each_row_once_while_its_pages_are_reused() {
    for seed in 0..rounds(8) {
        let table = Table::new(64, seed as u64);
        table.build(2000);
        table.insert(1500).unwrap();
        let (horizon, turns) = (table.note().0, Cell::new(0));
        Question::random(&table).check(&table, &|| {
            if table.below(3) == 0 && turns.replace(turns.get() + 1) < 6 {
                table.insert(table.below(1500)).unwrap();
                if table.below(2) == 0 {
                    table.delete(|id| id > horizon).unwrap();
                }
            }
        });
    }
}

#[test]
fn vacuum_reaches_rows_that_a_merge_moves_meanwhile() {
    let table = Table::new(64, 2);
    table.build(0);
    table.insert(3000).unwrap();
    let doomed: Vec<_> = table.notes.take().into_keys().collect();
    let is_removed = &mut |id| doomed.binary_search(&id).is_ok();
    let removed = table.index().delete(1 << 20, is_removed, &|| table.insert(1200).unwrap());
    assert_eq!(removed.unwrap(), doomed.len());
    assert_eq!(table.delete(|_| false).unwrap(), table.notes.borrow().len());
}

#[test]
fn soak_crash_at_any_write_loses_no_row_and_no_page() {
    let table = Table::new(1024, 3);
    table.build(0);
    for round in 0..rounds(120) {
        // Most writes are appends, so the crash is aimed at a step of maintenance.
        table.memory.is_busy.set(true);
        table.insert(20).unwrap();
        table.memory.is_busy.set(false);
        table.memory.changes_left.set(Some(table.below(30)));
        let oldest = table.notes.borrow().keys().nth_back(150).copied();
        let result = match table.below(2) {
            0 => table.index().tidy(true, 1 << 20),
            _ => table.delete(|id| Some(id) < oldest).map(drop),
        };
        assert!(result.err().is_none_or(|error| error.0.message == "crashed"));
        table.memory.changes_left.set(None);
        table.verify().unwrap();
        if round % 8 == 7 {
            table.delete(|id| Some(id) < oldest).unwrap();
        }
    }
    assert!(table.memory.count() < 150, "{}", table.memory.count());
    Question::random(&table).check(&table, &|| {});
}

#[test]
fn size_and_runs_level_off_under_inserts_and_deletes() {
    let table = Table { memory_bytes: 8 << 20, ..Table::new(8, 4) };
    table.build(0);
    table.insert(20_000).unwrap();
    assert!(runs(&table).len() <= 10, "{}", runs(&table).len());
    let mut sizes = Vec::new();
    for _ in 0..8 {
        let middle = *table.notes.borrow().keys().nth(6000).unwrap();
        table.delete(|id| id < middle).unwrap();
        table.insert(6000).unwrap();
        sizes.push(table.memory.count());
    }
    assert!(sizes[7] <= sizes[3] + sizes[3] / 10, "{sizes:?}");
}

#[test]
fn insert_waits_for_maintenance_only_when_the_tail_is_full() {
    let table = Table { has_odd_vectors: false, ..Table::new(16_000, 5) };
    table.build(0);
    table.memory.is_busy.set(true);
    table.insert(100).unwrap();
    assert!(runs(&table).is_empty());
    Question::random(&table).check(&table, &|| {});
    table.insert(600).unwrap();
    assert!(!runs(&table).is_empty());
    assert!(Meta::read(&table.memory).unwrap().tail_blocks.len() <= MAX_TAIL_PAGES);
    table.verify().unwrap();
}

#[test]
fn centres_follow_the_rows_as_they_drift() {
    let table = Table { has_odd_vectors: false, ..Table::new(64, 6) };
    let centres = || View::new(&table.memory).unwrap().centres.0.len();
    table.build(100);
    assert_eq!(centres(), 0, "few rows must make no centre");
    table.insert(1500).unwrap();
    assert_eq!(centres(), 1);
    table.insert(15_000).unwrap();
    assert!((3..6).contains(&centres()), "{}", centres());
}

#[test]
fn one_small_tenant_is_found_on_a_few_pages() {
    let table = Table { memory_bytes: 64 << 20, has_odd_vectors: false, ..Table::new(8, 7) };
    table.build(60_000);
    table.memory.reads.take();
    let tenants = Some(vec!["small 7"]);
    Question { tenants, wanted: 10, ..Question::random(&table) }.check(&table, &|| {});
    let mut pages = table.memory.reads.take();
    pages.sort_unstable();
    pages.dedup();
    assert!(pages.len() <= 20 && table.memory.count() > 800, "{}", pages.len());
}

#[test]
fn pages_read_under_a_policy_do_not_follow_hidden_vectors() {
    let table = Table { has_odd_vectors: false, ..Table::new(384, 8) };
    table.build(700);
    let question = Question {
        metric: Metric::Cosine,
        wanted: 10,
        tenants: None,
        has_policy: true,
        vector: table.vector(),
    };
    let reads = || {
        table.memory.reads.take();
        question.check(&table, &|| {});
        table.memory.reads.take()
    };
    let before = reads();
    for (_, note) in table.notes.borrow_mut().iter_mut().filter(|row| is_hidden(*row.0)) {
        note.vector = Some(question.vector.clone());
    }
    table.build(0);
    assert_eq!(reads(), before);
}

#[test]
fn soak_damage_gives_an_error_and_never_a_panic() {
    let table = Table::new(8, 9);
    table.build(500);
    table.insert(100).unwrap();
    let (sound, notes) = (table.memory.pages.take(), table.notes.take());
    let mut found = 0;
    for _ in 0..rounds(600) {
        let mut pages = sound.clone();
        let page = &mut pages[table.below(sound.len())];
        // Headers and directories are at the start of a page.
        let start = table.below([150, 600, PAGE_BYTES - 8][table.below(3)]);
        for byte in &mut page[start..=start + table.below(8)] {
            *byte = [0, 255, *byte ^ 1, table.below(256) as u8][table.below(4)];
        }
        table.memory.pages.replace(pages);
        table.notes.replace(notes.clone());
        let verdict = table.verify();
        found += usize::from(verdict.is_err());
        let answer = Question::random(&table).answer(&table, &|| {});
        assert!(verdict.is_err() || answer.as_ref().is_ok_and(|[found, best]| found == best));
        let results =
            [verdict, answer.map(drop), table.insert(2), table.delete(is_hidden).map(drop)];
        for error in results.into_iter().filter_map(Result::err) {
            assert!(
                error.0.class == Class::DamagedIndex || error.0.message == "crashed",
                "{error}"
            );
        }
    }
    assert!(found > rounds(300), "{found}");
}

#[test]
fn verify_names_a_missing_row_and_a_changed_one() {
    let table = Table::new(8, 10);
    table.build(100);
    let (id, note) = table.note();
    table.notes.borrow_mut().insert(id, note);
    assert_eq!(table.verify().unwrap_err().0.message, "row (2,1) is missing");
    table.notes.borrow_mut().first_entry().unwrap().get_mut().weight = 9.0;
    assert_eq!(table.verify().unwrap_err().0.message, "row (0,1) differs from its entry");
}

/// Indexes outlive releases. If this fails, either undo the change or raise the format's version.
/// The rows and the centre's noise come from `rand`, so a new release of that can also be the cause.
#[test]
fn format_1_never_changes() {
    let table = Table::new(70, 11);
    table.build(1500);
    table.insert(1200).unwrap();
    table.index().delete(1 << 20, &mut is_hidden, &|| {}).unwrap();
    table.insert(10).unwrap();
    // FNV-1a.
    let hash = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
    let pages = table.memory.pages.borrow();
    assert_eq!(&pages[0][..8], b"DCAY\x01\0\0\0");
    assert_eq!(
        pages.as_flattened().iter().fold(0xCBF2_9CE4_8422_2325, hash),
        15_049_864_986_361_374_982
    );
}
