//! The header of one GGUF file. Nothing is allocated on its word: lists are skipped, and counts are bounded.

use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::io::{Read, Seek};

use super::types;
use crate::checkpoint::file::cannot_read;
use crate::checkpoint::{Entry, Kind};
use wgsparse_gpu::DType;
use wgsparse_gpu::host::shape::{byte_count, rows_and_cols};

type Result<T> = std::result::Result<T, String>;

/// A vocabulary of 250,000 tokens takes about 15 MB.
const MOST_HEADER_BYTES: u64 = 128 << 20;
const MOST_KEYS: u64 = 1 << 16;
const MOST_TENSORS: u64 = 1 << 18;
/// Of a key, a tensor's name, or a text that is kept.
const LONGEST_NAME: u64 = 1024;
const MOST_DIMENSIONS: u64 = 4;
const DEEPEST_LIST: usize = 8;
const TEXT: u32 = 8;
const LIST: u32 = 9;

pub(crate) fn recognises(start: &[u8]) -> bool {
    start.starts_with(b"GGUF")
}

pub(crate) struct Header {
    /// Lists and long texts are here only as a few words that describe them.
    pub keys: Map<String, Value>,
    /// Each lies within the file.
    pub tensors: BTreeMap<String, Entry>,
}

impl Header {
    /// Reads a file that [`recognises`] took, from its start.
    pub fn read(file: impl Read + Seek, length: u64) -> Result<Self> {
        let mut parser = Parser { file, length, at: 0 };
        parser.skip(4)?;
        match parser.u32()? {
            2 | 3 => {}
            version if matches!(version.swap_bytes(), 1..=3) => {
                return Err("this GGUF file is big-endian; supported: little-endian".into());
            }
            version => return Err(format!("its GGUF version is {version}; supported: 2, 3")),
        }
        let tensor_count = at_most(parser.u64()?, MOST_TENSORS, "tensors")?;
        let key_count = at_most(parser.u64()?, MOST_KEYS, "keys")?;
        let mut keys = Map::new();
        for _ in 0..key_count {
            let (key, code) = (parser.name()?, parser.u32()?);
            if keys.insert(key.clone(), parser.value(code)?).is_some() {
                return Err(format!("the key `{key}` is there twice"));
            }
        }
        let listed: Vec<_> = (0..tensor_count).map(|_| parser.tensor()).collect::<Result<_>>()?;
        let data_start = parser.at.next_multiple_of(alignment(&keys)?);
        let mut tensors = BTreeMap::new();
        for (name, mut entry) in listed {
            place(&mut entry, data_start, length).map_err(|problem| format!("tensor `{name}`: {problem}"))?;
            if tensors.insert(name.clone(), entry).is_some() {
                return Err(format!("the tensor `{name}` is there twice"));
            }
        }
        Ok(Self { keys, tensors })
    }
}

fn at_most(count: u64, most: u64, what: &str) -> Result<u64> {
    if count > most {
        return Err(format!("the header claims {count} {what}, but at most {most} are read"));
    }
    Ok(count)
}

fn alignment(keys: &Map<String, Value>) -> Result<u64> {
    keys.get("general.alignment").map_or(Ok(32), |value| {
        let alignment = value.as_u64().filter(|&bytes| bytes.is_power_of_two() && bytes <= u32::MAX.into());
        alignment.ok_or_else(|| format!("`general.alignment` is {value}; expected a 32-bit power of two"))
    })
}

/// Turns an offset within the data into bytes of the file.
fn place(entry: &mut Entry, data_start: u64, file_length: u64) -> Result<()> {
    let Entry { kind, shape, bytes } = entry;
    let mut length = 0;
    if let Some((elements, size)) = types::block(kind) {
        byte_count(DType::F32, shape).map_err(|error| error.to_string())?;
        let (rows, cols) = rows_and_cols(shape);
        if !cols.is_multiple_of(elements) {
            return Err(format!("rows of {kind} are a multiple of {elements} long, not {cols}"));
        }
        length = (rows * (cols / elements) * size) as u64;
        // The file's length would not bound its other dimensions.
        if length == 0 && matches!(kind, Kind::Blocks(_)) {
            *kind = Kind::Other(format!("{kind} without any weights"));
        }
    }
    let end = u128::from(data_start) + u128::from(bytes.start) + u128::from(length);
    if end > file_length.into() {
        return Err(format!(
            "the file is cut short: the header claims {end} bytes, but it holds {file_length}"
        ));
    }
    *bytes = end as u64 - length..end as u64;
    Ok(())
}

/// The bytes of a value that is no text and no list.
fn scalar_size(code: u32) -> Result<u64> {
    match code {
        0 | 1 | 7 => Ok(1),
        2 | 3 => Ok(2),
        4..=6 => Ok(4),
        10..=12 => Ok(8),
        _ => Err(format!("the GGUF header is damaged: a value has the unknown type {code}")),
    }
}

struct Parser<R> {
    file: R,
    length: u64,
    at: u64,
}

impl<R: Read + Seek> Parser<R> {
    /// Fails unless the header can hold this many more bytes.
    fn require(&self, bytes: u64) -> Result<()> {
        let (end, length) = (self.at.saturating_add(bytes), self.length);
        if end > length {
            return Err(format!(
                "the file is cut short: the header claims {end} bytes, but it holds {length}"
            ));
        }
        at_most(end, MOST_HEADER_BYTES, "bytes for itself").map(drop)
    }

    fn skip(&mut self, bytes: u64) -> Result<()> {
        self.require(bytes)?;
        self.at += bytes;
        self.file.seek_relative(bytes as i64).map_err(cannot_read)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.require(bytes.len() as u64)?;
        self.at += bytes.len() as u64;
        self.file.read_exact(bytes).map_err(cannot_read)
    }

    fn unsigned(&mut self, size: u64) -> Result<u64> {
        let mut bytes = [0; 8];
        self.fill(&mut bytes[..size as usize]).map(|()| u64::from_le_bytes(bytes))
    }

    fn u32(&mut self) -> Result<u32> {
        Ok(self.unsigned(4)? as u32)
    }

    fn u64(&mut self) -> Result<u64> {
        self.unsigned(8)
    }

    fn text(&mut self, length: u64) -> Result<String> {
        let mut bytes = vec![0; at_most(length, LONGEST_NAME, "bytes for a name")? as usize];
        self.fill(&mut bytes).map(|()| String::from_utf8_lossy(&bytes).into_owned())
    }

    fn name(&mut self) -> Result<String> {
        self.u64().and_then(|length| self.text(length))
    }

    fn value(&mut self, code: u32) -> Result<Value> {
        if code == LIST {
            return self.skip_list(1).map(|()| "a list".into());
        }
        if code == TEXT {
            return match self.u64()? {
                length if length > LONGEST_NAME => self.skip(length).map(|()| "a long text".into()),
                length => self.text(length).map(Value::from),
            };
        }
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

    fn skip_list(&mut self, depth: usize) -> Result<()> {
        if depth > DEEPEST_LIST {
            return Err(format!("the header nests lists more than {DEEPEST_LIST} deep"));
        }
        let (code, count) = (self.u32()?, self.u64()?);
        if code != TEXT && code != LIST {
            return self.skip(count.saturating_mul(scalar_size(code)?));
        }
        // Each has at least its length.
        self.require(count.saturating_mul(8))?;
        (0..count).try_for_each(|_| match code {
            TEXT => self.u64().and_then(|length| self.skip(length)),
            _ => self.skip_list(depth + 1),
        })
    }

    /// The entry's bytes are still only an offset within the data.
    fn tensor(&mut self) -> Result<(String, Entry)> {
        let name = self.name()?;
        let rank = at_most(self.u32()?.into(), MOST_DIMENSIONS, "dimensions for a tensor")?;
        let size = |size| usize::try_from(size).unwrap_or(usize::MAX);
        let mut shape: Vec<_> = (0..rank).map(|_| self.u64().map(size)).collect::<Result<_>>()?;
        shape.reverse();
        let (kind, offset) = (types::kind(self.u32()?), self.u64()?);
        Ok((name, Entry { kind, shape, bytes: offset..offset }))
    }
}
