//! One array: an npy file, or a member of an npz file.

use npyz::{Endianness, NpyHeader, Order, TypeChar};
use std::fmt::Display;
use std::io::{self, Read};
use wgsparse_gpu::DType;
use wgsparse_gpu::host::memory::zeroed_bytes;

use crate::stored::Element;
use crate::stored::array::{Array, unsupported_type};

/// NumPy refuses longer headers too.
const LONGEST_HEADER: usize = 10_000;

pub fn recognises(start: &[u8]) -> bool {
    start.starts_with(b"\x93NUMPY")
}

pub struct Header {
    pub element: Element,
    pub shape: Vec<usize>,
    big_endian: bool,
    column_major: bool,
    /// The header's own bytes.
    pub length: usize,
    data_length: usize,
}

impl Header {
    /// Reads the header of an npy stream of `total` bytes, and fails if its data cannot all follow.
    pub fn read(reader: &mut impl Read, total: u64) -> Result<Self, String> {
        let (header, length) = parse_header(reader)?;
        let dtype = header.dtype();
        let npyz::DType::Plain(scalar) = &dtype else {
            return Err(unsupported_type("(a structured one)"));
        };
        let size = scalar.num_bytes().unwrap_or(0);
        let integer = |signed| Element::Integer { signed, size };
        let element = match (scalar.type_char(), size) {
            (TypeChar::Float, 2) => Element::Float(DType::F16),
            (TypeChar::Float, 4) => Element::Float(DType::F32),
            (TypeChar::Float, 8) => Element::F64,
            (TypeChar::Int, 1 | 2 | 4 | 8) => integer(true),
            (TypeChar::Uint, 1 | 2 | 4 | 8) => integer(false),
            (TypeChar::Bool, 1) => Element::Bool,
            (TypeChar::RawData, 2) => Element::Untyped,
            (TypeChar::Complex, _) => return Err(unsupported_type(format!("complex{}", 8 * size))),
            // Its layout depends on the machine that wrote it.
            (TypeChar::Float, _) => return Err(unsupported_type("longdouble")),
            _ => return Err(unsupported_type(dtype.descr())),
        };
        let shape = header.shape();
        let grow = |bytes: u128, &count: &u64| bytes.saturating_mul(count.into());
        let claimed = shape.iter().fold(size as u128, grow);
        let held = total.saturating_sub(length as u64);
        if claimed > held.into() {
            return Err(format!(
                "the file is cut short: its header claims {claimed} bytes for the shape {shape:?}, \
                 but it holds {held}"
            ));
        }
        let too_large = |_| format!("the shape {shape:?} is too large");
        let sizes = shape.iter().map(|&size| usize::try_from(size));
        Ok(Self {
            element,
            shape: sizes.collect::<Result<_, _>>().map_err(too_large)?,
            big_endian: scalar.endianness() == Endianness::Big,
            column_major: header.order() == Order::Fortran,
            length,
            data_length: claimed.try_into().map_err(too_large)?,
        })
    }

    /// Takes the data from a reader that is just past the header.
    pub fn read_array(&self, reader: &mut impl Read) -> Result<Array, String> {
        let mut bytes = zeroed_bytes(self.data_length).map_err(|error| error.to_string())?;
        reader.read_exact(&mut bytes).map_err(damaged_data)?;
        let stored = Array { element: self.element, shape: self.shape.clone(), bytes };
        stored.reorder(self.big_endian, self.column_major).map_err(|error| error.to_string())
    }
}

pub(super) fn damaged_data(error: impl Display) -> String {
    format!("its data is cut short or damaged: {error}")
}

/// A header, and its length in bytes.
pub(super) fn parse_header(reader: &mut impl Read) -> Result<(NpyHeader, usize), String> {
    let mut raw = read_raw_header(reader).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => "the file is cut short inside its header".to_owned(),
        _ => damaged("npy header", error),
    })?;
    blank_long_suffixes(&mut raw);
    screen(&String::from_utf8_lossy(&raw))?;
    Ok((NpyHeader::from_reader(&raw[..]).map_err(|e| damaged("npy header", e))?, raw.len()))
}

/// Takes a header's bytes. npyz would allocate whatever length the file claims.
fn read_raw_header(reader: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut raw = Vec::new();
    let mut extend = |raw: &mut Vec<u8>, count| {
        let start = raw.len();
        raw.resize(start + count, 0);
        reader.read_exact(&mut raw[start..])
    };
    extend(&mut raw, 8)?;
    let is_version_one = raw[6] == 1;
    extend(&mut raw, if is_version_one { 2 } else { 4 })?;
    let length = (raw[8..].iter().rev()).fold(0, |sum, &byte| sum << 8 | usize::from(byte));
    if length > LONGEST_HEADER {
        return Err(io::Error::other(format!("it claims {length} bytes")));
    }
    extend(&mut raw, length)?;
    Ok(raw)
}

/// Python 2 wrote sizes as `2L`.
fn blank_long_suffixes(raw: &mut [u8]) {
    let text_start = if raw[6] == 1 { 10 } else { 12 };
    for at in text_start + 1..raw.len() {
        if raw[at] == b'L' && raw[at - 1].is_ascii_digit() {
            raw[at] = b' ';
        }
    }
}

/// Refuses what npyz cannot take: it recurses on brackets, and multiplies sizes unchecked.
fn screen(header: &str) -> Result<(), String> {
    // Two for the dictionary and the shape, and the bytes of the length may look like more.
    if header.matches(['(', '[', '{']).count() > 4 {
        return Err(unsupported_type("(a structured one)"));
    }
    let tuple = header.rsplit(['(', '[']).next().unwrap_or_default();
    let sizes = tuple.split(|character: char| !character.is_ascii_digit());
    let mut sizes = sizes.filter(|digits| !digits.is_empty());
    let count = sizes.try_fold(1u64, |count, size| count.checked_mul(size.parse::<u64>().ok()?.max(1)));
    let problem = "its header claims a shape of more than 2^64 elements";
    count.map(drop).ok_or(problem.to_owned())
}

fn damaged(what: &str, error: impl Display) -> String {
    format!("the {what} is damaged: {error}")
}
