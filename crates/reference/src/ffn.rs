//! The dense and the group-sparse FFN.

use std::sync::Arc;
use wgsparse_gpu::{DType, HostTensor, Result};
use wgsparse_ops::ffn::SparseFfnConfig;

use super::swiglu::{Block, Routed, sigmoid};
use super::{Bound, Exact, Expected, dot};

/// `y`, and with `dy` the four gradients.
fn outputs(routed: &Routed, dy: Option<&HostTensor>) -> Result<Vec<Expected>> {
    let gradients = dy.map(|dy| routed.gradients(dy)).transpose()?;
    Ok([routed.y()].into_iter().chain(gradients.into_iter().flatten()).collect())
}

pub fn dense(block: &Block, dy: Option<&HostTensor>) -> Result<Vec<Expected>> {
    outputs(
        &Routed {
            block: block.clone(),
            width: block.w_gate.rows(),
            k: 1,
            choices: Arc::new(|_| vec![(0, 1.0)]),
        },
        dy,
    )
}

/// The float outputs for `indices`, which must be valid.
pub fn sparse(
    config: &SparseFfnConfig,
    block: &Block,
    indices: &[i32],
    dy: Option<&HostTensor>,
) -> Result<Vec<Expected>> {
    let (k, indices) = (config.active_groups, indices.to_vec());
    let choices = Arc::new(move |token: usize| {
        indices[token * k..][..k].iter().map(|&group| (group as usize, 1.0)).collect()
    });
    outputs(&Routed { block: block.clone(), width: config.group_size, k, choices }, dy)
}

/// Gives a token's score for each group.
pub fn scorer(
    config: &SparseFfnConfig,
    block: &Block,
    bias: Option<&HostTensor>,
) -> impl Fn(usize) -> Vec<f64> + Sync + use<> {
    let (size, samples) = (config.group_size, config.samples());
    let sampled =
        |group: usize| (0..samples).map(|j| block.w_gate.row(group * size + j * size / samples)).collect();
    let groups: Vec<Vec<Vec<f64>>> = (0..config.groups()).map(sampled).collect();
    let (x, bias) = (block.x.clone(), bias_values(config, bias));
    move |token| {
        let x = x.row(token);
        let mean = |rows: &[Vec<f64>]| {
            rows.iter().map(|row| dot(&x, row).0).map(|a| (a * sigmoid(a)).abs()).sum::<f64>()
                / samples as f64
        };
        groups.iter().zip(&bias).map(|(rows, bias)| mean(rows) + bias).collect()
    }
}

fn bias_values(config: &SparseFfnConfig, bias: Option<&HostTensor>) -> Vec<f64> {
    bias.map_or(vec![0.0; config.groups()], HostTensor::to_f64)
}

/// `load`, and with a rate `bias_next`.
pub fn balancing(
    config: &SparseFfnConfig,
    indices: &[i32],
    bias: Option<&HostTensor>,
    rate: Option<f32>,
) -> Vec<Expected> {
    let mut load = vec![0.0; config.groups()];
    indices.iter().for_each(|&group| load[group as usize] += 1.0);
    let mean = indices.len() as f64 / load.len() as f64;
    let bias_next = rate.map(|rate| {
        let step = |load: f64| if load == mean { 0.0 } else { (mean - load).signum() * f64::from(rate) };
        let next = bias_values(config, bias)
            .into_iter()
            .zip(&load)
            .map(|(bias, &load)| DType::F32.round(bias + step(load)));
        exactly("bias_next", DType::F32, next.collect())
    });
    [exactly("load", DType::I32, load)].into_iter().chain(bias_next).collect()
}

fn exactly(name: &'static str, dtype: DType, values: Vec<f64>) -> Expected {
    Expected::new(name, dtype, &[values.len()], Bound::Bits, 0, move |_, cols| {
        cols.iter().map(|&col| Exact::only(values[col])).collect()
    })
}

#[cfg(test)]
mod tests {
    use wgsparse_gpu::with;

    use super::*;

    #[test]
    fn gradients_match_finite_differences() {
        let config = with!(SparseFfnConfig::new(DType::F32, 3, 3, 8), group_size = 2, active_groups = 2);
        let indices = [0, 2, 2, 1, 1, 0];
        let inputs = [(&[3, 3], 1), (&[8, 3], 2), (&[8, 3], 3), (&[3, 8], 4)]
            .map(|(shape, seed)| HostTensor::random(DType::F32, shape, seed, 1.0).unwrap());
        let dy = HostTensor::random(DType::F32, &[3, 3], 5, 1.0).unwrap();
        let run = |[x, w_gate, w_up, w_down]: [HostTensor; 4]| {
            let outputs = sparse(&config, &Block { x, w_gate, w_up, w_down }, &indices, Some(&dy)).unwrap();
            outputs.iter().map(|output| output.evaluate().unwrap().to_f64()).collect::<Vec<_>>()
        };
        let analytic = run(inputs.clone());
        for (which, input) in inputs.iter().enumerate() {
            for element in 0..input.element_count() {
                let loss = |step: f64| {
                    let (mut moved, mut values) = (inputs.clone(), input.to_f64());
                    values[element] += step;
                    moved[which] = HostTensor::from_f64(DType::F32, input.shape(), &values).unwrap();
                    dot(&run(moved)[0], &dy.to_f64()).0
                };
                let (numeric, wanted) = ((loss(4e-3) - loss(-4e-3)) / 8e-3, analytic[1 + which][element]);
                assert!(
                    (numeric - wanted).abs() < 1e-3 * (1.0 + wanted.abs()),
                    "input {which}[{element}]: {numeric} vs {wanted}"
                );
            }
        }
    }
}
