//! The names, types and shapes of the tensors that both blocks have.

use wgsparse_gpu::host::shape::{rows_and_cols, with_cols};
use wgsparse_gpu::{DType, Error, Field, Named, Result, TensorSpec};

use super::Weights;
use crate::parts::swiglu::Shape;

/// The tensors of a [`Weights`] field: `dw` holds the gradients, and any other the weights.
fn weight_names(field: &str) -> [&'static str; 3] {
    if field == "dw" { ["dw_gate", "dw_up", "dw_down"] } else { ["w_gate", "w_up", "w_down"] }
}

impl<'a> Field<'a> for Weights<'a> {
    fn put(&self, field: &'static str, named: Named<'a>) -> Named<'a> {
        let [gate, up, down] = weight_names(field);
        named.with(gate, self.gate).with(up, self.up).with(down, self.down)
    }

    fn take(field: &'static str, named: &'a Named<'a>) -> Result<Option<Self>> {
        let [gate, up, down] = weight_names(field).map(|name| Field::require(name, named));
        Ok(Some(Self { gate: gate?, up: up?, down: down? }))
    }
}

/// What the descriptions of one call's tensors follow from.
#[derive(Clone, Copy)]
pub(crate) struct Sizes<'a> {
    pub dtype: DType,
    pub shape: Shape,
    pub x_shape: &'a [usize],
}

impl Sizes<'_> {
    pub fn tokens(self) -> TensorSpec {
        TensorSpec::input(self.dtype, &with_cols(self.x_shape, self.shape.d))
    }

    pub fn indices(self) -> TensorSpec {
        TensorSpec::input(DType::I32, &with_cols(self.x_shape, self.shape.choices))
    }

    pub fn activations(self) -> TensorSpec {
        TensorSpec::input(
            self.dtype,
            &[rows_and_cols(self.x_shape).0, self.shape.activation_cols(self.dtype)],
        )
    }

    /// What a forward call may save for the backward one, if that is planned.
    pub fn saved(self) -> Option<TensorSpec> {
        self.shape.training.then(|| self.activations().as_output().optional())
    }

    pub fn weights(self) -> Vec<TensorSpec> {
        self.matrices("weights", TensorSpec::input)
    }

    pub fn weight_gradients(self) -> Vec<TensorSpec> {
        self.matrices("dw", TensorSpec::output)
    }

    fn matrices(self, field: &str, describe: fn(DType, &[usize]) -> TensorSpec) -> Vec<TensorSpec> {
        let [up, down] = self.shape.weight_shapes();
        let shapes = weight_names(field).into_iter().zip([&up, &up, &down]);
        shapes.map(|(name, shape)| describe(self.dtype, shape).named(name)).collect()
    }
}

/// A tile picks one binding for a whole group, which a view that starts inside a binding may cut.
pub(super) fn check_views(Weights { gate, up, down }: Weights) -> Result<()> {
    let mut weights = weight_names("weights").into_iter().zip([gate, up, down]);
    weights.find(|(_, weights)| weights.bindings().len() > 1 && weights.first_row() > 0).map_or(
        Ok(()),
        |(name, _)| {
            Err(Error::tensor(name, "a view of weights that spans bindings must start where a binding does"))
        },
    )
}
