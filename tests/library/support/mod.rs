//! What the tests share: devices, checked calls and assertions.

pub mod attention;
mod devices;
mod emulation;
mod outcome;
mod vendors;

pub use devices::*;
pub use outcome::{Outcome, Run, guarded, unguarded};
pub use vendors::{Vendor, hopper, without_a_driver};

use proptest::test_runner::{Config, RngSeed};
use wgsparse::{Context, DType, HostTensor, Result, Tensor};
use wgsparse_reference::Expected;

/// Property tests draw the same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0x5eed),
        failure_persistence: None,
        max_shrink_iters: 32,
        ..Config::default()
    }
}

/// Standard normal values.
pub fn random(dtype: DType, shape: &[usize], seed: u32) -> HostTensor {
    HostTensor::random(dtype, shape, seed, 1.0).unwrap()
}

/// An f32 tensor of these values.
pub fn upload(context: &Context, shape: &[usize], values: &[f32]) -> Tensor {
    context.upload(&HostTensor::from_f32(DType::F32, shape, values).unwrap()).unwrap()
}

/// Submits what cannot fail to be recorded.
pub fn submit(context: &Context, record: impl FnOnce(&mut wgpu::CommandEncoder)) {
    let infallibly = |encoder: &mut _| {
        record(encoder);
        Ok(())
    };
    context.submit(infallibly).unwrap();
}

/// Fails unless `tensor` is within the bounds of `expected`.
#[track_caller]
pub fn assert_matches(context: &Context, tensor: &Tensor, expected: &Expected) {
    if let Err(failure) = pollster::block_on(expected.verify_on(context, tensor)) {
        panic!("{context:?}: {failure:?}");
    }
}

/// Fails unless ‖found − expected‖ / ‖expected‖ is within `bound`.
#[track_caller]
pub fn assert_close(found: &[f64], expected: &[f64], bound: f64) {
    assert_eq!(found.len(), expected.len());
    let squared_error: f64 =
        found.iter().zip(expected).map(|(found, expected)| (found - expected).powi(2)).sum();
    let error = (squared_error / expected.iter().map(|value| value * value).sum::<f64>()).sqrt();
    assert!(error <= bound, "the relative error is {error:.2e}, above {bound:.1e}");
}

/// Fails unless `result` is an error whose message has each of `parts`.
#[track_caller]
pub fn assert_error<T>(result: Result<T>, parts: &[&str]) {
    let message = result.err().expect("an error").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

/// A tensor like `tensor`, from each element's row and value.
pub fn mapped(tensor: &HostTensor, change: impl Fn(usize, f64) -> f64) -> HostTensor {
    let values = tensor.to_f64().into_iter().enumerate();
    let values: Vec<_> = values.map(|(index, value)| change(index / tensor.cols(), value)).collect();
    HostTensor::from_f64(tensor.dtype(), tensor.shape(), &values).unwrap()
}

pub fn filled(dtype: DType, shape: &[usize], value: f32) -> HostTensor {
    HostTensor::from_f32(dtype, shape, &vec![value; shape.iter().product()]).unwrap()
}
