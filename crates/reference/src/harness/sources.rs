//! A call's inputs on the host.

use wgsparse_gpu::host::shape::Shaped;
use wgsparse_gpu::{DType, HostTensor, HostWeights, Named, Op, Operator, Result, TensorFault, TensorSpec};

/// The inputs of a call on the host, and its numbers, by their names.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    tensors: Vec<(&'static str, Source)>,
    pub(super) numbers: Vec<(&'static str, f64)>,
}

#[derive(Clone, Debug)]
pub(super) enum Source {
    Tensor(HostTensor),
    Weights(HostWeights),
}

impl Sources {
    /// No inputs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tensor, unless it is `None`.
    pub fn with<'a>(mut self, name: &'static str, tensor: impl Into<Option<&'a HostTensor>>) -> Self {
        self.tensors.extend(tensor.into().map(|tensor| (name, Source::Tensor(tensor.clone()))));
        self
    }

    /// Adds weights. Plain ones are rounded to the type that the operator takes.
    pub fn with_weights(mut self, name: &'static str, weights: &HostWeights) -> Self {
        self.tensors.push((name, Source::Weights(weights.clone())));
        self
    }

    /// Adds a number, unless it is `None`.
    pub fn with_number(mut self, name: &'static str, number: impl Into<Option<f64>>) -> Self {
        self.numbers.extend(number.into().map(|number| (name, number)));
        self
    }

    /// The same, with every tensor of the type `from` in the type `to`.
    #[doc(hidden)]
    pub fn converted(mut self, from: DType, to: DType) -> Result<Self> {
        for (_, source) in &mut self.tensors {
            if let Source::Tensor(tensor) = source
                && tensor.dtype() == from
            {
                *tensor = tensor.convert(to)?;
            }
        }
        Ok(self)
    }

    pub(super) fn get(&self, name: &str) -> Option<&Source> {
        self.tensors.iter().find(|(known, _)| *known == name).map(|(_, source)| source)
    }

    /// The shapes and the numbers, for an operator's signature.
    pub fn named(&self) -> Named<'_> {
        let numbers =
            self.numbers.iter().fold(Named::new(), |all, &(name, number)| all.with_number(name, number));
        self.tensors.iter().fold(numbers, |all, (name, source)| match source {
            Source::Tensor(tensor) => all.with_shape(name, tensor.shape()),
            Source::Weights(weights) => all.with_shape(name, weights.shape()),
        })
    }

    /// Every tensor of an operator's call on these inputs. It fails unless they are exactly what the call takes.
    pub fn signature<O: Operator>(&self, config: &O::Config) -> Result<Vec<TensorSpec>> {
        let specs = Op::<O>::signature(config, &self.named())?;
        let is_taken = |name| specs.iter().any(|spec| spec.is_input && spec.name == name);
        if let Some((name, _)) = self.tensors.iter().find(|(name, _)| !is_taken(*name)) {
            return Err(TensorFault::Unused.of(name));
        }
        for spec in specs.iter().filter(|spec| spec.is_input) {
            match self.get(spec.name) {
                Some(Source::Tensor(tensor)) => tensor.require_spec(spec)?,
                Some(Source::Weights(weights)) => spec.require_weights(weights.format(), weights.shape())?,
                None if spec.is_optional => {}
                None => return Err(TensorFault::Missing.of(spec.name)),
            }
        }
        Ok(specs)
    }
}
