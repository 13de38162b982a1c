//! What the blocks of each quantized format mean.

use half::f16;

use super::WeightFormat;

/// The weights that share a scale in most formats, and that a thread decodes together.
pub const SUB_BLOCK: usize = 32;
const FP4_VALUES: [f64; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
const IQ4_VALUES: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

fn half_at(block: &[u8], at: usize) -> f64 {
    // Unlike `to_f64`, this asks for no processor feature, and so is inlined.
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32_const().into()
}

pub(super) fn word_at(block: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([block[at], block[at + 1], block[at + 2], block[at + 3]])
}

fn nibble(byte: u8, which: usize) -> u8 {
    (byte >> (4 * which)) & 15
}

/// The 6-bit scale and minimum of a sub-block of Q4_K or Q5_K.
pub(super) fn scale_and_minimum(block: &[u8], sub_block: usize) -> [u8; 2] {
    let packed = &block[4..16];
    if sub_block < 4 {
        return [packed[sub_block] & 63, packed[sub_block + 4] & 63];
    }
    let low = packed[sub_block + 4];
    [nibble(low, 0) | (packed[sub_block - 4] >> 6) << 4, nibble(low, 1) | (packed[sub_block] >> 6) << 4]
}

/// The factor of a block of Q3_K, Q6_K or IQ4_XS, and the signed scale of each half of one of its sub-blocks.
#[inline(always)]
pub(super) fn signed_scales(format: WeightFormat, block: &[u8], sub_block: usize) -> (f16, [i8; 2]) {
    let six_bits = |low: u8, high: u8| (low | (high & 3) << 4) as i8 - 32;
    let halves = [2 * sub_block, 2 * sub_block + 1];
    let (at, scales) = match format {
        WeightFormat::Q3K => (
            108,
            halves.map(|i| six_bits(nibble(block[96 + i % 8], i / 8), block[104 + i % 4] >> (i / 4 * 2))),
        ),
        WeightFormat::Iq4Xs => {
            let low = nibble(block[4 + sub_block / 2], sub_block % 2);
            (0, [six_bits(low, block[2 + sub_block / 4] >> (sub_block % 4 * 2)); 2])
        }
        _ => (208, halves.map(|i| block[192 + i] as i8)),
    };
    (f16::from_le_bytes([block[at], block[at + 1]]), scales)
}

pub(super) fn is_fp8_nan(code: u8) -> bool {
    code & 0x7f == 0x7f
}

fn fp8_value(code: u8) -> f64 {
    // An E4M3 float is an f16 of 256 times less.
    let scaled = f16::from_bits(u16::from(code & 0x80) << 8 | u16::from(code & 0x7f) << 7);
    if is_fp8_nan(code) { f64::NAN } else { scaled.to_f64() * 256.0 }
}

fn fp8_scale(block: &[u8]) -> f64 {
    f32::from_bits(word_at(block, 128)).into()
}

fn mxfp4_scale(block: &[u8]) -> f64 {
    f64::from_bits((u64::from(block[0]) + 1023 - 127) << 52)
}

/// The unsigned codes of one sub-block of a block.
#[inline(always)]
pub(super) fn codes(format: WeightFormat, block: &[u8], sub_block: usize) -> [u8; SUB_BLOCK] {
    use WeightFormat::*;
    use std::array::from_fn;
    let nibbles = |at: usize| {
        let bytes = &block[at..at + 16];
        move |i: usize| nibble(bytes[i % 16], i / 16)
    };
    let with_fifth_bits = |at: usize| {
        let (low, fifths) = (nibbles(at + 4), word_at(block, at));
        from_fn(|i| low(i) | ((fifths >> i) as u8 & 1) << 4)
    };
    let bytes = |at: usize| &block[at..at + SUB_BLOCK];
    let two_bits = |at: usize, i: usize| bytes(at + sub_block / 4 * SUB_BLOCK)[i] >> (sub_block % 4 * 2) & 3;
    match format {
        Plain => unreachable!("plain weights have no codes"),
        Q2K => from_fn(|i| two_bits(16, i)),
        Q3K => from_fn(|i| two_bits(32, i) | (bytes(0)[i] >> sub_block & 1) << 2),
        Iq4Xs => from_fn(nibbles(8 + 16 * sub_block)),
        Q4_0 | Iq4Nl => from_fn(nibbles(2)),
        Q4_1 => from_fn(nibbles(4)),
        Mxfp4 => from_fn(nibbles(1)),
        Q5_0 => with_fifth_bits(2),
        Q5_1 => with_fifth_bits(4),
        Q8_0 => from_fn(|i| bytes(2)[i] ^ 0x80),
        Fp8 => from_fn(|i| bytes(sub_block * SUB_BLOCK)[i]),
        Q4K => from_fn(|i| nibble(bytes(16 + sub_block / 2 * SUB_BLOCK)[i], sub_block % 2)),
        Q5K => from_fn(|i| {
            nibble(bytes(48 + sub_block / 2 * SUB_BLOCK)[i], sub_block % 2)
                | (bytes(16)[i] >> sub_block & 1) << 4
        }),
        Q6K => {
            let (half, quarter) = (sub_block / 4, sub_block % 4);
            let (low, high) = (bytes(64 * half + SUB_BLOCK * (quarter % 2)), bytes(128 + SUB_BLOCK * half));
            from_fn(|i| nibble(low[i], quarter / 2) | (high[i] >> (2 * quarter) & 3) << 4)
        }
    }
}

/// The exact values of one sub-block of a block.
fn values(format: WeightFormat, block: &[u8], sub_block: usize) -> [f64; SUB_BLOCK] {
    use WeightFormat::*;
    let codes = codes(format, block, sub_block);
    let centred = |scale: f64, centre: f64| codes.map(|code| scale * (f64::from(code) - centre));
    let shifted = |scale: f64, offset: f64| codes.map(|code| scale * f64::from(code) + offset);
    let by_signed_scales = |value: &dyn Fn(u8) -> f64| {
        let (factor, scales) = signed_scales(format, block, sub_block);
        std::array::from_fn(|i| factor.to_f64() * f64::from(scales[i / 16]) * value(codes[i]))
    };
    let iq4_value = |code: u8| f64::from(IQ4_VALUES[usize::from(code)]);
    match format {
        Plain => unreachable!("plain weights have no codes"),
        Q4_0 => centred(half_at(block, 0), 8.0),
        Q5_0 => centred(half_at(block, 0), 16.0),
        Q8_0 => centred(half_at(block, 0), 128.0),
        Q4_1 | Q5_1 => shifted(half_at(block, 0), half_at(block, 2)),
        Q4K | Q5K => {
            let [scale, minimum] = scale_and_minimum(block, sub_block).map(f64::from);
            shifted(half_at(block, 0) * scale, -half_at(block, 2) * minimum)
        }
        Q2K => std::array::from_fn(|i| {
            let [scale, minimum] =
                [0, 1].map(|which| f64::from(nibble(block[2 * sub_block + i / 16], which)));
            half_at(block, 80) * scale * f64::from(codes[i]) - half_at(block, 82) * minimum
        }),
        Q3K => by_signed_scales(&|code| f64::from(code) - 4.0),
        Q6K => by_signed_scales(&|code| f64::from(code) - 32.0),
        Iq4Xs => by_signed_scales(&iq4_value),
        Iq4Nl => codes.map(|code| half_at(block, 0) * iq4_value(code)),
        Mxfp4 => {
            let scale = mxfp4_scale(block);
            codes.map(|code| FP4_VALUES[usize::from(code & 7)] * if code & 8 == 0 { scale } else { -scale })
        }
        Fp8 => {
            let scale = fp8_scale(block);
            codes.map(|code| fp8_value(code) * scale)
        }
    }
}

/// A bound on the sizes of one sub-block's values, which has these `codes`.
#[inline(always)]
pub(super) fn size_bound(
    format: WeightFormat,
    block: &[u8],
    sub_block: usize,
    codes: &[u8; SUB_BLOCK],
) -> f64 {
    use WeightFormat::*;
    // A kernel scales the codes even if all are zero, so a sub-block's scale must not be too far above the bound.
    const LEAST_CODE: f64 = 1.0 / 4096.0;
    let half = |at: usize| half_at(block, at).abs();
    let largest_code = |size_bits: u8| codes.iter().fold(0, |largest, code| largest.max(code & size_bits));
    match format {
        Plain => unreachable!("plain weights have no codes"),
        Q4_0 => 8.0 * half(0),
        Q5_0 => 16.0 * half(0),
        Q8_0 | Iq4Nl => 128.0 * half(0),
        Iq4Xs => 128.0 * 32.0 * half(0),
        Q2K => 15.0 * (3.0 * half(80) + half(82)),
        Q3K => 4.0 * 32.0 * half(108),
        Q4_1 => 15.0 * half(0) + half(2),
        Q5_1 => 31.0 * half(0) + half(2),
        Q4K | Q5K => {
            let [scale, minimum] = scale_and_minimum(block, sub_block).map(f64::from);
            31.0 * half(0) * scale.max(1.0) + half(2) * minimum.max(1.0)
        }
        Q6K => 32.0 * 128.0 * half(208),
        Mxfp4 => mxfp4_scale(block) * FP4_VALUES[usize::from(largest_code(7))].max(LEAST_CODE),
        Fp8 => fp8_scale(block).abs() * fp8_value(largest_code(0x7f)).max(LEAST_CODE),
    }
}

/// Each sub-block of a row: its block, and its number there.
fn sub_blocks(format: WeightFormat, row: &[u8]) -> impl Iterator<Item = (&[u8], usize)> {
    let (elements, bytes) = format.block(crate::DType::F32);
    row.chunks_exact(bytes)
        .flat_map(move |block| (0..elements / SUB_BLOCK).map(move |sub_block| (block, sub_block)))
}

pub(super) fn decode_row(format: WeightFormat, row: &[u8], decoded: &mut [f64]) {
    for (decoded, (block, sub_block)) in decoded.chunks_mut(SUB_BLOCK).zip(sub_blocks(format, row)) {
        decoded.copy_from_slice(&values(format, block, sub_block)[..decoded.len()]);
    }
}
