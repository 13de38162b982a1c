//! How quantized rows lie on the GPU, where `shaders/lib/dequantize.wgsl` reads them.
//!
//! A row is planes of words: one for each power of two in a code's bits, the widest and lowest first, and then the
//! scales. Codes are placed so that a shift and a mask turn a word into two f16, the earlier weight in the low half.
//!
//! Where the shape allows, the rows of a panel take turns in cells of 64 bytes. A tile reads a cell of each row at a
//! time, and memory is slow to give such short pieces from far apart.

use serde::Serialize;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use super::blocks::{SUB_BLOCK, is_fp8_nan, scale_and_minimum, signed_scales, word_at};
use super::{HostWeights, WeightFormat, blocks};
use crate::{DType, Result};

/// The rows that are interleaved.
pub(super) const PANEL_ROWS: usize = 16;
const CELL_WORDS: usize = 16;
/// Rows are padded to whole cells only within this multiple of their size in a file.
const MOST_GROWTH: f64 = 1.125;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Codes {
    Integer,
    /// They pick one of IQ4_NL's values.
    Iq4,
    Fp4,
    Fp8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Scales {
    /// An f16 for each sub-block.
    Half,
    /// An f16 scale and offset for each sub-block.
    HalfPair,
    /// For eight sub-blocks: a word of two f16 factors, then each sub-block's scale and minimum as bytes.
    NestedPair,
    /// For eight sub-blocks: a word with an f16 factor, then a signed byte for each half of a sub-block.
    NestedSigned,
    /// The same with a signed byte for each whole sub-block.
    NestedByte,
    /// For eight sub-blocks: a word of two f16 factors, then a 4-bit scale and minimum for each half of a sub-block.
    NestedNibbles,
    /// An exponent byte for each sub-block.
    Power,
    /// An f32 for four sub-blocks.
    Float,
}

#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Packing {
    codes: Codes,
    /// The bits of a code, which are also the words of a sub-block.
    pub bits: usize,
    scales: Scales,
    /// Whether each half of a sub-block has a scale of its own.
    pub has_two_scales: bool,
    /// The code that stands for zero.
    centre: usize,
    /// The rows that share a row of the GPU's tensor: [`PANEL_ROWS`], or one.
    pub panel_rows: usize,
}

impl WeightFormat {
    /// Of rows that are not interleaved.
    const fn row_packing(self) -> Option<Packing> {
        use Codes::Integer;
        use Scales::*;
        let (codes, bits, scales, centre) = match self {
            Self::Plain => return None,
            Self::Q4_0 => (Integer, 4, Half, 8),
            Self::Q5_0 => (Integer, 5, Half, 16),
            Self::Q8_0 => (Integer, 8, Half, 128),
            Self::Q4_1 => (Integer, 4, HalfPair, 0),
            Self::Q5_1 => (Integer, 5, HalfPair, 0),
            Self::Q2K => (Integer, 2, NestedNibbles, 0),
            Self::Q3K => (Integer, 3, NestedSigned, 4),
            Self::Iq4Nl => (Codes::Iq4, 4, Half, 0),
            Self::Iq4Xs => (Codes::Iq4, 4, NestedByte, 0),
            Self::Q4K => (Integer, 4, NestedPair, 0),
            Self::Q5K => (Integer, 5, NestedPair, 0),
            Self::Q6K => (Integer, 6, NestedSigned, 32),
            Self::Mxfp4 => (Codes::Fp4, 4, Power, 0),
            Self::Fp8 => (Codes::Fp8, 8, Float, 0),
        };
        let has_two_scales = matches!(scales, NestedSigned | NestedNibbles);
        Some(Packing { codes, bits, scales, has_two_scales, centre, panel_rows: 1 })
    }

    /// For matrices of this shape; `None` for plain weights.
    #[doc(hidden)]
    pub fn packing(self, shape: &[usize]) -> Option<Packing> {
        let interleaved = Packing { panel_rows: PANEL_ROWS, ..self.row_packing()? };
        let fits = |rows: usize, cols: usize| {
            let (elements, bytes) = if self == Self::Fp8 { (1, 1) } else { self.block(DType::F32) };
            let in_file = (cols / elements * bytes) as f64;
            rows.is_multiple_of(PANEL_ROWS)
                && 4.0 * interleaved.row_words(cols) as f64 <= MOST_GROWTH * in_file
        };
        Some(if matches!(*shape, [.., rows, cols] if fits(rows, cols)) {
            interleaved
        } else {
            Packing { panel_rows: 1, ..interleaved }
        })
    }
}

impl Packing {
    /// The shape of the tensor of words that holds such matrices.
    pub fn stored_shape(self, shape: &[usize]) -> Vec<usize> {
        match *shape {
            [ref outer @ .., rows, cols] => {
                [outer, &[rows / self.panel_rows, self.panel_rows * self.row_words(cols)]].concat()
            }
            _ => vec![self.row_words(shape.first().copied().unwrap_or(1))],
        }
    }

    fn row_words(self, cols: usize) -> usize {
        let sub_blocks = cols.div_ceil(SUB_BLOCK);
        let scale_words = match self.scales {
            Scales::Half => sub_blocks.div_ceil(2),
            Scales::HalfPair => sub_blocks,
            Scales::NestedPair | Scales::NestedSigned | Scales::NestedNibbles => sub_blocks / 8 * 5,
            Scales::NestedByte => sub_blocks / 8 * 3,
            Scales::Power | Scales::Float => sub_blocks.div_ceil(4),
        };
        (sub_blocks * self.bits + scale_words).next_multiple_of(if self.panel_rows > 1 {
            CELL_WORDS
        } else {
            4
        })
    }

    /// Fills `packed` with some whole panels of `weights`, on all cores. Gives a bound on their finite sizes.
    pub fn pack(self, weights: &HostWeights, rows: Range<usize>, packed: &mut [u8]) -> Result<f64> {
        // The bits of a positive float order as it does.
        let largest = AtomicU64::new(0);
        weights.convert_rows(rows, packed, |rows, packed| {
            let mut words = vec![0; self.row_words(weights.cols())];
            let stored = weights.read(rows)?;
            let (row_bytes, mut of_rows) = (4 * words.len(), 0.0);
            for (index, row) in stored.chunks(weights.row_bytes()).enumerate() {
                words.fill(0);
                of_rows = pack_row(weights.format(), row, weights.cols(), &mut words).max(of_rows);
                let panel = &mut packed[(index - index % self.panel_rows) * row_bytes..]
                    [..self.panel_rows * row_bytes];
                let places =
                    panel.chunks_mut(4 * CELL_WORDS).skip(index % self.panel_rows).step_by(self.panel_rows);
                for (place, cell) in places.zip(words.chunks(CELL_WORDS)) {
                    place.copy_from_slice(bytemuck::cast_slice(cell));
                }
            }
            largest.fetch_max(of_rows.to_bits(), Ordering::Relaxed);
            Ok(())
        })?;
        Ok(f64::from_bits(largest.into_inner()))
    }

    #[inline(always)]
    fn pack_row(self, format: WeightFormat, row: &[u8], cols: usize, words: &mut [u32]) -> f64 {
        let mut largest: f64 = 0.0;
        let sub_blocks = cols.div_ceil(SUB_BLOCK);
        let (planes, scales) = words.split_at_mut(sub_blocks * self.bits);
        let (block_weights, block_bytes) = format.block(DType::F32);
        let in_a_block = block_weights / SUB_BLOCK;
        for sub_block in 0..sub_blocks {
            let (block, in_block) =
                (&row[sub_block / in_a_block * block_bytes..][..block_bytes], sub_block % in_a_block);
            let mut codes = blocks::codes(format, block, in_block);
            // Only a row of FP8 can end within a sub-block.
            if self.codes == Codes::Fp8 {
                codes[SUB_BLOCK.min(cols - sub_block * SUB_BLOCK)..].fill(0);
            }
            for width in [8, 4, 2, 1] {
                if self.bits & width == 0 {
                    continue;
                }
                let lower_bits = self.bits - self.bits % (2 * width);
                let words = &mut planes[sub_blocks * lower_bits + sub_block * width..][..width];
                match width {
                    4.. => self.pack_wide_plane(&codes, words),
                    _ => pack_narrow_plane(&codes, lower_bits, words),
                }
            }
            self.pack_scales(format, block, sub_block, scales);
            let bound = blocks::size_bound(format, block, in_block, &codes);
            largest = if bound.is_finite() { largest.max(bound) } else { largest };
            // The decoder would read a number. A NaN scale spoils the same sums as that one weight does.
            if self.codes == Codes::Fp8 && codes.into_iter().any(is_fp8_nan) {
                scales[sub_block / 4] = f32::NAN.to_bits();
            }
        }
        largest
    }

    #[inline(always)]
    fn pack_wide_plane(self, codes: &[u8; SUB_BLOCK], words: &mut [u32]) {
        #[inline(always)]
        fn place<const PAIRS: usize>(
            codes: &[u8; SUB_BLOCK],
            words: &mut [u32],
            bits: impl Fn(u32, usize) -> u32,
        ) {
            for (word, codes) in words.iter_mut().zip(codes.chunks_exact(2 * PAIRS)) {
                let both = |pair: usize| u32::from(codes[2 * pair]) | u32::from(codes[2 * pair + 1]) << 16;
                *word = (0..PAIRS).fold(0, |word, pair| word | bits(both(pair), pair));
            }
        }
        match (self.codes, self.bits) {
            (Codes::Integer, 8) => place::<2>(codes, words, |both, pair| both << (8 * pair)),
            (Codes::Integer | Codes::Iq4, _) => {
                for (word, codes) in words.iter_mut().zip(codes.as_chunks().0) {
                    *word = nibbles_by_pairs(u64::from_le_bytes(*codes));
                }
            }
            (Codes::Fp4, _) => place::<4>(codes, words, |both, pair| {
                (both & 0x8_0008) << [12, 9, 11, 10][pair] | (both & 0x7_0007) << (9 - 3 * pair)
            }),
            (Codes::Fp8, _) => place::<2>(codes, words, |both, pair| {
                (both & 0x80_0080) << (8 - pair) | (both & 0x7f_007f) << (7 - 7 * pair)
            }),
        }
    }

    #[inline(always)]
    fn pack_scales(self, format: WeightFormat, block: &[u8], sub_block: usize, words: &mut [u32]) {
        // Sub-blocks that are four apart share a word, since one lane of a quad takes both.
        let mut nested = |factors: u32, [first, second]: [u8; 2]| {
            words[sub_block / 8 * 5] = factors;
            words[sub_block / 8 * 5 + 1 + sub_block % 4] |=
                u32::from(u16::from_le_bytes([first, second])) << (sub_block % 8 / 4 * 16);
        };
        match self.scales {
            Scales::NestedPair => nested(word_at(block, 0), scale_and_minimum(block, sub_block % 8)),
            Scales::NestedNibbles => {
                nested(word_at(block, 80), [0, 1].map(|half| block[sub_block % 8 * 2 + half]))
            }
            Scales::NestedSigned => {
                let (factor, scales) = signed_scales(format, block, sub_block % 8);
                nested(factor.to_bits().into(), scales.map(i8::cast_unsigned))
            }
            Scales::NestedByte => {
                let (factor, [scale, _]) = signed_scales(format, block, sub_block % 8);
                words[sub_block / 8 * 3] = factor.to_bits().into();
                words[sub_block / 8 * 3 + 1 + sub_block % 8 / 4] |=
                    u32::from(scale.cast_unsigned()) << (sub_block % 4 * 8);
            }
            Scales::Half => words[sub_block / 2] |= (word_at(block, 0) & 0xffff) << (sub_block % 2 * 16),
            Scales::HalfPair => words[sub_block] = word_at(block, 0),
            Scales::Power => words[sub_block / 4] |= u32::from(block[0]) << (sub_block % 4 * 8),
            Scales::Float if sub_block.is_multiple_of(4) => words[sub_block / 4] = word_at(block, 128),
            Scales::Float => {}
        }
    }
}

/// Packing is most of the time that a model takes to load. With the format as a constant, it has no branch for a sub-block.
fn pack_row(format: WeightFormat, row: &[u8], cols: usize, words: &mut [u32]) -> f64 {
    macro_rules! with_constant {
        ($($format:ident)+) => {
            match format {
                $(WeightFormat::$format => {
                    const PACKING: Packing = WeightFormat::$format.row_packing().expect("it is quantized");
                    PACKING.pack_row(WeightFormat::$format, row, cols, words)
                })+
                WeightFormat::Plain => unreachable!("plain weights are not packed"),
            }
        };
    }
    with_constant!(Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2K Q3K Q4K Q5K Q6K Iq4Nl Iq4Xs Mxfp4 Fp8)
}

/// Each pair has four bits in each half of a word, which the chunks of that word share.
#[inline(always)]
fn pack_narrow_plane(codes: &[u8; SUB_BLOCK], lower_bits: usize, words: &mut [u32]) {
    let width = words.len();
    for (chunk, codes) in codes.as_chunks().0.iter().enumerate() {
        let fields =
            nibbles_by_pairs(u64::from_le_bytes(*codes) >> lower_bits) & (0x1111_1111 * ((1 << width) - 1));
        words[chunk * width / 4] |= fields << (chunk * width % 4);
    }
}

/// The low nibbles of eight bytes: those of the even bytes in the lower half, and those of the odd ones in the upper.
#[inline(always)]
fn nibbles_by_pairs(bytes: u64) -> u32 {
    // Each of four nibbles 16 bits apart moves down next to the one before.
    let gather = |nibbles: u64| {
        let twos = (nibbles | nibbles >> 12) & 0xff_0000_00ff;
        (twos | twos >> 24) as u32 & 0xffff
    };
    const EVERY_OTHER: u64 = 0x000f_000f_000f_000f;
    gather(bytes & EVERY_OTHER) | gather(bytes >> 8 & EVERY_OTHER) << 16
}
