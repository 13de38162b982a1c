//! The sum of each token's partial results.

use serde::Serialize;
use wgsparse_gpu::{Call, DType, Kernel, Planner, Result, Scratch, Shader, Tensor};

use super::{Extras, Options, Shape, THREADS};

#[derive(Serialize)]
struct Constants {
    threads: usize,
    choices: usize,
    is_weighted: bool,
    allows_absent: bool,
    adds_shared: bool,
    gates_shared: bool,
    adds_residual: bool,
}

/// The type that gives a tensor of partial results its size. In f16 it has room for f32; see `partial.wgsl`.
pub(crate) fn partial_dtype(dtype: DType) -> DType {
    if dtype == DType::F16 { DType::F32 } else { dtype }
}

pub(crate) struct Combine {
    kernel: Kernel,
    /// A row for each pair.
    pub partial: Scratch,
    pair_rows: Scratch,
}

impl Combine {
    /// `pair_rows` gives the sorted row of each pair.
    pub fn plan(
        planner: &mut Planner,
        shape: Shape,
        options: Options,
        tokens: usize,
        pair_rows: Scratch,
    ) -> Result<Self> {
        let (Shape { choices, d, .. }, dtype) = (shape, partial_dtype(planner.dtype()));
        let partial =
            planner.scratch("partial results", dtype, &[tokens * choices, d.next_multiple_of(8)])?;
        let Options { allows_absent, adds_shared, gates_shared, adds_residual, .. } = options;
        let shader = Shader::new("combine", "swiglu/combine.wgsl").constants(Constants {
            threads: THREADS,
            choices,
            is_weighted: shape.experts,
            allows_absent,
            adds_shared,
            gates_shared,
            adds_residual,
        });
        let kernel = planner.kernel(shader)?;
        planner.check_loops(&kernel, &[choices.div_ceil(8)], format_args!("a sum over {choices} groups"))?;
        Ok(Self { kernel, partial, pair_rows })
    }

    pub fn add(&self, call: &mut Call, weights: Option<&Tensor>, extras: Extras, y: &Tensor) -> Result<()> {
        call.launch(&self.kernel, (y.rows() * y.cols().div_ceil(8)).div_ceil(THREADS))
            .bind("partial", &self.partial)
            .bind("pair_rows", &self.pair_rows)
            .bind_optional("weights", weights)
            .bind_optional("shared_partial", extras.shared_partial)
            .bind_optional("residual", extras.residual)
            .bind("y", y)
            .param("tokens", y.rows())
            .param("d", y.cols())
            .add()
    }
}
