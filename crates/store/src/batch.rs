//! Entries, and batches of them in memory. An entry is a [`Kind`], a row's record and its code.

use quant::code::{self, Centre, Direction, MAX_DIMENSIONS, Rotation, Unusable};
use rank::Result;

use crate::bytes::{Bytes, Put};
use crate::page::damaged;
use crate::row::{self, NewRow, Row, Schema};

pub(crate) const KIND_BYTES: usize = 4;
/// What sorting and writing an entry takes besides its bytes. It also keeps a merge of very small
/// entries from taking much longer than one of typical ones.
const ENTRY_OVERHEAD: usize = 48;

/// What sort of vector a row has, and of how many dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Coded(u16),
    Null,
    Zero(u16),
    /// Nothing bounds its distances.
    Extreme(u16),
    /// No row, but a sample for the next centre. Only the tail has these.
    Sample(u16),
}

impl Kind {
    #[inline]
    pub fn decode(bytes: &mut Bytes) -> Result<Self> {
        const MOST: u16 = MAX_DIMENSIONS as u16;
        Ok(match (bytes.get::<u16>()?, bytes.get()?) {
            (1, dimensions @ 1..=MOST) => Self::Coded(dimensions),
            (2, 0) => Self::Null,
            (3, dimensions) => Self::Zero(dimensions),
            (4, dimensions) => Self::Extreme(dimensions),
            (5, dimensions @ 1..=MOST) => Self::Sample(dimensions),
            _ => return Err(damaged("a vector is of no known kind")),
        })
    }

    pub fn encode(self, bytes: &mut Vec<u8>) {
        let (class, dimensions) = match self {
            Self::Coded(dimensions) => (1u16, dimensions),
            Self::Null => (2, 0),
            Self::Zero(dimensions) => (3, dimensions),
            Self::Extreme(dimensions) => (4, dimensions),
            Self::Sample(dimensions) => (5, dimensions),
        };
        bytes.put(class);
        bytes.put(dimensions);
    }

    #[inline]
    pub fn code_bytes(self) -> usize {
        if let Self::Coded(dimensions) = self { code::code_bytes(dimensions.into()) } else { 0 }
    }
}

/// A row whose vector is yet to be encoded, since that takes a centre.
pub(crate) struct Unencoded {
    record: Vec<u8>,
    pub direction: std::result::Result<Direction, Kind>,
}

impl Unencoded {
    pub fn new(schema: &Schema, row: &NewRow) -> Result<Self> {
        let mut record = Vec::new();
        schema.encode(row, &mut record)?;
        let direction = row.vector.ok_or(Kind::Null).and_then(|vector| {
            let dimensions = vector.len().try_into().unwrap_or(u16::MAX);
            Direction::new(vector).map_err(|reason| match reason {
                Unusable::Zero => Kind::Zero(dimensions),
                Unusable::Extreme => Kind::Extreme(dimensions),
            })
        });
        Ok(Self { record, direction })
    }

    /// About what it takes in memory, with the allocator's own overhead.
    pub fn weight(&self) -> usize {
        let dimensions = self.direction.as_ref().map_or(0, Direction::dimensions);
        2 * size_of::<Self>() + self.record.len() + code::padded(dimensions) * size_of::<f32>()
    }

    pub fn encode(&self, rotation: Rotation, centre: &Centre) -> Vec<u8> {
        let (kind, code) = match &self.direction {
            Err(kind) => (*kind, Vec::new()),
            Ok(direction) => match direction.encode(rotation, centre) {
                Some(code) => (Kind::Coded(direction.dimensions() as u16), code),
                None => (Kind::Extreme(direction.dimensions() as u16), Vec::new()),
            },
        };
        let mut entry = Vec::with_capacity(KIND_BYTES + self.record.len() + code.len());
        kind.encode(&mut entry);
        entry.extend_from_slice(&self.record);
        entry.extend_from_slice(&code);
        entry
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub kind: Kind,
    pub row: Row<'a>,
    pub code: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Reads the rest of an entry of a known kind.
    #[inline]
    pub fn decode(schema: &'a Schema, kind: Kind, bytes: &mut Bytes<'a>) -> Result<Self> {
        let length = row::length(Bytes(bytes.0).take(2)?);
        let row = Row::new(schema, bytes.take(length)?)?;
        Ok(Self { kind, row, code: bytes.take(kind.code_bytes())? })
    }

    /// Reads what [`Unencoded::encode`] wrote.
    pub fn whole(schema: &'a Schema, entry: &'a [u8]) -> Result<Self> {
        let bytes = &mut Bytes(entry);
        Self::decode(schema, Kind::decode(bytes)?, bytes)
    }

    pub fn weight(self) -> usize {
        self.row.record.len() + self.code.len() + ENTRY_OVERHEAD
    }
}

/// Where an entry is in a batch.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub kind: Kind,
    start: u32,
}

pub(crate) struct Batch<'a> {
    pub schema: &'a Schema,
    bytes: Vec<u8>,
    pub places: Vec<Place>,
    /// About what it takes in memory.
    pub weight: usize,
}

impl<'a> Batch<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        Self { schema, bytes: Vec::new(), places: Vec::new(), weight: 0 }
    }

    #[inline]
    pub fn push(&mut self, entry: Entry) -> Result<()> {
        let length = entry.row.record.len() + entry.code.len();
        if self.bytes.capacity() - self.bytes.len() < length {
            // Doubling would overshoot a memory limit by as much again.
            self.bytes.try_reserve_exact(length + (self.bytes.len() / 8).max(1 << 15))?;
        }
        self.places.try_reserve(1)?;
        self.places.push(Place { kind: entry.kind, start: self.bytes.len() as u32 });
        self.bytes.extend_from_slice(entry.row.record);
        self.bytes.extend_from_slice(entry.code);
        self.weight += entry.weight();
        Ok(())
    }

    #[inline]
    pub fn get(&self, place: Place) -> Entry<'_> {
        let rest = &self.bytes[place.start as usize..];
        let (record, rest) = rest.split_at(row::length(rest));
        let row = Row::checked_before(self.schema, record);
        Entry { kind: place.kind, row, code: &rest[..place.kind.code_bytes()] }
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> + Clone {
        self.places.iter().map(|&place| self.get(place))
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.places.clear();
        self.weight = 0;
    }
}
