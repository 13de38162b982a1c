//! How long a sum may be before its rounding errors near a product's bound.
//!
//! When terms are alike, the errors of a running f32 sum have one sign, and grow by up to 2.2e-8 of its value with each
//! term. Longer sums take two levels (`shaders/lib/promote.wgsl`).

use serde::Serialize;
use wgsparse_gpu::DType;

/// The terms that a running sum takes between two promotions.
const PROMOTED_TERMS: usize = 128;

/// The constants of `shaders/lib/promote.wgsl`: how a loop sums in two levels. By default it sums in one.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Promotion {
    /// The loop's trips between two promotions, or zero if it has none.
    pub promotion_trips: usize,
    /// Whether a promotion keeps what it rounds off, without which the totals' own errors would grow too large.
    is_compensated: bool,
}

impl Promotion {
    /// For a loop that adds `terms` terms in each of its `trips`.
    pub fn of(dtype: DType, trips: usize, terms: usize) -> Self {
        let all = trips.saturating_mul(terms);
        let in_one_level = if dtype == DType::F32 { PROMOTED_TERMS } else { longest_fma_sum(dtype) };
        Self {
            promotion_trips: if all > in_one_level { (PROMOTED_TERMS / terms).max(1) } else { 0 },
            is_compensated: all > longest_fma_sum(dtype),
        }
    }
}

/// The most terms that one thread adds without compensation, which costs the FMA loop a tenth of its speed.
pub(crate) fn longest_fma_sum(dtype: DType) -> usize {
    if dtype == DType::Bf16 { 65_536 } else { 8192 }
}

/// NVIDIA's matrix units truncate, so the error of a sum whose terms have one sign grows by about 6e-9 of its value with
/// each term. Longer sums than these would near a product's bound.
pub(crate) fn longest_matrix_sum(dtype: DType) -> usize {
    if dtype == DType::F16 { 1 << 15 } else { 1 << 18 }
}

/// How many times as long a sum may be under the wider bound of a chain.
pub(crate) const CHAIN_ALLOWANCE: usize = 6;
