//! Text as people save it: gzipped or not, with any line ends, and Fortran's numbers.

use flate2::read::MultiGzDecoder;
use std::fmt::Display;
use std::io::Read;
use std::sync::Arc;

use super::entries::with_room;
use super::{Parsed, START_BYTES, problem_of};
use crate::stored::file::DataFile;

const GZIP: &[u8] = b"\x1f\x8b";
const LONGEST_QUOTE: usize = 40;

pub fn is_gzip(start: &[u8]) -> bool {
    start.starts_with(GZIP)
}

/// At most `most` bytes of a file, or of what it unpacks to.
pub fn unpack(file: &Arc<DataFile>, most: usize) -> Parsed<Vec<u8>> {
    if !is_gzip(&file.start(GZIP.len() as u64).map_err(problem_of)?) {
        return file.start(most as u64).map_err(problem_of);
    }
    let (mut stream, mut text) = (MultiGzDecoder::new(file.cursor(0)).take(most as u64), Vec::new());
    // Asks for memory as the stream gives text, since the length in its trailer is only a claim.
    loop {
        let room = text.len().max(START_BYTES);
        let mut larger = with_room(text.len() + room)?;
        larger.extend_from_slice(&text);
        text = larger;
        let read = (&mut stream).take(room as u64).read_to_end(&mut text);
        if read.map_err(|error| format!("the gzip stream is cut short or damaged: {error}"))? < room {
            return Ok(text);
        }
    }
}

#[derive(Clone, Copy)]
pub struct Line<'a> {
    number: usize,
    /// Without the spaces at its ends.
    pub text: &'a [u8],
}

impl<'a> Line<'a> {
    pub fn words(self) -> impl Iterator<Item = &'a [u8]> {
        self.text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
    }

    pub fn error(self, problem: impl Display) -> String {
        format!("line {}: {problem}", self.number)
    }
}

/// The lines that are not blank.
pub struct Lines<'a> {
    rest: &'a [u8],
    number: usize,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text.as_bytes(), number: 0 }
    }

    pub fn bytes_left(&self) -> usize {
        self.rest.len()
    }
}

impl<'a> Iterator for Lines<'a> {
    type Item = Line<'a>;

    fn next(&mut self) -> Option<Line<'a>> {
        while !self.rest.is_empty() {
            let end = self.rest.iter().position(|&byte| byte == b'\n' || byte == b'\r');
            let (line, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
            self.rest = rest.strip_prefix(b"\r\n").or(rest.get(1..)).unwrap_or_default();
            self.number += 1;
            if !line.trim_ascii().is_empty() {
                return Some(Line { number: self.number, text: line.trim_ascii() });
            }
        }
        None
    }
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
