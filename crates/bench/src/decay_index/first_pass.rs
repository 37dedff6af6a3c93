//! The arithmetic of the first pass, outside the server, with each instruction set of this CPU.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use quant::code::block::{self, Centres, Reader};
use quant::code::{self, Centre, Direction, Query, Rotation};
use quant::sketch::Metric;

use crate::corpus::Corpus;
use crate::report::{figure, heading, median, ratio, row};
use crate::server::Server;

const DIMENSIONS: usize = 384;

pub fn run(_: &mut Server) -> Result<()> {
    heading("The first pass alone", &["rows", "instructions", "ms", "against reading its bytes"]);
    let (corpus, centre) = (Corpus::seeded(block::ROWS, DIMENSIONS, 0.08), Centre::default());
    let direction = |vector: &[f32]| Direction::new(vector).expect("a unit vector");
    let notes = corpus.notes.iter();
    let codes: Vec<_> =
        notes.filter_map(|note| direction(&note.embedding).encode(Rotation(1), &centre)).collect();
    let mut one = vec![0; block::block_bytes(DIMENSIONS)];
    block::pack(codes.iter().map(Vec::as_slice), &mut one);
    for rows in [100_000, 1_000_000] {
        let blocks = one.repeat(rows / block::ROWS);
        for (name, arch) in code::instruction_sets() {
            let query = Query::with_instructions(
                arch,
                &direction(&corpus.queries[0]),
                Metric::Cosine,
                Rotation(1),
            );
            let terms = [query.centre_terms(&centre)];
            let mut reader = Reader::new(&query, Centres { first: 0, terms: &terms });
            let lines = reader.lines();
            let each_block = || blocks.chunks(one.len()).map(|block| &block.as_chunks().0[..lines]);
            let turns = (0..21).map(|_| {
                let pass = millis(|| {
                    for lines in each_block() {
                        // The server prefetches a page ahead, too.
                        reader.feed(0, lines, lines.as_ptr().wrapping_byte_add(8192));
                        black_box(reader.finish(f32::NEG_INFINITY, 0.9));
                    }
                });
                // One byte of each cache line brings all of it.
                let reading = millis(|| {
                    _ = black_box(each_block().flatten().fold(0, |any, line| any | line[0]))
                });
                (pass, reading)
            });
            let (passes, readings) = turns.unzip();
            let (pass, reading) = (median(passes), median(readings));
            row(&[&rows.to_string(), name, &figure(pass), &ratio(pass / reading)]);
        }
    }
    Ok(())
}

fn millis(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}
