//! Rows that belong to groups whose sizes only the GPU knows: their spans, their tiles, their weights.

mod spans;
mod tile_map;
mod windows;

pub(crate) use spans::Spans;
pub(crate) use tile_map::TileMap;
pub(crate) use windows::{Matrix, Windows};

/// The workgroup size of the kernels in `shaders/groups`.
const THREADS: usize = 256;
