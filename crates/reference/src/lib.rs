//! The operators on the CPU in f64, and how far a GPU result may be from them.

#![forbid(unsafe_code)]

mod accuracy;
pub mod attention;
pub mod csr;
pub mod dense;
pub mod embedding;
mod expected;
pub mod ffn;
pub mod gelu_sparse;
pub mod grouped_gemm;
mod harness;
pub mod linear;
mod memo;
#[cfg(feature = "model")]
pub mod model;
pub mod moe;
mod noise;
pub mod norm;
pub mod rope;
pub mod sample;
pub mod sigma_schedule;
mod sparse_product;
mod sparse_softmax;
pub mod swiglu;
pub mod top_k;
mod weights;

pub use accuracy::{Accuracy, Bound, Exact, Failure, Verdict, compare};
pub use expected::{Expected, tile_edges};
pub use harness::{Allocator, Guards, Placed, Source, Sources, WithGradients};
pub use sparse_product::SparseProduct;
pub use sparse_softmax::SparseSoftmax;
use wgsparse_gpu::DType;

use weights::ReadFailure;

/// Σ aᵢbᵢ, and Σ |aᵢbᵢ|, which scales its rounding error.
pub fn dot(a: &[f64], b: &[f64]) -> (f64, f64) {
    // Independent lanes let the compiler use vector instructions.
    let ((a_fours, a_rest), (b_fours, b_rest)) = (a.as_chunks::<4>(), b.as_chunks::<4>());
    let (mut sums, mut sizes) = ([0.0; 4], [0.0; 4]);
    let mut add = |lane: usize, term: f64| {
        sums[lane] += term;
        sizes[lane] += term.abs();
    };
    for (a, b) in a_fours.iter().zip(b_fours) {
        add(0, a[0] * b[0]);
        add(1, a[1] * b[1]);
        add(2, a[2] * b[2]);
        add(3, a[3] * b[3]);
    }
    a_rest.iter().zip(b_rest).for_each(|(a, b)| add(0, a * b));
    (sums.iter().sum(), sizes.iter().sum())
}

/// The product of each of `left`'s lines with each of `right`'s, row by row.
pub fn products(dtype: DType, left: &[Vec<f64>], right: &[Vec<f64>]) -> Vec<Exact> {
    let pairs = left.iter().flat_map(|a| right.iter().map(move |b| (a, b)));
    pairs.map(|(a, b)| Exact::product(dtype, dot(a, b), a.len())).collect()
}
