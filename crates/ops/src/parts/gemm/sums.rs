//! Sums and their way out, as the templates in `shaders/gemm/sums` take them.

use serde::Serialize;

use super::Tiling;

/// A wider patch would cost more shared memory than it saves in barriers.
const WIDEST_PATCH: usize = 128;

/// One operand's fragments at one k, in one subgroup; in the FMA loop, in one thread.
#[derive(Clone, PartialEq, Serialize)]
pub(super) struct Strip {
    name: String,
    side: &'static str,
    pub fragments: usize,
}

impl Strip {
    pub fn left(fragments: usize) -> Self {
        Self { name: format!("LeftStrip{fragments}"), side: "left", fragments }
    }

    pub fn right(fragments: usize) -> Self {
        Self { name: format!("RightStrip{fragments}"), side: "right", fragments }
    }
}

#[derive(Clone, PartialEq, Serialize)]
pub(super) struct Sums {
    name: String,
    pub left: Strip,
    pub right: Strip,
}

impl Sums {
    pub fn new(left: Strip, right: Strip) -> Self {
        Self { name: format!("sums_{}x{}", left.fragments, right.fragments), left, right }
    }
}

/// The patch of shared memory through which sums leave without element access.
#[derive(Default, Serialize)]
pub(super) struct Epilogue {
    cols: usize,
    /// In chunks, as the size is.
    pitch: usize,
    pub chunks: usize,
    /// The eights that a thread takes from it.
    turns: usize,
}

/// A fragment of the sums, and its place among the subgroup's in a patch.
#[derive(Serialize)]
pub(super) struct Handed {
    result: usize,
    row: usize,
    col: usize,
    index: usize,
}

impl Epilogue {
    /// The widest within `wanted` chunks, or else the narrowest if it is within `most`.
    pub fn new(tiling: Tiling, results: usize, threads: usize, [wanted, most]: [usize; 2]) -> Option<Self> {
        let [rows, least] = tiling.grid.map(|count| count * tiling.fragment.unwrap_or(1));
        let widths = (least..=tiling.cols).rev();
        let widths = widths.filter(|cols| cols.is_multiple_of(least) && tiling.cols.is_multiple_of(*cols));
        let mut subtiles = widths.map(|cols| {
            // Padding by two keeps the rows that a subgroup stores at once in different banks.
            let pitch = cols * results / 4 + 2;
            Self { cols, pitch, chunks: rows * pitch, turns: (rows * cols / 8).div_ceil(threads) }
        });
        subtiles.find(|patch| match patch.cols == least {
            true => patch.chunks <= most,
            false => patch.chunks <= wanted && patch.cols * results <= WIDEST_PATCH,
        })
    }

    /// The fragments of each patch, row by row.
    pub fn subtiles(&self, tiling: Tiling, sums: &Sums, results: usize) -> Vec<Vec<Handed>> {
        let across = tiling.cols / self.cols;
        let patch = |number: usize| {
            let (row, width) = (number / across, sums.right.fragments / across);
            let handed = |result, index| Handed { result, row, col: number % across * width + index, index };
            (0..results * width).map(|count| handed(count / width, count % width)).collect()
        };
        (0..sums.left.fragments * across).map(patch).collect()
    }
}
