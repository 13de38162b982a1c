//! Generated weights of any format.

use half::f16;

use super::blocks::is_fp8_nan;
use super::{HostWeights, WeightFormat};
use crate::host::random;
use crate::{DType, HostTensor, Result};

impl HostWeights {
    /// Weights of mean zero and about this deviation, which take no host memory.
    ///
    /// Plain ones are normal, and of `dtype`. Quantized ones have uniform codes, and scales that vary by block.
    pub fn random(
        format: WeightFormat,
        dtype: DType,
        shape: &[usize],
        seed: u32,
        deviation: f32,
    ) -> Result<Self> {
        if !format.is_quantized() {
            return HostTensor::random(dtype, shape, seed, deviation).map(Self::from);
        }
        let (cols, (_, block_bytes)) = (shape.last().copied().unwrap_or(1), format.block(dtype));
        Self::unread(format, dtype, shape, move |rows, bytes| {
            for (row, bytes) in rows.zip(bytes.chunks_mut(format.row_bytes(dtype, cols))) {
                let key = random::bits(seed, row as u32, 0);
                let draw =
                    |index: usize| random::mix(key.wrapping_add((index as u32).wrapping_mul(0x9e37_79b9)));
                let (words, rest) = bytes.as_chunks_mut();
                words.iter_mut().enumerate().for_each(|(index, word)| *word = draw(index).to_le_bytes());
                rest.copy_from_slice(&draw(words.len()).to_le_bytes()[..rest.len()]);
                for (index, block) in bytes.chunks_mut(block_bytes).enumerate() {
                    let bits = draw(!index);
                    let size = deviation * (0.5 + (bits >> 16) as f32 / 65536.0);
                    set_scales(format, block, if bits & 1 == 0 { size } else { -size });
                }
            }
            Ok(())
        })
    }
}

/// The divisors are the deviations that random bytes have under a scale of one.
fn set_scales(format: WeightFormat, block: &mut [u8], deviation: f32) {
    use WeightFormat::*;
    let mut put_halves = |at: usize, divisor: f32, multiples: &[f32]| {
        for (bytes, multiple) in block[at..].as_chunks_mut().0.iter_mut().zip(multiples) {
            *bytes = f16::from_f32(deviation / divisor * multiple).to_le_bytes();
        }
    };
    match format {
        Plain => unreachable!("plain weights have no scales"),
        Q4_0 => put_halves(0, 4.6, &[1.0]),
        Q5_0 => put_halves(0, 9.2, &[1.0]),
        Q8_0 => put_halves(0, 74.0, &[1.0]),
        Q4_1 => put_halves(0, 4.6, &[1.0, -7.5]),
        Q5_1 => put_halves(0, 9.2, &[1.0, -15.5]),
        Iq4Nl => put_halves(0, 67.6, &[1.0]),
        Iq4Xs => put_halves(0, 1250.0, &[1.0]),
        Q2K => put_halves(80, 13.9, &[1.0, 1.5]),
        Q3K => put_halves(108, 43.4, &[1.0]),
        Q4K => put_halves(0, 258.0, &[1.0, 7.5]),
        Q5K => put_halves(0, 527.0, &[1.0, 15.5]),
        Q6K => put_halves(208, 1367.0, &[1.0]),
        Mxfp4 => block[0] = (127.0 + (deviation.abs() / 2.9).log2()).round() as u8,
        Fp8 => {
            block[..128].iter_mut().for_each(|code| *code -= u8::from(is_fp8_nan(*code)));
            block[128..].copy_from_slice(&(deviation / 100.0).to_le_bytes());
        }
    }
}
