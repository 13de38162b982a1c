//! The sparse GELU gate.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};
use wgsparse_gpu::{DType, HostTensor, Result};
use wgsparse_ops::gelu_sparse::{Approximate, Config, output_shape};

use super::{Bound, Exact, Expected};

/// What an element costs, in multiply-adds.
const ELEMENT_TERMS: usize = 64;
/// The error of a sum in f32, over the sum of its terms' sizes.
const SUMMATION_ERROR: f64 = 16.0 * f32::EPSILON as f64;

pub fn expected(x: &HostTensor, config: &Config) -> Result<Expected> {
    config.validate()?;
    let shape = output_shape(x.shape())?;
    let (x, config, dtype) = (x.clone(), config.clone(), x.dtype());
    let (absolute, relative) = match dtype {
        DType::F16 => (1e-3, 1e-3),
        DType::Bf16 => (1e-3, 1.6e-2),
        _ => (1e-5, 1.3e-6),
    };
    Ok(Expected::new("y", dtype, &shape, Bound::Elements, ELEMENT_TERMS, move |rows, cols| {
        let mut elements = Vec::new();
        for &row in rows {
            let values = x.row(row);
            let (gate, up) = values.split_at(values.len() / 2);
            let cutoffs = cutoffs(dtype, gate, config.std_multiplier.into());
            elements.extend(cols.iter().map(|&col| {
                let [value, below, above] =
                    cutoffs.map(|cutoff| gated(dtype, config.approximate, gate[col], up[col], cutoff));
                let leeway = (below - value).abs().max((above - value).abs()).max(0.0);
                Exact::within(value, absolute + relative * value.abs() + leeway)
            }));
        }
        elements
    }))
}

/// The cutoff, then the least and the largest that f32 sums may give in its place.
fn cutoffs(dtype: DType, gate: &[f64], multiplier: f64) -> [f64; 3] {
    let mean_of = |term: &dyn Fn(f64) -> f64| gate.iter().map(|&g| term(g)).sum::<f64>() / gate.len() as f64;
    let mean = mean_of(&|g| g);
    let deviation = mean_of(&|g| (g - mean).powi(2)).sqrt();
    let round = |value| dtype.round(value);
    let cutoff =
        |mean, deviation| round(round(mean) + round(f64::from((round(deviation) * multiplier) as f32)));

    // Either may be rounded to its neighbour, but no further.
    let mean_slack = (SUMMATION_ERROR * mean_of(&f64::abs)).min(dtype.ulp(mean) / 2.0);
    let deviation_slack = (SUMMATION_ERROR * deviation).min(dtype.ulp(deviation) / 2.0).copysign(multiplier);
    let exact = cutoff(mean, deviation);
    let last_places = if dtype == DType::F32 { 4.0 * dtype.ulp(exact) } else { 0.0 };
    [
        exact,
        cutoff(mean - mean_slack, deviation - deviation_slack).min(exact - last_places),
        cutoff(mean + mean_slack, deviation + deviation_slack).max(exact + last_places),
    ]
}

fn gated(dtype: DType, approximate: Approximate, gate: f64, up: f64, cutoff: f64) -> f64 {
    let z = dtype.round(gate - cutoff);
    let activation = match approximate {
        _ if z <= 0.0 => 0.0,
        Approximate::Tanh => 0.5 * z * (1.0 + (FRAC_2_PI.sqrt() * (z + 0.044715 * z.powi(3))).tanh()),
        _ => 0.5 * z * (1.0 + libm::erf(z * FRAC_1_SQRT_2)),
    };
    dtype.round(dtype.round(activation) * up)
}
