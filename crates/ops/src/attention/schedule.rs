//! Divides a kernel's work among workgroups: the host's side of `shaders/attention/{rows,steps}.wgsl`.
//!
//! A tile that would outlast an even share of all the work has its columns split. A second kernel reduces the splits.

use std::cmp::Reverse;
use std::ops::Range;
use wgsparse_gpu::Result;
use wgsparse_gpu::host::memory::with_room;

use super::config::{AttentionConfig, LONGEST};
use crate::parts::sparsity::{Lines, Sparsity, checked_count};

/// The fewest columns of a split, which must repay its partial sums.
const SHORTEST_SPLIT: usize = 256;
const NO_SLOT: u32 = u32::MAX;
const RECORD_WORDS: usize = 4;

/// How finely a kernel's work is to be divided.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fill {
    /// The items of work, at least.
    pub items: usize,
    /// The fewest columns of a split, and the most of a tile that is never split.
    pub shortest_split: usize,
    pub longest_unsplit: usize,
}

impl Fill {
    pub fn of(items: usize) -> Self {
        Self { items, shortest_split: SHORTEST_SPLIT, longest_unsplit: 2 * SHORTEST_SPLIT - 1 }
    }
}

/// The tiles of one kernel in one call.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tiles {
    pub row_count: usize,
    pub col_count: usize,
    /// The heads of each kind that share a key head.
    pub row_heads: usize,
    pub col_heads: usize,
    pub packs: usize,
    pub pack_heads: usize,
    pub span: usize,
    pub head_tiles: usize,
    pub matrix_packs: usize,
    pub matrices: usize,
    /// How far a row sees below and above its position.
    pub below: usize,
    pub above: usize,
    by_keys: bool,
    /// Whether a tile that is not split has a slot too, as its one split.
    always_reduces: bool,
}

/// The workgroups of each matrix.
#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    pub items: usize,
    /// The tiles that are split, and all their splits.
    pub split_tiles: usize,
    pub slots: usize,
    /// Of every tile, where there is no table.
    pub splits: usize,
    /// The matrices that take turns, so that the last to start a long tile does not finish alone.
    pub swizzle: usize,
    /// The tiles that start longest first. The others then start shortest first.
    pub fold: usize,
    /// The columns of the longest tile, before splitting.
    pub longest: usize,
}

/// The most rows that can share a tile: they must share their keys, and their row of the layout.
pub(super) fn sharing_rows(config: &AttentionConfig, by_keys: bool, row_count: usize) -> [usize; 2] {
    let layout = config.layout.as_ref();
    let shares_rows = !by_keys && layout.is_none_or(|layout| layout.shape()[0] == 1);
    let positions = layout.map_or(row_count, |layout| row_count.min(layout.block()));
    [if shares_rows { config.sharing() } else { 1 }, positions].map(|count| count.max(1))
}

impl Tiles {
    /// With up to `rows` rows each, for a call with these M and N.
    pub fn new(config: &AttentionConfig, by_keys: bool, rows: usize, [queries, keys]: [usize; 2]) -> Self {
        let sharing = config.sharing().max(1);
        let before = config.window.map_or(LONGEST, |window| (window - 1).min(LONGEST));
        let after = if config.causal { 0 } else { 2 * LONGEST };
        let ([row_count, col_count], [row_heads, col_heads], [below, above]) = match by_keys {
            false => ([queries, keys], [sharing, 1], [before, after]),
            true => ([keys, queries], [1, sharing], [after, before]),
        };
        let [heads, positions] = sharing_rows(config, by_keys, row_count);
        // A tile of several heads has fewer positions, and so less of it lies beyond a causal mask's diagonal.
        let even_heads = if config.layout.is_some() { 1 } else { 1 << heads.trailing_zeros() };
        let span = positions.min(rows.div_ceil(even_heads));
        let pack_heads = heads.min(rows / span);
        let packs = row_heads.div_ceil(pack_heads);
        let sequence_packs = if config.heads == 0 && !by_keys { 0 } else { config.key_heads * packs };
        let has_head_layouts = config.layout.as_ref().is_some_and(|layout| layout.shape()[0] > 1);
        let matrix_packs = if has_head_layouts { sequence_packs } else { 1 };
        Self {
            row_count,
            col_count: if config.heads == 0 && by_keys { 0 } else { col_count },
            row_heads,
            col_heads,
            packs,
            pack_heads,
            span,
            head_tiles: row_count.div_ceil(span),
            matrix_packs,
            matrices: config.batch * sequence_packs / matrix_packs,
            below,
            above,
            by_keys,
            always_reduces: false,
        }
    }

    pub fn always_reducing(self, always_reduces: bool) -> Self {
        Self { always_reduces, ..self }
    }

    /// The rows of a full tile.
    pub fn rows(&self) -> usize {
        self.pack_heads * self.span
    }

    /// The columns that the rules let some row of a head's tile see, if every sequence has all keys.
    fn seen(&self, tile: usize) -> Range<usize> {
        let first = tile * self.span + self.col_count;
        let end = (first + self.span + self.above).saturating_sub(self.row_count).min(self.col_count);
        first.saturating_sub(self.row_count + self.below).min(end)..end
    }

    fn swizzle(&self, longest: usize, total: usize, fill: usize) -> usize {
        (longest * fill).div_ceil(total.max(1)).clamp(1, self.matrices.max(1))
    }

    /// Without a layout: divided as `fill` asks, as far as `room` rows of partial sums allow.
    pub fn even_schedule(&self, fill: Fill, room: usize) -> Schedule {
        let samples = [0, self.head_tiles / 2, self.head_tiles.saturating_sub(1)];
        let [first, middle, last] = samples.map(|tile| self.seen(tile).len() * self.col_heads);
        let (longest, total) = (first.max(middle).max(last), middle.saturating_mul(self.head_tiles));
        let wanted =
            longest.saturating_mul(fill.items) / total.saturating_mul(self.matrices).max(longest).max(1);
        let allowed = room / (self.matrices * self.head_tiles * self.rows()).max(1);
        let most = if longest > fill.longest_unsplit { longest / fill.shortest_split } else { 1 };
        let splits = wanted.min(most).min(allowed).max(1);
        let split_tiles = if splits > 1 || self.always_reduces { self.head_tiles } else { 0 };
        let (items, swizzle) = (self.head_tiles * splits, self.swizzle(longest / splits, total, fill.items));
        // Where a core holds two tiles and all start at once, a long one is best paired with a short one.
        let is_one_wave = swizzle == self.matrices && items * self.matrices <= fill.items;
        let fold = if is_one_wave { self.head_tiles.div_ceil(2) } else { self.head_tiles };
        Schedule { items, split_tiles, slots: split_tiles * splits, splits, swizzle, fold, longest }
    }

    /// With a layout: the schedule and its table, which has a record for each item, one for each split tile, and the entries.
    pub fn listed_schedule(&self, sparsity: &Sparsity, fill: usize) -> Result<(Schedule, Vec<u32>)> {
        let merged = self.by_keys.then(|| self.merged_columns(sparsity)).transpose()?;
        let (lines, block) = (merged.as_ref().unwrap_or(&sparsity.by_row), sparsity.block);
        let entries_of = |number: usize| {
            let (pack, tile) = (number / self.head_tiles, number % self.head_tiles);
            let all = lines.span(pack * self.row_count.div_ceil(block) + tile * self.span / block);
            let below = |place| {
                let least = place * self.col_heads;
                all.start + lines.indices[all.clone()].partition_point(|&entry| (entry as usize) < least)
            };
            let seen = self.seen(tile);
            (below(seen.start / block)..below(seen.end.div_ceil(block)), all)
        };
        let ranges: Vec<_> = (0..self.matrix_packs * self.head_tiles).map(entries_of).collect();
        let total: usize = ranges.iter().map(|(seen, _)| seen.len()).sum();
        let even_share = (total * self.matrices / fill).max(SHORTEST_SPLIT / block);

        let (mut items, mut split_tiles, mut slots) = (Vec::new(), Vec::new(), 0);
        for (number, (seen, all)) in ranges.iter().enumerate() {
            let splits = (seen.len() / even_share).max(1);
            let has_slots = splits > 1 || self.always_reduces;
            // Shorter sequences see other entries, so the outer splits reach the line's ends.
            let cut = |split| match split {
                0 => all.start,
                _ if split == splits => all.end,
                _ => seen.start + seen.len() * split / splits,
            };
            for split in 0..splits {
                let slot = if has_slots { (slots + split) as u32 } else { NO_SLOT };
                items.push((seen.len() / splits, number, cut(split)..cut(split + 1), slot));
            }
            if has_slots {
                split_tiles.push([number, slots, splits, 0].map(|word| word as u32));
                slots += splits;
            }
        }
        // Heads with layouts of their own stay together, for the cache, unless lengths differ widely.
        items.sort_by_key(|&(length, ..)| {
            Reverse(if self.matrix_packs > 1 { (length + 1).ilog2() as usize } else { length })
        });

        let start = RECORD_WORDS * (items.len() + split_tiles.len());
        let mut table = with_room(checked_count("entries of the layout", &[start + lines.indices.len()])?)?;
        for (_, number, entries, slot) in &items {
            table.extend([
                *number as u32,
                (start + entries.start) as u32,
                (start + entries.end) as u32,
                *slot,
            ]);
        }
        table.extend(split_tiles.as_flattened().iter().chain(&lines.indices));
        let swizzle = self.swizzle(items.first().map_or(0, |item| item.0), total, fill);
        let longest = ranges.iter().map(|(_, all)| all.len()).max().unwrap_or(0) * block;
        Ok((
            Schedule {
                items: items.len(),
                split_tiles: split_tiles.len(),
                slots,
                splits: 1,
                swizzle,
                fold: 0,
                longest,
            },
            table,
        ))
    }

    /// For each block column of each key head, the blocks of all its query heads, as row · sharing + head.
    fn merged_columns(&self, sparsity: &Sparsity) -> Result<Lines> {
        let (columns, sharing) = (sparsity.lines(true), self.col_heads);
        let copies = if sparsity.heads == 1 { sharing } else { 1 };
        let mut indices = with_room(checked_count("blocks in the layout", &[sparsity.stored(), copies])?)?;
        let mut starts = vec![0];
        for line in 0..self.matrix_packs * sparsity.cols {
            let (key_head, col, start) = (line / sparsity.cols, line % sparsity.cols, indices.len());
            for head in (0..sharing).filter(|_| sparsity.heads > 0) {
                let blocks =
                    columns.blocks((key_head * sharing + head) % sparsity.heads * sparsity.cols + col);
                indices.extend(blocks.map(|(row, _)| (row * sharing + head) as u32));
            }
            indices[start..].sort_unstable();
            starts.push(indices.len() as u32);
        }
        Ok(Lines { starts, indices, entries: None })
    }
}

#[cfg(test)]
mod tests {
    use wgsparse_gpu::DType;

    use super::*;
    use crate::blocksparse::Layout;

    fn one_head(length: usize) -> AttentionConfig {
        AttentionConfig {
            backward: true,
            ..AttentionConfig::new(DType::F16, [1, 1, length, 64], [1, length])
        }
    }

    #[test]
    fn a_window_bounds_the_columns_of_every_tile() {
        let config = AttentionConfig { window: Some(100), causal: true, ..one_head(1 << 16) };
        for by_keys in [false, true] {
            let schedule =
                Tiles::new(&config, by_keys, 64, [1 << 16; 2]).even_schedule(Fill::of(512), usize::MAX);
            assert_eq!((schedule.longest, schedule.items), (100 + 63, 1024));
        }
    }

    #[test]
    fn no_workgroup_takes_all_of_a_long_row() {
        let mask: Vec<_> =
            (0..256 * 256).map(|place| place / 256 == 7 || place / 256 == place % 256).collect();
        let layout = Layout::from_mask(64, [1, 256, 256], &mask).unwrap();
        let config = AttentionConfig { layout: Some(layout.clone()), ..one_head(1 << 14) };
        let tiles = Tiles::new(&config, false, 64, [1 << 14; 2]);
        let (schedule, table) = tiles.listed_schedule(&layout.sparsity, 512).unwrap();
        let ranges: Vec<_> =
            table.chunks(4).take(schedule.items).map(|record| record[2] - record[1]).collect();
        assert_eq!((ranges.iter().sum::<u32>(), ranges[0], schedule.split_tiles), (511, 4, 1));
        assert!(ranges.is_sorted_by(|first, second| first >= second));
    }
}
