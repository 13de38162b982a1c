//! NumPy's npy and npz formats.

use npyz::{Endianness, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Cursor, Read, Seek, Write};
use std::sync::Arc;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::array::{Array, Element, unsupported_type};
use wgsparse_gpu::host::memory::zeroed_bytes;
use wgsparse_gpu::host::tensor::SharedBytes;
use wgsparse_gpu::{DType, HostTensor};

/// NumPy refuses longer headers too.
const LONGEST_HEADER: usize = 10_000;
const LONGEST_STRING: u64 = 64;
/// No deflate stream grows by more than this factor.
const DEFLATE_LIMIT: u64 = 1032;

pub fn recognises_npy(start: &[u8]) -> bool {
    start.starts_with(b"\x93NUMPY")
}

pub fn recognises_npz(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06")
}

struct Header {
    element: Element,
    shape: Vec<usize>,
    big_endian: bool,
    column_major: bool,
    /// The header's own bytes.
    length: usize,
    data_length: usize,
}

impl Header {
    /// Reads the header of an npy stream of `total` bytes, and fails if its data cannot all follow.
    fn read(reader: &mut impl Read, total: u64) -> Result<Self, String> {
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

    /// The array whose data lies in `bytes` from `start` on.
    fn into_array(self, bytes: SharedBytes, start: usize) -> Result<Array, String> {
        let stored =
            Array { element: self.element, shape: self.shape, bytes, range: start..start + self.data_length };
        let array = stored.reorder(self.big_endian, self.column_major);
        array.map_err(|error| error.to_string())
    }
}

/// A header, and its length in bytes.
fn parse_header(reader: &mut impl Read) -> Result<(NpyHeader, usize), String> {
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

pub fn read_npy(bytes: SharedBytes) -> Result<Array, String> {
    let mut file = (*bytes).as_ref();
    let total = file.len() as u64;
    let header = Header::read(&mut file, total)?;
    let start = header.length;
    header.into_array(bytes, start)
}

#[derive(Clone)]
struct Shared(SharedBytes);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

pub struct Npz {
    bytes: SharedBytes,
    archive: ZipArchive<Cursor<Shared>>,
    /// Each array's place in the archive.
    members: BTreeMap<String, usize>,
}

impl Npz {
    pub fn open(bytes: SharedBytes) -> Result<Self, String> {
        let archive = ZipArchive::new(Cursor::new(Shared(bytes.clone())))
            .map_err(|error| format!("the npz archive is cut short or damaged: {error}"))?;
        let member = |(index, name)| {
            let name = String::from_utf8_lossy(name);
            Some((name.strip_suffix(".npy")?.to_owned(), index))
        };
        let names = archive.file_names_raw().enumerate();
        let members: BTreeMap<_, _> = names.filter_map(member).collect();
        if members.is_empty() && !archive.is_empty() {
            return Err("this zip archive holds no npy arrays; \
                        save a PyTorch checkpoint as safetensors first"
                .into());
        }
        Ok(Self { bytes, archive, members })
    }

    pub fn names(&self) -> Vec<String> {
        self.members.keys().cloned().collect()
    }

    /// Unpacks only the header.
    pub fn element(&self, key: &str) -> Option<Element> {
        let mut archive = self.archive.clone();
        let mut member = archive.by_index(*self.members.get(key)?).ok()?;
        Some(Header::read(&mut member, u64::MAX).ok()?.element)
    }

    /// The start of a member that holds ASCII text; nothing if it holds another type.
    pub fn string(&self, key: &str) -> Result<Option<String>, String> {
        let index = *self.members.get(key).ok_or("it is not in the file")?;
        let mut archive = self.archive.clone();
        let mut member =
            archive.by_index(index).map_err(|error| format!("it cannot be unpacked: {error}"))?;
        let dtype = parse_header(&mut member)?.0.dtype();
        let mut bytes = Vec::new();
        // Reading to the end verifies the checksum.
        ((&mut member).take(LONGEST_STRING).read_to_end(&mut bytes))
            .and_then(|_| io::copy(&mut member, &mut io::sink()))
            .map_err(|error| format!("its data is cut short or damaged: {error}"))?;
        // Zeros pad the text, and each character of NumPy's UTF-32.
        bytes.retain(|&byte| byte != 0);
        let is_text = matches!(dtype, npyz::DType::Plain(scalar)
            if matches!(scalar.type_char(), TypeChar::ByteStr | TypeChar::UnicodeStr));
        Ok(is_text.then(|| String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub fn read(&self, key: &str) -> Result<Array, String> {
        let index = *self.members.get(key).ok_or("it is not in the file")?;
        let mut archive = self.archive.clone();
        let member = archive.by_index(index);
        let mut member = member.map_err(|error| format!("it cannot be unpacked: {error}"))?;
        let start = member.data_start().unwrap_or(u64::MAX);
        let file_length = (*self.bytes).as_ref().len() as u64;
        let packed = (member.compressed_size()).min(file_length.saturating_sub(start));
        let is_stored = member.compression() == CompressionMethod::Stored;
        // The archive's own sizes are claims too.
        let growth = if is_stored { 1 } else { DEFLATE_LIMIT };
        let total = member.size().min(packed.saturating_mul(growth));
        let header = Header::read(&mut member, total)?;

        let mut unpacked = Vec::new();
        if !is_stored {
            unpacked = zeroed_bytes(header.data_length).map_err(|error| error.to_string())?;
        }
        // Reading to the end verifies the checksum.
        (member.read_exact(&mut unpacked))
            .and_then(|()| io::copy(&mut member, &mut io::sink()))
            .map_err(|error| format!("its data is cut short or damaged: {error}"))?;
        if is_stored {
            let start = start as usize + header.length;
            header.into_array(self.bytes.clone(), start)
        } else {
            header.into_array(Arc::new(unpacked), 0)
        }
    }
}

/// NumPy's name for a type, if it has one.
pub fn type_string(dtype: DType) -> Option<&'static str> {
    match dtype {
        DType::F32 => Some("<f4"),
        DType::F16 => Some("<f2"),
        DType::I32 => Some("<i4"),
        _ => None,
    }
}

pub fn write_npz(output: impl Write + Seek, tensors: &[(&str, HostTensor)]) -> io::Result<()> {
    let mut archive = ZipWriter::new(output);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (name, tensor) in tensors {
        let scalar = type_string(tensor.dtype()).and_then(|name| name.parse().ok());
        let scalar = scalar.ok_or(io::ErrorKind::Unsupported)?;
        let shape: Vec<u64> = tensor.shape().iter().map(|&size| size as u64).collect();
        archive.start_file(format!("{name}.npy"), options)?;
        WriteOptions::new_header_only()
            .dtype(npyz::DType::Plain(scalar))
            .shape(&shape)
            .writer(&mut archive)
            .write_header_only()?;
        archive.write_all(&tensor.bytes())?;
    }
    archive.finish()?.flush()
}
