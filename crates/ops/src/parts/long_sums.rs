//! How long a sum may be before its rounding errors near a product's bound.
//!
//! When terms are alike, the errors of a running f32 sum have one sign, and grow by up to 2.2e-8 of its value with each
//! term. Longer sums take two levels (`shaders/common/carry.wgsl`).

use wgsparse_gpu::DType;

/// The terms that a running sum of the FMA loop takes between two carries.
pub(crate) const CARRIED_TERMS: usize = 256;
/// The same for loops that wait for memory, and so can afford more carries.
const GATHERED_TERMS: usize = 64;

/// The most terms that one thread adds in one level.
fn longest_running_sum(dtype: DType) -> usize {
    match dtype {
        DType::Bf16 => 65_536,
        DType::F16 => 8192,
        _ => 512,
    }
}

/// For a loop that adds `terms` terms in each of its `trips`: the trips between two carries, if it needs two levels.
pub(crate) fn carried_trips(dtype: DType, trips: usize, terms: usize) -> Option<usize> {
    (trips.saturating_mul(terms) > longest_running_sum(dtype)).then(|| (GATHERED_TERMS / terms).max(1))
}

/// The most terms that the FMA loop adds in one level. There a second one doubles the registers that hold sums.
pub(crate) fn longest_fma_sum(dtype: DType) -> usize {
    longest_running_sum(dtype).max(8192)
}

/// On NVIDIA's matrix units a sum's error grows by 1.2e-9 of its value with each term.
/// Longer sums than these would near the type's bound.
pub(crate) fn longest_matrix_sum(dtype: DType) -> usize {
    if dtype == DType::F16 { 250_000 } else { 2_000_000 }
}
