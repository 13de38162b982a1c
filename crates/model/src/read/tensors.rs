//! A checkpoint's tensors by name and shape, with a record of which were used.

use std::collections::HashSet;
use std::fmt::Display;

use crate::Projection;
use crate::api::moe::{self, Parameters};
use crate::api::{Checkpoint, DType, Error, HostWeights, Result};

/// What one kind of checkpoint calls the tensors. A projection's name is followed by `.weight` and `.bias`.
#[derive(Clone, Copy)]
pub(super) struct Names {
    pub embedding: &'static str,
    pub norm: &'static str,
    pub head: &'static str,
    /// What stands before a layer's number. The names below follow that number and a dot.
    pub layers: &'static str,
    pub attention_norm: &'static str,
    pub qkv: [&'static str; 3],
    pub qk_norms: [&'static str; 2],
    pub sinks: &'static str,
    pub o: &'static str,
    pub ffn_norm: &'static str,
    /// Gate, up and down.
    pub dense: [&'static str; 3],
    /// What the names in a MoE block start with.
    pub moe_blocks: &'static [&'static str],
}

pub(super) struct Reader<'a> {
    pub checkpoint: &'a Checkpoint,
    used: HashSet<String>,
    /// What the names start with that [`Checkpoint::layer`] has answered for.
    moe_blocks: Vec<String>,
}

impl<'a> Reader<'a> {
    pub fn new(checkpoint: &'a Checkpoint) -> Self {
        Self { checkpoint, used: HashSet::new(), moe_blocks: Vec::new() }
    }

    fn fault(&self, name: &str, problem: impl Display) -> Error {
        Error::file(self.checkpoint.path(), format!("the tensor `{}` {problem}", name.escape_debug()))
    }

    pub fn has(&self, name: &str) -> bool {
        self.checkpoint.has_tensor(name)
    }

    fn any_shape(&self, name: &str) -> Result<HostWeights> {
        if self.has(name) { self.checkpoint.tensor(name) } else { Err(self.fault(name, "is missing")) }
    }

    pub fn shape<const N: usize>(&self, name: &str) -> Result<[usize; N]> {
        let weights = self.any_shape(name)?;
        let shape = weights.shape().try_into().ok().filter(|shape: &[usize; N]| !shape.contains(&0));
        shape.ok_or_else(|| {
            self.fault(name, format!("has the shape {:?}; expected {N} sizes above zero", weights.shape()))
        })
    }

    /// A vector is read and decoded at once, since it is plain on the GPU.
    pub fn required(&mut self, name: &str, shape: &[usize]) -> Result<HostWeights> {
        let weights = self.any_shape(name)?;
        if weights.shape() != shape {
            let found = weights.shape();
            return Err(
                self.fault(name, format!("has the shape {found:?}, but the configuration needs {shape:?}"))
            );
        }
        self.used.insert(name.to_owned());
        if shape.len() == 1 { weights.decode(DType::F32).map(HostWeights::from) } else { Ok(weights) }
    }

    /// `is_expected` is what the configuration says of it, if anything. One that is there against that is left unused.
    pub fn optional(
        &mut self,
        name: &str,
        shape: &[usize],
        is_expected: Option<bool>,
    ) -> Result<Option<HostWeights>> {
        is_expected.unwrap_or(self.has(name)).then(|| self.required(name, shape)).transpose()
    }

    pub fn projection(
        &mut self,
        name: &str,
        shape: [usize; 2],
        has_bias: Option<bool>,
    ) -> Result<Projection> {
        let w = self.required(&format!("{name}.weight"), &shape)?;
        Ok(Projection { w, bias: self.optional(&format!("{name}.bias"), &shape[..1], has_bias)? })
    }

    pub fn moe_block(
        &mut self,
        layer: usize,
        prefixes: impl Iterator<Item = String>,
    ) -> Result<(moe::Config, Parameters<HostWeights>)> {
        self.moe_blocks.extend(prefixes);
        self.checkpoint.layer(layer, DType::F32, 1)
    }

    pub fn refuse_unused(&self) -> Result<()> {
        let is_used = |name: &&str| {
            // Old checkpoints store RoPE's frequencies, which transformers computes anew too.
            self.used.contains(*name)
                || self
                    .moe_blocks
                    .iter()
                    .any(|block| name.strip_prefix(block).is_some_and(|rest| !rest.starts_with("norm.")))
                || name.ends_with(".rotary_emb.inv_freq")
        };
        let unused = self.checkpoint.tensor_names().find(|name| !is_used(name));
        unused.map_or(Ok(()), |name| {
            Err(self.fault(name, "has no place in the model that the configuration describes"))
        })
    }
}
