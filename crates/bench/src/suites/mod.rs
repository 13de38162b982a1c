//! One module a family of operators: its suite, its baselines, and its subcommands of `run`.

mod attention;
mod blocksparse;
mod csr;
mod dense;
mod ffn;
mod gelu_sparse;
mod grouped_gemm;
mod linear;
#[cfg(feature = "run")]
pub mod model;
mod moe;
mod pass;
mod rotation;
mod routed;
mod sigma;
#[cfg(feature = "run")]
mod tokens;
mod values;

pub use csr::MATRIX;
pub use gelu_sparse::Unfused as UnfusedGelu;
pub use moe::MODEL;
pub use sigma::HostSchedule;

use crate::measure::suite::Suite;

/// The one list of operators, for `check`, `bench`, `tune`, `shaders`, `run` and the page.
/// The longest are last, so that an interrupted run has the others.
pub const SUITES: &[Suite] = &[
    grouped_gemm::SUITE,
    gelu_sparse::SUITE,
    dense::SUITE,
    ffn::SUITE,
    sigma::SUITE,
    linear::SUITE,
    moe::SUITE,
    attention::SUITE,
    csr::SUITE,
    blocksparse::SUITE,
    #[cfg(feature = "run")]
    model::SUITE,
];

const DTYPE_FLAG: (&str, &str) = ("dtype", "The type of the tensors: f32, f16 or bf16");
const PASS_FLAG: (&str, &str) = ("pass", "forward, or forward-backward with the gradients");
const VALUES_FLAG: (&str, &str) = (values::VALUES, "Unusual inputs, such as mean, large, small or nan");
const WEIGHTS_FLAG: (&str, &str) =
    ("weights", "plain, or a quantized format such as q4_k, q8_0, mxfp4 or fp8");

/// The variant of a suite that users run. The others are baselines, or choices that it makes for them.
pub fn users_variant(suite: &str) -> Option<&'static str> {
    SUITES.iter().find(|known| known.name == suite)?.variants.last().copied()
}

/// A seed for each of a case's tensors.
fn seeds<const N: usize>(seed: u32) -> [u32; N] {
    std::array::from_fn(|tensor| wgsparse_gpu::host::random::bits(seed, tensor as u32, 0))
}
