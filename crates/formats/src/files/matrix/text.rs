//! Text as people save it: gzipped or not, with a byte order mark, any line ends, and Fortran's numbers.

use flate2::bufread::MultiGzDecoder;
use std::borrow::Cow;
use std::fmt::Display;
use std::io::Read;

use super::Parsed;
use super::entries::with_room;

const GZIP: &[u8] = b"\x1f\x8b";
const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";
const UTF16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];
const START_BYTES: usize = 1 << 16;
const LONGEST_QUOTE: usize = 40;

pub fn is_gzip(file: &[u8]) -> bool {
    file.starts_with(GZIP)
}

/// The start of a file's text, however much the whole would unpack to.
pub fn decode_start(file: &[u8]) -> Parsed<Cow<'_, [u8]>> {
    if !is_gzip(file) {
        return narrow(Cow::Borrowed(&file[..file.len().min(START_BYTES)]));
    }
    let mut start = Vec::new();
    unpack(&mut MultiGzDecoder::new(file), START_BYTES, &mut start)?;
    narrow(Cow::Owned(start))
}

/// A file's text, at one byte for each ASCII character.
pub fn decode(file: &[u8]) -> Parsed<Cow<'_, [u8]>> {
    narrow(if is_gzip(file) { Cow::Owned(gunzip(file)?) } else { Cow::Borrowed(file) })
}

/// Undoes UTF-16, which is what Windows PowerShell's `>` writes. Only comments hold more than ASCII.
fn narrow(text: Cow<'_, [u8]>) -> Parsed<Cow<'_, [u8]>> {
    let Some(low) = UTF16_MARKS.iter().position(|mark| text.starts_with(mark)) else { return Ok(text) };
    let mut ascii = with_room(text.len() / 2)?;
    let units = text[2..].as_chunks::<2>().0;
    ascii.extend(units.iter().map(|unit| if unit[1 - low] == 0 { unit[low] } else { b'?' }));
    Ok(Cow::Owned(ascii))
}

/// Asks for memory as the stream gives text, since the length in its trailer is only a claim.
fn gunzip(file: &[u8]) -> Parsed<Vec<u8>> {
    let (mut stream, mut text) = (MultiGzDecoder::new(file), with_room(START_BYTES)?);
    loop {
        let room = text.capacity() - text.len();
        if unpack(&mut stream, room, &mut text)? < room {
            return Ok(text);
        }
        let mut larger = with_room(2 * text.len())?;
        larger.extend_from_slice(&text);
        text = larger;
    }
}

/// Appends at most `count` bytes, and says how many.
fn unpack(stream: &mut impl Read, count: usize, text: &mut Vec<u8>) -> Parsed<usize> {
    let read = stream.take(count as u64).read_to_end(text);
    read.map_err(|error| format!("the gzip stream is cut short or damaged: {error}"))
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
    pub fn new(text: &'a [u8]) -> Self {
        Self { rest: text.strip_prefix(UTF8_MARK).unwrap_or(text), number: 0 }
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
