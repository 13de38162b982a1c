//! The sum of each token's partial results.

use crate::gpu::{Call, Kernel, Planner, Scratch, Shader};
use crate::{DType, Result, Tensor};

const THREADS: usize = 256;

/// The type of one group's result. It may pass f16's range, and be brought back by its weight or another group.
pub(crate) fn partial_dtype(dtype: DType) -> DType {
    if dtype == DType::F16 { DType::F32 } else { dtype }
}

pub(crate) struct Combine {
    kernel: Kernel,
    /// A row for each pair.
    pub partial: Scratch,
    pair_rows: Option<Scratch>,
}

impl Combine {
    /// `pair_rows` gives the row of each pair, if they are sorted.
    pub fn plan(
        planner: &mut Planner,
        [tokens, choices, d]: [usize; 3],
        partial_dtype: DType,
        weighted: bool,
        pair_rows: Option<Scratch>,
    ) -> Result<Self> {
        planner.check_loops(choices / 8 + 1, format!("a sum over {choices} groups"))?;
        let partial =
            planner.scratch("partial results", partial_dtype, &[tokens * choices, d.next_multiple_of(8)])?;
        let shader = Shader::new("combine", "swiglu/combine.wgsl")
            .with("choices", choices)
            .with("sorted", pair_rows.is_some())
            .with("weighted", weighted)
            .with("wide_partial", partial_dtype == DType::F32);
        Ok(Self { kernel: planner.kernel(shader)?, partial, pair_rows })
    }

    pub fn add(&self, call: &mut Call, weights: Option<&Tensor>, y: &Tensor) -> Result<()> {
        let launch = call.launch(&self.kernel, (y.rows() * y.cols().div_ceil(8)).div_ceil(THREADS));
        let launch = launch.bind("partial", &self.partial).bind_optional("weights", weights).bind("y", y);
        launch
            .bind_optional("pair_rows", self.pair_rows.as_deref())
            .param("tokens", y.rows())
            .param("d", y.cols())
            .add()
    }
}
