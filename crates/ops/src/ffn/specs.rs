//! The names, types and shapes of both blocks' tensors.

use super::{DenseFfnConfig, SparseFfnConfig};
use crate::parts::swiglu::Shape;
use wgsparse_gpu::host::shape::{rows_and_cols, with_cols};
use wgsparse_gpu::{DType, TensorSpec};

impl DenseFfnConfig {
    /// The tensors of a forward call whose `x` has the leading dimensions of `x_shape`: `x`, `w_gate`, `w_up`,
    /// `w_down`, `y` and, with `backward`, the optional `activations`.
    pub fn tensors(&self, x_shape: &[usize]) -> Vec<TensorSpec> {
        let [x, w_gate, w_up, w_down] = inputs(self.dtype, self.shape(), x_shape);
        let (y, saved) = (x.as_output("y"), activations(self.dtype, self.shape(), x_shape));
        [x, w_gate, w_up, w_down, y].into_iter().chain(saved).collect()
    }

    /// The tensors of the backward call, or none without `backward`: the four inputs, `activations`, `dy`, and
    /// the outputs `dx`, `dw_gate`, `dw_up` and `dw_down`.
    pub fn gradients(&self, x_shape: &[usize]) -> Vec<TensorSpec> {
        gradients(self.dtype, self.shape(), x_shape)
    }
}

impl SparseFfnConfig {
    /// The tensors of a forward call whose `x` has the leading dimensions of `x_shape`: `x`, `w_gate`, `w_up`,
    /// `w_down`, `bias`, `indices`, `y`, `load`, `bias_next` and, with `backward`, `activations`.
    ///
    /// A call may leave out `bias`, `bias_next` and `activations`, and may give `indices` as an input.
    pub fn tensors(&self, x_shape: &[usize]) -> Vec<TensorSpec> {
        let [x, w_gate, w_up, w_down] = inputs(self.dtype, self.shape(), x_shape);
        let bias = TensorSpec::input("bias", DType::F32, &[self.groups()]);
        let load = TensorSpec::output("load", DType::I32, &bias.shape);
        let (y, bias_next) = (x.as_output("y"), bias.as_output("bias_next"));
        let always = [x, w_gate, w_up, w_down, bias, self.indices(x_shape), y, load, bias_next];
        always.into_iter().chain(activations(self.dtype, self.shape(), x_shape)).collect()
    }

    /// The tensors of the backward call, or none without `backward`: those of [`DenseFfnConfig::gradients`],
    /// and then `indices`.
    pub fn gradients(&self, x_shape: &[usize]) -> Vec<TensorSpec> {
        let mut specs = gradients(self.dtype, self.shape(), x_shape);
        specs.extend(self.backward.then(|| self.indices(x_shape).as_input("indices")));
        specs
    }

    fn indices(&self, x_shape: &[usize]) -> TensorSpec {
        TensorSpec::output("indices", DType::I32, &with_cols(x_shape, self.active_groups))
    }
}

fn inputs(dtype: DType, shape: Shape, x_shape: &[usize]) -> [TensorSpec; 4] {
    let [up, down] = shape.weight_shapes();
    [("x", &with_cols(x_shape, shape.d)), ("w_gate", &up), ("w_up", &up), ("w_down", &down)]
        .map(|(name, shape)| TensorSpec::input(name, dtype, shape))
}

fn activations(dtype: DType, shape: Shape, x_shape: &[usize]) -> Option<TensorSpec> {
    let saved = || [rows_and_cols(x_shape).0, shape.activation_cols()];
    shape.training.then(|| TensorSpec::output("activations", dtype, &saved()))
}

fn gradients(dtype: DType, shape: Shape, x_shape: &[usize]) -> Vec<TensorSpec> {
    let Some(saved) = activations(dtype, shape, x_shape) else { return Vec::new() };
    let inputs = inputs(dtype, shape, x_shape);
    let more = [saved.as_input(saved.name), inputs[0].as_input("dy")];
    let outputs =
        inputs.iter().zip(["dx", "dw_gate", "dw_up", "dw_down"]).map(|(of, name)| of.as_output(name));
    inputs.iter().cloned().chain(more).chain(outputs).collect()
}
