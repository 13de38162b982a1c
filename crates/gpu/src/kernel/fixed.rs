//! Compiles a kernel's sizes into it, so that it reads no uniform buffer.
//!
//! With a cold cache that read costs a small kernel about a tenth of its time. It is done only where the sizes are
//! powers of two, so that a program with ever new shapes does not keep compiling.

use serde_json::json;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::kernel::program::Program;
use crate::{Context, DType, Error, Result, Shader, Tensor};

/// A member of a shader's `params`.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    /// A `u32`.
    Count(usize),
    /// An `f32`.
    Float(f32),
}

impl From<usize> for Number {
    fn from(count: usize) -> Self {
        Self::Count(count)
    }
}

impl From<f32> for Number {
    fn from(value: f32) -> Self {
        Self::Float(value)
    }
}

impl Number {
    /// Whether it is zero or a power of two, of either sign.
    fn is_round(self) -> bool {
        match self {
            Self::Count(count) => count.count_ones() <= 1,
            Self::Float(value) => value.to_bits().trailing_zeros() >= f32::MANTISSA_DIGITS - 1,
        }
    }

    pub(crate) fn literal(self) -> String {
        match self {
            Self::Count(count) => format!("{count}u"),
            Self::Float(value) => format!("{value:e}f"),
        }
    }
}

/// What a kernel with fixed sizes takes for granted, and the kernel for calls that are otherwise.
pub(crate) struct Fixed {
    /// In bytes, of tensors that start their binding.
    pitches: BTreeMap<&'static str, usize>,
    pub general: Arc<Program>,
}

impl Fixed {
    /// The program with `shader`'s sizes fixed, or `None` if it is to stay `general`.
    pub fn plan(
        context: &Context,
        shader: &Shader,
        dtype: DType,
        general: &Arc<Program>,
    ) -> Result<Option<(Arc<Program>, Self)>> {
        let is_round = shader.params.iter().all(|(_, number)| number.is_round())
            && shader.widths.iter().all(|(_, cols)| cols.is_power_of_two());
        // Compilation is most of a software driver's time.
        let is_wanted = is_round && !shader.widths.is_empty() && !context.capabilities().software;
        if !is_wanted || general.slots.iter().any(|slot| slot.pieces > 1) {
            return Ok(None);
        }
        let literal = |(name, _): &(String, usize)| {
            let given = shader.params.iter().rfind(|(known, _)| known == name);
            let missing = || Error::Validation(format!("{} was planned without `{name}`", shader.path));
            given.map(|(_, number)| number.literal()).ok_or_else(missing)
        };
        let params = general.params.iter().map(literal).collect::<Result<Vec<_>>>()?;
        let pitch = |&(name, cols): &(&'static str, usize)| (name, Tensor::least_row_pitch(dtype, cols));
        let pitches: BTreeMap<_, _> = shader.widths.iter().map(pitch).collect();
        let mut shader = shader.clone();
        shader.constants.add(json!({ "fixed": { "params": params, "pitches": pitches } }));
        Ok(Some((Program::cached(context, &shader)?, Self { pitches, general: Arc::clone(general) })))
    }

    pub fn admits(&self, name: &str, tensor: &Tensor) -> bool {
        self.pitches.get(name).is_none_or(|&pitch| tensor.starts_binding() && tensor.row_pitch() == pitch)
    }
}
