//! Tensors placed as their descriptions say, and found by name.

use super::Memory;
use wgsparse_gpu::{Error, HostTensor, Result, Tensor, TensorSpec};

/// Values on the host, by the names of their tensors. An optional one may be `None`.
pub type Sources<'a> = [(&'a str, Option<&'a HostTensor>)];

#[derive(Clone, Default)]
pub struct Placed(Vec<(TensorSpec, Tensor)>);

impl Placed {
    /// Uploads the tensors that `sources` has values for, and allocates the other outputs. An input whose
    /// source is `None` is left out. Of two specs with one name the first counts, so that a backward call
    /// reads what the forward call writes.
    pub fn new(
        memory: &mut impl Memory,
        specs: impl IntoIterator<Item = TensorSpec>,
        sources: &Sources,
    ) -> Result<Self> {
        Self::default().with(memory, specs, sources)
    }

    /// Adds the tensors of `specs` that are not here yet.
    pub fn with(
        mut self,
        memory: &mut impl Memory,
        specs: impl IntoIterator<Item = TensorSpec>,
        sources: &Sources,
    ) -> Result<Self> {
        for spec in specs {
            if self.get(spec.name).is_some() {
                continue;
            }
            let tensor = match sources.iter().find(|(name, _)| *name == spec.name) {
                Some((_, Some(source))) => memory.input(spec.name, source)?,
                _ if spec.is_output => memory.output(spec.name, spec.dtype, &spec.shape)?,
                Some(_) => continue,
                None => return Err(Error::tensor(spec.name, "is missing")),
            };
            self.0.push((spec, tensor));
        }
        Ok(self)
    }

    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.0.iter().find(|(spec, _)| spec.name == name).map(|(_, tensor)| tensor)
    }

    /// Panics on a name that was not placed.
    pub fn named<const N: usize>(&self, names: [&str; N]) -> [&Tensor; N] {
        names.map(|name| &self[name])
    }

    /// In the order of their specs.
    pub fn outputs(&self) -> Vec<(&'static str, &Tensor)> {
        self.0.iter().filter(|(spec, _)| spec.is_output).map(|(spec, tensor)| (spec.name, tensor)).collect()
    }
}

impl std::ops::Index<&str> for Placed {
    type Output = Tensor;

    fn index(&self, name: &str) -> &Tensor {
        self.get(name).unwrap_or_else(|| panic!("the tensor `{name}` was not placed"))
    }
}
