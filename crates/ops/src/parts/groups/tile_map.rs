//! The pre-pass that lists the row tiles of all spans.

use wgsparse_gpu::{Call, DType, Kernel, Planner, Result, Scratch, Shader};

use super::{Spans, THREADS};
use crate::parts::gemm::SWIZZLE;

pub(crate) struct TileMap {
    kernel: Kernel,
    pub tiles: Scratch,
    /// Each span's first slot.
    pub first_slots: Scratch,
    /// A zeroed counter for each span.
    pub counters: Scratch,
    pub tile_rows: usize,
    /// The spans that can hold rows.
    live_spans: usize,
    stride: usize,
}

impl TileMap {
    /// `all_rows_grouped` promises that every row has a group, so that no tile is needed for the others.
    pub fn plan(
        planner: &mut Planner,
        spans: &Spans,
        max_rows: usize,
        tile_rows: usize,
        all_rows_grouped: bool,
    ) -> Result<Self> {
        let kernel = planner.kernel(Shader::new("map tiles", "groups/map_tiles.wgsl").dtype(DType::F32))?;
        // A thread writes about a slot a round, but its neighbours may write theirs in other rounds.
        let rounds = spans.count.div_ceil(THREADS);
        planner.check_loops(
            &kernel,
            &[rounds, 2 * rounds],
            format_args!("tiling {} groups", spans.groups),
        )?;
        let live_spans = if all_rows_grouped { spans.groups } else { spans.count };
        Ok(Self {
            kernel,
            tiles: planner.scratch(
                "tiles",
                DType::I32,
                &[Self::most_tiles(max_rows, live_spans, tile_rows), 4],
            )?,
            first_slots: planner.scratch("first slots", DType::I32, &[spans.count])?,
            counters: planner.scratch("counters", DType::I32, &[spans.count])?,
            tile_rows,
            live_spans,
            stride: mixing_stride(spans.count),
        })
    }

    /// Each span's first row opens a tile, and after that every `tile_rows` rows do.
    pub fn most_tiles(rows: usize, spans: usize, tile_rows: usize) -> usize {
        let openers = spans.min(rows);
        openers + (rows - openers) / tile_rows
    }

    /// The most tiles that `rows` rows can make.
    pub fn slots(&self, rows: usize) -> usize {
        Self::most_tiles(rows, self.live_spans, self.tile_rows)
    }

    /// Lists the tiles with the tile swizzle, for `find_row_tile`.
    pub fn add(&self, call: &mut Call, spans: &Spans, rows: usize) -> Result<()> {
        self.add_swizzled(call, spans, rows, SWIZZLE)
    }

    /// With a `swizzle` of one, each entry holds its own tile's first row.
    pub fn add_swizzled(&self, call: &mut Call, spans: &Spans, rows: usize, swizzle: usize) -> Result<()> {
        let slots = self.slots(rows);
        // Each workgroup counts all spans, so each gets as many slots to write, which keeps the time linear.
        call.launch(&self.kernel, slots.div_ceil(spans.count.max(THREADS)).max(1))
            .bind("spans", &spans.table)
            .bind("tiles", &self.tiles)
            .bind("first_slots", &self.first_slots)
            .bind("counters", &self.counters)
            .param("stride", self.stride)
            .param("tile_rows", self.tile_rows)
            .param("swizzle", swizzle)
            .param("slots", slots)
            .add()
    }
}

/// A step near the golden section that visits each of `count` places once, and so scatters neighbouring ones.
fn mixing_stride(count: usize) -> usize {
    // The shader multiplies a place by the stride in 32 bits.
    let near = (count * 382 / 1000).min(u32::MAX as usize / count);
    let shares_a_factor = |stride: usize| {
        (2..=stride).any(|factor| stride.is_multiple_of(factor) && count.is_multiple_of(factor))
    };
    (1..=near).rev().find(|&stride| !shares_a_factor(stride)).unwrap_or(1)
}
