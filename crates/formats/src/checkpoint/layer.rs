//! One layer's tensors, turned into its parameters.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use wgsparse_gpu::{DType, HostWeights, Result, WeightFormat};
use wgsparse_ops::moe::{Config, Formats, Parameter, Parameters};

use super::MoeLayers;
use super::matrices::{FP8_SCALES, MXFP4_PARTS, Matrices, split_shape};
use super::naming::{EXPERT, Naming, Part};
use super::stack::Stack;
use super::store::Store;
use crate::stored::file::fault;
use crate::stored::{Element, Kind, Stored};

/// `prefix` is what the layer's names start with.
pub(super) fn load(
    path: &Path,
    store: &dyn Store,
    model: &MoeLayers,
    prefix: String,
    mut config: Config,
) -> Result<(Config, Parameters<HostWeights>)> {
    use Parameter::*;
    let mut block = Block::new(path, store, model.naming, prefix)?;
    config.has_selection_bias |= model.may_have_selection_bias && block.find(SelectionBias).is_some();
    let mut parameters = Parameters::new();
    for (parameter, spec) in config.parameters() {
        parameters.insert(parameter, block.parameter(parameter, &spec.shape)?);
    }
    if let Some((_, tensor)) = block.tensors.iter().find(|(rest, _)| !block.used.contains(*rest)) {
        return Err(stray(tensor));
    }
    let formats = |names: [Parameter; 3]| {
        let [gate, up, down] = names.map(|name| parameters[&name].format());
        Formats { gate, up, down }
    };
    config.formats = formats([Gate, Up, Down]);
    if let Some(shared) = &mut config.shared {
        shared.formats = formats([SharedGate, SharedUp, SharedDown]);
    }
    config.fit_router(&parameters);
    config.validate().map_err(|error| fault(path, error))?;
    Ok((config, parameters))
}

fn stray(tensor: &Stored) -> wgsparse_gpu::Error {
    tensor.fault("it is in the MoE block, but the model's configuration has no use for it")
}

/// The tensors of a layer's MoE block, by the rest of their names.
struct Block<'a> {
    path: &'a Path,
    prefix: String,
    naming: &'static Naming,
    tensors: BTreeMap<String, Stored>,
    used: BTreeSet<String>,
}

impl<'a> Block<'a> {
    fn new(path: &'a Path, store: &dyn Store, naming: &'static Naming, prefix: String) -> Result<Self> {
        let rest = |name: &str| Some(naming.in_block(name.strip_prefix(&prefix)?)?.to_owned());
        let mut tensors = BTreeMap::new();
        for tensor in store.select(&|name| rest(name).is_some())? {
            if let Some(twin) = rest(&tensor.name).and_then(|rest| tensors.insert(rest, tensor.clone())) {
                return Err(stray(&twin));
            }
        }
        Ok(Self { path, prefix, naming, tensors, used: BTreeSet::new() })
    }

    fn is_mxfp4(&self, name: &str) -> bool {
        self.naming.is_transposed && self.tensors.contains_key(&format!("{name}{}", MXFP4_PARTS[0]))
    }

    fn find(&self, parameter: Parameter) -> Option<(&'static str, Part)> {
        let is_there = |name: &str| self.tensors.contains_key(name) || self.is_mxfp4(name);
        self.naming.places(parameter).into_iter().find(|(name, _)| is_there(&name.replace(EXPERT, "0")))
    }

    fn missing(&self, names: &[&str]) -> wgsparse_gpu::Error {
        let layer = self.prefix.trim_end_matches('.');
        fault(self.path, format!("the MoE block of `{layer}` has no tensor `…{}`", names.join("` or `…")))
    }

    fn take(&mut self, name: &str) -> Result<Stored> {
        self.used.insert(name.to_owned());
        self.tensors.get(name).cloned().ok_or_else(|| self.missing(&[name]))
    }

    fn parameter(&mut self, parameter: Parameter, shape: &[usize]) -> Result<HostWeights> {
        use Parameter::*;
        let Some((name, part)) = self.find(parameter) else {
            let names: Vec<_> = self.naming.places(parameter).iter().map(|place| place.0).collect();
            return Err(self.missing(&names));
        };
        match parameter {
            Gate | Up | Down | SharedGate | SharedUp | SharedDown => self.matrix(name, part, shape),
            _ if part == Part::Whole => {
                decoded(Stack::one(self.matrices(name, shape, false)?, part).weights(shape)?)
            }
            _ => self.fused_bias(name, part, shape),
        }
    }

    fn matrix(&mut self, name: &str, part: Part, shape: &[usize]) -> Result<HostWeights> {
        let mut stored = shape.to_vec();
        if part != Part::Whole {
            stored[shape.len() - 2] *= 2;
        }
        if !name.contains(EXPERT) {
            return Stack::one(self.matrices(name, &stored, self.naming.is_transposed)?, part).weights(shape);
        }
        let each =
            |expert: usize| self.matrices(&name.replace(EXPERT, &expert.to_string()), &stored[1..], false);
        Stack::of_experts((0..shape[0]).map(each).collect::<Result<_>>()?)?.weights(shape)
    }

    /// Takes `[E, I]` from `[E, 2I]`, as a matrix's rows would be taken if they were one element long.
    fn fused_bias(&mut self, name: &str, part: Part, shape: &[usize]) -> Result<HostWeights> {
        let (experts, width) = (shape[0], shape[1]);
        let tensor = self.take(name)?;
        tensor.require_shape(&[experts, 2 * width])?;
        let Kind::Plain(Element::Float(dtype)) = tensor.entry.kind else {
            return Err(tensor.fault(format!("its type is {}; supported: f32, f16, bf16", tensor.entry.kind)));
        };
        let stack = Stack::one(Matrices::direct(tensor, 2 * width, 1)?, part);
        HostWeights::unread(WeightFormat::Plain, dtype, shape, move |rows, bytes| {
            stack.read(rows.start * width, bytes)
        })
    }

    /// The tensor `name` with its scales. `shape` has its rows last, whether or not it is stored so.
    fn matrices(&mut self, name: &str, shape: &[usize], is_transposed: bool) -> Result<Matrices> {
        let (outer, rows, cols) = split_shape(shape);
        if is_transposed && self.is_mxfp4(name) {
            let [blocks, scales] = MXFP4_PARTS.map(|part| self.take(&format!("{name}{part}")));
            return Matrices::mxfp4(blocks?, scales?, outer, rows, cols);
        }
        let tensor = self.take(name)?;
        if is_transposed {
            return Matrices::transposed(tensor, outer, rows, cols);
        }
        if tensor.entry.kind != Kind::E4m3 {
            // The type goes first: one that is not supported may be packed into another shape.
            let matrices = Matrices::direct(tensor.clone(), rows, cols)?;
            return tensor.require_shape(shape).map(|()| matrices);
        }
        tensor.require_shape(shape)?;
        Matrices::fp8(tensor, self.take(&format!("{name}{FP8_SCALES}")).ok(), outer, rows, cols)
    }
}

/// Routers and biases are plain on the GPU.
fn decoded(weights: HostWeights) -> Result<HostWeights> {
    if !weights.format().is_quantized() {
        return Ok(weights);
    }
    let shape = weights.shape().to_vec();
    HostWeights::unread(WeightFormat::Plain, DType::F32, &shape, move |rows, bytes| {
        weights.values(rows).map(|values| DType::F32.encode(&values, bytes))
    })
}
