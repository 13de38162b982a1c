//! Softmax over the stored entries of a block-sparse or CSR matrix, and its gradients.

use std::sync::Arc;
use wgsparse_gpu::HostTensor;
use wgsparse_ops::blocksparse::SoftmaxConfig;
use wgsparse_ops::csr::Pattern;
use wgsparse_ops::parts::sparsity::Sparsity;

use super::memo::Memo;
use super::noise::Noisy;
use super::sparse_product::each_element;
use super::{Bound, Exact, Expected, dot};

/// What an element costs, in multiply-adds.
const ELEMENT_TERMS: usize = 32;

#[derive(Clone)]
pub struct SparseSoftmax {
    sparsity: Arc<Sparsity>,
    a: HostTensor,
    rel: Option<HostTensor>,
    scale: f64,
    causal: bool,
}

/// One stored entry of a row.
struct Entry {
    offset: usize,
    rel_index: Option<usize>,
    masked: bool,
    /// How far its logit is below the row's largest.
    depth: f64,
    y: f64,
}

impl Entry {
    /// The most that f32 arithmetic adds to `y` in a row of `length` entries.
    fn y_error(&self, length: usize) -> f64 {
        // The rounding of an exponent becomes a relative error of the power, and GPUs flush subnormals.
        let steps = if self.y == 0.0 { 0.0 } else { 64.0 + (length as f64).sqrt() + 4.0 * self.depth };
        self.y * steps * f64::from(f32::EPSILON) + f64::from(f32::MIN_POSITIVE)
    }
}

impl SparseSoftmax {
    pub fn blocksparse(config: &SoftmaxConfig, a: &HostTensor, rel: Option<&HostTensor>) -> Self {
        let sparsity = config.layout.sparsity.clone();
        Self { sparsity, a: a.clone(), rel: rel.cloned(), scale: config.scale.into(), causal: config.causal }
    }

    pub fn csr(pattern: &Pattern, values: &HostTensor) -> Self {
        Self { sparsity: pattern.sparsity.clone(), a: values.clone(), rel: None, scale: 1.0, causal: false }
    }

    fn row(&self, matrix: usize, m: usize) -> Vec<Entry> {
        let entry = |(n, offset): (usize, usize)| {
            let rel = self.rel.as_ref().filter(|_| n <= m);
            let rel_index = rel.and_then(|rel| (rel.cols() + n).checked_sub(m + 1));
            let term = rel
                .zip(rel_index)
                .map_or(0.0, |(rel, index)| rel.at(matrix * self.sparsity.extent()[0] + m, index));
            let masked = self.causal && n > m;
            let logit = if masked { f64::NEG_INFINITY } else { self.scale * self.a.at_offset(offset) + term };
            Entry { offset, rel_index, masked, depth: -logit, y: 0.0 }
        };
        let mut entries: Vec<Entry> = self.sparsity.elements(false, matrix, m).map(entry).collect();
        if entries.iter().any(|entry| entry.depth != f64::INFINITY) {
            let least = entries.iter().map(|entry| entry.depth).fold(f64::INFINITY, f64::min);
            entries.iter_mut().for_each(|entry| entry.depth -= least);
            let sum: f64 = entries.iter().map(|entry| (-entry.depth).exp()).sum();
            entries
                .iter_mut()
                .filter(|entry| !entry.masked)
                .for_each(|entry| entry.y = (-entry.depth).exp() / sum);
        }
        entries
    }

    /// `factor·y·(dy − Σ y·dy)` for each entry of a row.
    fn gradient_row(&self, entries: &[Entry], dy: &HostTensor, factor: f64) -> Vec<Exact> {
        let dtype = self.a.dtype();
        let y: Vec<f64> = entries.iter().map(|entry| entry.y).collect();
        let dy: Vec<f64> =
            entries.iter().map(|entry| if entry.masked { 0.0 } else { dy.at_offset(entry.offset) }).collect();
        let (mean, size) = dot(&y, &dy);
        // The kernels start from y as it was stored, which may have lost all its digits.
        let y_noise = |entry: &Entry| entry.y_error(entries.len()).hypot(dtype.ulp(entry.y) / 2.0);
        let shares = entries.iter().zip(&dy).filter(|(entry, _)| !entry.masked);
        let noise = shares.map(|(entry, dy)| y_noise(entry) * (dy - mean)).fold(0.0, f64::hypot);
        let mean = Noisy { value: mean, noise: noise.hypot(Noisy::sum((mean, size), y.len()).noise) };
        let exact = |(entry, dy): (&Entry, f64)| {
            let y = Noisy { value: entry.y, noise: y_noise(entry) };
            let gradient = Noisy::of([y, mean], |[y, mean]| factor * y * (dy - mean));
            let size = factor.abs() * entry.y * (dy.abs() + size);
            if entry.masked { Exact::only(0.0) } else { Exact::chain(dtype, gradient, size) }
        };
        entries.iter().zip(dy).map(exact).collect()
    }

    pub fn y(&self) -> Expected {
        let dtype = self.a.dtype();
        self.sparse_output("y", Bound::Single, move |_, entries| {
            let exact = |entry: &Entry| {
                let tolerance = dtype.ulp(entry.y) + entry.y_error(entries.len());
                if entry.y == 0.0 { Exact::only(0.0) } else { Exact::within(entry.y, tolerance) }
            };
            entries.iter().map(exact).collect()
        })
    }

    /// The gradient of the sparse input.
    pub fn gradient(&self, name: &'static str, dy: &HostTensor) -> Expected {
        let dy = dy.clone();
        self.sparse_output(name, Bound::Chain, move |softmax, entries| {
            softmax.gradient_row(entries, &dy, softmax.scale)
        })
    }

    pub fn drel(&self, dy: &HostTensor) -> Option<Expected> {
        let (rel, softmax, dy) = (self.rel.as_ref()?, self.clone(), dy.clone());
        let (height, width) = (self.sparsity.extent()[0], rel.cols());
        let row = move |row: usize| {
            let entries = softmax.row(row / height, row % height);
            let mut values = vec![Exact::only(0.0); width];
            for (entry, exact) in entries.iter().zip(softmax.gradient_row(&entries, &dy, 1.0)) {
                entry.rel_index.into_iter().for_each(|index| values[index] = exact);
            }
            values
        };
        Some(Expected::new(
            "drel",
            rel.dtype(),
            rel.shape(),
            Bound::Chain,
            ELEMENT_TERMS,
            move |rows, cols| {
                rows.iter()
                    .map(|&index| row(index))
                    .flat_map(|values| cols.iter().map(move |&col| values[col]))
                    .collect()
            },
        ))
    }

    /// An output stored as `a` is, from its values for the entries of one row.
    fn sparse_output(
        &self,
        name: &'static str,
        bound: Bound,
        of_row: impl Fn(&Self, &[Entry]) -> Vec<Exact> + Send + Sync + 'static,
    ) -> Expected {
        let (softmax, height) = (self.clone(), self.sparsity.extent()[0]);
        let known = Memo::new(self.a.shape()[0].saturating_mul(self.sparsity.heads * height));
        let element = move |row: usize, col: usize| {
            let ([matrix, m, _], place) = softmax.sparsity.locate(row * softmax.a.cols() + col);
            known.get(matrix * height + m, || of_row(&softmax, &softmax.row(matrix, m)))[place]
        };
        Expected::new(name, self.a.dtype(), self.a.shape(), bound, ELEMENT_TERMS, each_element(element))
    }
}
