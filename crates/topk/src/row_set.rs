//! Addresses of rows, and sets of them.

/// The address of a row: its page in the table, times 65,536, plus its place on that page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId(pub u64);

impl RowId {
    #[inline]
    pub fn new(page: u32, place: u16) -> Self {
        Self(u64::from(page) << 16 | u64::from(place))
    }

    #[inline]
    pub fn page(self) -> u32 {
        (self.0 >> 16) as u32
    }

    #[inline]
    pub fn place(self) -> u16 {
        self.0 as u16
    }
}

/// A set of rows in a fixed amount of memory. Rows may share a bit, so it may seem to hold more.
pub struct RowSet {
    /// A word for each page, modulo the length, which is a power of two.
    words: Vec<u64>,
    /// How many rows were put in.
    pub count: usize,
}

impl RowSet {
    pub fn new(table_pages: usize, memory_bytes: usize) -> rank::Result<Self> {
        let length = table_pages.min(memory_bytes / 2 / size_of::<u64>()).next_power_of_two();
        let mut words = Vec::new();
        words.try_reserve_exact(length)?;
        words.resize(length, 0);
        Ok(Self { words, count: 0 })
    }

    /// The word of a page, and how far its bits are turned. Turning spreads out pages that share a word.
    #[inline]
    fn word(&self, page: u32) -> (usize, u32) {
        let turns = page >> self.words.len().trailing_zeros();
        (page as usize & (self.words.len() - 1), turns.wrapping_mul(23))
    }

    pub fn insert(&mut self, page: u32, places: &[u16]) {
        let (word, turn) = self.word(page);
        let bits = places.iter().fold(0u64, |bits, place| bits | 1 << (place % 64));
        self.words[word] |= bits.rotate_left(turn);
        self.count += places.len();
    }

    /// Inserts every row of a page, of which there are about `rows`.
    pub fn insert_page(&mut self, page: u32, rows: usize) {
        let (word, _) = self.word(page);
        self.words[word] = u64::MAX;
        self.count += rows;
    }

    #[inline]
    pub fn may_hold(&self, row: RowId) -> bool {
        let (word, turn) = self.word(row.page());
        self.words[word].rotate_right(turn) >> (row.place() % 64) & 1 == 1
    }
}
