//! Takes numbers, words and marks off the front of a text.

use std::ops::RangeInclusive;

/// The text that is still to be read. A method that finds nothing takes nothing.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a str);

impl<'a> Cursor<'a> {
    /// Runs `read`, and goes back if it gives nothing.
    pub fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        read(&mut ahead).inspect(|_| *self = ahead)
    }

    pub fn take_while(&mut self, test: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.0.split_at(self.0.find(|c| !test(c)).unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }

    /// Skips spaces and commas.
    pub fn gap(&mut self) -> &mut Self {
        self.take_while(|c| c.is_whitespace() || c == ',');
        self
    }

    /// One of the characters in `marks`.
    pub fn mark(&mut self, marks: &str) -> Option<char> {
        let mark = self.0.chars().next().filter(|&c| marks.contains(c))?;
        self.0 = &self.0[mark.len_utf8()..];
        Some(mark)
    }

    /// How many digits come next.
    pub fn digits_ahead(&self) -> usize {
        self.0.bytes().take_while(u8::is_ascii_digit).count()
    }

    /// The next `count` digits, though more may follow. `count` is at most 9.
    pub fn digits(&mut self, count: usize) -> Option<i32> {
        let (digits, rest) = (self.digits_ahead() >= count).then(|| self.0.split_at(count))?;
        self.0 = rest;
        digits.parse().ok()
    }

    /// All of the next digits, if their count is one of `widths`.
    pub fn number(&mut self, widths: RangeInclusive<usize>) -> Option<i32> {
        self.digits(Some(self.digits_ahead()).filter(|count| widths.contains(count))?)
    }

    /// A mark, and the number after it, perhaps padded with spaces.
    pub fn marked(&mut self, marks: &str, widths: RangeInclusive<usize>) -> Option<i32> {
        self.attempt(|text| {
            text.mark(marks)?;
            text.take_while(char::is_whitespace);
            text.number(widths)
        })
    }

    /// The next letters, of which there is at least one.
    pub fn word(&mut self) -> Option<&'a str> {
        Some(self.take_while(|c| c.is_ascii_alphabetic())).filter(|word| !word.is_empty())
    }

    /// The position in `words` of the next word, in any letter case.
    pub fn one_of(&mut self, words: &[&str]) -> Option<usize> {
        self.attempt(|text| {
            let word = text.word()?;
            words.iter().position(|known| known.eq_ignore_ascii_case(word))
        })
    }

    /// The position in `names` of a name that may be shortened, as in `Sep`, `Sept.` or `September`.
    pub fn name(&mut self, names: &[&str]) -> Option<usize> {
        self.attempt(|text| {
            let word = text.word().filter(|word| word.len() >= 3)?;
            text.mark(".");
            let starts = |name: &&str| {
                name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
            };
            names.iter().position(starts)
        })
    }
}
