//! How far honest rounding can move a value.
//!
//! A value's noise is the root of the summed squares of the most that each rounding on the way can add to it.
//! Roundings are independent, so their total has a deviation of noise / √3, and stays within four times the noise
//! but once in 10¹⁰.

use wgsparse_gpu::DType;

use super::dot;

pub(super) const NOISE_MARGIN: f64 = 4.0;
pub(super) const EPSILON: f64 = f32::EPSILON as f64;
/// The relative error of a short formula in f32, with an exponential and a division.
pub(super) const FORMULA_ERROR: f64 = 16.0 * EPSILON;

#[derive(Clone, Copy, Debug)]
pub(super) struct Noisy {
    pub value: f64,
    pub noise: f64,
}

impl Noisy {
    /// A sum of `terms` products in f32, given the sum of their sizes. Each addition rounds a partial sum, and
    /// those wander about their way to `value`.
    pub fn sum((value, size): (f64, f64), terms: usize) -> Self {
        Self { value, noise: EPSILON / 4.0 * ((terms as f64).sqrt() * value).hypot(1.5 * size) }
    }

    pub fn dot(a: &[f64], b: &[f64]) -> Self {
        Self::sum(dot(a, b), a.len())
    }

    /// `formula` in f32, which passes on the noise of its inputs.
    pub fn of<const N: usize>(inputs: [Self; N], formula: impl Fn([f64; N]) -> f64) -> Self {
        let values = inputs.map(|input| input.value);
        let value = formula(values);
        let passed_on = |index: usize| {
            let mut moved = values;
            moved[index] += inputs[index].noise;
            formula(moved) - value
        };
        Self { value, noise: (0..N).map(passed_on).fold(FORMULA_ERROR * value.abs(), f64::hypot) }
    }

    /// After a kernel has stored it for the next, scaled into the range of `dtype`.
    pub fn scaled_into(self, dtype: DType) -> Self {
        Self { noise: self.noise.hypot(scaled_rounding(self.value, dtype)), ..self }
    }

    /// After a kernel has stored it for the next, as it is.
    pub fn stored(self, dtype: DType) -> Self {
        Self { noise: self.noise.hypot(dtype.ulp(self.value) / 2.0), ..self }
    }
}

/// The most that rounding to the precision of `dtype` adds to `value`, within the range of f32.
fn scaled_rounding(value: f64, dtype: DType) -> f64 {
    DType::F32.ulp(value) * dtype.ulp(1.0) / EPSILON / 2.0
}

/// A vector whose elements may each have noise.
pub(super) struct Line {
    values: Vec<f64>,
    squares: Vec<f64>,
    /// Empty if the values are exact.
    squared_noises: Vec<f64>,
}

impl Line {
    pub fn exact(values: Vec<f64>) -> Self {
        Self {
            squares: values.iter().map(|value| value * value).collect(),
            values,
            squared_noises: Vec::new(),
        }
    }

    /// Values that a kernel scales into the range of `dtype`, and rounds, before it multiplies them.
    pub fn rounded(values: Vec<f64>, dtype: DType) -> Self {
        let squared_noises = values.iter().map(|&value| scaled_rounding(value, dtype).powi(2)).collect();
        Self { squared_noises, ..Self::exact(values) }
    }

    pub fn noisy(elements: &[Noisy]) -> Self {
        let squared_noises = elements.iter().map(|element| element.noise.powi(2)).collect();
        Self { squared_noises, ..Self::exact(elements.iter().map(|element| element.value).collect()) }
    }

    /// The product with `other`, plus `bias`.
    pub fn dot(&self, other: &Self, bias: f64) -> Sum {
        let passed_on = |noisy: &Self, by: &Self| match noisy.squared_noises.is_empty() {
            true => 0.0,
            false => dot(&noisy.squared_noises, &by.squares).0,
        };
        let (value, size) = dot(&self.values, &other.values);
        Sum {
            value: value + bias,
            size: size + bias.abs(),
            squared_noise: passed_on(self, other) + passed_on(other, self),
        }
    }
}

/// A sum being gathered, with the sum of its terms' sizes and of their squared noises.
#[derive(Clone, Copy, Default)]
pub(super) struct Sum {
    value: f64,
    pub size: f64,
    squared_noise: f64,
}

impl Sum {
    pub fn add(&mut self, term: Noisy, factor: f64) {
        self.value += term.value * factor;
        self.size += (term.value * factor).abs();
        self.squared_noise += (term.noise * factor).powi(2);
    }

    /// Adds a sum of `terms` terms that was stored as `dtype` before it was weighted.
    pub fn add_stored(&mut self, part: Self, terms: usize, dtype: DType, weight: f64) {
        let weighted = Noisy::of([part.total(terms).stored(dtype)], |[part]| part * weight);
        self.value += weighted.value;
        self.size += part.size * weight.abs();
        self.squared_noise += weighted.noise.powi(2);
    }

    pub fn total(self, terms: usize) -> Noisy {
        let Noisy { value, noise } = Noisy::sum((self.value, self.size), terms);
        Noisy { value, noise: (noise * noise + self.squared_noise).sqrt() }
    }
}

/// A sum whose terms may be equal, and so may all be rounded the same way.
#[derive(Clone, Copy, Default)]
pub(super) struct DriftingSum {
    sum: Sum,
    /// The error if every term grows by its noise.
    drift: f64,
}

impl DriftingSum {
    pub fn add(&mut self, term: Noisy, factor: f64) {
        self.sum.add(term, factor);
        self.drift += term.noise.copysign(term.value) * factor;
    }

    pub fn size(self) -> f64 {
        self.sum.size
    }

    pub fn total(self, terms: usize) -> Noisy {
        Sum { squared_noise: self.sum.squared_noise.max(self.drift.powi(2)), ..self.sum }.total(terms)
    }
}
