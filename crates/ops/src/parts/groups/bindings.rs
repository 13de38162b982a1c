//! Binds weights that span more buffers than one dispatch can take, a window of groups at a time.

use serde::Serialize;
use std::ops::Range;
use wgsparse_gpu::quant::Packing;
use wgsparse_gpu::{Error, Placement, Planner, Result, Shader, Tensor, WeightFormat, distinct};

use crate::parts::gemm::Operands;

/// Sixteen bindings of 2 GiB are as much as 32-bit chunk addresses reach with room to spare.
const MOST_PIECES: usize = 16;

pub(crate) struct WeightBindings {
    name: &'static str,
    formats: Vec<WeightFormat>,
    packings: Vec<Option<Packing>>,
    groups: usize,
    /// Zero where the groups share their rows, as the columns of an FFN's `w_down` do.
    pub group_rows: usize,
    /// The bindings that one window has for each tensor.
    pub pieces: usize,
    /// Whether every group lies in one piece, which is the same in all tensors.
    whole_groups: bool,
    /// Whether a product takes the pieces as an array. A branch among them costs a seventh of its speed.
    as_array: bool,
}

/// One of the `weights` of `shaders/lib/weights.wgsl`.
#[derive(Clone, Serialize)]
pub(crate) struct Matrix {
    name: &'static str,
    pub packing: Option<Packing>,
    has_groups: bool,
    pieces: usize,
    picks_piece: bool,
    is_array: bool,
}

impl Matrix {
    /// One that is no group's, and whose loads branch among its `pieces`.
    pub fn alone(name: &'static str, packing: Option<Packing>, pieces: usize) -> Self {
        Self { name, packing, has_groups: false, pieces, picks_piece: false, is_array: false }
    }

    /// Gives `matrices` their bindings in a kernel that has them as its constant `weights`.
    pub fn declare(matrices: &[Self], shader: Shader) -> Shader {
        matrices.iter().fold(shader, |shader, matrix| match matrix.is_array {
            true => shader.array(matrix.name, matrix.pieces),
            false => shader.spanning(matrix.name, matrix.pieces),
        })
    }
}

fn panel_rows(packing: Option<Packing>) -> usize {
    packing.map_or(1, |packing| packing.panel_rows)
}

impl WeightBindings {
    /// For `tensors` plain weights of `shape` in a kernel that has `other_bindings` besides.
    pub fn plan(
        planner: &Planner,
        name: &'static str,
        shape: &[usize],
        groups: [usize; 2],
        [tensors, other_bindings]: [usize; 2],
    ) -> Result<Self> {
        Self::plan_formats(planner, name, shape, groups, &vec![WeightFormat::Plain; tensors], other_bindings)
    }

    /// For one tensor in each of `formats`.
    pub fn plan_formats(
        planner: &Planner,
        name: &'static str,
        shape: &[usize],
        [groups, group_rows]: [usize; 2],
        formats: &[WeightFormat],
        other_bindings: usize,
    ) -> Result<Self> {
        let packings: Vec<_> = formats.iter().map(|format| format.packing(shape)).collect();
        // In rows of the matrices, several of which may share a row of their tensor.
        let place = |(format, &packing): (&WeightFormat, _)| {
            let (dtype, shape) = format.storage(planner.dtype(), shape);
            let stored = planner.placement(name, dtype, &shape)?;
            Ok(Placement {
                rows: stored.rows * panel_rows(packing),
                piece_rows: stored.piece_rows * panel_rows(packing),
                ..stored
            })
        };
        let placements = formats.iter().zip(&packings).map(place).collect::<Result<Vec<_>>>()?;
        let most = |of: &dyn Fn(&Placement) -> usize| placements.iter().map(of).fold(1, usize::max);
        let one_group = most(&|placement| match group_rows {
            0 => placement.pieces(),
            _ if placement.pieces() == 1 || placement.piece_rows.is_multiple_of(group_rows) => 1,
            _ => group_rows.div_ceil(placement.piece_rows) + 1,
        });
        let whole_groups = one_group == 1
            && placements.iter().all(|placement| placement.piece_rows == placements[0].piece_rows);
        let capabilities = planner.capabilities();
        let allowed = capabilities.storage_bindings.saturating_sub(other_bindings) / formats.len();
        // Where even one group needs too many, planning the kernel reports it.
        let pieces = allowed.min(MOST_PIECES).max(one_group).min(most(&Placement::pieces));
        let as_array = whole_groups
            && pieces > 1
            && pieces * formats.len() <= capabilities.array_bindings
            && capabilities.takes_spirv
            && capabilities.fragment_for(planner.dtype()).is_ok();
        Ok(Self {
            name,
            formats: formats.to_vec(),
            packings,
            groups,
            group_rows,
            pieces,
            whole_groups,
            as_array,
        })
    }

    /// For a kernel without matrix units, or whose threads differ in their piece.
    pub fn without_arrays(self) -> Self {
        Self { as_array: false, ..self }
    }

    pub fn matrices(&self, names: &[&'static str]) -> Vec<Matrix> {
        let (pieces, picks_piece, is_array) = (self.pieces, self.tile_pieces() > 1, self.as_array);
        let matrix =
            |(&name, &packing)| Matrix { name, packing, has_groups: true, pieces, picks_piece, is_array };
        names.iter().zip(&self.packings).map(matrix).collect()
    }

    /// The options of a product whose right operands they are.
    pub fn operands(&self) -> Operands {
        Operands {
            right_pieces: self.tile_pieces(),
            indexes_pieces: self.as_array,
            packings: [0, 1].map(|index| self.packings.get(index).copied().flatten()),
            ..Operands::default()
        }
    }

    /// A tuning class of such weights. Plain ones leave it as it is.
    pub fn class(&self, kernel: impl std::fmt::Display) -> String {
        match distinct(self.formats.iter().copied())[..] {
            [WeightFormat::Plain] => kernel.to_string(),
            ref formats => {
                formats.iter().fold(kernel.to_string(), |class, format| format!("{class} {format}"))
            }
        }
    }

    /// The pieces that a tile picks one of.
    pub fn tile_pieces(&self) -> usize {
        if self.whole_groups { self.pieces } else { 1 }
    }

    /// Each dispatch's groups, with their rows of `weights`. There is always at least one dispatch.
    pub fn split<const N: usize>(&self, weights: [&Tensor; N]) -> Result<Vec<(Range<usize>, [Tensor; N])>> {
        let panels: [usize; N] = std::array::from_fn(|index| panel_rows(self.packings[index]));
        let in_rows = |of: fn(&Tensor) -> usize| {
            distinct(weights.iter().zip(panels).map(|(tensor, panel_rows)| of(tensor) * panel_rows))
        };
        let is_one_at_a_group =
            |rows: Vec<usize>| matches!(rows[..], [only] if only.is_multiple_of(self.group_rows));
        if self.tile_pieces() > 1 && weights.iter().any(|tensor| tensor.bindings().len() > 1) {
            if !is_one_at_a_group(in_rows(Tensor::piece_rows)) {
                return Err(Error::tensor(self.name, "weights this large must have the least row pitch"));
            }
            if !is_one_at_a_group(in_rows(Tensor::first_row)) {
                return Err(Error::tensor(
                    self.name,
                    "views of weights that span bindings must start at the same group of one",
                ));
            }
        }
        let fits = |tensor: &Tensor| tensor.bindings().len() <= self.pieces;
        if self.group_rows == 0 || weights.into_iter().all(fits) {
            return Ok(vec![(0..self.groups, weights.map(Tensor::clone))]);
        }
        let views = |groups: Range<usize>| -> [Tensor; N] {
            std::array::from_fn(|index| {
                let rows = self.group_rows / panels[index];
                weights[index].row_range(groups.start * rows..groups.end * rows)
            })
        };
        let ends: Vec<usize> = (1..=self.groups).collect();
        let mut bindings = Vec::new();
        let mut start = 0;
        while start < self.groups {
            let end = start + ends[start..].partition_point(|&end| views(start..end).iter().all(fits)).max(1);
            bindings.push((start..end, views(start..end)));
            start = end;
        }
        Ok(bindings)
    }
}
