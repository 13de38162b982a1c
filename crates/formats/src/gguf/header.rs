//! The header of one GGUF file. Nothing is allocated on its word: lists are skipped, and counts are bounded.

use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::sync::Arc;
use wgsparse_gpu::host::shape::{byte_count, rows_and_cols};
use wgsparse_gpu::{DType, Result};

use super::types;
use super::values::{Parsed, Parser, Unread, at_most};
use crate::stored::file::DataFile;
use crate::stored::{Entry, Kind, Stored, Tensors};

const MAGIC: &[u8] = b"GGUF";
const MOST_KEYS: u64 = 1 << 16;
const MOST_TENSORS: u64 = 1 << 18;
const MOST_DIMENSIONS: u64 = 4;
/// The tensors of a file with such keys look like any others, but are rotated.
const HADAMARD_KEYS: &str = "prism.hadamard.";

pub fn recognises(start: &[u8]) -> bool {
    start.starts_with(MAGIC)
}

pub struct Header {
    /// Lists and long texts are here only as a few words that describe them.
    pub keys: Map<String, Value>,
    /// Where those lists and texts are, by their keys.
    pub unread: BTreeMap<String, Unread>,
    /// Each lies within the file.
    pub tensors: Tensors,
}

impl Header {
    /// Reads a file that [`recognises`] took.
    pub fn read(file: &Arc<DataFile>) -> Result<Self> {
        Self::parse(file).map_err(|problem| file.fault(problem))
    }

    fn parse(file: &Arc<DataFile>) -> Parsed<Self> {
        let mut parser = Parser::new(file, MAGIC.len() as u64);
        match parser.u32()? {
            2 | 3 => {}
            version if matches!(version.swap_bytes(), 1..=3) => {
                return Err("this GGUF file is big-endian; supported: little-endian".into());
            }
            version => return Err(format!("its GGUF version is {version}; supported: 2, 3")),
        }
        let tensor_count = at_most(parser.u64()?, MOST_TENSORS, "tensors")?;
        let key_count = at_most(parser.u64()?, MOST_KEYS, "keys")?;
        let (mut keys, mut unread) = (Map::new(), BTreeMap::new());
        for _ in 0..key_count {
            let (key, (value, place)) = (parser.name()?, parser.short_value()?);
            unread.extend(place.map(|place| (key.clone(), place)));
            if keys.insert(key.clone(), value).is_some() {
                return Err(format!("the key `{key}` is there twice"));
            }
        }
        if let Some(key) = keys.keys().find(|key| key.starts_with(HADAMARD_KEYS)) {
            return Err(format!(
                "`{key}` says that the weights need a Hadamard transform, which is not supported"
            ));
        }
        let listed: Vec<_> = (0..tensor_count).map(|_| tensor(&mut parser)).collect::<Parsed<_>>()?;
        let data_start = parser.at.next_multiple_of(alignment(&keys)?);
        let mut tensors = BTreeMap::new();
        for (name, mut entry) in listed {
            place(&mut entry, data_start, file.length)
                .map_err(|problem| format!("tensor `{name}`: {problem}"))?;
            if tensors
                .insert(name.clone(), Stored { name: name.clone(), entry, file: file.clone() })
                .is_some()
            {
                return Err(format!("the tensor `{name}` is there twice"));
            }
        }
        Ok(Self { keys, unread, tensors })
    }
}

fn alignment(keys: &Map<String, Value>) -> Parsed<u64> {
    keys.get("general.alignment").map_or(Ok(32), |value| {
        let alignment = value.as_u64().filter(|&bytes| bytes.is_power_of_two() && bytes <= u32::MAX.into());
        alignment.ok_or_else(|| format!("`general.alignment` is {value}; expected a 32-bit power of two"))
    })
}

/// Turns an offset within the data into bytes of the file.
fn place(entry: &mut Entry, data_start: u64, file_length: u64) -> Parsed<()> {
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

/// The entry's bytes are still only an offset within the data.
fn tensor(parser: &mut Parser) -> Parsed<(String, Entry)> {
    let name = parser.name()?;
    let rank = at_most(parser.u32()?.into(), MOST_DIMENSIONS, "dimensions for a tensor")?;
    let size = |size| usize::try_from(size).unwrap_or(usize::MAX);
    let mut shape: Vec<_> = (0..rank).map(|_| parser.u64().map(size)).collect::<Parsed<_>>()?;
    shape.reverse();
    let (kind, offset) = (types::kind(parser.u32()?), parser.u64()?);
    Ok((name, Entry { kind, shape, bytes: offset..offset }))
}
