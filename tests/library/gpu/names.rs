//! Calls by names, shared operators, and the data that errors carry.

use wgsparse::error::{Limit, Memory, Obstacle, Shortage, TensorFault};
use wgsparse::sigma_schedule::{self, SigmaKernels};
use wgsparse::{DType, Error, Named, Op, Result, Tier, csr, dense, moe};
use wgsparse_gpu::with;

use crate::support::{self, assert_error, upload};

#[track_caller]
fn assert_fault<T>(result: Result<T>, tensor: &str, expected: TensorFault) {
    let Err(Error::InvalidTensor { name, fault, .. }) = result else { panic!("`{tensor}` {expected}") };
    assert_eq!((name.as_str(), fault), (tensor, expected));
}

#[test]
fn a_call_takes_exactly_the_tensors_of_its_signature() {
    let context = support::context();
    let dense = dense::Dense::new(&context, &dense::Config::new(DType::F32, 1, 1, 2)).unwrap();
    let [a, b, c] = &[[1, 2], [2, 1], [1, 1]].map(|shape| context.zeros(DType::F32, &shape).unwrap());
    let half = &context.zeros(DType::F16, &[1, 1]).unwrap();
    let inputs = Named::new().with("a", a).with("b", b);
    let right = || inputs.clone().with("c", c);
    dense.prepare_named(&right()).unwrap();

    assert_fault(dense.prepare_named(&inputs), "c", TensorFault::Missing);
    assert_fault(dense.prepare_named(&right().with_shape("c", &[1, 1])), "c", TensorFault::Missing);
    assert_fault(dense.prepare_named(&right().with("bias", half)), "bias", TensorFault::Unused);
    let wrong_type = TensorFault::Type { expected: DType::F32, found: DType::F16 };
    assert_fault(dense.prepare_named(&right().with("c", half)), "c", wrong_type);
    assert_error(dense.prepare_named(&right().with_number("alpha", 2.0)), &["`alpha`", "no use"]);
}

#[test]
fn a_signature_needs_only_shapes_and_refuses_those_that_overflow() {
    let config = dense::Config::new(DType::Bf16, 8, 3, 2);
    let of_a =
        |a| dense::Dense::signature(&config, &Named::new().with_shape("a", a).with_shape("b", &[2, 3]));
    let specs = of_a(&[5, 2]).unwrap();
    let outputs: Vec<_> = specs.iter().filter(|spec| spec.is_output).collect();
    assert!(matches!(outputs[..], [c] if c.name == "c" && c.shape == [5, 3] && c.dtype == DType::Bf16));
    assert_error(of_a(&[usize::MAX, 2]), &["too large"]);
}

#[test]
fn numbers_are_named_too() {
    let context = support::context();
    let schedule = Op::<SigmaKernels>::new(&context, &sigma_schedule::Config::new(3)).unwrap();
    let [sigmas, timesteps] = &[3, 2].map(|length| context.zeros(DType::F32, &[length]).unwrap());
    let evals = &context.zeros(DType::I32, &[1]).unwrap();
    let named =
        Named::new().with("sigmas", sigmas).with("timesteps", timesteps).with("num_model_evals", evals);
    let named = named.with_number("steps", 3.0);
    assert_error(schedule.prepare_named(&named), &["the number `shift`"]);

    let named = named.with_number("shift", 3.0);
    context.submit(|encoder| schedule.record_named(encoder, &named)).unwrap();
    assert_eq!(context.download(sigmas).unwrap().to_f32(), [1.0, 0.75, 0.0]);
    assert_error(schedule.prepare_named(&named.with_number("steps", 2.5)), &["whole number", "2.5"]);
}

#[test]
fn the_backward_call_takes_names_if_it_was_planned() {
    let context = support::context();
    let config = csr::SpmmConfig::new(DType::F32, &csr::Pattern::new(2, &[0, 1], &[1]).unwrap(), 1);
    let values = &upload(&context, &[1, 1], &[2.0]);
    let b = &upload(&context, &[1, 2, 1], &[3.0, 5.0]);
    let dc = &upload(&context, &[1, 1, 1], &[7.0]);
    let [dvalues, db] = &[values, b].map(|like| context.zeros(DType::F32, like.shape()).unwrap());
    let inputs = Named::new().with("values", values).with("b", b).with("dc", dc);
    let named = inputs.with("dvalues", dvalues).with("db", db);
    assert_error(csr::Spmm::new(&context, &config).unwrap().prepare_backward_named(&named), &["`backward`"]);

    let spmm = csr::Spmm::new(&context, &with!(config, backward = true)).unwrap();
    context.submit(|encoder| spmm.record_backward_named(encoder, &named)).unwrap();
    assert_eq!(context.download(dvalues).unwrap().to_f32(), [35.0]);
    assert_eq!(context.download(db).unwrap().to_f32(), [0.0, 14.0]);
}

#[test]
fn equal_configurations_share_scratch_memory_while_one_is_in_use() {
    let context = support::private_context();
    let layer = |tokens| moe::Moe::new(&context, &moe::Config::new(DType::F32, tokens, 8, 16, 16)).unwrap();
    let first = layer(4);
    let one_layer = context.allocated_bytes();
    assert!(one_layer > 0);
    let second = layer(4);
    assert_eq!(context.allocated_bytes(), one_layer);
    let other = layer(3);
    assert!(context.allocated_bytes() > one_layer);
    drop((first, other));
    assert_eq!(context.allocated_bytes(), one_layer);
    drop(second);
    assert_eq!(context.allocated_bytes(), 0);
}

#[test]
fn errors_carry_their_figures() {
    let small = support::private_context().with_capabilities(|all| all.memory_bytes = Some(6000));
    let Err(Error::OutOfMemory(error)) = small.zeros(DType::F32, &[2000]) else { panic!("it fits") };
    assert_eq!(error.cause, Shortage { memory: Memory::Gpu, needed: Some(8000), available: Some(6000) });

    let obstacle = |error| match error {
        Error::Unsupported(error) => error.cause,
        other => panic!("{other}"),
    };
    let portable = support::default_limits_context();
    let lacks_tier = portable.with_tier(Tier::Matrix).unwrap_err();
    assert_eq!(obstacle(lacks_tier), Obstacle::Tier { best: Tier::Portable });
    let long_row = support::with_binding_limit(&portable, 512).zeros(DType::F32, &[2, 256]).unwrap_err();
    assert_eq!(
        obstacle(long_row),
        Obstacle::Limit { limit: Limit::BindingBytes, needed: 1024, allowed: 512 }
    );
}
