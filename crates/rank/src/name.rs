//! Names as people type them: letter case, surrounding spaces and Unicode form do not count.

use unicode_normalization::UnicodeNormalization;

use crate::error::{Class, Error, Result, excerpt};

/// The longest name. Folding cannot be cancelled, and takes some 30 ms for the worst name this long.
pub const MAX_BYTES: usize = 65_536;

/// The form in which names are compared.
pub fn fold(name: &str) -> Result<String> {
    let name = name.trim();
    if name.len() > MAX_BYTES {
        Err(Error::new(
            Class::LimitExceeded,
            format!("name \"{}\" is longer than {MAX_BYTES} bytes", excerpt(name)),
            "Use a shorter name.",
        ))
    } else if name.is_ascii() {
        Ok(name.to_ascii_lowercase())
    } else {
        // Going through upper case also joins "ß" with "SS", and a final sigma with a medial one.
        let letters = name.nfkd().flat_map(char::to_lowercase).flat_map(char::to_uppercase);
        Ok(letters.flat_map(char::to_lowercase).nfc().collect())
    }
}

/// A choice among a few words.
pub trait Keyword: Copy + PartialEq + 'static {
    /// What messages call the choice.
    const NOUN: &'static str;
    const WORDS: &'static [(&'static str, Self)];

    fn parse(text: &str) -> Result<Self> {
        let found = Self::WORDS.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
        found.map(|&(_, choice)| choice).ok_or_else(|| {
            let words: Vec<String> =
                Self::WORDS.iter().map(|(word, _)| format!("'{word}'")).collect();
            Error::invalid(
                format!("unknown {} \"{}\"", Self::NOUN, excerpt(text)),
                format!("Use one of {}.", words.join(", ")),
            )
        })
    }

    fn word(self) -> &'static str {
        Self::WORDS.iter().find(|(_, choice)| *choice == self).map_or("", |(word, _)| word)
    }
}
