//! The first pass: the 1-bit codes of a part, read in place.

use std::ops::{Range, RangeInclusive};

use quant::code::block::{self, Centres, LINE_BYTES, ROWS};
use quant::code::{Bounds, CentreTerms, Query};
use rank::Result;
use topk::Band;

use crate::page::{PAYLOAD, Pages};
use crate::run::{Run, Section};
use crate::view::View;

/// What the query makes of each centre that the scan has met, by number.
#[derive(Default)]
pub(super) struct CentreCache {
    terms: Vec<CentreTerms>,
    is_known: Vec<bool>,
}

impl CentreCache {
    pub fn get(
        &mut self,
        pages: &dyn Pages,
        view: &View,
        query: &Query,
        numbers: RangeInclusive<u16>,
    ) -> Result<Centres<'_>> {
        let (first, end) = (*numbers.start(), usize::from(*numbers.end()) + 1);
        if self.terms.len() < end {
            self.terms.resize(end, CentreTerms::default());
            self.is_known.resize(end, false);
        }
        for number in numbers {
            if !self.is_known[usize::from(number)] {
                if let Some(centre) = view.centres.load(pages, number, query.dimensions())? {
                    self.terms[usize::from(number)] = query.centre_terms(&centre);
                }
                self.is_known[usize::from(number)] = true;
            }
        }
        Ok(Centres { first, terms: &self.terms[first.into()..end] })
    }
}

/// Shows `survivor` each of `rows` that may lie outside the band, in order. It runs with a page locked.
#[inline]
pub(super) fn read(
    pages: &dyn Pages,
    (run, section, rows): (&Run, &Section, Range<usize>),
    (query, centres): (&Query, Centres),
    band: Band,
    mut survivor: impl FnMut(usize, Bounds),
) -> Result<()> {
    let mut reader = block::Reader::new(query, centres);
    let (block_bytes, needed) =
        (block::block_bytes(query.dimensions()), reader.lines() * LINE_BYTES);
    let first_block = (rows.start - section.rows.start) / ROWS;
    let end_block = (rows.end - section.rows.start).div_ceil(ROWS);
    let start = section.blocks + first_block * block_bytes;
    let end = section.blocks + (end_block - 1) * block_bytes + needed;
    let (mut block_start, mut first_row) = (start, section.rows.start + first_block * ROWS);
    run.file.prefetch(pages, start..end.min(start + PAYLOAD));
    run.file.read_pieces(pages, start..end, |position, piece| {
        let piece_end = position + piece.len();
        // Each line that is read prefetches the one in its place on the next page.
        let next_page = (piece_end < end).then(|| run.file.address(pages, piece_end)).flatten();
        let ahead = next_page.map_or(piece.as_ptr(), |page| page.wrapping_add(position % PAYLOAD));
        while block_start < piece_end {
            let (from, to) = (block_start.max(position), piece_end.min(block_start + needed));
            let lines = piece[from - position..to - position].as_chunks().0;
            reader.feed(
                (from - block_start) / LINE_BYTES,
                lines,
                ahead.wrapping_add(from - position).cast(),
            );
            if to < block_start + needed {
                break;
            }
            // The test is strict, so it does not matter which way these round.
            let mut outside = reader.finish(band.low as f32, band.high as f32);
            while outside != 0 {
                let at = outside.trailing_zeros() as usize;
                if rows.contains(&(first_row + at)) {
                    survivor(first_row + at, reader.bounds(at));
                }
                outside &= outside - 1;
            }
            (block_start, first_row) = (block_start + block_bytes, first_row + ROWS);
        }
    })
}
