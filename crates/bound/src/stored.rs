//! Reads values from the bytes in which PostgreSQL stores them.

use serde::{Deserialize, Serialize};

use crate::arithmetic::integer;
use crate::interval::Interval;
use crate::time::DAY;

/// How to read a value, or one field of an `interval`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reading {
    Boolean,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric,
    Date,
    Timestamp,
    IntervalMonths,
    IntervalDays,
    /// The days and the time together, in microseconds.
    IntervalRest,
}

impl Reading {
    /// Every value of the type.
    pub fn any(self) -> Interval {
        let signed = |bits: i32| Interval::new(-2f64.powi(bits), 2f64.powi(bits));
        let values = match self {
            Self::Boolean => Interval::new(0.0, 1.0),
            Self::Int2 => signed(15),
            Self::Int4 => signed(31),
            Self::Int8 => signed(63),
            Self::Float4 | Self::Float8 | Self::Numeric => Interval::ANY,
            _ => Interval::NUMBERS,
        };
        Interval { null: true, ..values }
    }

    /// Values that lie in `range` once they are rounded to `f64`.
    #[inline]
    pub fn within(self, range: Interval) -> Interval {
        match self {
            Self::Numeric => range.widened(NUMERIC_ERROR),
            Self::Int8 | Self::Timestamp => integer(range),
            Self::IntervalMonths | Self::IntervalDays | Self::IntervalRest => self.any(),
            _ => range,
        }
    }

    /// `None` is NULL. A value that is passed by value may have more bytes than it needs.
    #[inline(always)]
    pub fn read(self, stored: Option<&[u8]>) -> Interval {
        // Combinators here are not inlined, and this runs for each row.
        let Some(bytes) = stored else { return Interval::NULL };
        match self.decode(bytes) {
            Some(value) => value,
            None => self.any(),
        }
    }

    #[inline(always)]
    fn decode(self, bytes: &[u8]) -> Option<Interval> {
        let int4 = |at: usize| Some(i32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let int8 = || Some(i64::from_le_bytes(*bytes.first_chunk()?));
        // The extreme integers stand for the infinities.
        let endless =
            |value: f64, is_extreme: bool| if is_extreme { value * f64::INFINITY } else { value };
        Some(Interval::point(match self {
            Self::Boolean => f64::from(*bytes.first()? != 0),
            Self::Int2 => i16::from_le_bytes(*bytes.first_chunk()?).into(),
            Self::Int4 => int4(0)?.into(),
            Self::Float4 => f32::from_le_bytes(*bytes.first_chunk()?).into(),
            Self::Float8 => f64::from_le_bytes(*bytes.first_chunk()?),
            Self::Date => {
                int4(0).map(|days| endless(days.into(), days == i32::MIN || days == i32::MAX))?
            }
            Self::Numeric => return numeric(bytes),
            Self::Int8 => return Some(integer(Interval::point(int8()? as f64))),
            Self::Timestamp => {
                let time = int8()?;
                return Some(integer(Interval::point(endless(
                    time as f64,
                    time == i64::MIN || time == i64::MAX,
                ))));
            }
            Self::IntervalMonths | Self::IntervalDays | Self::IntervalRest => {
                let (time, days, months) = (int8()?, int4(8)?, int4(12)?);
                // From PostgreSQL 17 on, these may be the infinities.
                if months == i32::MIN || months == i32::MAX {
                    return None;
                }
                match self {
                    Self::IntervalMonths => months.into(),
                    Self::IntervalDays => days.into(),
                    _ => {
                        return Some(integer(Interval::point(
                            (i128::from(days) * DAY as i128 + i128::from(time)) as f64,
                        )));
                    }
                }
            }
        }))
    }
}

/// What reading five digits of base 10,000, and scaling them, may be off by.
const NUMERIC_ERROR: f64 = 1e-14;

/// The format is that of `numeric.c`, and is fixed on disk. `None` if it is compressed or out of range.
fn numeric(stored: &[u8]) -> Option<Interval> {
    let body = match *stored.first()? {
        short if short & 1 == 1 && short != 1 => stored.get(1..usize::from(short >> 1))?,
        long if long & 3 == 0 => {
            stored.get(4..(u32::from_le_bytes(*stored.first_chunk()?) >> 2) as usize)?
        }
        _ => return None,
    };
    let (header, words) = body.as_chunks::<2>().0.split_first()?;
    let header = u16::from_le_bytes(*header);
    let (negative, weight, digits) = match header {
        0xC000 => return Some(Interval::NAN),
        0xD000 => return Some(Interval::point(f64::INFINITY)),
        0xF000 => return Some(Interval::point(f64::NEG_INFINITY)),
        // The short form keeps a signed weight in its low seven bits.
        0x8000.. => (header & 0x2000 != 0, i32::from((header << 9) as i16 >> 9), words),
        _ => (header & 0x4000 != 0, i16::from_le_bytes(*words.first()?).into(), &words[1..]),
    };
    let leading = &digits[..digits.len().min(5)];
    let whole =
        leading.iter().fold(0.0, |sum, digit| sum * 1e4 + f64::from(u16::from_le_bytes(*digit)));
    let exponent =
        Some(weight + 1 - leading.len() as i32).filter(|exponent| exponent.abs() < 70)?;
    let value = Interval::point(whole * 1e4f64.powi(exponent) * if negative { -1.0 } else { 1.0 });
    Some(if exponent >= 0 && weight < 3 { value } else { value.widened(NUMERIC_ERROR) })
}
