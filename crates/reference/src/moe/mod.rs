//! The mixture-of-experts layer.

mod generated;
mod router;

pub use generated::Family;

use rayon::prelude::*;
use std::collections::BTreeMap;
use std::sync::Arc;
use wgsparse_gpu::{DType, HostTensor, HostWeights, Result};
use wgsparse_ops::moe::{Config, Parameter, Parameters};

use super::noise::{Line, Noisy, Sum};
use super::swiglu::sigmoid;
use super::{Bound, Exact, Expected, Failure, ReadFailure, tile_edges};
use router::Router;

/// The rows of a matrix that are decoded at once.
const BATCH_ROWS: usize = 64;

/// All that a call of a layer reads.
#[derive(Clone)]
pub struct Inputs {
    pub config: Config,
    pub x: HostTensor,
    pub parameters: Parameters<HostWeights>,
    /// The caller's `indices` and `weights`.
    pub given: Option<[HostTensor; 2]>,
}

#[derive(Clone)]
pub struct Layer {
    inputs: Inputs,
    router: Arc<Router>,
    reads: ReadFailure,
}

/// An expert's number, or none for the shared one.
type Expert = Option<usize>;

impl Layer {
    pub fn new(inputs: &Inputs) -> Result<Self> {
        let (Inputs { config, x, parameters, given }, reads) = (inputs, ReadFailure::default());
        let specs: Parameters<_> = config.parameters().into_iter().collect();
        let read = |parameter| {
            let whole =
                |weights: &HostWeights| reads.values(weights, specs[&parameter].dtype, 0..weights.rows());
            let values = parameters.get(&parameter).map(whole).unwrap_or_default();
            reads.check().map(|()| values)
        };
        let router = Router::new(config, x, given.as_ref().map(|[_, weights]| weights), read)?;
        Ok(Self { inputs: inputs.clone(), router: Arc::new(router), reads })
    }

    pub fn choose(&self) -> Vec<i32> {
        self.inputs.given.as_ref().map_or_else(|| self.router.choose(), |[indices, _]| indices.to_i32())
    }

    pub fn verify_choice(&self, indices: &[i32]) -> Result<(), Failure> {
        match &self.inputs.given {
            None => self.router.verify_choice(indices),
            Some([given, _]) if given.to_i32() == indices => Ok(()),
            Some(_) => Err(Failure::Wrong("the input `indices` was overwritten".into())),
        }
    }

    /// Each row of one expert's matrix times each of `vectors`, row by row.
    fn project(
        &self,
        [matrix, bias]: [Parameter; 2],
        expert: Expert,
        rows: usize,
        vectors: &[&Line],
    ) -> Vec<Sum> {
        let (parameters, dtype, first) =
            (&self.inputs.parameters, self.inputs.config.dtype, expert.unwrap_or(0));
        let weights = &parameters[&matrix];
        // Matrix units take decoded weights in the layer's type. A few tokens never reach those.
        let may_round =
            weights.format().is_quantized() && self.inputs.x.rows() > self.inputs.config.few_tokens(true);
        let biases = expert
            .and(parameters.get(&bias))
            .map(|bias| self.reads.values(bias, DType::F32, first..first + 1));
        let batch = |start: usize| {
            let end = rows.min(start + BATCH_ROWS);
            let values = self.reads.values(weights, dtype, first * rows + start..first * rows + end);
            let mut sums = Vec::with_capacity((end - start) * vectors.len());
            for row in start..end {
                let values = values[(row - start) * weights.cols()..][..weights.cols()].to_vec();
                let line = if may_round { Line::rounded(values, dtype) } else { Line::exact(values) };
                let bias = biases.as_ref().map_or(0.0, |biases| biases[row]);
                sums.extend(vectors.iter().map(|vector| vector.dot(&line, bias)));
            }
            sums
        };
        (0..rows).into_par_iter().step_by(BATCH_ROWS).flat_map_iter(batch).collect()
    }

    /// One expert's result for each of `xs`, column by column.
    fn expert(&self, expert: Expert, xs: &[&Line]) -> Vec<Sum> {
        use Parameter::*;
        let config @ &Config { dtype, d, .. } = &self.inputs.config;
        let [gate, up, down] =
            if expert.is_some() { [Gate, Up, Down] } else { [SharedGate, SharedUp, SharedDown] };
        let [gates, ups] =
            [[gate, GateBias], [up, UpBias]].map(|names| self.project(names, expert, self.width(expert), xs));
        let activate = |[a, u]: [f64; 2]| match config.activation.limit().map(f64::from) {
            None => a * sigmoid(a) * u,
            Some(limit) => {
                let gate = a.clamp(f64::NEG_INFINITY, limit);
                (u.clamp(-limit, limit) + 1.0) * gate * sigmoid(1.702 * gate)
            }
        };
        let hidden = |token: usize| {
            let neurons = gates.iter().zip(&ups).skip(token).step_by(xs.len());
            let values =
                neurons.map(|(a, u)| Noisy::of([a.total(d), u.total(d)], activate).scaled_into(dtype));
            Line::noisy(&values.collect::<Vec<_>>())
        };
        let hidden: Vec<Line> = (0..xs.len()).map(hidden).collect();
        self.project([down, DownBias], expert, d, &hidden.iter().collect::<Vec<_>>())
    }

    fn width(&self, expert: Expert) -> usize {
        let config = &self.inputs.config;
        if expert.is_some() { config.intermediate } else { config.shared_width() }
    }

    fn rows_of_y(&self, indices: &[i32], tokens: &[usize], cols: &[usize]) -> Vec<Exact> {
        let config @ &Config { dtype, d, top_k: k, .. } = &self.inputs.config;
        let xs: Vec<Line> = tokens.iter().map(|&token| Line::exact(self.inputs.x.row(token))).collect();
        let mut choosers = BTreeMap::<Expert, Vec<(usize, f64)>>::new();
        for (place, &token) in tokens.iter().enumerate() {
            let routed = self.router.weigh(token, &indices[token * k..][..k]);
            let shared = config.shared.map(|_| (None, self.router.shared_weight(token)));
            for (expert, weight) in
                routed.into_iter().map(|(expert, weight)| (Some(expert), weight)).chain(shared)
            {
                choosers.entry(expert).or_default().push((place, weight));
            }
        }
        // Experts are added in order, which keeps the last bits the same on every run.
        let mut totals = vec![Sum::default(); tokens.len() * d];
        for (&expert, choosers) in &choosers {
            let results =
                self.expert(expert, &choosers.iter().map(|&(place, _)| &xs[place]).collect::<Vec<_>>());
            for (col, results) in results.chunks(choosers.len()).enumerate() {
                for (&(place, weight), &result) in choosers.iter().zip(results) {
                    totals[place * d + col].add_stored(result, self.width(expert), dtype, weight);
                }
            }
        }
        let sampled = (0..tokens.len()).flat_map(|place| cols.iter().map(move |&col| place * d + col));
        sampled.map(|at| Exact::chain(dtype, totals[at].total(k), totals[at].size)).collect()
    }

    /// The router's, with their bias.
    pub fn logits(&self, token: usize) -> Vec<f64> {
        self.router.logits(token)
    }

    /// All of `y` for `indices`, not rounded.
    pub fn values(&self, indices: &[i32]) -> Result<Vec<f64>> {
        let [tokens, cols] =
            [self.inputs.x.rows(), self.inputs.config.d].map(|count| Vec::from_iter(0..count));
        let values = self.rows_of_y(indices, &tokens, &cols).iter().map(|exact| exact.value).collect();
        self.reads.check().map(|()| values)
    }

    /// `y` for `indices`, which must be valid.
    pub fn y(&self, indices: &[i32]) -> Expected {
        let (this, indices, Inputs { config, x, .. }) = (self.clone(), indices.to_vec(), &self.inputs);
        let terms = 3 * (config.top_k * config.intermediate + config.shared_width());
        let block = move |tokens: &[usize], cols: &[usize]| this.rows_of_y(&indices, tokens, cols);
        // Tiles hold sorted pairs, not tokens, so any few dozen tokens reach all experts and places in a tile.
        Expected::new("y", config.dtype, x.shape(), Bound::Chain, terms, block)
            .sampling_rows(tile_edges(0..x.rows(), x.rows().div_ceil(16).max(1)))
            .sampling_cols(0..config.d)
            .reading(&self.reads)
    }
}
