//! Divides a kernel's work among workgroups: the host's side of `shaders/attention/parts/{tile,walk}.wgsl`.
//!
//! A tile whose walk would outlast an even share of all the work is cut into slices, whose sums a join adds up.

use std::cmp::Reverse;
use std::ops::Range;
use wgsparse_gpu::Result;
use wgsparse_gpu::host::memory::with_room;

use super::config::{AttentionConfig, LONGEST};
use crate::parts::sparsity::{Lines, Sparsity, checked_count};

/// The fewest others of a slice, which must repay its partial sums.
pub(super) const SHORTEST_SLICE: usize = 256;
const NO_SLOT: u32 = u32::MAX;
const RECORD_WORDS: usize = 4;

/// The tiles of one kernel in one call.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tiles {
    pub own_count: usize,
    pub other_count: usize,
    /// The heads of each kind that share a key head.
    pub own_sharing: usize,
    pub other_sharing: usize,
    pub packs: usize,
    pub pack_heads: usize,
    pub span: usize,
    pub head_tiles: usize,
    pub matrix_packs: usize,
    pub matrices: usize,
    /// How far an own line sees below and above its position.
    pub below: usize,
    pub above: usize,
    by_keys: bool,
}

/// The workgroups of each matrix.
#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    pub items: usize,
    /// The sliced tiles, and all their slices.
    pub joins: usize,
    pub slots: usize,
    /// Of every tile, where there is no table.
    pub slices: usize,
    /// The matrices that take turns, so that the last to start a long walk does not finish alone.
    pub band: usize,
    /// The others of the longest walk, before slicing.
    pub longest: usize,
}

/// The most own lines that can share a tile: they must share their keys, and their row of the layout.
pub(super) fn sharing_lines(config: &AttentionConfig, by_keys: bool, own_count: usize) -> [usize; 2] {
    let layout = config.layout.as_ref();
    let shares_rows = !by_keys && layout.is_none_or(|layout| layout.shape()[0] == 1);
    let places = layout.map_or(own_count, |layout| own_count.min(layout.block()));
    [if shares_rows { config.sharing() } else { 1 }, places].map(|count| count.max(1))
}

impl Tiles {
    /// With up to `rows` own lines each, for a call with these M and N.
    pub fn new(config: &AttentionConfig, by_keys: bool, rows: usize, [queries, keys]: [usize; 2]) -> Self {
        let sharing = config.sharing().max(1);
        let before = config.window.map_or(LONGEST, |window| (window - 1).min(LONGEST));
        let after = if config.causal { 0 } else { 2 * LONGEST };
        let ([own_count, other_count], [own_sharing, other_sharing], [below, above]) = match by_keys {
            false => ([queries, keys], [sharing, 1], [before, after]),
            true => ([keys, queries], [1, sharing], [after, before]),
        };
        let [heads, places] = sharing_lines(config, by_keys, own_count);
        let span = places.min(rows);
        let pack_heads = heads.min(rows / span);
        let packs = own_sharing.div_ceil(pack_heads);
        let sequence_packs = if config.heads == 0 && !by_keys { 0 } else { config.key_heads * packs };
        let has_head_layouts = config.layout.as_ref().is_some_and(|layout| layout.shape()[0] > 1);
        let matrix_packs = if has_head_layouts { sequence_packs } else { 1 };
        Self {
            own_count,
            other_count: if config.heads == 0 && by_keys { 0 } else { other_count },
            own_sharing,
            other_sharing,
            packs,
            pack_heads,
            span,
            head_tiles: own_count.div_ceil(span),
            matrix_packs,
            matrices: config.batch * sequence_packs / matrix_packs,
            below,
            above,
            by_keys,
        }
    }

    /// The lines of a full tile.
    pub fn lines(&self) -> usize {
        self.pack_heads * self.span
    }

    /// The others that the rules let some line of a head's tile see, if every sequence has all keys.
    fn seen(&self, tile: usize) -> Range<usize> {
        let first = tile * self.span + self.other_count;
        let end = (first + self.span + self.above).saturating_sub(self.own_count).min(self.other_count);
        first.saturating_sub(self.own_count + self.below).min(end)..end
    }

    fn band(&self, longest: usize, total: usize, fill: usize) -> usize {
        (longest * fill).div_ceil(total.max(1)).clamp(1, self.matrices.max(1))
    }

    /// Without a layout: for `fill` workgroups or more, as far as `room` lines of partial sums allow.
    pub fn even_schedule(&self, fill: usize, room: usize) -> Schedule {
        let walks = [0, self.head_tiles / 2, self.head_tiles.saturating_sub(1)];
        let [first, middle, last] = walks.map(|tile| self.seen(tile).len() * self.other_sharing);
        let (longest, total) = (first.max(middle).max(last), middle.saturating_mul(self.head_tiles));
        let wanted = longest.saturating_mul(fill) / total.saturating_mul(self.matrices).max(longest).max(1);
        let allowed = room / (self.matrices * self.head_tiles * self.lines()).max(1);
        let slices = wanted.min(longest / SHORTEST_SLICE).min(allowed).max(1);
        let (items, joins) = (self.head_tiles * slices, if slices > 1 { self.head_tiles } else { 0 });
        let band = self.band(longest / slices, total, fill);
        Schedule { items, joins, slots: joins * slices, slices, band, longest }
    }

    /// With a layout: the schedule and its table, which has a record for each item, one for each join, and the entries.
    pub fn listed_schedule(&self, sparsity: &Sparsity, fill: usize) -> Result<(Schedule, Vec<u32>)> {
        let merged = self.by_keys.then(|| self.merged_columns(sparsity)).transpose()?;
        let (lines, block) = (merged.as_ref().unwrap_or(&sparsity.by_row), sparsity.block);
        let walk = |number: usize| {
            let (pack, tile) = (number / self.head_tiles, number % self.head_tiles);
            let all = lines.span(pack * self.own_count.div_ceil(block) + tile * self.span / block);
            let below = |place| {
                let least = place * self.other_sharing;
                all.start + lines.indices[all.clone()].partition_point(|&entry| (entry as usize) < least)
            };
            let seen = self.seen(tile);
            (below(seen.start / block)..below(seen.end.div_ceil(block)), all)
        };
        let walks: Vec<_> = (0..self.matrix_packs * self.head_tiles).map(walk).collect();
        let total: usize = walks.iter().map(|(seen, _)| seen.len()).sum();
        let even_share = (total * self.matrices / fill).max(SHORTEST_SLICE / block);

        let (mut items, mut joins, mut slots) = (Vec::new(), Vec::new(), 0);
        for (number, (seen, all)) in walks.iter().enumerate() {
            let slices = (seen.len() / even_share).max(1);
            // Shorter sequences see other entries, so the outer slices reach the line's ends.
            let cut = |slice| match slice {
                0 => all.start,
                _ if slice == slices => all.end,
                _ => seen.start + seen.len() * slice / slices,
            };
            for slice in 0..slices {
                let slot = if slices > 1 { (slots + slice) as u32 } else { NO_SLOT };
                items.push((seen.len() / slices, number, cut(slice)..cut(slice + 1), slot));
            }
            if slices > 1 {
                joins.push([number, slots, slices, 0].map(|word| word as u32));
                slots += slices;
            }
        }
        // Heads with layouts of their own stay together, for the cache, unless lengths differ widely.
        items.sort_by_key(|&(length, ..)| {
            Reverse(if self.matrix_packs > 1 { (length + 1).ilog2() as usize } else { length })
        });

        let start = RECORD_WORDS * (items.len() + joins.len());
        let mut table = with_room(checked_count("entries of the layout", &[start + lines.indices.len()])?)?;
        for (_, number, entries, slot) in &items {
            table.extend([
                *number as u32,
                (start + entries.start) as u32,
                (start + entries.end) as u32,
                *slot,
            ]);
        }
        table.extend(joins.as_flattened().iter().chain(&lines.indices));
        let band = self.band(items.first().map_or(0, |item| item.0), total, fill);
        let longest = walks.iter().map(|(_, all)| all.len()).max().unwrap_or(0) * block;
        Ok((Schedule { items: items.len(), joins: joins.len(), slots, slices: 1, band, longest }, table))
    }

    /// For each block column of each key head, the blocks of all its query heads, as row · sharing + head.
    fn merged_columns(&self, sparsity: &Sparsity) -> Result<Lines> {
        let (columns, sharing) = (sparsity.lines(true), self.other_sharing);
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
    fn a_window_bounds_every_walk() {
        let config = AttentionConfig { window: Some(100), causal: true, ..one_head(1 << 16) };
        for by_keys in [false, true] {
            let schedule = Tiles::new(&config, by_keys, 64, [1 << 16; 2]).even_schedule(512, usize::MAX);
            assert_eq!((schedule.longest, schedule.items), (100 + 63, 1024));
        }
    }

    #[test]
    fn no_workgroup_walks_all_of_a_long_row() {
        let mask: Vec<_> =
            (0..256 * 256).map(|place| place / 256 == 7 || place / 256 == place % 256).collect();
        let layout = Layout::from_mask(64, [1, 256, 256], &mask).unwrap();
        let config = AttentionConfig { layout: Some(layout.clone()), ..one_head(1 << 14) };
        let tiles = Tiles::new(&config, false, 64, [1 << 14; 2]);
        let (schedule, table) = tiles.listed_schedule(&layout.sparsity, 512).unwrap();
        let walks: Vec<_> =
            table.chunks(4).take(schedule.items).map(|record| record[2] - record[1]).collect();
        assert_eq!((walks.iter().sum::<u32>(), walks[0], schedule.joins), (511, 4, 1));
        assert!(walks.is_sorted_by(|first, second| first >= second));
    }
}
