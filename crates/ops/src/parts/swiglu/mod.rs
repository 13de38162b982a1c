//! The SwiGLU products that the dense FFN, the sparse FFN and the MoE layer share.
//!
//! They work on a microbatch at a time, which bounds the scratch memory.

mod backward;
mod combine;
mod forward;
mod hidden;
mod options;
mod rows;

pub(crate) use backward::{Backward, GradientMicrobatch};
use combine::Combine;
pub(crate) use combine::partial_dtype;
pub(crate) use forward::{Forward, Microbatch};
use hidden::Hidden;
pub(crate) use options::{Extras, Options};

use wgsparse_gpu::{DType, Error, Planner, Result, Tensor};

use crate::parts::routing::{Sort, TopK};

/// Of the kernels in which a thread owns eight elements.
const THREADS: usize = 256;
/// The scratch memory that grows with the tokens stays under this, but for the marks of f16's hidden values.
const MICROBATCH_BYTES: usize = 720 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub d: usize,
    pub groups: usize,
    /// The neurons in a group.
    pub width: usize,
    /// The groups that a token uses; zero for the dense block, which has one group and no routing.
    pub choices: usize,
    /// Whether the weights have a matrix for each group, and the groups' results are weighted.
    pub experts: bool,
    pub training: bool,
}

/// A block's three weights, or their gradients, laid out as in Llama-style checkpoints.
#[derive(Clone, Copy, Debug)]
pub struct Weights<'a> {
    /// `[F, D]`.
    pub gate: &'a Tensor,
    /// `[F, D]`.
    pub up: &'a Tensor,
    /// `[D, F]`.
    pub down: &'a Tensor,
}

impl Shape {
    /// The shapes of `w_gate` and `w_up`, and of `w_down`.
    pub fn weight_shapes(&self) -> [Vec<usize>; 2] {
        let Self { d, groups, width, .. } = *self;
        match self.experts {
            true => [vec![groups, width, d], vec![groups, d, width]],
            false => [vec![groups * width, d], vec![d, groups * width]],
        }
    }

    /// Whole eights, so that gate and up can lie side by side.
    fn padded_width(&self) -> usize {
        self.width.next_multiple_of(8)
    }

    fn rows_per_token(&self) -> usize {
        self.choices.max(1)
    }

    /// The columns of the tensor in which a forward call saves a token's gate and up values; see `saved.wgsl`.
    pub fn activation_cols(&self, dtype: DType) -> usize {
        self.rows_per_token() * if dtype == DType::F16 { 3 } else { 2 } * self.padded_width()
    }

    /// The tokens of one microbatch, such that each scratch tensor fits a binding. `score_cols` f32 are scored a token.
    pub fn microbatch_tokens(
        &self,
        planner: &mut Planner,
        max_tokens: usize,
        score_cols: usize,
    ) -> Result<usize> {
        for (name, shape) in ["w_gate", "w_down"].into_iter().zip(self.weight_shapes()) {
            planner.placement(name, planner.dtype(), &shape)?;
        }
        planner.placement("x", planner.dtype(), &[max_tokens, self.d])?;
        let hidden = self.rows_per_token() * self.padded_width() * planner.dtype().size();
        let per_token = [
            hidden,
            if self.training { 2 * hidden } else { 0 },
            self.choices * self.d.next_multiple_of(8) * partial_dtype(planner.dtype()).size(),
            self.choices * Sort::bytes_per_pair(self.groups),
            Tensor::least_row_pitch(DType::F32, score_cols),
            TopK::bytes_per_token(self.groups, self.choices),
        ];
        // In f16 such a tensor also has marks, which are rarely touched, and one row more.
        let widest_row =
            Hidden::row_bytes(planner.dtype(), (1 + usize::from(self.training)) * self.padded_width());
        let largest = per_token.into_iter().fold((self.rows_per_token() * widest_row).max(1), usize::max);
        let spare = if planner.dtype() == DType::F16 { widest_row } else { 0 };
        let fitting = planner.capabilities().binding_bytes.saturating_sub(spare) / largest;
        if fitting == 0 {
            return Err(Error::unsupported(format!(
                "one token needs {largest} bytes of scratch, more than a binding holds"
            )));
        }
        let most = fitting.min(MICROBATCH_BYTES / per_token.into_iter().sum::<usize>().max(1)).max(1);
        // Equal microbatches need the least memory for their number.
        Ok(max_tokens.div_ceil(max_tokens.div_ceil(most).max(1)).max(1))
    }
}
