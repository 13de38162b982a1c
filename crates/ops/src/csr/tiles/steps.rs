//! The tables of `shaders/csr/spmm_tiles.wgsl`.

use std::cmp::Reverse;
use std::collections::HashSet;
use wgsparse_gpu::{QUAD_LANES, QUAD_SIDE};

use super::{SpmmTile, panels};
use crate::parts::sparsity::Lines;

/// An item has an entry's place in a buffer in its low bits, and its offset in `values` above them.
pub(super) const PLACE_BITS: usize = 13;
/// The entries of one step lie less than this far apart in `values`.
pub(super) const MOST_OFFSET: usize = 1 << (32 - PLACE_BITS);

/// How far the loop loads past a panel's last step.
pub(super) const STEPS_AHEAD: usize = 3;

#[derive(Default)]
pub(super) struct Steps {
    pub panels: Vec<u32>,
    pub slices: Vec<u32>,
    pub items: Vec<u32>,
}

/// A step that is being filled.
#[derive(Default)]
struct Step {
    /// The first column of each.
    slices: Vec<usize>,
    /// Each entry's number in `values`, and its place in the buffer.
    entries: Vec<(usize, usize)>,
    /// The least and the largest of those numbers.
    bounds: Option<[usize; 2]>,
}

/// Whether some row has a column twice. Two entries cannot share a place in a tile.
pub(super) fn has_repeats(rows: &Lines) -> bool {
    let repeats = |cols: &[u32]| {
        !cols.is_sorted_by(|one, next| one < next) && cols.iter().collect::<HashSet<_>>().len() < cols.len()
    };
    rows.spans().any(|span| repeats(&rows.indices[span]))
}

impl Steps {
    /// Each line has `length` places, which are at least a slice.
    pub fn new(lines: &Lines, length: usize, tile: SpmmTile) -> Self {
        let (mut tables, mut listed) = (Self::default(), Vec::new());
        // The last slice overlaps its neighbour, so that it ends with b.
        let slice_of = |index: usize| (index - index % QUAD_SIDE).min(length - QUAD_SIDE);
        for panel in panels(lines, tile.block_m) {
            let of_line = |line: usize| {
                lines.blocks(line).map(move |(index, entry)| (index, line % tile.block_m, entry))
            };
            let mut entries: Vec<_> = panel.clone().flat_map(of_line).collect();
            entries.sort_by_key(|&(index, ..)| slice_of(index));
            let (first, mut step) = (tables.count(tile), Step::default());
            for (index, row, entry) in entries {
                if !step.has_room(tile, slice_of(index), entry) {
                    tables.push(tile, std::mem::take(&mut step));
                }
                step.add(tile, slice_of(index), [row, index], entry);
            }
            if !step.entries.is_empty() {
                tables.push(tile, step);
            }
            listed.push([first, tables.count(tile) - first, panel.start, 0].map(|word| word as u32));
        }
        tables.slices.resize(tables.slices.len() + STEPS_AHEAD * 4 * tile.split_k, 0);
        tables.items.resize(tables.items.len() + STEPS_AHEAD * tile.step_items(), 0);
        listed.sort_by_key(|[_, steps, ..]| Reverse(*steps));
        Self { panels: listed.into_flattened(), ..tables }
    }

    fn count(&self, tile: SpmmTile) -> usize {
        self.items.len() / tile.step_items()
    }

    fn push(&mut self, tile: SpmmTile, Step { mut slices, mut entries, .. }: Step) {
        // Neighbouring threads then load neighbouring values.
        entries.sort_unstable();
        let first = entries[0].0;
        // A spare slice multiplies zeros by rows of b that are in the cache.
        slices.resize(tile.step_slices(), slices[0]);
        self.slices
            .extend(slices.chunks(2).flat_map(|own| [own[0], own[1], first, 0]).map(|word| word as u32));
        let item = |number: usize| entries[number.min(entries.len() - 1)];
        // A thread loads two items at once, which lie a subgroup apart.
        let pairs = (0..tile.step_items())
            .filter(|number| (number / QUAD_LANES).is_multiple_of(2))
            .flat_map(|number| [number, number + QUAD_LANES]);
        self.items
            .extend(pairs.map(item).map(|(entry, place)| ((entry - first) << PLACE_BITS | place) as u32));
    }
}

impl Step {
    fn bounds_with(&self, entry: usize) -> [usize; 2] {
        self.bounds.map_or([entry; 2], |[least, largest]| [least.min(entry), largest.max(entry)])
    }

    fn has_room(&self, tile: SpmmTile, slice: usize, entry: usize) -> bool {
        let [least, largest] = self.bounds_with(entry);
        self.entries.len() < tile.step_items()
            && (self.slices.len() < tile.step_slices() || self.slices.last() == Some(&slice))
            && largest - least < MOST_OFFSET
    }

    fn add(&mut self, tile: SpmmTile, slice: usize, [row, index]: [usize; 2], entry: usize) {
        if self.slices.last() != Some(&slice) {
            self.slices.push(slice);
        }
        self.entries
            .push((entry, ((self.slices.len() - 1) * tile.block_m + row) * QUAD_SIDE + index - slice));
        self.bounds = Some(self.bounds_with(entry));
    }
}
