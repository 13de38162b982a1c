//! A call's tensors on the GPU, placed as its signature says.

use wgsparse_gpu::{
    AnyTensor, Context, DType, HostTensor, HostWeights, Named, Op, Operator, PreparedCall, Result, Tensor,
    TensorFault, TensorSpec, WeightTensor,
};

use super::sources::named_numbers;
use super::{Source, Sources};
use crate::{Accuracy, Expected, Verdict};

/// Where tensors go: a [`Context`], or [`Guards`](super::Guards).
pub trait Allocator {
    /// A tensor that holds `source`.
    fn input(&self, source: &HostTensor) -> Result<Tensor>;
    /// A tensor that is yet to be written.
    fn output(&self, dtype: DType, shape: &[usize]) -> Result<Tensor>;
    /// Weights of any format; plain ones are rounded to `dtype`.
    fn weights(&self, source: &HostWeights, dtype: DType) -> Result<WeightTensor>;
}

impl Allocator for Context {
    fn input(&self, source: &HostTensor) -> Result<Tensor> {
        self.upload(source)
    }

    fn output(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        self.zeros(dtype, shape)
    }

    fn weights(&self, source: &HostWeights, dtype: DType) -> Result<WeightTensor> {
        self.upload_weights(source, dtype)
    }
}

/// The tensors of one call on the GPU, by their names. Indexing panics on a name that is not among them.
#[derive(Clone, Debug, Default)]
pub struct Placed {
    tensors: Vec<(TensorSpec, WeightTensor)>,
    numbers: Vec<(&'static str, f64)>,
    /// What the tensors that the call both reads and writes held at first.
    initial: Vec<(Tensor, HostTensor)>,
}

impl Placed {
    /// Uploads the inputs among `specs` from `sources`, and allocates the outputs.
    pub fn new(allocator: &impl Allocator, specs: &[TensorSpec], sources: &Sources) -> Result<Self> {
        Self::default().reusing(allocator, specs, sources)
    }

    /// Like [`new`](Self::new), but it shares those of these tensors whose description is the same.
    pub fn reusing(
        &self,
        allocator: &impl Allocator,
        specs: &[TensorSpec],
        sources: &Sources,
    ) -> Result<Self> {
        let (mut tensors, mut initial) = (Vec::new(), Vec::new());
        for spec in specs {
            let known = self.tensors.iter().find(|(known, _)| known == spec);
            let tensor = match (known, sources.get(spec.name)) {
                (Some((_, tensor)), _) => Ok(tensor.clone()),
                (_, Some(Source::Tensor(source))) => allocator.input(source).map(WeightTensor::from),
                (_, Some(Source::Weights(source))) => allocator.weights(source, spec.dtype),
                _ if !spec.is_input => allocator.output(spec.dtype, &spec.shape).map(WeightTensor::from),
                _ if spec.is_optional => continue,
                _ => Err(TensorFault::Missing.of(spec.name)),
            };
            let tensor = tensor.map_err(|error| error.naming(spec.name))?;
            if let (true, Some(Source::Tensor(source))) = (spec.is_output, sources.get(spec.name)) {
                initial.push((tensor.storage().clone(), source.clone()));
            }
            tensors.push((spec.clone(), tensor));
        }
        Ok(Self { tensors, numbers: sources.numbers.clone(), initial })
    }

    /// Places the tensors of `operator`'s call on `sources`, and submits that call.
    pub fn run<O: Operator>(allocator: &impl Allocator, operator: &Op<O>, sources: &Sources) -> Result<Self> {
        let placed = Self::new(allocator, &sources.signature::<O>(operator.config())?, sources)?;
        operator.context().submit(|encoder| operator.record_named(encoder, &placed.named()))?;
        Ok(placed)
    }

    /// The arguments of the call.
    pub fn named(&self) -> Named<'_> {
        let numbers = named_numbers(&self.numbers);
        self.tensors.iter().fold(numbers, |all, (spec, tensor)| all.with(spec.name, tensor))
    }

    /// The call of `operator` on these tensors.
    pub fn prepare<O: Operator>(&self, operator: &Op<O>) -> Result<PreparedCall> {
        operator.prepare_named(&self.named())
    }

    /// The tensor of this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.tensors.iter().find(|(spec, _)| spec.name == name).map(|(_, tensor)| tensor.storage())
    }

    /// What the call writes, in the order of the signature.
    pub fn outputs(&self) -> impl Iterator<Item = (&TensorSpec, &Tensor)> {
        self.tensors.iter().filter(|(spec, _)| spec.is_output).map(|(spec, tensor)| (spec, tensor.storage()))
    }

    /// The tensors that the call both reads and writes, each with what it must hold for the call to be repeated.
    pub fn initial(&self) -> &[(Tensor, HostTensor)] {
        &self.initial
    }

    /// Holds each of `expected` against the tensor of its name.
    pub async fn verify(&self, context: &Context, expected: &[Expected]) -> Verdict {
        let mut accuracy = Accuracy::default();
        for expected in expected {
            let tensor = self.get(expected.name()).ok_or_else(|| TensorFault::Missing.of(expected.name()))?;
            accuracy = accuracy.and(expected.verify_on(context, tensor).await?);
        }
        Ok(accuracy)
    }
}

impl std::ops::Index<&str> for Placed {
    type Output = Tensor;

    fn index(&self, name: &str) -> &Tensor {
        self.get(name).unwrap_or_else(|| panic!("the tensor `{name}` was not placed"))
    }
}
