//! The products on matrix units, for patterns whose entries are dense enough in the tiles that hold any.

mod rounds;
mod sddmm;
mod spmm;
mod steps;

pub(super) use sddmm::{SddmmTile, TiledSddmm};
pub(super) use spmm::{SpmmTile, TiledSpmm};

use std::ops::Range;

use crate::parts::sparsity::Lines;

/// Emptier tiles never pay. This also keeps the tables in proportion to the entries.
const MOST_PLACES_PER_ENTRY: usize = 64;

/// The lines of each panel of `height`.
fn panels(lines: &Lines, height: usize) -> impl Iterator<Item = Range<usize>> {
    (0..lines.count()).step_by(height).map(move |first| first..lines.count().min(first + height))
}

/// For each panel, the tiles of `[height, width]` that hold an entry. `None`, and soon, where those are too empty.
fn count_tiles(lines: &Lines, [height, width]: [usize; 2]) -> Option<Vec<usize>> {
    let mut spare = lines.indices.len().saturating_mul(MOST_PLACES_PER_ENTRY) / (height * width);
    let count = |panel: Range<usize>| {
        let indices = &lines.indices[lines.span(panel.start).start..lines.span(panel.end - 1).end];
        let mut tiles: Vec<_> = indices.iter().map(|index| index / width as u32).collect();
        tiles.sort_unstable();
        tiles.dedup();
        spare = spare.checked_sub(tiles.len())?;
        Some(tiles.len())
    };
    panels(lines, height).map(count).collect()
}
