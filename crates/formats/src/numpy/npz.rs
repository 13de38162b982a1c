//! Named arrays in a zip archive.

use npyz::{TypeChar, WriteOptions, WriterBuilder};
use std::collections::BTreeMap;
use std::io::{self, Read, Seek, Write};
use std::sync::Arc;
use wgsparse_gpu::{DType, HostTensor};
use zip::read::ZipFile;
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::npy::{Header, damaged_data, parse_header};
use crate::stored::array::Array;
use crate::stored::file::{Cursor, DataFile};

const LONGEST_STRING: u64 = 64;
/// No deflate stream grows by more than this factor.
const DEFLATE_LIMIT: u64 = 1032;

pub fn recognises(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06")
}

pub struct Npz {
    file_length: u64,
    archive: ZipArchive<Cursor>,
    /// Each array's place in the archive.
    members: BTreeMap<String, usize>,
}

impl Npz {
    pub fn open(file: &Arc<DataFile>) -> Result<Self, String> {
        let archive = ZipArchive::new(file.cursor(0))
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
        Ok(Self { file_length: file.length, archive, members })
    }

    pub fn names(&self) -> Vec<String> {
        self.members.keys().cloned().collect()
    }

    /// Unpacks only the header.
    pub fn header(&self, key: &str) -> Result<Header, String> {
        self.with_member(key, |member| Header::read(member, u64::MAX))
    }

    /// The start of a member that holds ASCII text; nothing if it holds another type.
    pub fn string(&self, key: &str) -> Result<Option<String>, String> {
        self.with_member(key, |member| {
            let (dtype, mut bytes) = (parse_header(member)?.0.dtype(), Vec::new());
            member.take(LONGEST_STRING).read_to_end(&mut bytes).map_err(damaged_data)?;
            verify_checksum(member)?;
            // Zeros pad the text, and each character of NumPy's UTF-32.
            bytes.retain(|&byte| byte != 0);
            let is_text = matches!(dtype, npyz::DType::Plain(scalar)
                if matches!(scalar.type_char(), TypeChar::ByteStr | TypeChar::UnicodeStr));
            Ok(is_text.then(|| String::from_utf8_lossy(&bytes).into_owned()))
        })
    }

    pub fn read(&self, key: &str) -> Result<Array, String> {
        self.with_member(key, |member| {
            // The archive's own sizes are claims too.
            let start = member.data_start().unwrap_or(u64::MAX);
            let packed = member.compressed_size().min(self.file_length.saturating_sub(start));
            let growth = if member.compression() == CompressionMethod::Stored { 1 } else { DEFLATE_LIMIT };
            let total = member.size().min(packed.saturating_mul(growth));
            let array = Header::read(member, total)?.read_array(member)?;
            verify_checksum(member).map(|()| array)
        })
    }

    fn with_member<T>(
        &self,
        key: &str,
        read: impl FnOnce(&mut ZipFile<Cursor>) -> Result<T, String>,
    ) -> Result<T, String> {
        let index = *self.members.get(key).ok_or("it is not in the file")?;
        let mut archive = self.archive.clone();
        let mut member = archive.by_index(index).map_err(|error| match error {
            ZipError::Io(_) | ZipError::InvalidArchive(_) => damaged_data(error),
            _ => format!("it cannot be unpacked: {error}"),
        })?;
        read(&mut member)
    }
}

/// The library does so at a member's end.
fn verify_checksum(member: &mut impl Read) -> Result<(), String> {
    io::copy(member, &mut io::sink()).map(drop).map_err(damaged_data)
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

pub fn write(output: impl Write + Seek, tensors: &[(&str, HostTensor)]) -> io::Result<()> {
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
