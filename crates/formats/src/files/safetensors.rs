//! The safetensors format.

use safetensors::tensor::{Dtype, Metadata, TensorInfo};
use std::io::{self, Write};

use super::array::{Array, Element, unsupported_type};
use crate::checkpoint::safetensors::{PREFIX, read_header};
use wgsparse_gpu::host::tensor::SharedBytes;
use wgsparse_gpu::{DType, HostTensor};

pub struct Safetensors {
    bytes: SharedBytes,
    metadata: Metadata,
    data_start: usize,
}

impl Safetensors {
    pub fn open(bytes: SharedBytes) -> Result<Self, String> {
        let file = (*bytes).as_ref();
        let (metadata, data_start) = read_header(file, file.len() as u64)?;
        Ok(Self { bytes, metadata, data_start })
    }

    pub fn names(&self) -> Vec<String> {
        self.metadata.offset_keys()
    }

    pub fn read(&self, key: &str) -> Result<Array, String> {
        let info = self.metadata.info(key).ok_or("it is not in the file")?;
        let size = info.dtype.bitsize() / 8;
        let integer = |signed| Element::Integer { signed, size };
        let element = match info.dtype {
            Dtype::F32 => Element::Float(DType::F32),
            Dtype::F16 => Element::Float(DType::F16),
            Dtype::BF16 => Element::Float(DType::Bf16),
            Dtype::F64 => Element::F64,
            Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64 => integer(true),
            Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64 => integer(false),
            Dtype::BOOL => Element::Bool,
            other => return Err(unsupported_type(other)),
        };
        let (start, end) = info.data_offsets;
        Ok(Array {
            element,
            shape: info.shape.clone(),
            bytes: self.bytes.clone(),
            range: self.data_start + start..self.data_start + end,
        })
    }
}

/// Streams the tensors; the library's writer would first copy them all into one buffer.
pub fn write(mut output: impl Write, tensors: &[(&str, HostTensor)]) -> io::Result<()> {
    // Wide types go first, so that every tensor is aligned.
    let mut tensors: Vec<_> = tensors.iter().collect();
    tensors.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.dtype().size()));
    let mut end = 0;
    let describe = |(name, tensor): &&(&str, HostTensor)| {
        let start = end;
        end += tensor.len() * tensor.dtype().size();
        let info = TensorInfo {
            dtype: match tensor.dtype() {
                DType::F32 => Dtype::F32,
                DType::F16 => Dtype::F16,
                DType::Bf16 => Dtype::BF16,
                _ => Dtype::I32,
            },
            shape: tensor.shape().to_vec(),
            data_offsets: (start, end),
        };
        (name.to_string(), info)
    };
    let infos = tensors.iter().map(describe).collect();
    let metadata = Metadata::new(None, infos).map_err(io::Error::other)?;
    let mut header = serde_json::to_vec(&metadata)?;
    header.resize(header.len().next_multiple_of(PREFIX), b' ');
    output.write_all(&(header.len() as u64).to_le_bytes())?;
    output.write_all(&header)?;
    for (_, tensor) in tensors {
        output.write_all(&tensor.bytes())?;
    }
    output.flush()
}
