use wgsparse::copy::{Config, CopyKernels};
use wgsparse::reference::Sources;
use wgsparse::{DType, HostTensor};

use crate::support::{self, guarded, unguarded};

#[test]
fn every_bit_arrives_in_every_type_and_across_bindings() {
    for context in support::contexts() {
        for dtype in [DType::F32, DType::F16, DType::Bf16, DType::I32] {
            for shape in [&[][..], &[0, 3], &[3, 0], &[5, 40, 37]] {
                let count = shape.iter().product::<usize>() * dtype.size();
                let bytes: Vec<_> =
                    (0..count as u32).map(|at| wgsparse_gpu::host::random::mix(at) as u8).collect();
                let source = HostTensor::from_bytes(dtype, shape, bytes.clone()).unwrap();
                let (config, sources) = (Config::new(dtype), Sources::new().with("source", &source));
                let split =
                    unguarded::<CopyKernels>(&support::with_binding_limit(&context, 4096), &config, &sources);
                assert_eq!(split.spans(&["source", "destination"]), count > 4096);
                for outcome in [split, guarded::<CopyKernels>(&context, &config, &sources)] {
                    assert_eq!(outcome.host("destination").bytes(), bytes);
                }
            }
        }
    }
}
