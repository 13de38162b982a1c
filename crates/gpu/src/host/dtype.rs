//! Element types.

use half::{bf16, f16};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

use crate::Error;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// bfloat16: the range of `f32` with 8 bits of precision.
    Bf16,
    /// Indices and counts.
    I32,
}

impl DType {
    /// The types that operators compute in.
    pub const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::Bf16];

    /// Bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            DType::F32 | DType::I32 => 4,
            DType::F16 | DType::Bf16 => 2,
        }
    }

    /// Elements in the 16 bytes that a shader loads at once.
    pub const fn per_chunk(self) -> usize {
        16 / self.size()
    }

    #[doc(hidden)]
    pub fn require_float(self) -> crate::Result<()> {
        match self {
            DType::I32 => Err(Error::invalid("the element type must be f32, f16 or bf16, not i32")),
            _ => Ok(()),
        }
    }

    /// Rounds to the nearest value of this type, ties to even.
    pub fn round(self, value: f64) -> f64 {
        let largest = match self {
            DType::F32 => return f64::from(value as f32),
            DType::I32 => return f64::from(value.round_ties_even() as i32),
            DType::F16 => f16::MAX.to_f64(),
            DType::Bf16 => bf16::MAX.to_f64(),
        };
        if !value.is_finite() {
            return value;
        }
        // `half` drops the low bits of an f64 before it rounds, which breaks near-ties wrongly.
        let step = self.ulp(value);
        let rounded = (value / step).round_ties_even() * step;
        if rounded.abs() > largest { f64::INFINITY.copysign(value) } else { rounded }
    }

    /// One unit in the last place at `value`; at zero, the subnormal step.
    pub fn ulp(self, value: f64) -> f64 {
        let (fraction_bits, least_exponent) = match self {
            DType::F32 => (23, -126),
            DType::F16 => (10, -14),
            DType::Bf16 => (7, -126),
            DType::I32 => return 0.0,
        };
        let exponent = ((value.to_bits() >> 52) & 0x7ff) as i64 - 1023;
        f64::from_bits(((exponent.max(least_exponent) - fraction_bits + 1023) as u64) << 52)
    }

    /// Decodes little-endian elements.
    #[doc(hidden)]
    pub fn decode(self, bytes: &[u8], values: &mut [f64]) {
        fn each<const N: usize>(bytes: &[u8], values: &mut [f64], read: impl Fn([u8; N]) -> f64) {
            for (value, element) in values.iter_mut().zip(bytes.as_chunks().0) {
                *value = read(*element);
            }
        }
        match self {
            DType::F32 => each(bytes, values, |b| f32::from_le_bytes(b).into()),
            DType::F16 => each(bytes, values, |b| f16::from_le_bytes(b).to_f64()),
            DType::Bf16 => each(bytes, values, |b| bf16::from_le_bytes(b).to_f32().into()),
            DType::I32 => each(bytes, values, |b| i32::from_le_bytes(b).into()),
        }
    }

    /// The infinities and NaNs among little-endian elements.
    #[doc(hidden)]
    pub fn count_non_finite(self, bytes: &[u8]) -> usize {
        // The exponent lies in an element's last two bytes.
        let exponent = match self {
            DType::F32 | DType::Bf16 => 0x7f80,
            DType::F16 => 0x7c00,
            DType::I32 => return 0,
        };
        let tops = bytes.chunks_exact(self.size()).filter_map(<[u8]>::last_chunk);
        tops.filter(|&&top| u16::from_le_bytes(top) & exponent == exponent).count()
    }

    /// Rounds `values` and encodes them, little-endian.
    #[doc(hidden)]
    pub fn encode(self, values: &[f64], bytes: &mut [u8]) {
        for (value, element) in values.iter().zip(bytes.chunks_exact_mut(self.size())) {
            let value = self.round(*value);
            match self {
                DType::F32 => element.copy_from_slice(&(value as f32).to_le_bytes()),
                DType::F16 => element.copy_from_slice(&f16::from_f64(value).to_le_bytes()),
                DType::Bf16 => element.copy_from_slice(&bf16::from_f64(value).to_le_bytes()),
                DType::I32 => element.copy_from_slice(&(value as i32).to_le_bytes()),
            }
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            DType::F32 => "f32",
            DType::F16 => "f16",
            DType::Bf16 => "bf16",
            DType::I32 => "i32",
        })
    }
}

impl FromStr for DType {
    type Err = Error;

    /// Parses the name of a float type, also as NumPy, PyTorch and vLLM spell it.
    fn from_str(name: &str) -> crate::Result<Self> {
        match name.to_ascii_lowercase().trim_start_matches("torch.") {
            "f32" | "fp32" | "float32" | "float" => Ok(DType::F32),
            "f16" | "fp16" | "float16" | "half" => Ok(DType::F16),
            "bf16" | "bfloat16" => Ok(DType::Bf16),
            _ => crate::parse_choice("type", name, &Self::FLOATS),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_sees_every_bit_of_an_f64() {
        let tie = 1.0 + 2f64.powi(-8);
        assert_eq!(DType::Bf16.round(tie), 1.0);
        assert_eq!(DType::Bf16.round(tie + 1e-12), 1.0 + 2f64.powi(-7));
        assert_eq!(DType::F16.round(65519.9), 65504.0);
        assert_eq!(DType::F16.round(-65520.0), f64::NEG_INFINITY);
        assert_eq!(DType::F16.round(1.5 * 2f64.powi(-24)), 2f64.powi(-23));
    }

    #[test]
    fn infinities_and_nans_are_counted_in_each_type() {
        for dtype in DType::FLOATS {
            let values = [0.0, 65000.0, f64::INFINITY, -1.0, f64::NEG_INFINITY, f64::NAN];
            let mut bytes = vec![0; values.len() * dtype.size()];
            dtype.encode(&values, &mut bytes);
            assert_eq!(dtype.count_non_finite(&bytes), 3);
        }
    }
}
