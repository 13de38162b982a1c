//! The accuracy bounds, and the comparison that applies them.

use serde::{Deserialize, Deserializer, Serialize};
use wgsparse_gpu::{DType, Error};

use super::noise::{NOISE_MARGIN, Noisy};

/// The bound of a chain in f32. A chain in any type is allowed this much for its f32 arithmetic.
const F32_CHAIN: f64 = 5e-5;
/// A product in f32 compensates longer sums, so their length excuses no further error.
const LONGEST_F32_SUM: usize = 8192;

/// An element's true value, and how far from it a result may be.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exact {
    /// The true value.
    pub value: f64,
    /// The most that a result may differ from it.
    pub tolerance: f64,
    /// The [noise](super::noise) of the value before it is rounded to the output's type.
    noise: f64,
    /// The part of that which excuses a result beyond the usual bound.
    excusing_noise: f64,
}

impl Exact {
    /// A value that must be met exactly.
    pub fn only(value: f64) -> Self {
        Self::within(value, 0.0)
    }

    /// A value that may be missed by `tolerance`.
    pub fn within(value: f64, tolerance: f64) -> Self {
        Self { value, tolerance, ..Self::default() }
    }

    /// A sum of `terms` products, with the sum of their sizes: one unit in the last place, plus f32 summation error.
    pub fn product(dtype: DType, (value, size): (f64, f64), terms: usize) -> Self {
        let summation = (16.0 + (terms as f64).sqrt()) * f64::from(f32::EPSILON) * size;
        let in_one_level = if dtype == DType::F32 { terms.min(LONGEST_F32_SUM) } else { terms };
        let noise = Noisy::sum((value, size), in_one_level).noise;
        Self { value, tolerance: dtype.ulp(value) + summation, noise, excusing_noise: noise }
    }

    /// The end of a chain, with the sum of its terms' sizes.
    pub(super) fn chain(dtype: DType, Noisy { value, noise }: Noisy, size: f64) -> Self {
        let tolerance = dtype.ulp(value) + NOISE_MARGIN * noise + F32_CHAIN * size;
        Self { value, tolerance, noise, excusing_noise: noise }
    }

    /// With further noise, which a kernel must avoid where the usual bound would be missed.
    pub(super) fn or_avoidably_more(self, avoidable: f64) -> Self {
        let noise = self.noise.hypot(avoidable);
        Self { tolerance: self.tolerance + NOISE_MARGIN * (noise - self.noise), noise, ..self }
    }
}

/// Which bound on ‖out − ref‖ / ‖ref‖ applies, besides each element's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    /// One product or softmax.
    Single,
    /// Several kernels that round what they hand on.
    Chain,
    /// None: the elements' tolerances say it all.
    Elements,
    /// No error at all.
    Bits,
}

impl Bound {
    /// The bound for outputs of this type.
    pub fn of(self, dtype: DType) -> Option<f64> {
        let [f32_bound, f16_bound, bf16_bound] = match self {
            Bound::Single => [2e-5, 5e-4, 4e-3],
            Bound::Chain => [F32_CHAIN, 2e-3, 1.2e-2],
            Bound::Elements => return None,
            Bound::Bits => return Some(0.0),
        };
        Some(match dtype {
            DType::F16 => f16_bound,
            DType::Bf16 => bf16_bound,
            _ => f32_bound,
        })
    }
}

/// How close the output that came nearest to its bound was to the reference.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Accuracy {
    /// ‖out − ref‖ / ‖ref‖.
    #[serde(deserialize_with = "nan_from_null")]
    pub relative_error: f64,
    /// What that may be; zero when bits are compared, absent when only elements are bounded.
    pub bound: Option<f64>,
    /// Elements compared, over all outputs.
    pub elements: u64,
}

/// JSON has no NaN or infinity, so the error of a wrong result may have been written as `null`.
fn nan_from_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(f64::NAN))
}

impl Accuracy {
    /// Joins the accuracies of two outputs.
    pub fn and(self, other: Self) -> Self {
        let rank = |accuracy: &Self| {
            let share = accuracy.relative_error / accuracy.bound.unwrap_or(1.0).max(f64::MIN_POSITIVE);
            (share, accuracy.bound, accuracy.elements)
        };
        let elements = self.elements + other.elements;
        Self { elements, ..if rank(&other) > rank(&self) { other } else { self } }
    }
}

/// Why a check did not pass.
#[derive(Debug)]
pub enum Failure {
    /// The result is wrong; this names the first wrong element.
    Wrong(String),
    /// There is no result to judge.
    Error(Error),
}

impl Failure {
    /// Says first in what circumstance the result was wrong.
    pub fn within(self, circumstance: impl std::fmt::Display) -> Self {
        match self {
            Failure::Wrong(element) => Failure::Wrong(format!("{circumstance}, {element}")),
            error => error,
        }
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Failure::Wrong(element) => f.pad(element),
            Failure::Error(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Failure {}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Failure::Error(error)
    }
}

/// The outcome of a check.
pub type Verdict = Result<Accuracy, Failure>;

/// Holds `results` against `exact`, both in rows of `width`. `position` gives an index's row and column in the
/// whole output, for the message.
pub fn compare(
    name: &str,
    dtype: DType,
    bound: Bound,
    results: &[f64],
    exact: &[Exact],
    width: usize,
    position: impl Fn(usize) -> (usize, usize),
) -> Verdict {
    assert_eq!(results.len(), exact.len(), "each result of `{name}` needs its reference");
    let finite = || exact.iter().map(|exact| exact.value).filter(|value| value.is_finite());
    let reference_norm = finite().map(|value| value * value).sum::<f64>().sqrt();
    let limit = bound.of(dtype).map(|usual| {
        let error_from = |noise| honest_error(dtype, exact, width, noise) / reference_norm;
        let honest = error_from(|exact| exact.noise);
        match bound {
            _ if !honest.is_finite() => usual,
            // A chain's usual bound would hide an error of scale of 1%.
            Bound::Chain => (honest + F32_CHAIN).min(usual.max(error_from(|exact| exact.excusing_noise))),
            // Where terms cancel, no kernel could keep the usual bound.
            _ => usual.max(honest),
        }
    });
    // Cancellation early in a chain leaves an error on the scale of a typical element, not of this one.
    let typical = reference_norm / (exact.len().max(1) as f64).sqrt();
    let inherited = if bound == Bound::Chain { F32_CHAIN * typical } else { 0.0 };
    let subnormal_step = if bound == Bound::Bits { 0.0 } else { dtype.ulp(0.0) };

    let mut squared_error = 0.0;
    for (index, (&result, &Exact { value, tolerance, .. })) in results.iter().zip(exact).enumerate() {
        let error = (result - value).abs();
        let overflows_alike = result.is_infinite() && result == dtype.round(value);
        if overflows_alike || (result.is_nan() && value.is_nan()) || error <= subnormal_step {
            continue;
        }
        let allowed = if tolerance > 0.0 { tolerance + inherited } else { 0.0 };
        if !(error.is_finite() && error <= allowed) {
            let (row, col) = position(index);
            return Err(Failure::Wrong(format!(
                "`{name}` at row {row}, column {col} is {result:e}, but should be {value:e} ± {allowed:.1e}"
            )));
        }
        squared_error += error * error;
    }
    let relative_error =
        if squared_error == 0.0 { 0.0 } else { (squared_error.sqrt() / reference_norm).min(f64::MAX) };
    match limit {
        Some(limit) if relative_error > limit => Err(Failure::Wrong(format!(
            "`{name}` has a relative error of {relative_error:.2e}, above the bound of {limit:.1e}"
        ))),
        _ => Ok(Accuracy { relative_error, bound: limit, elements: results.len() as u64 }),
    }
}

/// The most that rounding alone can add to ‖out − ref‖.
fn honest_error(dtype: DType, exact: &[Exact], width: usize, noise_of: fn(&Exact) -> f64) -> f64 {
    let [mut inner, mut last, mut both] = [(); 3].map(|()| Squares::default());
    let (mut rows, mut cols) = (vec![0.0; exact.len().div_ceil(width.max(1))], vec![0.0; width]);
    for (index, exact) in exact.iter().enumerate() {
        if exact.tolerance > 0.0 && exact.value.is_finite() {
            let (noise, half_ulp) = (noise_of(exact).powi(2), (dtype.ulp(exact.value) / 2.0).powi(2));
            inner.add(noise);
            last.add(half_ulp);
            both.add(noise + half_ulp);
            rows[index / width] += noise;
            cols[index % width] += noise;
        }
    }
    // Errors average out over many elements, but not in one, nor along a row or a column that shares its roundings.
    let shared = 2.0 * rows.into_iter().chain(cols).fold(0.0, f64::max);
    let likely =
        |squares: Squares| (squares.sum + shared + (NOISE_MARGIN.powi(2) - 1.0) * squares.largest).sqrt();
    likely(both).min(last.sum.sqrt() + likely(inner))
}

#[derive(Default)]
struct Squares {
    sum: f64,
    largest: f64,
}

impl Squares {
    fn add(&mut self, square: f64) {
        self.sum += square;
        self.largest = self.largest.max(square);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(results: &[f64], tolerance: f64) -> bool {
        let exact = vec![Exact::within(1.0, tolerance); results.len()];
        compare("c", DType::Bf16, Bound::Single, results, &exact, results.len(), |index| (0, index)).is_ok()
    }

    #[test]
    fn one_wrong_element_fails_though_the_norm_hides_it() {
        let mut results = vec![1.0; 100_000];
        assert!(passes(&results, 0.01));
        for wrong in [1.02, f64::NAN, f64::INFINITY] {
            results[77] = wrong;
            assert!(!passes(&results, 0.01), "{wrong} passed");
        }
    }

    #[test]
    fn a_bias_within_each_tolerance_fails_the_norm() {
        assert!(passes(&[1.003; 10], 0.01));
        assert!(!passes(&[1.005; 10], 0.01));
    }
}
