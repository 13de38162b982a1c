//! Writes an operator's results.

use std::io::BufWriter;
use std::path::Path;
use wgsparse_gpu::{DType, Error, HostTensor, Result};

use super::write_atomically;
use crate::numpy::npz;
use crate::safetensors;

/// Writes npz if `path` ends in `.npz`, and safetensors otherwise.
pub fn write_tensors(path: &Path, tensors: &[(&str, HostTensor)]) -> Result<()> {
    for (_, tensor) in tensors {
        check_format(path, tensor.dtype())?;
    }
    write_atomically(path, |file| {
        let output = BufWriter::new(file);
        if has_extension(path, "npz") {
            npz::write(output, tensors)
        } else {
            safetensors::write(output, tensors)
        }
    })
}

/// Fails if [`write_tensors`] could not put tensors of `dtype` at `path`.
pub fn check_format(path: &Path, dtype: DType) -> Result<()> {
    let problem = if has_extension(path, "npy") {
        "outputs have names, which npy cannot hold; write a .npz or .safetensors file".to_owned()
    } else if has_extension(path, "npz") && npz::type_string(dtype).is_none() {
        format!("npz cannot hold {dtype}; write a .safetensors file, or convert with --dtype f32")
    } else {
        return Ok(());
    };
    Err(Error::file(path, problem))
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    let extension = path.extension();
    extension.is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}
