//! The suites, one file each.

mod blocksparse;
mod dense;
mod gelu_sparse;
mod sigma;

use super::suite::Suite;

pub const SUITES: &[Suite] = &[gelu_sparse::SUITE, sigma::SUITE, blocksparse::SUITE, dense::SUITE];

/// A seed for each of a case's tensors.
fn seeds<const N: usize>(seed: u32) -> [u32; N] {
    std::array::from_fn(|tensor| crate::random::bits(seed, tensor as u32, 0))
}
