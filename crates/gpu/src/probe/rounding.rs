//! Finds out whether the device's own conversion to f16 rounds to nearest even.
//!
//! No API promises that, and rounding with integer steps costs a dozen instructions an element.

use crate::{Call, Context, DType, Error, HostTensor, Planner, Result, Shader};

#[derive(serde::Serialize)]
struct Constants {
    native_rounding: bool,
}

impl Context {
    /// The same device, with its own conversion to f16 if that is exact. There is none to bf16: WGSL lacks it, and
    /// NVIDIA's driver would truncate.
    pub(crate) async fn with_probed_rounding(self) -> Self {
        let values = hard_cases(DType::F16);
        let probe = async {
            let rounded = self.round_on_device(DType::F16, &values, true).await?;
            Ok::<_, Error>(same_values(
                &rounded,
                &HostTensor::from_f32(DType::F16, &[values.len()], &values)?,
            ))
        };
        // Integer steps are right on any device, so a probe that fails costs only speed.
        let is_exact = probe.await.unwrap_or(false);
        self.with_capabilities(|capabilities| capabilities.rounds_f16_natively = is_exact)
    }

    pub(crate) async fn round_on_device(
        &self,
        dtype: DType,
        values: &[f32],
        native: bool,
    ) -> Result<HostTensor> {
        let mut planner = Planner::new(self, dtype);
        let kernel = planner.kernel(
            Shader::new("round", "probe/rounding.wgsl").constants(Constants { native_rounding: native }),
        )?;
        planner.build()?;
        let shape = [values.len()];
        let wide =
            self.upload(&HostTensor::from_bytes(DType::F32, &shape, bytemuck::cast_slice(values).to_vec())?)?;
        let narrow = self.zeros(dtype, &shape)?;
        let mut call = Call::new(self);
        let launch = call.launch(&kernel, values.len().div_ceil(8 * 64));
        launch.bind("wide", &wide).bind("narrow", &narrow).param("count", values.len()).add()?;
        self.submit(|encoder| call.record(encoder))?;
        self.download_async(&narrow).await
    }
}

/// Ties and their neighbours, among subnormal, ordinary and overflowing values of both signs.
pub(crate) fn hard_cases(dtype: DType) -> Vec<f32> {
    let largest = match dtype {
        DType::F16 => half::f16::MAX.to_f64(),
        _ => half::bf16::MAX.to_f64(),
    };
    let mut values = vec![0.0, f32::NAN, f32::from_bits(0x7fff_ffff), f32::INFINITY, f32::MAX];
    for base in [0.0, 1023.0 * dtype.ulp(0.0), 1.0, 1000.0, largest] {
        for steps in [0.5, 1.5, 2.5] {
            let tie = (dtype.round(base) + steps * dtype.ulp(base)) as f32;
            values.extend([tie.next_down(), tie, tie.next_up()]);
        }
    }
    values.iter().flat_map(|&value| [value, -value]).collect()
}

/// Equal bits, or NaN on both sides.
pub(crate) fn same_values(a: &HostTensor, b: &HostTensor) -> bool {
    let same = |(a, b): (f32, f32)| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
    a.to_f32().into_iter().zip(b.to_f32()).all(same)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::random::mix;
    use crate::{Tier, testing};

    #[test]
    fn integer_rounding_is_to_nearest_even() {
        let context = testing::context().with_tier(Tier::Portable).unwrap();
        for dtype in [DType::F16, DType::Bf16] {
            let mut values = hard_cases(dtype);
            // Only results of arithmetic are rounded, and their NaNs are quiet.
            let quiet = |bits: u32| if f32::from_bits(bits).is_nan() { bits | 1 << 22 } else { bits };
            values.extend((0..100_000).map(|i| f32::from_bits(quiet(mix(i)))));
            let rounded = pollster::block_on(context.round_on_device(dtype, &values, false)).unwrap();
            assert!(same_values(&rounded, &HostTensor::from_f32(dtype, &[values.len()], &values).unwrap()));
        }
    }
}
