//! Rows that belong to groups whose sizes only the GPU knows: their spans, their tiles, their weights.

mod bindings;
mod spans;
mod tile_map;

pub(crate) use bindings::{Matrix, WeightBindings};
pub(crate) use spans::Spans;
pub(crate) use tile_map::TileMap;

/// The workgroup size of the kernels in `shaders/groups`.
const THREADS: usize = 256;
