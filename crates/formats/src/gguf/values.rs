//! The values of a GGUF header: numbers, texts and lists.

use serde_json::Value;
use std::io::{BufReader, Read};
use std::sync::Arc;
use wgsparse_gpu::host::memory::with_room;

use crate::stored::file::{Cursor, DataFile, cannot_read};

/// The message of an error, to which the file's name is yet to be added.
pub(super) type Parsed<T> = Result<T, String>;

/// A vocabulary of 250,000 tokens takes about 15 MB.
const MOST_HEADER_BYTES: u64 = 128 << 20;
/// Of a key, a tensor's name, or a text that is read with the header.
const LONGEST_NAME: u64 = 1024;
const DEEPEST_LIST: usize = 8;
const TEXT: u32 = 8;
const LIST: u32 = 9;

/// A list or a long text that is still in its file.
pub struct Unread {
    file: Arc<DataFile>,
    code: u32,
    at: u64,
}

impl Unread {
    pub fn read(&self) -> wgsparse_gpu::Result<Value> {
        Parser::new(&self.file, self.at).value(self.code, 1).map_err(|problem| self.file.fault(problem))
    }
}

pub(super) fn at_most(count: u64, most: u64, what: &str) -> Parsed<u64> {
    if count > most {
        return Err(format!("the header claims {count} {what}, but at most {most} are read"));
    }
    Ok(count)
}

/// The bytes of a value that is no text and no list.
fn scalar_size(code: u32) -> Parsed<u64> {
    match code {
        0 | 1 | 7 => Ok(1),
        2 | 3 => Ok(2),
        4..=6 => Ok(4),
        10..=12 => Ok(8),
        _ => Err(format!("the GGUF header is damaged: a value has the unknown type {code}")),
    }
}

pub(super) struct Parser<'a> {
    file: &'a Arc<DataFile>,
    reader: BufReader<Cursor>,
    pub at: u64,
}

impl<'a> Parser<'a> {
    pub fn new(file: &'a Arc<DataFile>, at: u64) -> Self {
        Self { file, reader: BufReader::with_capacity(1 << 16, file.cursor(at)), at }
    }

    /// Fails unless the header can hold this many more bytes.
    fn require(&self, bytes: u64) -> Parsed<()> {
        let (end, length) = (self.at.saturating_add(bytes), self.file.length);
        if end > length {
            return Err(format!(
                "the file is cut short: the header claims {end} bytes, but it holds {length}"
            ));
        }
        at_most(end, MOST_HEADER_BYTES, "bytes for itself").map(drop)
    }

    fn skip(&mut self, bytes: u64) -> Parsed<()> {
        self.require(bytes)?;
        self.at += bytes;
        self.reader.seek_relative(bytes as i64).map_err(cannot_read)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Parsed<()> {
        self.require(bytes.len() as u64)?;
        self.at += bytes.len() as u64;
        self.reader.read_exact(bytes).map_err(cannot_read)
    }

    fn unsigned(&mut self, size: u64) -> Parsed<u64> {
        let mut bytes = [0; 8];
        self.fill(&mut bytes[..size as usize]).map(|()| u64::from_le_bytes(bytes))
    }

    pub fn u32(&mut self) -> Parsed<u32> {
        Ok(self.unsigned(4)? as u32)
    }

    pub fn u64(&mut self) -> Parsed<u64> {
        self.unsigned(8)
    }

    fn text(&mut self, length: u64) -> Parsed<String> {
        self.require(length)?;
        let mut bytes = vec![0; length as usize];
        self.fill(&mut bytes).map(|()| String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn name(&mut self) -> Parsed<String> {
        let length = at_most(self.u64()?, LONGEST_NAME, "bytes for a name")?;
        self.text(length)
    }

    /// A type and its value. A list or a long text is skipped, and gives a description and its place.
    pub fn short_value(&mut self) -> Parsed<(Value, Option<Unread>)> {
        let code = self.u32()?;
        let place = Some(Unread { file: self.file.clone(), code, at: self.at });
        match code {
            LIST => self.skip_list(1).map(|()| ("a list".into(), place)),
            TEXT => match self.u64()? {
                length if length > LONGEST_NAME => self.skip(length).map(|()| ("a long text".into(), place)),
                length => Ok((self.text(length)?.into(), None)),
            },
            _ => Ok((self.scalar(code)?, None)),
        }
    }

    fn value(&mut self, code: u32, depth: usize) -> Parsed<Value> {
        match code {
            LIST => {
                let (code, count) = self.list_start(depth)?;
                let mut items = with_room(count as usize).map_err(|error| error.to_string())?;
                for _ in 0..count {
                    items.push(self.value(code, depth + 1)?);
                }
                Ok(Value::Array(items))
            }
            TEXT => self.u64().and_then(|length| self.text(length)).map(Value::from),
            _ => self.scalar(code),
        }
    }

    fn scalar(&mut self, code: u32) -> Parsed<Value> {
        let size = scalar_size(code)?;
        let (bits, unused) = (self.unsigned(size)?, 64 - 8 * size);
        // JSON has no NaN, and null would pass for false.
        let float = |value: f64| if value.is_finite() { value.into() } else { value.to_string().into() };
        Ok(match code {
            1 | 3 | 5 | 11 => ((bits << unused) as i64 >> unused).into(),
            6 => float(f32::from_bits(bits as u32).into()),
            12 => float(f64::from_bits(bits)),
            7 => (bits != 0).into(),
            _ => bits.into(),
        })
    }

    /// The type and the number of a list's items, for which the header has room.
    fn list_start(&mut self, depth: usize) -> Parsed<(u32, u64)> {
        if depth > DEEPEST_LIST {
            return Err(format!("the header nests lists more than {DEEPEST_LIST} deep"));
        }
        let (code, count) = (self.u32()?, self.u64()?);
        // A text or a list has at least its length.
        let least_size = if code == TEXT || code == LIST { 8 } else { scalar_size(code)? };
        self.require(count.saturating_mul(least_size)).map(|()| (code, count))
    }

    fn skip_list(&mut self, depth: usize) -> Parsed<()> {
        match self.list_start(depth)? {
            (TEXT, count) => (0..count).try_for_each(|_| self.u64().and_then(|length| self.skip(length))),
            (LIST, count) => (0..count).try_for_each(|_| self.skip_list(depth + 1)),
            (code, count) => self.skip(count * scalar_size(code)?),
        }
    }
}
