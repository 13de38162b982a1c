//! The SwiGLU block over each token's chosen groups of neurons, and its gradients.

use rayon::prelude::*;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::memo::Memo;
use super::{Bound, Exact, Expected, dot, tile_edges};
use crate::{DType, HostTensor, Result};

/// A token costs as much as all its neurons, so only the edges of the largest tiles are sampled.
const TOKEN_TILE: usize = 128;

pub fn sigmoid(a: f64) -> f64 {
    1.0 / (1.0 + (-a).exp())
}

/// The float inputs of an FFN or of a MoE layer's experts.
#[derive(Clone)]
pub struct Block {
    pub x: HostTensor,
    pub w_gate: HostTensor,
    pub w_up: HostTensor,
    pub w_down: HostTensor,
}

impl Block {
    /// Normal tokens, and weights that keep each product's results near unit size.
    pub fn random(dtype: DType, [x, up, down]: [&[usize]; 3], seeds: [u32; 4]) -> Result<Self> {
        Ok(Self {
            x: HostTensor::random(dtype, x, seeds[0], 1.0)?,
            w_gate: random_weights(dtype, up, seeds[1])?,
            w_up: random_weights(dtype, up, seeds[2])?,
            w_down: random_weights(dtype, down, seeds[3])?,
        })
    }
}

pub fn random_weights(dtype: DType, shape: &[usize], seed: u32) -> Result<HostTensor> {
    let input_width = shape.last().copied().unwrap_or(1).max(1);
    HostTensor::random(dtype, shape, seed, 1.0 / (input_width as f32).sqrt())
}

/// A token's groups, each with the factor on its result.
pub type Choices = Arc<dyn Fn(usize) -> Vec<(usize, f64)> + Send + Sync>;

/// A block whose tokens have chosen among groups of `width` neurons.
#[derive(Clone)]
pub struct Routed {
    pub block: Block,
    pub width: usize,
    /// The groups that a token uses.
    pub k: usize,
    pub choices: Choices,
}

/// One neuron's weights, each of length D.
struct Neuron {
    gate: Vec<f64>,
    up: Vec<f64>,
    down: Vec<f64>,
}

impl Neuron {
    fn hidden(&self, x: &[f64]) -> f64 {
        let (a, u) = (dot(x, &self.gate).0, dot(x, &self.up).0);
        a * sigmoid(a) * u
    }

    /// da, du and h.
    fn gradients(&self, x: &[f64], dy: &[f64]) -> [f64; 3] {
        let (a, u, p) = (dot(x, &self.gate).0, dot(x, &self.up).0, dot(dy, &self.down).0);
        let s = sigmoid(a);
        [p * u * s * (1.0 + a * (1.0 - s)), p * a * s, a * s * u]
    }
}

/// A vector of sums, each with the sum of its terms' sizes.
#[derive(Clone)]
struct Sums(Vec<(f64, f64)>);

impl Sums {
    fn new(length: usize) -> Self {
        Self(vec![(0.0, 0.0); length])
    }

    fn add(&mut self, factor: f64, vector: &[f64]) {
        for ((value, size), element) in self.0.iter_mut().zip(vector) {
            *value += factor * element;
            *size += (factor * element).abs();
        }
    }

    fn merge(&mut self, other: &Self) {
        for (sum, part) in self.0.iter_mut().zip(&other.0) {
            *sum = (sum.0 + part.0, sum.1 + part.1);
        }
    }
}

impl Routed {
    fn neuron(&self, index: usize) -> Neuron {
        let Block { x, w_gate, w_up, w_down } = &self.block;
        let d = x.cols();
        let down = match w_down.shape().len() {
            2 => w_down.column(0..d, index),
            _ => w_down.column(index / self.width * d..(index / self.width + 1) * d, index % self.width),
        };
        Neuron { gate: w_gate.row(index), up: w_up.row(index), down }
    }

    /// An output with a row a token. `term` adds one neuron's share, given that token's row of each of `inputs`.
    fn by_token<const N: usize>(
        &self,
        name: &'static str,
        inputs: [HostTensor; N],
        term: fn(&Neuron, f64, &[Vec<f64>; N], &mut Sums),
    ) -> Expected {
        let (this, x) = (self.clone(), &self.block.x);
        let (dtype, d) = (x.dtype(), x.cols());
        let expected = Expected::new(
            name,
            dtype,
            x.shape(),
            Bound::Chain,
            3 * self.k * self.width,
            move |tokens, cols| {
                let rows: Vec<_> =
                    tokens.iter().map(|&token| inputs.each_ref().map(|input| input.row(token))).collect();
                let mut choosers = BTreeMap::<usize, Vec<(usize, f64)>>::new();
                for (place, &token) in tokens.iter().enumerate() {
                    (this.choices)(token)
                        .into_iter()
                        .for_each(|(group, factor)| choosers.entry(group).or_default().push((place, factor)));
                }
                let neurons = choosers
                    .keys()
                    .flat_map(|group| group * this.width..(group + 1) * this.width)
                    .collect::<Vec<_>>();
                // A fixed split keeps the order of the sums, and so the last bits, the same on every run.
                let shares = neurons.par_chunks(neurons.len().div_ceil(16).max(1)).map(|neurons| {
                    let mut sums = vec![Sums::new(d); tokens.len()];
                    for &index in neurons {
                        let neuron = this.neuron(index);
                        choosers[&(index / this.width)].iter().for_each(|&(place, factor)| {
                            term(&neuron, factor, &rows[place], &mut sums[place])
                        });
                    }
                    sums
                });
                let mut totals = vec![Sums::new(d); tokens.len()];
                for share in shares.collect::<Vec<_>>() {
                    totals.iter_mut().zip(&share).for_each(|(total, part)| total.merge(part));
                }
                totals
                    .iter()
                    .flat_map(|sums| cols.iter().map(|&col| Exact::chain(dtype, sums.0[col])))
                    .collect()
            },
        );
        expected.sampling_rows(tile_edges(0..x.rows(), TOKEN_TILE)).sampling_cols(0..d)
    }

    pub fn y(&self) -> Expected {
        self.by_token("y", [self.block.x.clone()], |neuron, factor, [x], sums| {
            sums.add(factor * neuron.hidden(x), &neuron.down)
        })
    }

    /// `dx`, `dw_gate`, `dw_up` and `dw_down` of an FFN.
    pub fn gradients(&self, dy: &HostTensor) -> Result<[Expected; 4]> {
        let dx = self.by_token("dx", [self.block.x.clone(), dy.clone()], |neuron, _, [x, dy], sums| {
            let [da, du, _] = neuron.gradients(x, dy);
            sums.add(da, &neuron.gate);
            sums.add(du, &neuron.up);
        });
        let (f, d, dtype) = (self.block.w_gate.rows(), dy.cols(), dy.dtype());
        let shared = Arc::new(WeightGradients::new(self, dy)?);
        let terms = 2 * dy.rows() * self.k * self.width / f.max(1);
        let edges = || {
            (0..f)
                .step_by(self.width.max(1))
                .flat_map(|first| tile_edges(first..first + self.width, TOKEN_TILE))
        };
        let by_neuron = |name, which: usize| {
            let shared = Arc::clone(&shared);
            let expected = Expected::new(name, dtype, &[f, d], Bound::Chain, terms, move |neurons, cols| {
                let rows = shared.of(neurons).into_iter();
                rows.flat_map(|sums| cols.iter().map(move |&col| Exact::chain(dtype, sums[which].0[col])))
                    .collect()
            });
            expected.sampling_rows(edges()).sampling_cols(0..d)
        };
        let (dw_gate, dw_up) = (by_neuron("dw_gate", 0), by_neuron("dw_up", 1));
        let dw_down = Expected::new("dw_down", dtype, &[d, f], Bound::Chain, terms, move |rows, neurons| {
            let columns = shared.of(neurons);
            rows.iter()
                .flat_map(|&row| columns.iter().map(move |sums| Exact::chain(dtype, sums[2].0[row])))
                .collect()
        });
        Ok([dx, dw_gate, dw_up, dw_down.sampling_rows(0..d).sampling_cols(edges())])
    }
}

/// Each neuron's three gradients, computed together when first wanted.
struct WeightGradients {
    routed: Routed,
    x: HostTensor,
    dy: HostTensor,
    /// The tokens of each group.
    choosers: BTreeMap<usize, Vec<usize>>,
    known: Memo<[Sums; 3]>,
}

impl WeightGradients {
    fn new(routed: &Routed, dy: &HostTensor) -> Result<Self> {
        let mut choosers = BTreeMap::<_, Vec<_>>::new();
        for token in 0..dy.rows() {
            (routed.choices)(token)
                .into_iter()
                .for_each(|(group, _)| choosers.entry(group).or_default().push(token));
        }
        let known = Memo::new(routed.block.w_gate.rows());
        // Every neuron reads these again, which is quicker from memory than from the generator.
        Ok(Self { routed: routed.clone(), x: routed.block.x.stored()?, dy: dy.stored()?, choosers, known })
    }

    fn of(&self, neurons: &[usize]) -> Vec<Cow<'_, [Sums; 3]>> {
        neurons.par_iter().map(|&index| self.known.get(index, || self.compute(index))).collect()
    }

    fn compute(&self, index: usize) -> [Sums; 3] {
        let neuron = self.routed.neuron(index);
        let [mut gate, mut up, mut down] = [(); 3].map(|()| Sums::new(self.x.cols()));
        for &token in self.choosers.get(&(index / self.routed.width)).into_iter().flatten() {
            let (x, dy) = (self.x.row(token), self.dy.row(token));
            let [da, du, h] = neuron.gradients(&x, &dy);
            gate.add(da, &x);
            up.add(du, &x);
            down.add(h, &dy);
        }
        [gate, up, down]
    }
}
