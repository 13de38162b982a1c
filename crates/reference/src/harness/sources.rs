//! A call's inputs on the host.

use wgsparse_gpu::{DType, HostTensor, HostWeights, Named, Op, Operator, Result, TensorFault, TensorSpec};

use super::Source;

/// The inputs of a call on the host, and its numbers, by their names.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    tensors: Vec<(&'static str, Source)>,
    pub(super) numbers: Vec<(&'static str, f64)>,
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

    /// Adds an input of any kind, unless it is `None`.
    #[doc(hidden)]
    pub fn with_source(mut self, name: &'static str, source: impl Into<Option<Source>>) -> Self {
        self.tensors.extend(source.into().map(|source| (name, source)));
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

    #[doc(hidden)]
    pub fn get(&self, name: &str) -> Option<&Source> {
        self.tensors.iter().find(|(known, _)| *known == name).map(|(_, source)| source)
    }

    /// The elements of an input that the call has.
    #[doc(hidden)]
    pub fn tensor(&self, name: &str) -> Result<&HostTensor> {
        self.optional(name).ok_or_else(|| TensorFault::Missing.of(name))
    }

    #[doc(hidden)]
    pub fn optional(&self, name: &str) -> Option<&HostTensor> {
        self.get(name)?.tensor()
    }

    #[doc(hidden)]
    pub fn weights(&self, name: &str) -> Result<HostWeights> {
        match self.get(name) {
            Some(Source::Weights(weights)) => Ok(weights.clone()),
            _ => self.tensor(name).cloned().map(HostWeights::from),
        }
    }

    /// The numbers alone.
    #[doc(hidden)]
    pub fn numbers(&self) -> Named<'_> {
        named_numbers(&self.numbers)
    }

    /// The shapes and the numbers, for an operator's signature.
    pub fn named(&self) -> Named<'_> {
        self.tensors.iter().fold(self.numbers(), |all, (name, source)| all.with_shape(name, source.shape()))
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
                Some(source) => source.check(spec)?,
                None if spec.is_optional => {}
                None => return Err(TensorFault::Missing.of(spec.name)),
            }
        }
        Ok(specs)
    }
}

pub(super) fn named_numbers<'a>(numbers: &[(&'static str, f64)]) -> Named<'a> {
    numbers.iter().fold(Named::new(), |all, &(name, number)| all.with_number(name, number))
}
