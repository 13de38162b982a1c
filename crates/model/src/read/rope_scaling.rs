//! The ways in which models stretch RoPE to a longer context.

use std::f64::consts::TAU;

/// Each frequency moves from its own value to that over `factor`, by its `share` from 0 to 1.
fn interpolate(frequencies: &mut [f64], factor: f64, share: impl Fn(usize, f64) -> f64) {
    for (pair, frequency) in frequencies.iter_mut().enumerate() {
        let share = share(pair, *frequency).clamp(0.0, 1.0);
        *frequency *= 1.0 - share + share / factor;
    }
}

pub(super) fn linear(frequencies: &mut [f64], factor: f64) {
    interpolate(frequencies, factor, |_, _| 1.0);
}

/// Llama 3 slows the pairs that make under `low` turns in the original context, and keeps those that make over `high`.
pub(super) fn llama3(frequencies: &mut [f64], factor: f64, original: f64, [low, high]: [f64; 2]) {
    interpolate(frequencies, factor, |_, frequency| (high - original * frequency / TAU) / (high - low));
}

/// YaRN does the same, with a ramp that is straight in the pair's number.
pub(super) struct Yarn {
    pub factor: f64,
    pub original: f64,
    /// The turns in the original context at the ramp's start and at its end.
    pub betas: [f64; 2],
    /// Whether the ramp is widened to whole pairs.
    pub truncates: bool,
}

impl Yarn {
    pub const USUAL_BETAS: [f64; 2] = [32.0, 1.0];

    pub fn apply(&self, frequencies: &mut [f64], base: f64) {
        let d = 2.0 * frequencies.len() as f64;
        let [start, end] =
            self.betas.map(|turns| d * (self.original / (turns * TAU)).ln() / (2.0 * base.ln()));
        let [start, end] = if self.truncates { [start.floor(), end.ceil()] } else { [start, end] };
        let (start, end) = (start.max(0.0), end.min(d - 1.0));
        let length = if start == end { 0.001 } else { end - start };
        interpolate(frequencies, self.factor, |pair, _| (pair as f64 - start) / length);
    }

    /// The factor on the rotated queries and keys, where `strength` is usually 1.
    pub fn magnitude(&self, strength: f64) -> f64 {
        1.0 + 0.1 * strength * self.factor.max(1.0).ln()
    }
}
