//! Rows of attention's outputs, a few at a time, with the noise that the kernels' arithmetic gives them.

use std::collections::BTreeMap;
use std::ops::Range;
use wgsparse_gpu::{DType, HostTensor};

use super::visibility::{Runs, Visibility};
use crate::Exact;
use crate::noise::{DriftingSum, EPSILON, FORMULA_ERROR, Noisy};

/// The rows of an input that are decoded at once.
const STRIP_ROWS: usize = 32;
/// Matrix kernels scale a weight by 1.0028 and truncate it to bf16, which is unbiased but errs by up to this.
const BF16_TRUNCATION: f64 = 1.3 / 256.0;

pub(super) struct Problem {
    pub visibility: Visibility,
    pub q: HostTensor,
    pub k: HostTensor,
    pub v: HostTensor,
    /// Whether q·k and the softmax pass through tensors, as between separate operators.
    pub stores_scores: bool,
}

/// What turns a row's scores into its weights.
#[derive(Clone, Copy)]
struct Softmax {
    largest: f64,
    /// Σ exp(score − largest).
    sum: f64,
    lse: Noisy,
}

impl Softmax {
    fn new(scores: &[Noisy]) -> Self {
        let largest = scores.iter().map(|score| score.value).fold(f64::NEG_INFINITY, f64::max);
        let (sum, passed_on) = scores.iter().fold((0.0, 0.0), |(sum, noise), score| {
            let power = (score.value - largest).exp();
            (sum + power, noise + power * score.noise)
        });
        let value = largest + f64::ln(sum);
        let summation = Noisy::sum((1.0, 1.0), scores.len()).noise;
        // The kernels work in base 2, so lse is rounded on its way to base e and on its way back.
        let noise = [passed_on / sum, summation, EPSILON * value].into_iter().fold(FORMULA_ERROR, f64::hypot);
        Self { largest, sum, lse: Noisy { value, noise } }
    }

    fn weight(&self, score: Noisy) -> Noisy {
        let value = (score.value - self.largest).exp() / self.sum;
        Noisy { value, noise: value * (score.noise.powi(2) + self.lse.noise.powi(2)).sqrt() }
    }
}

/// What the backward pass takes from the forward pass of one query.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    softmax: Softmax,
    /// do·o, of the o that was stored.
    delta: Noisy,
}

/// A weighted sum of vectors.
#[derive(Clone)]
struct Mix {
    sums: Vec<DriftingSum>,
    terms: usize,
}

impl Mix {
    fn new(width: usize) -> Self {
        Self { sums: vec![DriftingSum::default(); width], terms: 0 }
    }

    fn add(&mut self, weight: Noisy, vector: &[f64]) {
        self.sums.iter_mut().zip(vector).for_each(|(sum, &element)| sum.add(weight, element));
        self.terms += 1;
    }

    /// Each element, with the sum of its terms' sizes.
    fn totals(&self) -> impl Iterator<Item = (Noisy, f64)> {
        self.sums.iter().map(|sum| (sum.total(self.terms), sum.size()))
    }
}

/// A row of dq or dk, before the scale.
#[derive(Clone)]
struct Gradient {
    terms: Mix,
    /// Only the noise of delta, which follows the weights and not the signs of the terms.
    from_delta: Mix,
}

impl Problem {
    pub fn lse(&self, queries: &[usize]) -> Vec<Vec<Exact>> {
        let exact = |scores: &Vec<Noisy>| match scores.is_empty() {
            true => Exact::only(f64::NEG_INFINITY),
            // A relative error of the sum is an absolute one of its logarithm.
            false => Exact::chain(DType::F32, Softmax::new(scores).lse, 1.0),
        };
        self.scores(queries, &self.keys_of(queries)).iter().map(|scores| vec![exact(scores)]).collect()
    }

    pub fn o(&self, queries: &[usize]) -> Vec<Vec<Exact>> {
        self.forward(queries).iter().map(|(_, o)| self.finished(o.totals(), o.terms)).collect()
    }

    pub fn summaries(&self, queries: &[usize], d_o: &HostTensor) -> Vec<Summary> {
        let summary = |((softmax, o), &query): ((Softmax, Mix), &usize)| {
            let mut delta = DriftingSum::default();
            for ((o, _), d_o) in o.totals().zip(d_o.row(query)) {
                delta.add(o.stored(self.q.dtype()), d_o);
            }
            Summary { softmax, delta: delta.total(d_o.cols()) }
        };
        self.forward(queries).into_iter().zip(queries).map(summary).collect()
    }

    pub fn dq(&self, queries: &[usize], d_o: &HostTensor) -> Vec<Vec<Exact>> {
        let summaries = self.summaries(queries, d_o);
        let [q, d_o] = [&self.q, d_o].map(|tensor| read_rows(tensor, queries));
        let mut dq = self.zero_gradients(queries.len());
        each_pair(&self.keys_of(queries), [&self.k, &self.v], |place, _, [k, v]| {
            self.add_pair(&mut dq[place], &summaries[place], [&q[place], k, v, &d_o[place]], k);
        });
        dq.iter().map(|dq| self.scaled(dq)).collect()
    }

    pub fn dk(
        &self,
        keys: &[usize],
        d_o: &HostTensor,
        summary: impl Fn(usize) -> Summary,
    ) -> Vec<Vec<Exact>> {
        let [k, v] = [&self.k, &self.v].map(|tensor| read_rows(tensor, keys));
        let mut dk = self.zero_gradients(keys.len());
        each_pair(&self.queries_of(keys), [&self.q, d_o], |place, query, [q, d_o]| {
            self.add_pair(&mut dk[place], &summary(query), [q, &k[place], &v[place], d_o], q);
        });
        dk.iter().map(|dk| self.scaled(dk)).collect()
    }

    pub fn dv(
        &self,
        keys: &[usize],
        d_o: &HostTensor,
        summary: impl Fn(usize) -> Summary,
    ) -> Vec<Vec<Exact>> {
        let k = read_rows(&self.k, keys);
        let mut dv = vec![Mix::new(self.v.cols()); keys.len()];
        each_pair(&self.queries_of(keys), [&self.q, d_o], |place, query, [q, d_o]| {
            let weight = summary(query).softmax.weight(self.score(q, &k[place]));
            dv[place].add(self.as_operand(weight, 1.0), d_o);
        });
        dv.iter().map(|dv| self.finished(dv.totals(), dv.terms)).collect()
    }

    fn keys_of(&self, queries: &[usize]) -> Vec<Runs> {
        queries.iter().map(|&query| self.visibility.keys_of(query)).collect()
    }

    fn queries_of(&self, keys: &[usize]) -> Vec<Runs> {
        keys.iter().map(|&key| self.visibility.queries_of(key)).collect()
    }

    fn score(&self, q: &[f64], k: &[f64]) -> Noisy {
        let (product, scale) = (Noisy::dot(q, k), self.visibility.config.score_scale());
        let Noisy { value, noise } =
            if self.stores_scores { product.stored(self.q.dtype()) } else { product };
        Noisy {
            value: scale * value,
            noise: scale.abs() * (noise.powi(2) + (EPSILON * value).powi(2)).sqrt(),
        }
    }

    fn scores(&self, queries: &[usize], seen: &[Runs]) -> Vec<Vec<Noisy>> {
        let (q, mut scores) = (read_rows(&self.q, queries), vec![Vec::new(); queries.len()]);
        each_pair(seen, [&self.k], |place, _, [k]| scores[place].push(self.score(&q[place], k)));
        scores
    }

    fn forward(&self, queries: &[usize]) -> Vec<(Softmax, Mix)> {
        let seen = self.keys_of(queries);
        let scores = self.scores(queries, &seen);
        let mut rows: Vec<_> =
            scores.iter().map(|row| (Softmax::new(row), Mix::new(self.v.cols()))).collect();
        each_pair(&seen, [&self.v], |place, _, [v]| {
            let (softmax, o) = &mut rows[place];
            // A running softmax rounds its weights before it divides, against a pivot of at most the largest score.
            let unit = if self.stores_scores { 1.0 } else { softmax.sum.recip() };
            o.add(self.as_operand(softmax.weight(scores[place][o.terms]), unit), v);
        });
        rows
    }

    /// After it is rounded for a product, as a multiple of `unit`.
    fn as_operand(&self, Noisy { value, noise }: Noisy, unit: f64) -> Noisy {
        // GPUs flush the subnormals of f32.
        let flushed = f64::from(f32::MIN_POSITIVE);
        let (relative, least) = match self.q.dtype() {
            DType::F16 => (DType::F16.ulp(1.0) / 2.0, DType::F16.ulp(0.0) / 2.0),
            DType::Bf16 => (BF16_TRUNCATION, flushed),
            _ => (EPSILON, flushed),
        };
        let rounding = (relative * value.abs()).max(least * unit).min(value.abs());
        Noisy { value, noise: (noise.powi(2) + rounding.powi(2)).sqrt() }
    }

    fn zero_gradients(&self, count: usize) -> Vec<Gradient> {
        let zero = Mix::new(self.q.cols());
        vec![Gradient { terms: zero.clone(), from_delta: zero }; count]
    }

    /// Adds `vector` times the gradient of one score, P·(do·v − delta).
    fn add_pair(&self, gradient: &mut Gradient, row: &Summary, [q, k, v, d_o]: [&[f64]; 4], vector: &[f64]) {
        let (weight, d_weight) = (row.softmax.weight(self.score(q, k)), Noisy::dot(d_o, v));
        let excess = d_weight.value - row.delta.value;
        let noise = (weight.noise * excess).hypot(weight.value * d_weight.noise);
        gradient.terms.add(self.as_operand(Noisy { value: weight.value * excess, noise }, 1.0), vector);
        gradient.from_delta.add(Noisy { value: 0.0, noise: weight.value * row.delta.noise }, vector);
    }

    fn scaled(&self, Gradient { terms, from_delta }: &Gradient) -> Vec<Exact> {
        let scale = self.visibility.config.score_scale();
        let elements = terms.totals().zip(from_delta.totals()).map(|((sum, size), (from_delta, _))| {
            let noise = scale.abs() * sum.noise.hypot(from_delta.noise);
            (Noisy { value: scale * sum.value, noise }, scale.abs() * size)
        });
        self.finished(elements, terms.terms)
    }

    /// A sum of no terms is exactly zero.
    fn finished(&self, elements: impl Iterator<Item = (Noisy, f64)>, terms: usize) -> Vec<Exact> {
        let exact =
            |(sum, size)| if terms == 0 { Exact::only(0.0) } else { Exact::chain(self.q.dtype(), sum, size) };
        elements.map(exact).collect()
    }
}

fn read_rows(tensor: &HostTensor, rows: &[usize]) -> Vec<Vec<f64>> {
    rows.iter().map(|&row| tensor.row(row)).collect()
}

/// Visits each row in each of `lists`, ascending, with the list's place and that row of `tensors`. A row is decoded
/// once for all lists.
fn each_pair<const N: usize>(
    lists: &[Runs],
    tensors: [&HostTensor; N],
    mut visit: impl FnMut(usize, usize, [&[f64]; N]),
) {
    let mut strips = BTreeMap::<usize, Vec<(usize, Range<usize>)>>::new();
    for (place, runs) in lists.iter().enumerate() {
        for &Range { start, end } in runs {
            for first in (start - start % STRIP_ROWS..end).step_by(STRIP_ROWS) {
                strips.entry(first).or_default().push((place, start.max(first)..end.min(first + STRIP_ROWS)));
            }
        }
    }
    let mut decoded = tensors.map(|tensor| vec![vec![0.0; tensor.cols()]; STRIP_ROWS]);
    for (first, runs) in strips {
        for (tensor, strip) in tensors.iter().zip(&mut decoded) {
            (first..tensor.rows()).zip(strip).for_each(|(row, values)| tensor.read(row, 0, values));
        }
        for (place, run) in runs {
            run.for_each(|row| visit(place, row, decoded.each_ref().map(|strip| &strip[row - first][..])));
        }
    }
}
