//! The safetensors format.

#[cfg(feature = "files")]
mod write;

use safetensors::tensor::{Dtype, Metadata, TensorInfo};
use std::io::Read;
use std::sync::Arc;
use wgsparse_gpu::{DType, Result};

#[cfg(feature = "files")]
pub use write::write;

use crate::stored::file::{DataFile, cannot_read};
use crate::stored::{Element, Entry, Kind, Stored, Tensors};

/// The header's length comes first, in this many bytes.
const PREFIX: usize = 8;
/// Room for 200,000 tensors. Parsing takes many times a header's size.
const MOST_HEADER_BYTES: u64 = 32 << 20;

pub fn recognises(start: &[u8]) -> bool {
    start.get(PREFIX) == Some(&b'{')
}

/// The header, and where the data starts. The library's own reader would not say by how much a file falls short.
fn read_header(mut file: impl Read, file_length: u64) -> Result<(Metadata, usize), String> {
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

/// Reads only the header.
pub fn read(file: &Arc<DataFile>) -> Result<Tensors> {
    file.require_format(recognises, "a safetensors file")?;
    let header = read_header(file.cursor(0), file.length);
    let (metadata, data_start) = header.map_err(|problem| file.fault(problem))?;
    let describe = |(name, info): (String, &TensorInfo)| {
        let [start, end] = <[usize; 2]>::from(info.data_offsets).map(|at| data_start as u64 + at as u64);
        let entry = Entry { kind: kind(info.dtype), shape: info.shape.clone(), bytes: start..end };
        (name.clone(), Stored { name, entry, file: file.clone() })
    };
    Ok(metadata.tensors().into_iter().map(describe).collect())
}

fn kind(dtype: Dtype) -> Kind {
    let integer = |signed| Element::Integer { signed, size: dtype.bitsize() / 8 };
    Kind::Plain(match dtype {
        Dtype::F32 => Element::Float(DType::F32),
        Dtype::F16 => Element::Float(DType::F16),
        Dtype::BF16 => Element::Float(DType::Bf16),
        Dtype::F64 => Element::F64,
        Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64 => integer(true),
        Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64 => integer(false),
        Dtype::BOOL => Element::Bool,
        Dtype::F8_E4M3 => return Kind::E4m3,
        Dtype::F8_E8M0 => return Kind::E8m0,
        other => return Kind::Other(other.to_string()),
    })
}
