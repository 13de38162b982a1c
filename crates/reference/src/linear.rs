//! The linear layer.

use wgsparse_gpu::host::shape::with_cols;
use wgsparse_gpu::{HostTensor, HostWeights};
use wgsparse_ops::linear::{Config, Residual};

use super::noise::{Line, Noisy};
use super::norm::noisy_rms_norm;
use super::{Bound, Exact, Expected, ReadFailure, Sources};

/// Tensors of the shapes that the configuration states.
#[derive(Clone)]
pub struct Inputs {
    pub config: Config,
    pub x: HostTensor,
    pub norm: Option<HostTensor>,
    pub w: HostWeights,
    pub bias: Option<HostTensor>,
    /// With [`Residual::InPlace`], what `y` holds at first.
    pub residual: Option<HostTensor>,
}

impl Inputs {
    pub fn sources(&self) -> Sources {
        let residual = if self.config.residual == Residual::InPlace { "y" } else { "residual" };
        let product =
            Sources::new().with("x", &self.x).with("norm", self.norm.as_ref()).with_weights("w", &self.w);
        product.with("bias", self.bias.as_ref()).with(residual, self.residual.as_ref())
    }

    /// The bias and the residual are two more terms of each sum. With a norm or rounded weights, the layer is a chain.
    pub fn y(&self) -> Expected {
        let (failure, Self { config, x, norm, w, bias, residual }) = (ReadFailure::default(), self.clone());
        let (reads, dtype, shape) = (failure.clone(), config.output_dtype(), with_cols(x.shape(), config.n));
        let may_round = config.rounds_weights && config.format.is_quantized();
        let (is_chain, scale) = (may_round || norm.is_some(), f64::from(config.scale));
        let block = move |rows: &[usize], cols: &[usize]| {
            let token = |&row: &usize| match norm.as_ref().zip(config.norm) {
                Some((weights, epsilon)) => {
                    noisy_rms_norm(&x.row(row), &weights.row(0), epsilon, config.dtype)
                }
                None => Line::exact(x.row(row)),
            };
            let tokens: Vec<_> = rows.iter().map(token).collect();
            let mut block = vec![Exact::default(); rows.len() * cols.len()];
            // One row of the weights is decoded at a time, since all of a model's head would take gigabytes.
            for (place, &col) in cols.iter().enumerate() {
                let weights = reads.values(&w, config.dtype, col..col + 1);
                let weights =
                    if may_round { Line::rounded(weights, config.dtype) } else { Line::exact(weights) };
                for (index, (token, &row)) in tokens.iter().zip(rows).enumerate() {
                    let biases = bias.iter().map(|bias| bias.at(0, col));
                    let addends = biases.chain(residual.iter().map(|residual| residual.at(row, col)));
                    let product = token.dot(&weights, 0.0);
                    let Noisy { value, noise } = product.total(config.k);
                    let (value, size) = addends
                        .fold((value * scale, product.size * scale.abs()), |(sum, size), term| {
                            (sum + term, size + term.abs())
                        });
                    block[index * cols.len() + place] = match is_chain {
                        true => Exact::chain(dtype, Noisy { value, noise: noise * scale.abs() }, size),
                        false => Exact::product(dtype, (value, size), config.k),
                    };
                }
            }
            block
        };
        Expected::new(
            "y",
            dtype,
            &shape,
            if is_chain { Bound::Chain } else { Bound::Single },
            self.config.k,
            block,
        )
        .reading(&failure)
    }
}
