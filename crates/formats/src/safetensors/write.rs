//! Writes a safetensors file.

use safetensors::tensor::{Dtype, Metadata, TensorInfo};
use std::io::{self, Write};
use wgsparse_gpu::{DType, HostTensor};

use super::PREFIX;

/// Streams the tensors; the library's writer would first copy them all into one buffer.
pub fn write(mut output: impl Write, tensors: &[(&str, HostTensor)]) -> io::Result<()> {
    // Wide types go first, so that every tensor is aligned.
    let mut tensors: Vec<_> = tensors.iter().collect();
    tensors.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.dtype().size()));
    let mut end = 0;
    let describe = |(name, tensor): &&(&str, HostTensor)| {
        let start = end;
        end += tensor.element_count() * tensor.dtype().size();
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
