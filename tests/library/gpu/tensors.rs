//! Making, filling and wrapping tensors.

use wgsparse::reference::{Allocator, Guards};
use wgsparse::{DType, Error, HostTensor};

use crate::support::{self, assert_error, private_context, random};

#[test]
fn the_gpu_generates_the_same_bits_as_the_host() {
    for context in support::contexts() {
        let context = support::with_binding_limit(&context, 4096);
        for dtype in DType::FLOATS {
            let source = HostTensor::random(dtype, &[5, 40, 37], 9, 0.02).unwrap();
            let tensor = context.upload(&source).unwrap();
            assert!(tensor.bindings().len() > 1);
            assert_eq!(context.download(&tensor).unwrap().bytes(), source.bytes());
        }
    }
}

#[test]
fn stored_tensors_survive_splits_padding_and_gaps() {
    let context = support::context();
    for shape in [&[][..], &[0, 3], &[3, 0], &[1], &[300, 13], &[7, 9, 16]] {
        let source =
            HostTensor::from_bytes(DType::F16, shape, random(DType::F16, shape, 1).bytes().into()).unwrap();
        let guards = Guards::new(&context);
        let split = support::with_binding_limit(&context, 512).zeros(DType::F16, shape).unwrap();
        for tensor in [split, guards.output(DType::F16, shape).unwrap()] {
            context.write(&tensor, &source).unwrap();
            assert_eq!(context.download(&tensor).unwrap().bytes(), source.bytes());
        }
        pollster::block_on(guards.check()).unwrap();
    }
}

#[test]
fn too_little_memory_is_an_error_and_is_given_back() {
    let shared = support::context();
    let context = private_context().with_capabilities(|capabilities| capabilities.memory_bytes = Some(6000));
    let first = context.zeros(DType::F32, &[1000]).unwrap();
    assert_error(context.zeros(DType::F32, &[1000]), &["out of memory", "4000 bytes", "6000"]);
    drop(first);
    context.zeros(DType::F32, &[1000]).unwrap();
    assert!(matches!(shared.zeros(DType::F32, &[1 << 30, 1 << 20]), Err(Error::OutOfMemory(_))));
    assert_error(shared.zeros(DType::F32, &[usize::MAX, 2]), &["too large"]);
}

#[test]
fn a_destroyed_buffer_is_a_validation_error() {
    let context = support::context();
    let [fresh, bound] = [(); 2].map(|()| context.zeros(DType::F32, &[4]).unwrap());
    context.poison(&bound).unwrap();
    for tensor in [fresh, bound] {
        tensor.bindings().for_each(|binding| binding.buffer.destroy());
        assert!(matches!(context.poison(&tensor), Err(Error::Validation(_))));
        assert!(matches!(context.download(&tensor), Err(Error::Validation(_))));
    }
}

#[test]
fn wrapping_checks_offset_pitch_size_and_usage() {
    let context = support::default_limits_context();
    let descriptor = wgpu::BufferDescriptor {
        label: None,
        size: 1024,
        usage: wgpu::BufferUsages::STORAGE,
        mapped_at_creation: false,
    };
    let buffer = context.device().create_buffer(&descriptor);
    let wrap = |offset, pitch| context.wrap(&buffer, offset, pitch, DType::F32, &[10, 5]);
    assert_error(wrap(16, 32), &["offset 16", "256"]);
    assert_error(wrap(0, 20), &["pitch 20"]);
    assert_error(wrap(0, 16), &["pitch 16", "at least 32"]);
    assert_error(wrap(768, 32), &["320 bytes", "1024"]);
    assert_error(context.download(&wrap(0, 32).unwrap()), &["COPY_SRC"]);
}
