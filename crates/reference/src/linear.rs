//! The linear layer.

use wgsparse_gpu::host::shape::with_cols;
use wgsparse_gpu::{HostTensor, HostWeights};
use wgsparse_ops::linear::{Config, Residual};

use super::{Bound, Exact, Expected, ReadFailure, Sources, dot};

/// Tensors of the shapes that the configuration states.
#[derive(Clone)]
pub struct Inputs {
    pub config: Config,
    pub x: HostTensor,
    pub w: HostWeights,
    pub bias: Option<HostTensor>,
    /// With [`Residual::InPlace`], what `y` holds at first.
    pub residual: Option<HostTensor>,
}

impl Inputs {
    pub fn sources(&self) -> Sources {
        let residual = if self.config.residual == Residual::InPlace { "y" } else { "residual" };
        let product = Sources::new().with("x", &self.x).with_weights("w", &self.w);
        product.with("bias", self.bias.as_ref()).with(residual, self.residual.as_ref())
    }

    /// The bias and the residual are two more terms of each sum.
    pub fn y(&self) -> Expected {
        let (failure, Self { config, x, w, bias, residual }) = (ReadFailure::default(), self.clone());
        let (reads, dtype, shape) = (failure.clone(), config.output_dtype(), with_cols(x.shape(), config.n));
        let block = move |rows: &[usize], cols: &[usize]| {
            let tokens: Vec<_> = rows.iter().map(|&row| x.row(row)).collect();
            let mut block = vec![Exact::default(); rows.len() * cols.len()];
            // One row of the weights is decoded at a time, since all of a model's head would take gigabytes.
            for (place, &col) in cols.iter().enumerate() {
                let weights = reads.values(&w, config.dtype, col..col + 1);
                for (index, (token, &row)) in tokens.iter().zip(rows).enumerate() {
                    let biases = bias.iter().map(|bias| bias.at(0, col));
                    let addends = biases.chain(residual.iter().map(|residual| residual.at(row, col)));
                    let sum = addends
                        .fold(dot(token, &weights), |(sum, size), term| (sum + term, size + term.abs()));
                    block[index * cols.len() + place] = Exact::product(dtype, sum, config.k);
                }
            }
            block
        };
        Expected::new("y", dtype, &shape, Bound::Single, self.config.k, block).reading(&failure)
    }
}
