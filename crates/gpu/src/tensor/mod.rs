//! Tensors in GPU memory.

#[cfg(not(target_family = "wasm"))]
pub(crate) mod download;
pub(crate) mod placement;
mod read_back;
mod staging;
pub(crate) mod transfer;
mod view;
pub(crate) mod weights;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use wgpu::BufferUsages;

use crate::host::shape::{Shaped, rows_and_cols};
use crate::kernel::bind_groups::Lease;
use crate::{Context, DType, Error, Memory, Placement, Result};

/// A row-major tensor on the GPU. Clones share their memory.
///
/// Each row (the last dimension) starts on a 16-byte boundary. The bytes from a row's end to the
/// next such boundary belong to the tensor: operators ignore them in inputs and may overwrite them
/// in outputs. A tensor larger than one binding spans several.
#[derive(Clone)]
pub struct Tensor {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    pub(crate) placement: Placement,
    /// Rows of the first piece that come before this tensor, when it is a view.
    pub(crate) first_row: usize,
    /// Bytes of each piece that come before its rows: other columns, or a part of a row before a reshape.
    pub(crate) first_byte: usize,
    pub(crate) pieces: Vec<Piece>,
    pub(crate) allocation: Arc<Allocation>,
    /// For the words of quantized weights: every weight is below 2 to this power.
    pub(crate) weight_exponent: Option<i32>,
}

/// What the context keeps for a tensor until its last view, and the last call that binds it, are dropped.
pub(crate) struct Allocation {
    pub lease: Lease,
    /// Absent for the application's own buffers.
    _reservation: Option<Reservation>,
}

/// What one binding shows.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Piece {
    pub buffer: wgpu::Buffer,
    pub bytes: Range<u64>,
}

/// Counts memory against the device's size while a tensor lives.
struct Reservation {
    total: Arc<AtomicU64>,
    bytes: u64,
    /// See `Capabilities::destroys_dropped_buffers`.
    to_destroy: Vec<wgpu::Buffer>,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
        self.to_destroy.iter().for_each(wgpu::Buffer::destroy);
    }
}

impl Context {
    /// Allocates a tensor of zeros.
    pub fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let placement = Placement::new(self.capabilities(), dtype, shape, None)?;
        let owned_shape = shape.to_vec();
        let describe = move || format!("a {dtype} tensor of shape {owned_shape:?}");
        let mut reservation = self.reserve(placement.bytes() as u64, &describe)?;
        self.check_alive()?;
        let allocate = |piece| {
            // A binding cannot be empty.
            let size = placement.piece_bytes(piece).max(16) as u64;
            let buffer = self.device().create_buffer(&wgpu::BufferDescriptor {
                label: Some("wgsparse tensor"),
                size,
                usage: BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST,
                mapped_at_creation: false,
            });
            Piece { buffer, bytes: 0..size }
        };
        let explain = move |error| match error {
            Error::OutOfMemory(_) => {
                let bytes = placement.bytes() as u64;
                Memory::Gpu.exhausted(
                    Some(bytes),
                    None,
                    format!("the GPU refused {bytes} bytes for {}", describe()),
                )
            }
            other => other,
        };
        let pieces: Vec<Piece> =
            self.guarded_as(explain, || Ok((0..placement.pieces()).map(allocate).collect()))?;
        if self.capabilities().destroys_dropped_buffers {
            reservation.to_destroy.extend(pieces.iter().map(|piece| piece.buffer.clone()));
        }
        Ok(Tensor {
            dtype,
            shape: shape.to_vec(),
            placement,
            first_row: 0,
            first_byte: 0,
            pieces,
            allocation: self.allocation(Some(reservation)),
            weight_exponent: None,
        })
    }

    /// The GPU memory of this device's tensors that are alive, scratch included and wrapped buffers not.
    pub fn allocated_bytes(&self) -> u64 {
        self.shared.allocated_bytes.load(Ordering::Relaxed)
    }

    /// The memory that the device has in all, if that is known. For a software adapter, it is what the host had free.
    pub fn memory_bytes(&self) -> Option<u64> {
        self.capabilities().memory_bytes
    }

    fn allocation(&self, reservation: Option<Reservation>) -> Arc<Allocation> {
        Arc::new(Allocation { lease: self.shared.bind_groups.lease(), _reservation: reservation })
    }

    fn reserve(&self, bytes: u64, describe: impl Fn() -> String) -> Result<Reservation> {
        let total = Arc::clone(&self.shared.allocated_bytes);
        let in_use = total.fetch_add(bytes, Ordering::Relaxed);
        let reservation = Reservation { total, bytes, to_destroy: Vec::new() };
        match self.capabilities().memory_bytes {
            Some(size) if in_use + bytes > size => Err(Memory::Gpu.exhausted(
                Some(bytes),
                Some(size.saturating_sub(in_use)),
                format!(
                    "{} takes {bytes} bytes, but the GPU has {size}, of which {in_use} are in use",
                    describe()
                ),
            )),
            _ => Ok(reservation),
        }
    }

    /// Views part of the application's buffer as a tensor, without a copy.
    ///
    /// The buffer needs `STORAGE` usage, and `COPY_SRC` to be downloaded. `offset` must be a multiple
    /// of the device's `min_storage_buffer_offset_alignment` and of 16. `row_pitch`, the bytes from one
    /// row to the next, must be a multiple of 16; [`Tensor::least_row_pitch`] gives the smallest.
    /// No output of a call may share a buffer with one of its inputs, even in a separate range.
    pub fn wrap(
        &self,
        buffer: &wgpu::Buffer,
        offset: u64,
        row_pitch: usize,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Tensor> {
        let refuse = |problem: String| Err(Error::invalid(format!("cannot wrap the buffer: {problem}")));
        let alignment = self.capabilities().offset_alignment;
        let placement = Placement::new(self.capabilities(), dtype, shape, Some(row_pitch))?;
        if !buffer.usage().contains(BufferUsages::STORAGE) {
            return refuse("it lacks STORAGE usage".into());
        }
        if !offset.is_multiple_of(alignment as u64) {
            return refuse(format!("the offset {offset} is not a multiple of {alignment}"));
        }
        if !row_pitch.is_multiple_of(16) || row_pitch < placement.row_bytes {
            return refuse(format!(
                "the row pitch {row_pitch} must be a multiple of 16, and at least {}",
                placement.row_bytes
            ));
        }
        if shape.contains(&0) {
            return self.zeros(dtype, shape);
        }
        let needed = (placement.bytes() - row_pitch + placement.row_bytes) as u64;
        if offset.saturating_add(needed) > buffer.size() {
            return refuse(format!(
                "the tensor takes {needed} bytes from offset {offset}, but the buffer has {}",
                buffer.size()
            ));
        }
        let stride = placement.piece_rows * row_pitch;
        if placement.pieces() > 1 && !stride.is_multiple_of(alignment) {
            return refuse(format!(
                "it spans bindings, so give it a row pitch that is a multiple of {alignment}"
            ));
        }
        let view = |piece| {
            let start = offset + (piece * stride) as u64;
            Piece { buffer: buffer.clone(), bytes: start..start + placement.piece_bytes(piece) as u64 }
        };
        let pieces: Vec<Piece> = (0..placement.pieces()).map(view).collect();
        Ok(Tensor {
            dtype,
            shape: shape.to_vec(),
            placement,
            first_row: 0,
            first_byte: 0,
            pieces,
            allocation: self.allocation(None),
            weight_exponent: None,
        })
    }
}

impl Tensor {
    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The dimensions.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The bytes from one row to the next.
    pub fn row_pitch(&self) -> usize {
        self.placement.pitch
    }

    /// The pitch of rows of `cols` elements in a tensor that this crate allocates.
    pub const fn least_row_pitch(dtype: DType, cols: usize) -> usize {
        cols.div_ceil(dtype.per_chunk()).saturating_mul(16)
    }

    /// The buffer ranges that hold the rows, in order, for the application's own passes.
    /// There is one unless the tensor is larger than a binding, or is a view across the end of one.
    ///
    /// A binding cannot start at every row, so a view has the whole bindings that its rows lie in. With
    /// `i = first_row() + r`, row `r` is in binding `i / rows_per_binding()`, at the byte
    /// `first_byte() + i % rows_per_binding() * row_pitch()`.
    pub fn bindings(&self) -> impl ExactSizeIterator<Item = wgpu::BufferBinding<'_>> {
        self.pieces.iter().map(Piece::binding)
    }

    /// The product of all dimensions but the last.
    pub fn rows(&self) -> usize {
        self.placement.rows
    }

    /// The last dimension.
    pub fn cols(&self) -> usize {
        rows_and_cols(&self.shape).1
    }

    /// Whether the rows follow each other without gaps, from the start of the first binding.
    #[doc(hidden)]
    pub fn is_tight(&self) -> bool {
        self.starts_binding() && self.placement.pitch == self.placement.row_bytes
    }

    /// The bytes of a row without its padding, if all rows then take `total`.
    fn tight_row_bytes(&self, total: usize) -> Result<usize> {
        let tight = self.cols() * self.dtype.size();
        match self.rows() * tight {
            needed if needed == total => Ok(tight),
            needed => Err(Error::invalid(format!("{self:?} takes {needed} bytes, but {total} were given"))),
        }
    }

    pub(crate) fn starts_binding(&self) -> bool {
        (self.first_row, self.first_byte) == (0, 0)
    }

    /// Rows in every piece but the last.
    #[doc(hidden)]
    pub fn piece_rows(&self) -> usize {
        self.placement.piece_rows
    }

    /// The piece that holds `row`, and the row's offset in that piece's buffer.
    #[doc(hidden)]
    pub fn locate(&self, row: usize) -> (&wgpu::Buffer, u64) {
        let Placement { piece_rows, pitch, .. } = self.placement;
        let row = self.first_row + row;
        let piece = &self.pieces[row / piece_rows];
        (&piece.buffer, piece.bytes.start + (self.first_byte + row % piece_rows * pitch) as u64)
    }
}

impl Piece {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.buffer == other.buffer
            && self.bytes.start < other.bytes.end
            && other.bytes.start < self.bytes.end
    }

    pub fn binding(&self) -> wgpu::BufferBinding<'_> {
        wgpu::BufferBinding {
            buffer: &self.buffer,
            offset: self.bytes.start,
            size: wgpu::BufferSize::new(self.bytes.end - self.bytes.start),
        }
    }
}

/// Cuts the rows of equally tall tensors into runs of at most `longest` that lie in one piece of each.
pub fn row_segments(tensors: &[&Tensor], longest: usize) -> Vec<Range<usize>> {
    let rows = tensors.first().map_or(0, |tensor| tensor.rows());
    let mut segments = Vec::new();
    let mut start = 0;
    while start < rows {
        let room = |tensor: &&Tensor| tensor.piece_rows() - (tensor.first_row + start) % tensor.piece_rows();
        let length = tensors.iter().map(room).fold(longest.clamp(1, rows - start), usize::min);
        segments.push(start..start + length);
        start += length;
    }
    segments
}

impl Shaped for Tensor {
    fn dtype_and_shape(&self) -> (DType, &[usize]) {
        (self.dtype, &self.shape)
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Tensor({} {:?})", self.dtype, self.shape)
    }
}
