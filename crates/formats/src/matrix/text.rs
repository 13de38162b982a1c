//! The lines, words and numbers of a matrix as text, Fortran's numbers included.

use std::fmt::Display;

use super::Parsed;

const LONGEST_QUOTE: usize = 40;

/// A line, or one word of it.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub number: usize,
    /// Without the spaces at its ends.
    pub text: &'a [u8],
    /// Whether `text` is only the start.
    pub is_cut: bool,
}

impl<'a> Line<'a> {
    pub fn words(self) -> impl Iterator<Item = &'a [u8]> {
        self.text.split(|&byte| byte == b' ')
    }

    /// The text, unless some of it was lost.
    pub fn whole(self) -> Parsed<&'a [u8]> {
        if self.is_cut { Err(format!("{} is too long", quote(self.text))) } else { Ok(self.text) }
    }

    pub fn error(self, problem: impl Display) -> String {
        at_line(self.number, problem)
    }
}

pub fn at_line(number: usize, problem: impl Display) -> String {
    format!("line {number}: {problem}")
}

/// A word for a message.
pub fn quote(word: &[u8]) -> String {
    let ellipsis = if word.len() > LONGEST_QUOTE { "…" } else { "" };
    format!("`{}{ellipsis}`", String::from_utf8_lossy(&word[..word.len().min(LONGEST_QUOTE)]))
}

pub fn whole_number(word: &[u8], what: &str) -> Parsed<usize> {
    let digits = word.strip_prefix(b"+").unwrap_or(word);
    if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
        return Err(format!("the {what} {} is not a whole number of zero or more", quote(word)));
    }
    let append = |number: usize, digit: &u8| number.checked_mul(10)?.checked_add(usize::from(digit - b'0'));
    digits.iter().try_fold(0, append).ok_or_else(|| format!("the {what} {} is too large", quote(word)))
}

pub fn real_number(word: &[u8]) -> Parsed<f64> {
    let parse = |text: &str| text.parse().ok().or_else(|| from_fortran(text)?.parse().ok());
    match str::from_utf8(word).ok().and_then(parse) {
        None => Err(format!("the value {} is not a number", quote(word))),
        Some(value) if f64::is_infinite(value) && word.iter().any(u8::is_ascii_digit) => {
            Err(format!("the value {} is too large for float64", quote(word)))
        }
        Some(value) => Ok(value),
    }
}

/// Fortran writes `1.5D+03`, and leaves the letter out before an exponent of three digits.
fn from_fortran(text: &str) -> Option<String> {
    if let Some((mantissa, exponent)) = text.split_once(['d', 'D', 'q', 'Q']) {
        return Some(format!("{mantissa}e{exponent}"));
    }
    let (mantissa, exponent) = text.split_at(text.rfind(['+', '-'])?);
    (mantissa.contains('.') && exponent.len() == "+100".len()).then(|| format!("{mantissa}e{exponent}"))
}
