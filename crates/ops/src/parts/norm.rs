//! RMSNorm of an f32 residual stream, as the first step of a layer: the host side of `shaders/norm`.

use serde::Serialize;
use wgsparse_gpu::{Call, Error, Kernel, Planner, Result, Scratch, Shader, Tensor};

/// The threads that share a row of `d`, eight elements each.
fn row_threads(d: usize) -> usize {
    d.div_ceil(8).next_power_of_two().clamp(64, 256)
}

pub(crate) fn check_epsilon(epsilon: f32) -> Result<()> {
    if epsilon.is_normal() && epsilon > 0.0 {
        return Ok(());
    }
    Err(Error::invalid(format!("the norm's epsilon must be above zero and finite, not {epsilon}")))
}

#[derive(Serialize)]
struct Constants<Own> {
    threads: usize,
    #[serde(flatten)]
    own: Own,
}

/// Plans a kernel that includes `shaders/norm/row.wgsl`, and has the constants `own` besides.
pub(crate) fn plan_kernel(
    planner: &mut Planner,
    shader: Shader,
    own: impl Serialize,
    d: usize,
    epsilon: f32,
) -> Result<Kernel> {
    let threads = row_threads(d);
    let kernel = planner
        .kernel(shader.constants(Constants { threads, own }).param("d", d).param("epsilon", epsilon))?;
    // The sum over subgroups may be a loop too.
    let trips = d.div_ceil(8 * threads).max(threads);
    planner.check_loops(&kernel, &[trips], format_args!("the norm of {d} elements"))?;
    Ok(kernel)
}

/// The norm in a dispatch of its own, and its result in the operator's type.
pub(crate) struct Norm {
    kernel: Kernel,
    normed: Scratch,
}

impl Norm {
    pub fn plan(planner: &mut Planner, tokens: usize, d: usize, epsilon: f32) -> Result<Self> {
        let kernel = plan_kernel(planner, Shader::new("norm", "norm/rows.wgsl"), (), d, epsilon)?;
        Ok(Self { kernel, normed: planner.scratch("normed tokens", planner.dtype(), &[tokens, d])? })
    }

    /// Where the result for `x` goes. The rows of `x` lie in one binding, and so these do, which are no longer.
    pub fn normed(&self, x: &Tensor) -> Tensor {
        self.normed.row_range(0..x.rows())
    }

    pub fn add(&self, call: &mut Call, x: &Tensor, weights: &Tensor) -> Result<()> {
        let launch = call.launch(&self.kernel, x.rows());
        launch.bind("x", x).bind("norm", weights).bind("normed", &self.normed(x)).add()
    }
}
