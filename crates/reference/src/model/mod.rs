//! A whole model, a layer at a time.

mod check;
mod generated;

pub use check::verify;
pub use generated::Shape;

use rayon::prelude::*;
use wgsparse_gpu::{DType, HostTensor, HostWeights, Result, TensorFault, with};
use wgsparse_model::{Architecture, Layer, Projection, Weights};
use wgsparse_ops::moe::Parameter;
use wgsparse_ops::rope::Config as RopeConfig;

use crate::norm::rms_norm;
use crate::{ReadFailure, dot, moe, rope};

/// The rows of a matrix that are decoded at once.
const BATCH_ROWS: usize = 64;

/// A row for each token.
type Rows = Vec<Vec<f64>>;

/// The logits after each of `ids`. Plain weights are rounded to `dtype`, and nothing else is.
pub fn logits(weights: &Weights, dtype: DType, ids: &[u32]) -> Result<HostTensor> {
    weights.check_ids(ids)?;
    let mut pass = Pass::start(weights, dtype, ids, (0..ids.len()).collect());
    for layer in &weights.layers {
        let [queries, keys, values] = pass.project(layer);
        pass.attend(layer, &queries, &keys.concat(), &values.concat());
        let block = pass.ffn(layer)?;
        pass.add_experts(&block, &block.choose())?;
    }
    HostTensor::from_f64(DType::F32, &[ids.len(), weights.architecture.vocabulary], &pass.logits(0)?.concat())
}

/// Some tokens on their way through the model.
struct Pass<'a> {
    weights: &'a Weights,
    architecture: &'a Architecture,
    dtype: DType,
    positions: Vec<usize>,
    stream: Rows,
    reads: ReadFailure,
}

impl<'a> Pass<'a> {
    /// `ids` are those of all positions.
    fn start(weights: &'a Weights, dtype: DType, ids: &[u32], positions: Vec<usize>) -> Self {
        let (architecture, reads) = (&weights.architecture, ReadFailure::default());
        let embed = |&position: &usize| {
            let row =
                reads.values(&weights.embedding, dtype, ids[position] as usize..ids[position] as usize + 1);
            row.into_iter().map(|value| value * f64::from(architecture.embedding_scale)).collect()
        };
        Self { weights, architecture, dtype, stream: positions.iter().map(embed).collect(), positions, reads }
    }

    /// Empty if there is none.
    fn vector(&self, vector: Option<&HostWeights>) -> Vec<f64> {
        vector.map(|vector| self.reads.values(vector, DType::F32, 0..1)).unwrap_or_default()
    }

    fn normed(&self, norm: &HostWeights, rows: &[Vec<f64>]) -> Rows {
        let norm = self.vector(Some(norm));
        rows.iter().map(|row| rms_norm(row, &norm, self.architecture.epsilon)).collect()
    }

    fn linear(&self, xs: &[Vec<f64>], w: &HostWeights, bias: Option<&HostWeights>) -> Rows {
        let batch = |first: usize| {
            let rows = self.reads.values(w, self.dtype, first..w.rows().min(first + BATCH_ROWS));
            rows.chunks(w.cols()).flat_map(|row| xs.iter().map(|x| dot(x, row).0)).collect::<Vec<_>>()
        };
        let sums: Vec<_> = (0..w.rows()).into_par_iter().step_by(BATCH_ROWS).flat_map_iter(batch).collect();
        let bias = self.vector(bias);
        let sum = |token: usize, col: usize| sums[col * xs.len() + token] + bias.get(col).unwrap_or(&0.0);
        (0..xs.len()).map(|token| (0..w.rows()).map(|col| sum(token, col)).collect()).collect()
    }

    fn add_to_stream(&mut self, rows: &[Vec<f64>]) {
        for (sum, term) in self.stream.iter_mut().flatten().zip(rows.iter().flatten()) {
            *sum += term * f64::from(self.architecture.residual_scale);
        }
    }

    /// The tokens' queries, keys and values.
    fn project(&self, layer: &Layer) -> [Rows; 3] {
        let (architecture, normed) = (self.architecture, self.normed(&layer.norm, &self.stream));
        let project = |Projection { w, bias }: &Projection| self.linear(&normed, w, bias.as_ref());
        let (parts, norm): (Vec<Rows>, _) =
            (layer.qkv.iter().map(project).collect(), self.vector(layer.qk_norm.as_ref()));
        let config = with!(
            RopeConfig::new(self.dtype, [1, architecture.heads, 0], [1, architecture.key_heads], 1.0),
            frequencies = architecture.frequencies.clone(),
            pairs = architecture.pairs,
            magnitude = architecture.magnitude,
            norm = architecture.qk_norm.map(|over| (over, architecture.epsilon)),
            clip = architecture.clip
        );
        let mut all: [Rows; 3] = Default::default();
        for (token, &position) in self.positions.iter().enumerate() {
            let qkv: Vec<_> = parts.iter().flat_map(|part| part[token].iter().copied()).collect();
            all.iter_mut()
                .zip(rope::rotate(&config, &qkv, &norm, position))
                .for_each(|(rows, row)| rows.push(row));
        }
        all
    }

    /// `keys` and `values` are those of all positions. It gives the size of the largest score.
    fn attend(&mut self, layer: &Layer, queries: &[Vec<f64>], keys: &[f64], values: &[f64]) -> f64 {
        let (&Architecture { heads, key_heads, score_scale, .. }, d) =
            (self.architecture, self.architecture.head_size());
        let (scale, sinks) =
            (score_scale.map_or((d as f64).sqrt().recip(), f64::from), self.vector(layer.sinks.as_ref()));
        let of_head = |token: usize, head: usize| {
            let end = self.positions[token] + 1;
            let starts = (end - layer.window.unwrap_or(end).min(end)..end)
                .map(|at| (at * key_heads + head * key_heads / heads) * d);
            let query = &queries[token][head * d..][..d];
            let scores: Vec<_> =
                starts.clone().map(|start| scale * dot(query, &keys[start..][..d]).0).collect();
            let all = || scores.iter().chain(sinks.get(head));
            let largest = all().copied().fold(f64::NEG_INFINITY, f64::max);
            let (mut sums, total) = (vec![0.0; d], all().map(|score| (score - largest).exp()).sum::<f64>());
            for (start, score) in starts.zip(&scores) {
                let weight = (score - largest).exp() / total;
                sums.iter_mut().zip(&values[start..]).for_each(|(sum, value)| *sum += weight * value);
            }
            (sums, scores.iter().fold(0.0, |most, score| score.abs().max(most)))
        };
        let all_heads =
            (0..queries.len() * heads).into_par_iter().map(|index| of_head(index / heads, index % heads));
        let (sums, largest_scores): (Rows, Vec<f64>) = all_heads.unzip();
        let attended: Rows = sums.chunks(heads).map(<[_]>::concat).collect();
        self.add_to_stream(&self.linear(&attended, &layer.o.w, layer.o.bias.as_ref()));
        largest_scores.into_iter().fold(0.0, f64::max)
    }

    fn ffn(&self, layer: &Layer) -> Result<moe::Layer> {
        let mut parameters = layer.ffn_parameters.clone();
        let norm = parameters
            .remove(&Parameter::Norm)
            .ok_or_else(|| TensorFault::Missing.of(Parameter::Norm.name()))?;
        let normed = self.normed(&norm, &self.stream);
        let x = HostTensor::from_f64(DType::F32, &[normed.len(), self.architecture.d], &normed.concat())?;
        let config = with!(layer.ffn.clone(), dtype = self.dtype, has_f32_router = true, pre_norm = None);
        moe::Layer::new(&moe::Inputs { config, x, parameters, given: None })
    }

    fn add_experts(&mut self, block: &moe::Layer, indices: &[i32]) -> Result<()> {
        block.values(indices).map(|values| self.add_to_stream(&[values]))
    }

    /// Of the tokens from `first` on.
    fn logits(&self, first: usize) -> Result<Rows> {
        let mut rows =
            self.linear(&self.normed(&self.weights.norm, &self.stream[first..]), self.weights.head(), None);
        rows.iter_mut().flatten().for_each(|logit| *logit *= f64::from(self.architecture.logit_scale));
        self.reads.check().map(|()| rows)
    }
}
