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
/// A careful dq multiplies each slope as two operands, which together err by up to this.
const TWO_OPERANDS: f64 = 1.0 / 32768.0;
/// Beyond this lse, the kernels keep a row's largest score apart from its sum.
const LARGEST_PLAIN_LSE: f64 = 256.0;
/// Weights are scaled by at least this before they are rounded to f16.
const F16_GAIN: f64 = 4096.0;

pub(super) struct Problem {
    pub visibility: Visibility,
    /// One for each head, or none.
    pub sinks: Vec<f64>,
    /// In the default order.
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
    /// The weighted mean of the scores' noise.
    mean_noise: f64,
    /// The relative noise of every weight, besides that of the scores.
    own_noise: f64,
}

impl Softmax {
    fn new(scores: &[Noisy]) -> Self {
        let largest = scores.iter().map(|score| score.value).fold(f64::NEG_INFINITY, f64::max);
        let (sum, passed_on) = scores.iter().fold((0.0, 0.0), |(sum, noise), score| {
            let power = (score.value - largest).exp();
            (sum + power, noise + power * score.noise)
        });
        let (value, mean_noise) = (largest + f64::ln(sum), passed_on / sum);
        let of_sum = Noisy::sum((1.0, 1.0), scores.len()).noise.hypot(FORMULA_ERROR);
        let lse = Noisy { value, noise: of_sum.hypot(mean_noise).hypot(EPSILON * value) };
        let own_noise = of_sum.hypot(EPSILON * value.abs().min(LARGEST_PLAIN_LSE));
        Self { largest, sum, lse, mean_noise, own_noise }
    }

    /// A score's noise cancels as far as it makes up the sum, so a lone key has the weight 1 at any score.
    fn weight(&self, score: Noisy) -> Noisy {
        let value = (score.value - self.largest).exp() / self.sum;
        let (of_own, of_others) = ((1.0 - value) * score.noise, self.mean_noise - value * score.noise);
        Noisy { value, noise: value * (of_own.powi(2) + of_others.powi(2) + self.own_noise.powi(2)).sqrt() }
    }
}

/// What the backward pass takes from the forward pass of one query.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    softmax: Softmax,
    /// do·o, summed in f32.
    delta: Noisy,
    /// Its noise if it is taken from the o that was stored.
    estimate_noise: f64,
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
    /// Only noise, such as that of delta, which follows the weights and not the signs of the terms.
    shared: Mix,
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

    /// A head's, from the summaries of all its rows.
    pub fn dsinks(&self, head: usize, summaries: &[Summary]) -> Exact {
        let mut sum = DriftingSum::default();
        for (Summary { softmax, delta, .. }, sink) in
            summaries.iter().filter_map(|row| Some((row, self.sink(head)?)))
        {
            let weight = softmax.weight(sink);
            let noise = (weight.noise * delta.value).hypot(weight.value * delta.noise);
            sum.add(Noisy { value: weight.value * delta.value, noise }, -1.0);
        }
        Exact::chain(DType::F32, sum.total(summaries.len()), sum.size())
    }

    pub fn o(&self, queries: &[usize]) -> Vec<Vec<Exact>> {
        self.forward(queries).iter().map(|(_, o)| self.finished(o.totals(), o.terms)).collect()
    }

    pub fn summaries(&self, queries: &[usize], d_o: &HostTensor) -> Vec<Summary> {
        let summary = |((softmax, o), &query): ((Softmax, Mix), &usize)| {
            let (mut estimate, mut size) = (DriftingSum::default(), 0.0);
            for ((o, terms), d_o) in o.totals().zip(d_o.row(query)) {
                estimate.add(o.stored(self.q.dtype()), d_o);
                size += terms * d_o.abs();
            }
            let Noisy { value, noise: estimate_noise } = estimate.total(d_o.cols());
            // The weights' noise moves it no further than it moves the estimate.
            let of_scores = (softmax.mean_noise * size).min(estimate_noise);
            let noise = Noisy::sum((value, size), d_o.cols()).noise.hypot(of_scores);
            Summary { softmax, delta: Noisy { value, noise }, estimate_noise }
        };
        self.forward(queries).into_iter().zip(queries).map(summary).collect()
    }

    /// The first dq kernel estimates delta and rounds each slope once. Keys or values with a mean magnify both errors,
    /// and a careful kernel must then avoid them.
    pub fn dq(&self, queries: &[usize], d_o: &HostTensor) -> Vec<Vec<Exact>> {
        let summaries = self.summaries(queries, d_o);
        let [q, d_o] = [&self.q, d_o].map(|tensor| read_rows(tensor, queries));
        let mut dq = self.zero_gradients(queries.len());
        let rounding = self.operand_rounding();
        each_pair(&self.keys_of(queries), [&self.k, &self.v], |place, key, [k, v]| {
            let (weight, Noisy { value, noise }) =
                self.slope(&summaries[place], [queries[place], key], [&q[place], k, v, &d_o[place]]);
            dq[place].terms.add(Noisy { value, noise: noise.hypot(rounding.min(TWO_OPERANDS) * value) }, k);
            let noise = (weight * summaries[place].estimate_noise).hypot(rounding * value);
            dq[place].shared.add(Noisy { value: 0.0, noise }, k);
        });
        let exact = |sum: Noisy, size, shared: f64| {
            Exact::chain(self.q.dtype(), sum, size).or_avoidably_more(shared.hypot(rounding * sum.value))
        };
        dq.iter().map(|dq| self.scaled(dq, exact)).collect()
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
            let row = summary(query);
            let (weight, slope) = self.slope(&row, [query, keys[place]], [q, &k[place], &v[place], d_o]);
            dk[place].terms.add(self.as_operand(slope, 0.0), q);
            dk[place].shared.add(Noisy { value: 0.0, noise: weight * row.delta.noise }, q);
        });
        let exact = |sum: Noisy, size, shared: f64| {
            Exact::chain(self.q.dtype(), Noisy { noise: sum.noise.hypot(shared), ..sum }, size)
        };
        dk.iter().map(|dk| self.scaled(dk, exact)).collect()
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
            let weight = summary(query).softmax.weight(self.score([query, keys[place]], q, &k[place]).0);
            dv[place].add(self.as_operand(weight, F16_GAIN.recip()), d_o);
        });
        dv.iter().map(|dv| self.finished(dv.totals(), dv.terms)).collect()
    }

    fn keys_of(&self, queries: &[usize]) -> Vec<Runs> {
        queries.iter().map(|&query| self.visibility.keys_of(query)).collect()
    }

    fn queries_of(&self, keys: &[usize]) -> Vec<Runs> {
        keys.iter().map(|&key| self.visibility.queries_of(key)).collect()
    }

    /// A sink of −∞ is none.
    fn sink(&self, head: usize) -> Option<Noisy> {
        let value = self.sinks.get(head).copied().filter(|&sink| sink != f64::NEG_INFINITY)?;
        Some(Noisy { value, noise: EPSILON * value.abs() })
    }

    /// The score of a query and a key, and the slope of the soft cap there.
    fn score(&self, [query, key]: [usize; 2], q: &[f64], k: &[f64]) -> (Noisy, Noisy) {
        let (mut score, mut slope) = (self.scaled_product(q, k), Noisy { value: 1.0, noise: 0.0 });
        if let Some(cap) = self.visibility.config.softcap.map(f64::from) {
            let ratio = score.value / cap;
            let value = ratio.cosh().powi(-2);
            let of_ratio = if value == 0.0 { 0.0 } else { 2.0 * (score.noise / cap).hypot(EPSILON * ratio) };
            slope = Noisy { value, noise: value * FORMULA_ERROR.hypot(of_ratio) };
            let passed_on = if value == 0.0 { 0.0 } else { value * score.noise };
            score = Noisy {
                value: cap * ratio.tanh(),
                noise: passed_on.hypot(4.0 * EPSILON * cap * ratio.tanh()),
            };
        }
        if self.visibility.config.mask.is_some() {
            let value = score.value + self.visibility.masked_by(query, key);
            // Rounding the sum takes no more from a score than all of it.
            score = Noisy { value, noise: score.noise.hypot((EPSILON * value.abs()).min(score.value.abs())) };
        }
        (score, slope)
    }

    fn scaled_product(&self, q: &[f64], k: &[f64]) -> Noisy {
        let (product, scale) = (Noisy::dot(q, k), self.visibility.config.score_scale());
        let Noisy { value, noise } =
            if self.stores_scores { product.stored(self.q.dtype()) } else { product };
        Noisy {
            value: scale * value,
            noise: scale.abs() * (noise.powi(2) + (EPSILON * value).powi(2)).sqrt(),
        }
    }

    /// Those of the keys that each row sees, and then its sink.
    fn scores(&self, queries: &[usize], seen: &[Runs]) -> Vec<Vec<Noisy>> {
        let (q, mut scores) = (read_rows(&self.q, queries), vec![Vec::new(); queries.len()]);
        each_pair(seen, [&self.k], |place, key, [k]| {
            scores[place].push(self.score([queries[place], key], &q[place], k).0)
        });
        for (scores, query) in scores.iter_mut().zip(queries) {
            scores.extend(self.sink(query / self.visibility.queries % self.visibility.config.heads));
        }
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
            let unit = if self.stores_scores { 1.0 } else { (softmax.sum * F16_GAIN).recip() };
            o.add(self.as_operand(softmax.weight(scores[place][o.terms]), unit), v);
        });
        rows
    }

    /// The most that rounding for a product adds to a number, relative to it.
    fn operand_rounding(&self) -> f64 {
        match self.q.dtype() {
            DType::F16 => DType::F16.ulp(1.0) / 2.0,
            DType::Bf16 => BF16_TRUNCATION,
            _ => EPSILON,
        }
    }

    /// After it is rounded for a product, in f16 as a multiple of `unit`.
    fn as_operand(&self, Noisy { value, noise }: Noisy, unit: f64) -> Noisy {
        // GPUs flush the subnormals of f32.
        let flushed = f64::from(f32::MIN_POSITIVE);
        let least = if self.q.dtype() == DType::F16 { unit * DType::F16.ulp(0.0) / 2.0 } else { flushed };
        let rounding = (self.operand_rounding() * value.abs()).max(least).min(value.abs());
        Noisy { value, noise: (noise.powi(2) + rounding.powi(2)).sqrt() }
    }

    fn zero_gradients(&self, count: usize) -> Vec<Gradient> {
        let zero = Mix::new(self.q.cols());
        vec![Gradient { terms: zero.clone(), shared: zero }; count]
    }

    /// The weight P of one score, and its gradient P·(do·v − delta) without the noise of delta. Both are times the
    /// slope of the soft cap.
    fn slope(&self, row: &Summary, pair: [usize; 2], [q, k, v, d_o]: [&[f64]; 4]) -> (f64, Noisy) {
        let ((score, of_cap), d_weight) = (self.score(pair, q, k), Noisy::dot(d_o, v));
        let Noisy { value, noise } = row.softmax.weight(score);
        let weight =
            Noisy { value: value * of_cap.value, noise: (noise * of_cap.value).hypot(value * of_cap.noise) };
        let excess = d_weight.value - row.delta.value;
        let noise = (weight.noise * excess).hypot(weight.value * d_weight.noise);
        (weight.value, Noisy { value: weight.value * excess, noise })
    }

    /// `exact` takes an element, the sum of its terms' sizes, and its shared noise.
    fn scaled(
        &self,
        Gradient { terms, shared }: &Gradient,
        exact: impl Fn(Noisy, f64, f64) -> Exact,
    ) -> Vec<Exact> {
        let scale = self.visibility.config.score_scale();
        let element = |((sum, size), (shared, _)): ((Noisy, f64), (Noisy, f64))| {
            let sum = Noisy { value: scale * sum.value, noise: scale.abs() * sum.noise };
            let exact = exact(sum, scale.abs() * size, scale.abs() * shared.noise);
            if terms.terms == 0 { Exact::only(0.0) } else { exact }
        };
        terms.totals().zip(shared.totals()).map(element).collect()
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
