//! The SwiGLU block over each token's chosen groups of neurons, and its gradients.

use rayon::prelude::*;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use wgsparse_gpu::{DType, HostTensor, Result};

use super::memo::Memo;
use super::noise::{Noisy, Sum};
use super::{Bound, Exact, Expected, tile_edges};
use crate::Sources;

/// A token costs as much as all its neurons, so only the edges of the largest tiles are sampled.
const TOKEN_TILE: usize = 128;

pub fn sigmoid(a: f64) -> f64 {
    1.0 / (1.0 + (-a).exp())
}

/// The float inputs of an FFN.
#[derive(Clone)]
pub struct Block {
    pub x: HostTensor,
    pub w_gate: HostTensor,
    pub w_up: HostTensor,
    pub w_down: HostTensor,
}

impl Block {
    /// The float inputs, which the dense and the sparse block share.
    pub fn sources(&self, dy: Option<&HostTensor>) -> Sources {
        let Self { x, w_gate, w_up, w_down } = self;
        Sources::new()
            .with("x", x)
            .with("w_gate", w_gate)
            .with("w_up", w_up)
            .with("w_down", w_down)
            .with("dy", dy)
    }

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

fn hidden([a, u]: [f64; 2]) -> f64 {
    a * sigmoid(a) * u
}

impl Neuron {
    fn hidden(&self, dtype: DType, x: &[f64]) -> Noisy {
        Noisy::of([Noisy::dot(x, &self.gate), Noisy::dot(x, &self.up)], hidden).scaled_into(dtype)
    }

    /// da, du and h, which the backward pass makes of the a and u that the forward pass stored.
    fn gradients(&self, dtype: DType, x: &[f64], dy: &[f64]) -> [Noisy; 3] {
        let [a, u] = [&self.gate, &self.up].map(|weights| Noisy::dot(x, weights).scaled_into(dtype));
        let p = Noisy::dot(dy, &self.down);
        let slope = |a: f64| sigmoid(a) * (1.0 + a * (1.0 - sigmoid(a)));
        let da = Noisy::of([a, u, p], |[a, u, p]| p * u * slope(a));
        [da, Noisy::of([a, p], hidden), Noisy::of([a, u], hidden)].map(|value| value.scaled_into(dtype))
    }
}

/// A vector of sums of equally many terms.
#[derive(Clone)]
struct Sums {
    sums: Vec<Sum>,
    terms: usize,
}

impl Sums {
    fn new(length: usize) -> Self {
        Self { sums: vec![Sum::default(); length], terms: 0 }
    }

    fn add(&mut self, factor: Noisy, vector: &[f64]) {
        self.sums.iter_mut().zip(vector).for_each(|(sum, &element)| sum.add(factor, element));
        self.terms += 1;
    }

    /// Adds one group's result.
    fn add_stored(&mut self, group: &Self, dtype: DType, weight: f64) {
        self.sums
            .iter_mut()
            .zip(&group.sums)
            .for_each(|(sum, &part)| sum.add_stored(part, group.terms, dtype, weight));
        self.terms += 1;
    }

    fn exact(&self, dtype: DType, index: usize) -> Exact {
        Exact::chain(dtype, self.sums[index].total(self.terms), self.sums[index].size)
    }
}

impl Routed {
    fn neuron(&self, index: usize) -> Neuron {
        let Block { x, w_gate, w_up, w_down } = &self.block;
        Neuron { gate: w_gate.row(index), up: w_up.row(index), down: w_down.column(0..x.cols(), index) }
    }

    /// An output with a row a token. `term` adds one neuron's share, given that token's row of each of `inputs`.
    fn by_token<const N: usize>(
        &self,
        name: &'static str,
        inputs: [HostTensor; N],
        term: fn(&Neuron, DType, &[Vec<f64>; N], &mut Sums),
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
                let of_group = |(group, choosers): (&usize, &Vec<(usize, f64)>)| {
                    let mut results = vec![Sums::new(d); choosers.len()];
                    for neuron in
                        (group * this.width..(group + 1) * this.width).map(|index| this.neuron(index))
                    {
                        for (&(place, _), sums) in choosers.iter().zip(&mut results) {
                            term(&neuron, dtype, &rows[place], sums);
                        }
                    }
                    results
                };
                // Groups are added in order, which keeps the last bits the same on every run.
                let results: Vec<_> = choosers.par_iter().map(of_group).collect();
                let mut totals = vec![Sums::new(d); tokens.len()];
                for (&(place, weight), result) in choosers.values().flatten().zip(results.iter().flatten()) {
                    totals[place].add_stored(result, dtype, weight);
                }
                totals.iter().flat_map(|sums| cols.iter().map(|&col| sums.exact(dtype, col))).collect()
            },
        );
        expected.sampling_rows(tile_edges(0..x.rows(), TOKEN_TILE)).sampling_cols(0..d)
    }

    pub fn y(&self) -> Expected {
        self.by_token("y", [self.block.x.clone()], |neuron, dtype, [x], sums| {
            sums.add(neuron.hidden(dtype, x), &neuron.down)
        })
    }

    /// `dx`, `dw_gate`, `dw_up` and `dw_down` of an FFN.
    pub fn gradients(&self, dy: &HostTensor) -> Result<[Expected; 4]> {
        let dx = self.by_token("dx", [self.block.x.clone(), dy.clone()], |neuron, dtype, [x, dy], sums| {
            let [da, du, _] = neuron.gradients(dtype, x, dy);
            sums.add(da, &neuron.gate);
            sums.add(du, &neuron.up);
        });
        let (f, d, dtype) = (self.block.w_gate.rows(), dy.cols(), dy.dtype());
        let shared = Arc::new(WeightGradients::new(self, dy)?);
        let terms = dy.rows().saturating_mul(2 * self.k * self.width) / f.max(1);
        let edges = || {
            (0..f)
                .step_by(self.width.max(1))
                .flat_map(|first| tile_edges(first..first + self.width, TOKEN_TILE))
        };
        let by_neuron = |name, which: usize| {
            let shared = Arc::clone(&shared);
            let expected = Expected::new(name, dtype, &[f, d], Bound::Chain, terms, move |neurons, cols| {
                let rows = shared.of(neurons).into_iter();
                rows.flat_map(|sums| cols.iter().map(move |&col| sums[which].exact(dtype, col))).collect()
            });
            expected.sampling_rows(edges()).sampling_cols(0..d)
        };
        let (dw_gate, dw_up) = (by_neuron("dw_gate", 0), by_neuron("dw_up", 1));
        let dw_down = Expected::new("dw_down", dtype, &[d, f], Bound::Chain, terms, move |rows, neurons| {
            let columns = shared.of(neurons);
            rows.iter().flat_map(|&row| columns.iter().map(move |sums| sums[2].exact(dtype, row))).collect()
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
            let [da, du, h] = neuron.gradients(self.x.dtype(), &x, &dy);
            gate.add(da, &x);
            up.add(du, &x);
            down.add(h, &dy);
        }
        [gate, up, down]
    }
}
