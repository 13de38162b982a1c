//! The header of a safetensors file.

use safetensors::tensor::{Dtype, Metadata, TensorInfo};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use super::file::{DataFile, cannot_read};
use super::stored::{Entry, Kind, Stored, Tensors};
use wgsparse_gpu::{DType, Result};

/// The header's length comes first, in this many bytes.
pub(crate) const PREFIX: usize = 8;
/// Room for 200,000 tensors. Parsing takes many times a header's size.
const MOST_HEADER_BYTES: u64 = 32 << 20;

pub(crate) fn recognises(start: &[u8]) -> bool {
    start.get(PREFIX) == Some(&b'{')
}

/// The header, and where the data starts. The library's own reader would not say by how much a file falls short.
pub(crate) fn read_header(mut file: impl Read, file_length: u64) -> Result<(Metadata, usize), String> {
    let mut length = [0; PREFIX];
    file.read_exact(&mut length).map_err(cannot_read)?;
    let (length, rest) = (u64::from_le_bytes(length), file_length.saturating_sub(PREFIX as u64));
    if length > rest {
        return Err(format!("the file is cut short: it claims a header of {length} bytes, but holds {rest}"));
    }
    if length > MOST_HEADER_BYTES {
        return Err(format!(
            "it claims a header of {length} bytes, but at most {MOST_HEADER_BYTES} are read"
        ));
    }
    let mut header = vec![0; length as usize];
    file.read_exact(&mut header).map_err(cannot_read)?;
    let metadata: Metadata = serde_json::from_slice(&header)
        .map_err(|error| format!("the safetensors header is damaged: {error}"))?;
    let (claimed, held) = (metadata.data_len() as u64, rest - length);
    if claimed != held {
        let fault = if claimed > held { "cut short" } else { "too long" };
        return Err(format!(
            "the file is {fault}: its header claims {claimed} bytes of data, but it holds {held}"
        ));
    }
    Ok((metadata, PREFIX + header.len()))
}

pub(super) fn open(path: &Path) -> Result<Tensors> {
    let file = Arc::new(DataFile::open(path)?);
    let header = read_header(file.reader(recognises, "a safetensors file")?, file.length);
    let (metadata, data_start) = header.map_err(|problem| file.fault(problem))?;
    let describe = |(name, info): (String, &TensorInfo)| {
        let [start, end] = <[usize; 2]>::from(info.data_offsets).map(|at| data_start as u64 + at as u64);
        let entry = Entry { kind: kind(info.dtype), shape: info.shape.clone(), bytes: start..end };
        (name.clone(), Stored { name, entry, file: file.clone() })
    };
    Ok(metadata.tensors().into_iter().map(describe).collect())
}

fn kind(dtype: Dtype) -> Kind {
    match dtype {
        Dtype::F32 => Kind::Float(DType::F32),
        Dtype::F16 => Kind::Float(DType::F16),
        Dtype::BF16 => Kind::Float(DType::Bf16),
        Dtype::F64 => Kind::F64,
        Dtype::U8 => Kind::Integer { signed: false, size: 1 },
        Dtype::F8_E4M3 => Kind::E4m3,
        Dtype::F8_E8M0 => Kind::E8m0,
        other => Kind::Other(other.to_string()),
    }
}
