//! Reads the rows of stored matrices in the layout of [`HostWeights`](wgsparse_gpu::HostWeights).

use wgsparse_gpu::host::memory::zeroed_bytes;
use wgsparse_gpu::{DType, Error, Result, WeightFormat};

use crate::gguf::unsupported_type;
use crate::stored::{Element, Kind, Stored};

/// The side of the square of FP8 weights that share a scale.
const FP8_SIDE: usize = 128;
/// The weights of an MXFP4 block, and the bytes of their codes.
pub(super) const MXFP4_BLOCK: (usize, usize) = (32, 16);
/// What follows a tensor's name in those of its FP8 scales, and of its two MXFP4 parts.
pub(super) const FP8_SCALES: &str = "_scale_inv";
pub(super) const MXFP4_PARTS: [&str; 2] = ["_blocks", "_scales"];

enum Encoding {
    Direct,
    Transposed,
    Mxfp4 {
        scales: Stored,
    },
    /// With the bytes of a scale.
    Fp8 {
        scales: Stored,
        size: usize,
    },
}

/// One tensor of equal matrices, each `rows` by `cols` once it is read.
pub(super) struct Matrices {
    pub tensor: Stored,
    encoding: Encoding,
    /// The format, and the type of plain elements.
    pub format: (WeightFormat, DType),
    pub rows: usize,
    cols: usize,
}

/// Rows of one matrix: `count` of them, `step` apart.
#[derive(Clone, Copy)]
pub(super) struct Pick {
    pub matrix: usize,
    pub first: usize,
    pub step: usize,
    pub count: usize,
}

impl Pick {
    /// From the first row to the last, with those between.
    fn span(self) -> usize {
        (self.count - 1) * self.step + 1
    }
}

impl Matrices {
    /// Plain elements or GGUF's blocks. The caller checks the shape.
    pub fn direct(tensor: Stored, rows: usize, cols: usize) -> Result<Self> {
        let format = tensor.format().ok_or_else(|| unsupported(&tensor))?;
        Ok(Self { tensor, encoding: Encoding::Direct, format, rows, cols })
    }

    /// `outer` is the dimensions before a matrix's own.
    pub fn transposed(tensor: Stored, outer: &[usize], rows: usize, cols: usize) -> Result<Self> {
        let Kind::Plain(Element::Float(dtype)) = tensor.entry.kind else {
            let kind = &tensor.entry.kind;
            return Err(
                tensor.fault(format!("its type is {kind}; supported: f32, f16, bf16, or MXFP4 blocks"))
            );
        };
        tensor.require_shape(&[outer, &[cols, rows]].concat())?;
        Ok(Self { tensor, encoding: Encoding::Transposed, format: (WeightFormat::Plain, dtype), rows, cols })
    }

    pub fn mxfp4(tensor: Stored, scales: Stored, outer: &[usize], rows: usize, cols: usize) -> Result<Self> {
        let (format, (weights, bytes)) = (WeightFormat::Mxfp4, MXFP4_BLOCK);
        for part in [&tensor, &scales] {
            if !matches!(
                part.entry.kind,
                Kind::Plain(Element::Integer { signed: false, size: 1 }) | Kind::E8m0
            ) {
                return Err(part.fault(format!("its type is {}, but MXFP4 is stored as u8", part.entry.kind)));
            }
        }
        if !cols.is_multiple_of(weights) {
            return Err(tensor.fault(format!("rows of MXFP4 are a multiple of {weights} long, not {cols}")));
        }
        tensor.require_shape(&[outer, &[rows, cols / weights, bytes]].concat())?;
        scales.require_shape(&[outer, &[rows, cols / weights]].concat())?;
        Ok(Self { tensor, encoding: Encoding::Mxfp4 { scales }, format: (format, DType::F32), rows, cols })
    }

    /// The caller checks the shape of the codes.
    pub fn fp8(
        tensor: Stored,
        scales: Option<Stored>,
        outer: &[usize],
        rows: usize,
        cols: usize,
    ) -> Result<Self> {
        let scales = scales.ok_or_else(|| {
            tensor.fault("it has no `_scale_inv`; supported: FP8 with a scale for each block of [128, 128]")
        })?;
        let size = match &scales.entry.kind {
            Kind::Plain(element @ (Element::Float(_) | Element::F64)) => element.size(),
            Kind::E8m0 => 1,
            other => {
                return Err(
                    scales.fault(format!("its type is {other}; supported: f32, f16, bf16, f64, F8_E8M0"))
                );
            }
        };
        let grid = [outer, &[rows.div_ceil(FP8_SIDE), cols.div_ceil(FP8_SIDE)]].concat();
        if scales.entry.shape != grid {
            return Err(scales.fault(format!(
                "its shape is {:?}; supported: FP8 with a scale for each block of [128, 128], here {grid:?}",
                scales.entry.shape
            )));
        }
        let format = (WeightFormat::Fp8, DType::F32);
        Ok(Self { tensor, encoding: Encoding::Fp8 { scales, size }, format, rows, cols })
    }

    pub fn row_bytes(&self) -> usize {
        self.format.0.row_bytes(self.format.1, self.cols)
    }

    pub fn read(&self, pick: Pick, bytes: &mut [u8]) -> Result<()> {
        let (first, pitch) = (pick.matrix * self.rows + pick.first, self.row_bytes());
        let span_of = |tensor: &Stored, pitch| tensor.rows(first, pick.span(), pitch);
        match &self.encoding {
            Encoding::Direct if pick.step == 1 => self.tensor.read_at(first, pitch, 0, bytes)?,
            Encoding::Direct => {
                let span = span_of(&self.tensor, pitch)?;
                for (row, stored) in bytes.chunks_mut(pitch).zip(span.chunks(pitch).step_by(pick.step)) {
                    row.copy_from_slice(stored);
                }
            }
            Encoding::Transposed if self.format.1.size() == 2 => self.transpose::<2>(pick, bytes)?,
            Encoding::Transposed => self.transpose::<4>(pick, bytes)?,
            Encoding::Mxfp4 { scales } => {
                let blocks = self.cols / MXFP4_BLOCK.0;
                let (codes, scales) =
                    (span_of(&self.tensor, blocks * MXFP4_BLOCK.1)?, span_of(scales, blocks)?);
                let stored = codes.as_chunks().0.chunks(blocks).zip(scales.chunks(blocks)).step_by(pick.step);
                for (row, (codes, scales)) in bytes.chunks_mut(pitch).zip(stored) {
                    for ((block, codes), &scale) in row.as_chunks_mut().0.iter_mut().zip(codes).zip(scales) {
                        *block = mxfp4_block(scale, codes);
                    }
                }
            }
            Encoding::Fp8 { scales, size } => {
                let (codes, across) = (span_of(&self.tensor, self.cols)?, self.cols.div_ceil(FP8_SIDE));
                let (top, bottom) = (pick.first / FP8_SIDE, (pick.first + pick.span() - 1) / FP8_SIDE);
                let first = pick.matrix * self.rows.div_ceil(FP8_SIDE) + top;
                let grid = scales.rows(first, bottom + 1 - top, across * size)?;
                let grid: Vec<_> =
                    grid.chunks(*size).map(|scale| scale_value(&scales.entry.kind, scale)).collect();
                let stored = codes.chunks(self.cols).zip(pick.first..).step_by(pick.step);
                for (row, (codes, number)) in bytes.chunks_mut(pitch).zip(stored) {
                    fp8_row(codes, &grid[(number / FP8_SIDE - top) * across..], row);
                }
            }
        }
        Ok(())
    }

    /// The rows are stored as columns. Takes their part of each stored row, in bands that stay in the cache.
    fn transpose<const SIZE: usize>(&self, pick: Pick, bytes: &mut [u8]) -> Result<()> {
        const BAND: usize = 32;
        /// Reading past this many bytes costs about as much as another call.
        const LONGEST_GAP: usize = 4096;
        let (pitch, wanted, skipped) = (self.rows * SIZE, pick.span() * SIZE, pick.first * SIZE);
        let reads_gaps = pitch - wanted <= LONGEST_GAP;
        let band_pitch = if reads_gaps { pitch } else { wanted };
        let mut band = zeroed_bytes(BAND.min(self.cols) * band_pitch)?;
        for col in (0..self.cols).step_by(BAND) {
            let (top, height) = (pick.matrix * self.cols + col, BAND.min(self.cols - col));
            if reads_gaps {
                self.tensor.read_at(top, pitch, skipped, &mut band[..(height - 1) * pitch + wanted])?;
            } else {
                for (line, piece) in (top..top + height).zip(band.chunks_mut(wanted)) {
                    self.tensor.read_at(line, pitch, skipped, piece)?;
                }
            }
            let band = band.as_chunks::<SIZE>().0;
            for (number, row) in bytes.as_chunks_mut().0.chunks_mut(self.cols).enumerate() {
                let column = band[number * pick.step..].iter().step_by(band_pitch / SIZE);
                row[col..col + height]
                    .iter_mut()
                    .zip(column)
                    .for_each(|(element, stored)| *element = *stored);
            }
        }
        Ok(())
    }
}

pub(super) fn unsupported(tensor: &Stored) -> Error {
    tensor.fault(format!("{}, and FP8 in blocks", unsupported_type(&tensor.entry.kind)))
}

/// The dimensions before a matrix's own, its rows and its columns. A vector is one row.
pub(super) fn split_shape(shape: &[usize]) -> (&[usize], usize, usize) {
    match *shape {
        [ref outer @ .., rows, cols] => (outer, rows, cols),
        _ => (&[], 1, shape.first().copied().unwrap_or(1)),
    }
}

/// Byte j holds weights 2j and 2j + 1 in safetensors, and weights j and j + 16 in GGUF.
fn mxfp4_block(scale: u8, codes: &[u8; 16]) -> [u8; 17] {
    let mut block = [scale; 17];
    for (pair, (low, high)) in block[1..].as_chunks_mut().0.iter_mut().zip(codes.iter().zip(&codes[8..])) {
        *pair = [low & 15 | high << 4, low >> 4 | high & 0xf0];
    }
    block
}

fn fp8_row(codes: &[u8], scales: &[f32], row: &mut [u8]) {
    for ((block, codes), scale) in row.chunks_mut(FP8_SIDE + 4).zip(codes.chunks(FP8_SIDE)).zip(scales) {
        block[..codes.len()].copy_from_slice(codes);
        block[codes.len()..FP8_SIDE].fill(0);
        block[FP8_SIDE..].copy_from_slice(&scale.to_le_bytes());
    }
}

fn scale_value(kind: &Kind, bytes: &[u8]) -> f32 {
    let mut value = [0.0];
    match kind {
        Kind::Plain(Element::Float(dtype)) => dtype.decode(bytes, &mut value),
        Kind::Plain(Element::F64) => {
            value = [f64::from_bits(u64::from_le(bytemuck::pod_read_unaligned(bytes)))]
        }
        _ if bytes == [255] => value = [f64::NAN],
        _ => value = [2f64.powi(i32::from(bytes[0]) - 127)],
    }
    value[0] as f32
}
