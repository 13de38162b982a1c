//! The host's side of `shaders/rope/elements.wgsl`, for each kernel that includes it.

use serde::Serialize;
use std::f64::consts::TAU;
use wgsparse_gpu::{HostTensor, Planner, Result, Scratch, Shader};

use super::{Config, NormOver, Pairs};

/// Its constants.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Rotation {
    heads: usize,
    key_heads: usize,
    head_size: usize,
    pairs_halves: bool,
    norm: Option<NormOver>,
    clips: bool,
}

impl Rotation {
    pub fn of(config @ &Config { heads, key_heads, pairs, norm, clip, .. }: &Config) -> Self {
        let (head_size, norm) = (config.head_size(), norm.map(|(over, _)| over));
        Self {
            heads,
            key_heads,
            head_size,
            pairs_halves: pairs == Pairs::Halves,
            norm,
            clips: clip.is_some(),
        }
    }
}

impl Config {
    pub(crate) fn with_params(&self, shader: Shader) -> Shader {
        shader
            .param("epsilon", self.norm.map_or(0.0, |(_, epsilon)| epsilon))
            .param("magnitude", self.magnitude)
            .param("clip", self.clip.unwrap_or_default())
    }

    /// The table of `shaders/rope/angles.wgsl`.
    pub(crate) fn plan_rates(&self, planner: &mut Planner) -> Result<Scratch> {
        let (d, pairs) = (self.head_size(), self.frequencies.len());
        let phase = |element: usize| {
            let (pair, is_first) = match self.pairs {
                Pairs::Halves => (element % pairs, element < pairs),
                Pairs::Neighbours => (element / 2, element.is_multiple_of(2)),
            };
            let turns = self.frequencies[pair] / if is_first { -TAU } else { TAU };
            turns.rem_euclid(1.0) * 2f64.powi(32)
        };
        let wholes = (0..d).map(|element| phase(element) as u64 as u32);
        let fractions = (0..d).map(|element| (phase(element).fract() as f32).to_bits());
        let words: Vec<_> = wholes.chain(fractions).map(u32::cast_signed).collect();
        planner.constant("rates", HostTensor::from_i32(&[2, d], &words)?)
    }
}
