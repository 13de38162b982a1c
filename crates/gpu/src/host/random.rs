//! The counter-based generator. `shaders/lib/random.wgsl` gives the same bits on the GPU.

/// A bijective 32-bit hash (the `lowbias32` constants, which are in the public domain).
pub fn mix(mut x: u32) -> u32 {
    x = (x ^ (x >> 16)).wrapping_mul(0x7feb_352d);
    x = (x ^ (x >> 15)).wrapping_mul(0x846c_a68b);
    x ^ (x >> 16)
}

/// 32 uniform bits for one position of a matrix.
pub fn bits(seed: u32, row: u32, col: u32) -> u32 {
    mix(mix(mix(seed) ^ row).wrapping_add(col.wrapping_mul(0x9e37_79b9)))
}

/// The mean of a value's integer steps.
const MIDDLE: i32 = 0x10_8000;

/// Normal values: a count of 32 coin flips, smoothed by a uniform fraction.
///
/// That takes only integer steps and one multiplication, which every device rounds alike.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Normal {
    pub seed: u32,
    /// What one integer step is worth.
    pub unit: f32,
    /// The steps that give zero.
    pub origin: i32,
}

impl Normal {
    fn steps_per_deviation() -> f32 {
        65536.0 * (8.0f32 + 1.0 / 12.0).sqrt()
    }

    /// Of mean zero.
    pub fn new(seed: u32, deviation: f32) -> Self {
        Self { seed, unit: deviation / Self::steps_per_deviation(), origin: MIDDLE }
    }

    /// Up to 64 deviations, the steps stay exact in f32.
    pub fn with_mean(self, deviations: u8) -> Self {
        Self { origin: MIDDLE - i32::from(deviations) * Self::steps_per_deviation() as i32, ..self }
    }

    pub fn at(self, row: u32, col: u32) -> f32 {
        let flips = bits(self.seed, row, col);
        let steps = (flips.count_ones() << 16) + (flips.wrapping_mul(0x2c1b_3c6d) >> 16);
        (steps as i32 - self.origin) as f32 * self.unit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moments_are_those_of_a_normal_distribution() {
        let normal = Normal::new(7, 2.0);
        let values = (0..500).flat_map(|row| (0..500).map(move |col| normal.at(row, col)));
        let moment = |power| values.clone().map(|v| f64::from(v).powi(power)).sum::<f64>() / 25e4;
        assert!(moment(1).abs() < 0.02);
        assert!((moment(2) - 4.0).abs() < 0.05);
        assert!((moment(4) / 16.0 - 3.0).abs() < 0.15);
    }
}
