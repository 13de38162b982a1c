//! Text as people save it: gzipped or not, UTF-8 or UTF-16, with any line ends. It is read as a stream, and
//! no more than the start of one line is held.

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use super::text::Line;
use super::{Parsed, problem_of};
use crate::stored::file::{DataFile, cannot_read};

const GZIP: &[u8] = b"\x1f\x8b";
/// Four times what Matrix Market allows a line.
const MOST_HELD: usize = 4096;

pub fn is_gzip(start: &[u8]) -> bool {
    start.starts_with(GZIP)
}

pub struct Scanner<'a> {
    reader: BufReader<Box<dyn Read + 'a>>,
    explain: fn(io::Error) -> String,
    /// Of the next byte's line.
    number: usize,
    held: Vec<u8>,
    /// Whether the rest of a comment or a long line is yet to be skipped.
    is_within_line: bool,
}

impl<'a> Scanner<'a> {
    /// Also gives the first `start_bytes` of the file, or of what it unpacks to.
    pub fn open(file: &Arc<DataFile>, start_bytes: u64) -> Parsed<(Self, Vec<u8>)> {
        let (mut bytes, explain): (Box<dyn Read>, fn(io::Error) -> String) =
            match is_gzip(&file.start(GZIP.len() as u64).map_err(problem_of)?) {
                true => (Box::new(MultiGzDecoder::new(file.cursor(0))), |error| {
                    format!("the gzip stream is cut short or damaged: {error}")
                }),
                false => (Box::new(file.cursor(0)), cannot_read),
            };
        let mut start = Vec::new();
        (&mut bytes).take(start_bytes).read_to_end(&mut start).map_err(explain)?;
        Ok((Self { explain, ..Self::new(io::Cursor::new(start.clone()).chain(bytes)) }, start))
    }

    pub fn new(bytes: impl Read + 'a) -> Self {
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        Self {
            reader: BufReader::with_capacity(1 << 16, Box::new(text)),
            explain: cannot_read,
            number: 1,
            held: Vec::new(),
            is_within_line: false,
        }
    }

    /// The next line that is not blank, with one space between its words.
    pub fn line(&mut self) -> Parsed<Option<Line<'_>>> {
        self.next(is_line_end)
    }

    /// The next line that is not blank and does not start with `mark`.
    pub fn line_without(&mut self, mark: u8) -> Parsed<Option<Line<'_>>> {
        while self.skip_blanks()? == Some(mark) {
            self.is_within_line = true;
        }
        self.line()
    }

    /// The next word, on whichever line.
    pub fn word(&mut self) -> Parsed<Option<Line<'_>>> {
        self.next(|byte| byte.is_ascii_whitespace())
    }

    fn next(&mut self, is_end: impl Fn(u8) -> bool) -> Parsed<Option<Line<'_>>> {
        if self.skip_blanks()?.is_none() {
            return Ok(None);
        }
        let mut held = std::mem::take(&mut self.held);
        held.clear();
        let stop = self.consume_while(|byte| {
            let is_taken = !is_end(byte) && held.len() < MOST_HELD;
            match byte {
                _ if !is_taken => {}
                _ if !byte.is_ascii_whitespace() => held.push(byte),
                _ if held.last() != Some(&b' ') => held.push(b' '),
                _ => {}
            }
            is_taken
        })?;
        (self.held, self.is_within_line) = (held, stop.is_some_and(|byte| !is_end(byte)));
        Ok(Some(Line { number: self.number, text: self.held.trim_ascii_end(), is_cut: self.is_within_line }))
    }

    /// Gives the byte that follows them.
    fn skip_blanks(&mut self) -> Parsed<Option<u8>> {
        if std::mem::take(&mut self.is_within_line) {
            self.consume_while(|byte| !is_line_end(byte))?;
        }
        let (mut number, mut is_after_return) = (self.number, false);
        let next = self.consume_while(|byte| {
            number += usize::from(byte == b'\r' || byte == b'\n' && !is_after_return);
            is_after_return = byte == b'\r';
            byte.is_ascii_whitespace()
        });
        self.number = number;
        next
    }

    /// Gives the first byte that is not taken, which stays in the stream.
    fn consume_while(&mut self, mut takes: impl FnMut(u8) -> bool) -> Parsed<Option<u8>> {
        loop {
            let bytes = self.reader.fill_buf().map_err(self.explain)?;
            let taken = bytes.iter().position(|&byte| !takes(byte)).unwrap_or(bytes.len());
            let next = bytes.get(taken).copied();
            self.reader.consume(taken);
            if next.is_some() || taken == 0 {
                return Ok(next);
            }
        }
    }
}

fn is_line_end(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}
