//! The tables of `shaders/csr/sddmm_tiles.wgsl`.

use super::{SddmmTile, panels};
use crate::parts::sparsity::Lines;

#[derive(Default)]
pub(super) struct Rounds {
    pub tiles: Vec<u32>,
    pub starts: Vec<u32>,
    pub items: Vec<u32>,
}

/// In the order of its fields.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    col_tile: usize,
    row: usize,
    number: usize,
    /// Within its tile.
    col: usize,
}

impl Rounds {
    pub fn new(rows: &Lines, tile: SddmmTile) -> Self {
        let (mut tables, width) = (Self::default(), tile.tiling.block_n);
        for panel in panels(rows, tile.tiling.block_m) {
            let of_row = |row| {
                rows.blocks(row).map(move |(col, number)| Entry {
                    col_tile: col / width,
                    row,
                    number,
                    col: col % width,
                })
            };
            let mut entries: Vec<_> = panel.flat_map(of_row).collect();
            entries.sort_unstable();
            entries
                .chunk_by(|one, next| one.col_tile == next.col_tile)
                .for_each(|own| tables.push(tile, own));
        }
        tables.starts.extend([tables.items.len() as u32 / 2; 3]);
        tables
    }

    /// Adds a tile that reaches from the first entry's row to the last one's.
    fn push(&mut self, tile: SddmmTile, mut entries: &[Entry]) {
        let (Entry { row: top, col_tile, .. }, bottom) = (entries[0], entries[entries.len() - 1].row);
        let (width, height) = (tile.tiling.block_n, tile.round_rows());
        self.tiles.extend([top, col_tile * width, bottom + 1 - top, 0].map(|word| word as u32));
        // Each row has a spare chunk.
        let place = |entry: &Entry| ((entry.row - top) % height * (width + 8) + entry.col) as u32;
        for round in 0..tile.tiling.block_m / height {
            self.starts.push(self.items.len() as u32 / 2);
            let own;
            (own, entries) =
                entries.split_at(entries.partition_point(|entry| (entry.row - top) / height <= round));
            let runs = own.chunk_by(|one, next| one.number + 1 == next.number && place(one) != place(next));
            for pair in runs.flat_map(|run| run.chunks(2)) {
                self.items
                    .extend([pair[0].number as u32, place(&pair[0]) | place(&pair[pair.len() - 1]) << 16]);
            }
        }
    }
}
