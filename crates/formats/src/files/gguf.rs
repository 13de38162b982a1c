//! The tensors of one GGUF file.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::ops::Range;

use super::array::{Array, Element};
use crate::checkpoint::gguf::{Header, unsupported_type};
use crate::checkpoint::{Entry, Kind};
use wgsparse_gpu::host::shape::rows_and_cols;
use wgsparse_gpu::host::tensor::SharedBytes;
use wgsparse_gpu::{DType, HostWeights, Result};

pub struct Gguf {
    bytes: SharedBytes,
    tensors: BTreeMap<String, Entry>,
}

impl Gguf {
    pub fn open(bytes: SharedBytes) -> Result<Self, String> {
        let file = (*bytes).as_ref();
        let tensors = Header::read(Cursor::new(file), file.len() as u64)?.tensors;
        Ok(Self { bytes, tensors })
    }

    pub fn names(&self) -> Vec<String> {
        self.tensors.keys().cloned().collect()
    }

    pub fn read(&self, key: &str) -> Result<Array, String> {
        let entry = self.tensors.get(key).ok_or("it is not in the file")?;
        let element = match entry.kind {
            Kind::Float(dtype) => Element::Float(dtype),
            Kind::F64 => Element::F64,
            Kind::Integer { signed, size } => Element::Integer { signed, size },
            Kind::Blocks(format) => {
                return Err(format!("it is quantized as {format}, but this input takes only plain tensors"));
            }
            ref other => return Err(unsupported_type(other)),
        };
        Ok(Array { element, shape: entry.shape.clone(), bytes: self.bytes.clone(), range: range(entry) })
    }

    /// Nothing unless the tensor has blocks of a supported format.
    pub fn quantized(&self, key: &str) -> Result<Option<HostWeights>> {
        let Some(entry @ &Entry { kind: Kind::Blocks(format), .. }) = self.tensors.get(key) else {
            return Ok(None);
        };
        let (bytes, start) = (self.bytes.clone(), range(entry).start);
        let row_bytes = format.row_bytes(DType::F32, rows_and_cols(&entry.shape).1);
        let weights = HostWeights::unread(format, DType::F32, &entry.shape, move |rows, read| {
            read.copy_from_slice(&(*bytes).as_ref()[start + rows.start * row_bytes..][..read.len()]);
            Ok(())
        });
        weights.map(Some)
    }
}

/// The header was checked against the file, which is in memory.
fn range(entry: &Entry) -> Range<usize> {
    entry.bytes.start as usize..entry.bytes.end as usize
}

#[cfg(test)]
mod tests {
    use crate::files::Inputs;
    use wgsparse_gpu::{DType, WeightFormat};

    fn fixture(name: &str) -> String {
        format!("{}/tests/data/checkpoints/{name}", env!("CARGO_MANIFEST_DIR"))
    }

    #[test]
    fn quantized_tensors_are_weights_and_nothing_else() {
        let arguments =
            [format!("b={}:q5_k", fixture("blocks.gguf")), fixture("blocks.expected.safetensors")];
        let inputs = Inputs::open(&arguments, None).unwrap();
        let (weights, expected) = (inputs.weights("b").unwrap(), inputs.float("q5_k").unwrap());
        assert_eq!((weights.format(), weights.shape()), (WeightFormat::Q5K, expected.shape()));
        assert_eq!(weights.decode(DType::F32).unwrap().to_f32(), expected.to_f32());
        assert_eq!(weights.values(4..5).unwrap(), weights.values(0..6).unwrap()[4 * 512..5 * 512]);
        assert!(inputs.float("b").unwrap_err().to_string().contains("quantized as q5_k"));
        assert_eq!(inputs.float_type(["b"].into_iter()).unwrap(), None);
        assert!(inputs.are_finite(&["b"]));
        assert_eq!(["b", "q5_k", "c"].map(|name| inputs.has(name)), [true, true, false]);
        assert_eq!(["b", "q5_k"].map(|name| inputs.is_named(name)), [true, false]);
        assert!(inputs.optional_weights("c").unwrap().is_none());
    }

    #[test]
    fn plain_tensors_are_as_from_any_file() {
        let (arguments, name) = ([fixture("qwen2moe.gguf")], "blk.1.ffn_up_exps.weight");
        let inputs = Inputs::open(&arguments, None).unwrap();
        let stored = inputs.float(name).unwrap();
        assert_eq!((stored.dtype(), stored.shape()), (DType::F16, &[8, 16, 48][..]));
        assert_eq!(inputs.float_type([name].into_iter()).unwrap(), Some(DType::F16));
        let wide = Inputs::open(&arguments, Some(DType::F32)).unwrap().weights(name).unwrap();
        assert_eq!((wide.format(), wide.dtype()), (WeightFormat::Plain, DType::F32));
        assert_eq!(wide.values(0..wide.rows()).unwrap(), stored.to_f64());
    }
}
