//! Treats sampled notes as queries, and records how old the most similar earlier note is.

use foldhash::HashSet;
use rank::curve::{MICROS_PER_HOUR, Micros};
use rank::{Result, memory};

use crate::Interrupt;
use crate::sample::{Note, mixed, spaced};
use crate::statistics::Moments;

/// How many notes serve as queries.
const QUERIES: usize = 2000;
/// So many queries go through the notes together, and stay in the processor's cache meanwhile.
const BATCH: usize = 16;
/// A query needs this many earlier notes for their similarities to have a usable spread.
const LEAST_CANDIDATES: usize = 30;
/// Notes come in bursts, such as the turns of a conversation or the chunks of a document. These
/// resemble each other even where old facts stay right. A burst is taken to be the latest ten notes,
/// all those of the last minute, and all those of the query's own session.
const BURST_NOTES: usize = 10;
const BURST_TIME: Micros = 60 * SECOND;
/// A pause this long ends a session, as is usual in the study of web logs.
const PAUSE: Micros = MICROS_PER_HOUR / 2;
/// Few conversations last longer. Notes that go on are a stream, in which topics come and go.
const LONGEST_SESSION: Micros = 3 * MICROS_PER_HOUR;
/// A note with this many others in its session, at other times, is taken for a turn of a conversation.
const LEAST_TURNS: usize = 5;
/// Notes that are closer than this were stored together, and neither is the earlier.
const SECOND: Micros = 1_000_000;
/// A tenant needs this many notes for one of them to serve as a query.
pub const LEAST_NOTES: usize = LEAST_CANDIDATES + BURST_NOTES + 1;

/// Ages are counted in bins, two for each doubling, from a second to 35,000 years.
pub const BINS: usize = 80;
pub type Histogram = [f32; BINS];

/// The age in hours at a place on the scale of bins. Bin `n` runs from `n` to `n + 1`.
pub fn hours_at(place: f64) -> f64 {
    (place / 2.0).exp2() * SECOND as f64 / MICROS_PER_HOUR as f64
}

/// What one query found among its candidates.
pub struct Observation {
    /// The nearest candidate's bin, and its class of type.
    pub bin: usize,
    pub class: usize,
    /// The share of the candidates in each bin: of all of them, and of each class.
    pub ages: Histogram,
    pub ages_by_class: Vec<Histogram>,
    /// The standard deviation of the similarities.
    pub deviation: f64,
}

#[derive(Default)]
pub struct Observations {
    /// With all earlier notes as candidates.
    pub all: Vec<Observation>,
    /// With the query's own burst left out.
    pub beyond_bursts: Vec<Observation>,
    /// How many of the queries are turns of a conversation.
    pub turns: usize,
}

/// `classes` lists the types that are told apart. All others form one more class.
pub fn observe(
    groups: &[Vec<&Note>],
    classes: &[usize],
    interrupt: Interrupt,
) -> Result<Observations> {
    let queries: Vec<Query> = (groups.iter().enumerate())
        .flat_map(|(group, notes)| {
            let mut sessions = [0, 0];
            (0..notes.len()).filter_map(move |at| {
                if at > 0 && notes[at - 1].row.time < notes[at].row.time - PAUSE {
                    sessions = [sessions[1], at];
                }
                Query::new(group, notes, at, sessions)
            })
        })
        .collect();
    let queries: Vec<Query> = spaced(queries.len(), QUERIES).map(|at| queries[at]).collect();
    let mut observations = Observations::default();
    let mut seen = HashSet::default();
    for queries in queries.chunk_by(|a, b| a.group == b.group) {
        let notes = &groups[queries[0].group];
        let class = |note: &&Note| {
            let position = classes.iter().position(|&number| number == note.row.note_type as usize);
            position.unwrap_or(classes.len())
        };
        let group = Group {
            notes,
            classes: notes.iter().map(class).collect(),
            class_count: classes.len() + 1,
        };
        for batch in queries.chunks(BATCH) {
            interrupt();
            for (query, similarities) in batch.iter().zip(similarities(notes, batch)?) {
                let beyond = group.observe(query.at, &similarities[..query.beyond_burst]);
                let all = group.observe(query.at, &similarities);
                // Copies of a note that were stored together find the same note, and count once.
                if let (Some((nearest, beyond)), Some((_, all))) = (beyond, all)
                    && seen.insert((query.group, nearest, query.earlier))
                {
                    memory::push(&mut observations.beyond_bursts, beyond)?;
                    memory::push(&mut observations.all, all)?;
                    observations.turns += usize::from(query.is_turn);
                }
            }
        }
    }
    Ok(observations)
}

#[derive(Clone, Copy)]
struct Query {
    group: usize,
    at: usize,
    /// How many notes of the group are earlier, and how many of those are outside the burst.
    earlier: usize,
    beyond_burst: usize,
    is_turn: bool,
}

impl Query {
    /// `sessions` holds the first notes of the session before the query's, and of its own.
    fn new(group: usize, notes: &[&Note], at: usize, sessions: [usize; 2]) -> Option<Self> {
        let [previous, session] = sessions;
        let before =
            |gap: Micros| notes.partition_point(|note| note.row.time <= notes[at].row.time - gap);
        let earlier = before(SECOND);
        let is_stream = session < before(LONGEST_SESSION);
        let soon_after = before(-PAUSE) - before(-SECOND);
        let is_turn = !is_stream && earlier + soon_after >= session + LEAST_TURNS;
        // A conversation picks up where its last session left off.
        let beyond_session = match (is_stream, is_turn) {
            (true, _) => earlier,
            (_, true) => previous,
            _ => session,
        };
        let beyond_burst =
            before(BURST_TIME).min(earlier.saturating_sub(BURST_NOTES)).min(beyond_session);
        (beyond_burst >= LEAST_CANDIDATES).then_some(Self {
            group,
            at,
            earlier,
            beyond_burst,
            is_turn,
        })
    }
}

/// Each query's similarity to each earlier note. The queries are in order of time.
fn similarities(notes: &[&Note], queries: &[Query]) -> Result<Vec<Vec<f32>>> {
    let reach = queries.last().map_or(0, |query| query.earlier);
    memory::room_for(queries.len() * reach * size_of::<f32>())?;
    let mut all: Vec<Vec<f32>> =
        queries.iter().map(|query| Vec::with_capacity(query.earlier)).collect();
    for (at, note) in notes[..reach].iter().enumerate() {
        for (query, found) in queries.iter().zip(&mut all).filter(|(query, _)| at < query.earlier) {
            found.push(notes[query.at].similarity(note));
        }
    }
    Ok(all)
}

struct Group<'a> {
    notes: &'a [&'a Note],
    classes: Vec<usize>,
    class_count: usize,
}

impl Group<'_> {
    /// The nearest of the first notes, and what it shows. `None` if all are equally similar.
    fn observe(&self, query: usize, similarities: &[f32]) -> Option<(usize, Observation)> {
        let mut moments = Moments::default();
        similarities.iter().for_each(|&similarity| moments.add(similarity.into()));
        let (low, high) = (similarities.iter())
            .fold((f32::MAX, f32::MIN), |(low, high), &value| (low.min(value), high.max(value)));
        // Of duplicates, the oldest or the newest would be a sign of time that is not there.
        let nearest = (0..similarities.len())
            .filter(|&at| similarities[at] == high && low < high)
            .min_by_key(|&at| mixed((query * self.notes.len() + at) as u64))?;

        let mut observation = Observation {
            bin: 0,
            class: self.classes[nearest],
            ages: [0.0; BINS],
            ages_by_class: vec![[0.0; BINS]; self.class_count],
            deviation: moments.deviation(),
        };
        let (now, share) = (self.notes[query].row.time, 1.0 / similarities.len() as f32);
        let mut end = similarities.len();
        for bin in 0..BINS {
            let oldest = if bin + 1 < BINS { hours_at(bin as f64 + 1.0) } else { f64::INFINITY };
            let start = self.notes[..end]
                .partition_point(|note| rank::curve::age_hours(Some(note.row.time), now) >= oldest);
            observation.ages[bin] = (end - start) as f32 * share;
            for &class in &self.classes[start..end] {
                observation.ages_by_class[class][bin] += share;
            }
            if (start..end).contains(&nearest) {
                observation.bin = bin;
            }
            end = start;
        }
        Some((nearest, observation))
    }
}
