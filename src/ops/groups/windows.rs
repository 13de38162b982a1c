//! Binds weights that span more buffers than one dispatch can take, a window of groups at a time.

use std::ops::Range;

use crate::gpu::{Planner, Shader};
use crate::ops::gemm::Operands;
use crate::{Error, Result, Tensor};

/// Sixteen bindings of 2 GiB are as much as 32-bit chunk addresses reach with room to spare.
const MOST_PIECES: usize = 16;

pub(crate) struct Windows {
    name: &'static str,
    groups: usize,
    /// Zero where the groups share their rows, as the columns of an FFN's `w_down` do.
    pub group_rows: usize,
    /// The bindings that one window has for each tensor.
    pub pieces: usize,
    /// Whether every group lies in one piece.
    whole_groups: bool,
    /// Whether a product takes the pieces as an array. A branch among them costs a seventh of its speed.
    as_array: bool,
}

impl Windows {
    /// For `tensors` weights of `shape` in a kernel that has `other_bindings` besides.
    pub fn plan(
        planner: &Planner,
        name: &'static str,
        shape: &[usize],
        [groups, group_rows]: [usize; 2],
        [tensors, other_bindings]: [usize; 2],
    ) -> Result<Self> {
        let placement = planner.placement(name, planner.dtype(), shape)?;
        let whole_groups =
            placement.pieces() == 1 || (group_rows > 0 && placement.piece_rows.is_multiple_of(group_rows));
        let one_group = match (whole_groups, group_rows) {
            (true, _) => 1,
            (false, 0) => placement.pieces(),
            (false, _) => group_rows.div_ceil(placement.piece_rows) + 1,
        };
        let allowed = planner.capabilities().storage_bindings.saturating_sub(other_bindings) / tensors;
        // Where even one group needs too many, planning the kernel reports it.
        let pieces = allowed.min(MOST_PIECES).max(one_group).min(placement.pieces());
        let capabilities = planner.capabilities();
        let as_array = whole_groups
            && pieces > 1
            && pieces * tensors <= capabilities.array_bindings
            && capabilities.takes_spirv
            && capabilities.fragment_for(planner.dtype()).is_ok();
        Ok(Self { name, groups, group_rows, pieces, whole_groups, as_array })
    }

    /// Declares the tensors `names` to a product that includes `shaders/groups/weights.wgsl`.
    pub fn declare(&self, shader: Shader, names: &[&'static str]) -> Shader {
        let shader = shader.with("weights", names).with("tiles_pick_pieces", self.tile_pieces() > 1);
        let declare = if self.as_array { Shader::array } else { Shader::spanning };
        names.iter().fold(shader, |shader, name| declare(shader, name, self.pieces))
    }

    /// That product's options, if the tensors are its right operands.
    pub fn operands(&self) -> Operands {
        Operands { right_pieces: self.tile_pieces(), indexes_pieces: self.as_array, ..Operands::default() }
    }

    /// The pieces that a tile picks one of.
    pub fn tile_pieces(&self) -> usize {
        if self.whole_groups { self.pieces } else { 1 }
    }

    /// Each window's groups, with their rows of `weights`. There is always at least one window.
    pub fn split<const N: usize>(&self, weights: [&Tensor; N]) -> Result<Vec<(Range<usize>, [Tensor; N])>> {
        let first = weights[0];
        let is_split = |tensor: &Tensor| tensor.bindings().len() > 1;
        let splits_as_planned = |tensor: &Tensor| {
            let between_groups = !is_split(tensor) || tensor.piece_rows().is_multiple_of(self.group_rows);
            between_groups
                && tensor.piece_rows() == first.piece_rows()
                && tensor.row_pitch() == first.row_pitch()
        };
        if self.tile_pieces() > 1 && !weights.into_iter().all(splits_as_planned) {
            return Err(Error::tensor(self.name, "weights this large must have the least row pitch"));
        }
        let fits = |tensor: &Tensor| tensor.bindings().len() <= self.pieces;
        if self.group_rows == 0 || weights.into_iter().all(fits) {
            return Ok(vec![(0..self.groups, weights.map(Tensor::clone))]);
        }
        let views = |groups: Range<usize>| {
            weights
                .map(|tensor| tensor.row_range(groups.start * self.group_rows..groups.end * self.group_rows))
        };
        let ends: Vec<usize> = (1..=self.groups).collect();
        let mut windows = Vec::new();
        let mut start = 0;
        while start < self.groups {
            let end = start + ends[start..].partition_point(|&end| views(start..end).iter().all(fits)).max(1);
            windows.push((start..end, views(start..end)));
            start = end;
        }
        Ok(windows)
    }
}
