//! Little-endian numbers in byte strings. Reading past the end is an error, as pages may be damaged.

use rank::Result;

use crate::page::damaged;

/// What is left to read.
pub(crate) struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| damaged("a record is cut short"))
    }

    #[inline]
    pub fn get<T: Number>(&mut self) -> Result<T> {
        self.take(size_of::<T>()).map(T::from_bytes)
    }

    /// A count or a position, which is stored in four bytes.
    #[inline]
    pub fn size(&mut self) -> Result<usize> {
        Ok(self.get::<u32>()? as usize)
    }

    /// Reads items until nothing is left.
    pub fn all<T>(mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.0.is_empty() {
            items.try_reserve(1)?;
            items.push(item(&mut self)?);
        }
        Ok(items)
    }

    /// Reads a count, and so many numbers.
    pub fn list<T: Number>(&mut self) -> Result<Vec<T>> {
        let count = self.size()?;
        let bytes = self.take(count * size_of::<T>())?;
        Ok(bytes.chunks_exact(size_of::<T>()).map(T::from_bytes).collect())
    }
}

pub(crate) trait Put {
    fn put(&mut self, number: impl Number);

    fn put_size(&mut self, size: usize) {
        self.put(u32::try_from(size).expect("no part of an index nears 4 GB"));
    }

    fn put_list<T: Number>(&mut self, numbers: &[T]) {
        self.put_size(numbers.len());
        numbers.iter().for_each(|&number| self.put(number));
    }
}

impl Put for Vec<u8> {
    #[inline]
    fn put(&mut self, number: impl Number) {
        number.append_to(self);
    }
}

pub(crate) trait Number: Copy {
    fn from_bytes(bytes: &[u8]) -> Self;
    fn append_to(self, bytes: &mut Vec<u8>);
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Number for $number {
            #[inline]
            fn from_bytes(bytes: &[u8]) -> Self {
                Self::from_le_bytes(bytes.try_into().expect("the caller took the number's size"))
            }

            #[inline]
            fn append_to(self, bytes: &mut Vec<u8>) {
                bytes.extend_from_slice(&self.to_le_bytes());
            }
        }
    )*};
}
numbers!(u8, u16, u32, u64, i32, i64, f32, f64);
