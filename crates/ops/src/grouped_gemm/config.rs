//! The options of a grouped GEMM, and the checks on group sizes that the host can see.

use serde::{Deserialize, Serialize};
use std::ops::Range;
use wgsparse_gpu::{DType, Error, Result, TensorSpec, WeightFormat, named_choices};

use super::Tensors;

/// The padded schedule multiplies whole slabs of this many rows.
#[doc(hidden)]
pub const SLAB_ROWS: usize = 64;

/// Which product each group takes, for its rows `r`. `Nn` and `Tn` are the two gradients of `Nt`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    /// `a [M, K]`, `b [E, N, K]`, `c [M, N]`: `c[r] = a[r]·b[e]ᵀ`.
    #[default]
    Nt,
    /// `a [M, K]`, `b [E, K, N]`, `c [M, N]`: `c[r] = a[r]·b[e]`.
    Nn,
    /// `a [M, N]`, `b [M, K]`, `c [E, N, K]`: `c[e] = a[r]ᵀ·b[r]`.
    Tn,
    /// `a [M, N]`, `b [K, M]`, `c [E, N, K]`: `c[e] = a[r]ᵀ·b[:, r]ᵀ`.
    Tt,
}
named_choices!(Layout, "layout", { Nt => "nt", Nn => "nn", Tn => "tn", Tt => "tt" });

/// How [`Layout::Nt`] and [`Layout::Nn`] order their tiles. All take the same tensors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Schedule {
    /// The tuned choice, or else the built-in one.
    #[default]
    Auto,
    /// Whole slabs of 64 rows: in place with [`Offsets::Aligned`], else after a copy.
    Padded,
    /// Tight rows, and one workgroup a tile.
    Nopad,
    /// Tight rows, and a fixed number of workgroups that loop over the tiles.
    Persistent,
}
named_choices!(Schedule, "schedule", { Auto => "auto", Padded => "padded", Nopad => "nopad", Persistent => "persistent" });

/// Where the groups start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Offsets {
    /// One after another from row 0; calls give no `offsets`.
    #[default]
    Packed,
    /// At the `offsets` of each call.
    Given,
    /// At the `offsets` of each call, which are multiples of 64.
    Aligned,
}

/// The type and shapes of a [`GroupedGemm`](super::GroupedGemm).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The type of `a`, `b` and `c`.
    pub dtype: DType,
    /// The most rows M of a call. Tiles are chosen for this many.
    pub max_rows: usize,
    /// The number of groups E.
    pub groups: usize,
    /// N, as [`Layout`] uses it.
    pub n: usize,
    /// K, as [`Layout`] uses it.
    pub k: usize,
    /// The product.
    pub layout: Layout,
    /// The order of the tiles.
    pub schedule: Schedule,
    /// Where the groups start.
    pub offsets: Offsets,
    /// The format of `b`. A quantized one needs [`Layout::Nt`].
    pub format: WeightFormat,
}

impl Config {
    /// The layout `Nt` on packed groups, with the schedule `Auto`.
    pub fn new(dtype: DType, max_rows: usize, groups: usize, n: usize, k: usize) -> Self {
        Self {
            dtype,
            max_rows,
            groups,
            n,
            k,
            layout: Layout::Nt,
            schedule: Schedule::Auto,
            offsets: Offsets::Packed,
            format: WeightFormat::Plain,
        }
    }

    /// The tensors of a call with `m` rows: `a`, `b`, `sizes`, `offsets` and `c`. Packed groups leave `offsets` out.
    pub fn tensors(&self, m: usize) -> [TensorSpec; 5] {
        Tensors::specs(self, self.shapes(m)).try_into().expect("there are five")
    }

    /// Refuses a configuration that no device could run.
    pub fn validate(&self) -> Result<()> {
        if self.format.is_quantized() && self.layout != Layout::Nt {
            let problem = format!("{} weights need the layout nt, not {}", self.format, self.layout);
            return Err(Error::tensor(Tensors::NAMES.b, problem));
        }
        self.format.check_cols(Tensors::NAMES.b, self.k)
    }

    /// The shapes of `a`, `b` and `c` with `m` rows.
    #[doc(hidden)]
    pub fn shapes(&self, m: usize) -> [Vec<usize>; 3] {
        let Self { groups, n, k, .. } = *self;
        match self.layout {
            Layout::Nt => [vec![m, k], vec![groups, n, k], vec![m, n]],
            Layout::Nn => [vec![m, k], vec![groups, k, n], vec![m, n]],
            Layout::Tn => [vec![m, n], vec![m, k], vec![groups, n, k]],
            Layout::Tt => [vec![m, n], vec![k, m], vec![groups, n, k]],
        }
    }

    pub(super) fn mean_group_rows(&self) -> usize {
        self.max_rows.div_ceil(self.groups.max(1))
    }
}

/// Each group's rows; the error names the first entry that is wrong.
#[doc(hidden)]
pub fn host_spans(sizes: &[i32], offsets: Option<&[i32]>, rows: usize) -> Result<Vec<Range<usize>>> {
    let natural = |name, group: usize, value: i32| {
        usize::try_from(value)
            .map_err(|_| Error::tensor(name, format!("entry {group} is {value}, which is negative")))
    };
    let mut spans = Vec::with_capacity(sizes.len());
    let mut end = 0;
    for (group, &size) in sizes.iter().enumerate() {
        let size = natural("sizes", group, size)?;
        let start = offsets.map_or(Ok(end), |offsets| natural("offsets", group, offsets[group]))?;
        if start < end {
            let problem = format!(
                "entry {group} is {start}, but the group before ends at row {end}; groups ascend without overlap"
            );
            return Err(Error::tensor("offsets", problem));
        }
        if start > rows {
            return Err(Error::tensor(
                "offsets",
                format!("entry {group} is {start}, which exceeds the {rows} rows of `a`"),
            ));
        }
        end = start + size;
        if end > rows {
            let problem = format!(
                "entry {group} is {size}, so the group ends at row {end}, which exceeds the {rows} rows of `a`"
            );
            return Err(Error::tensor("sizes", problem));
        }
        spans.push(start..end);
    }
    Ok(spans)
}
