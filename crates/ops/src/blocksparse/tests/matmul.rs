use proptest::prelude::*;

use super::*;
use crate::blocksparse::{Matmul, MatmulConfig, MatmulGradients, MatmulTensors, Mode};
use wgsparse_gpu::{DType, HostTensor, Tensor};
use wgsparse_reference::SparseProduct;
use wgsparse_testing as testing;
use wgsparse_testing::{Guards, assert_error, assert_matches, random};

pub(super) fn inputs(config: &MatmulConfig) -> [HostTensor; 3] {
    [0, 1, 2].map(|role| random(config.dtype, &config.shapes()[role], role as u32))
}

/// Runs the planned passes on `[a, b, dc]` into `[da, db, c]`, and checks them. Gives the bytes of c.
pub(super) fn check_on(
    context: &Context,
    config: &MatmulConfig,
    hosts: &[HostTensor; 3],
    [a, b, dc]: &[Tensor; 3],
    [da, db, c]: &[Tensor; 3],
) -> Vec<u8> {
    let matmul = Matmul::new(context, config).unwrap();
    let reference = SparseProduct::blocksparse(config, &hosts[0], &hosts[1]);
    context.submit(|encoder| matmul.record(encoder, &MatmulTensors { a, b, c })).unwrap();
    assert_matches(context, c, &reference.result("c"));
    if config.backward {
        context
            .submit(|encoder| matmul.record_backward(encoder, &MatmulGradients { a, b, dc, da, db }))
            .unwrap();
        let expected = reference.gradients(["da", "db"], &hosts[2]);
        assert_matches(context, da, &expected[0]);
        assert_matches(context, db, &expected[1]);
    }
    context.download(c).unwrap().bytes().into()
}

pub(super) fn check_guarded(context: &Context, config: &MatmulConfig, hosts: &[HostTensor; 3]) -> Vec<u8> {
    let mut guards = Guards::new(context);
    let inputs = hosts.each_ref().map(|host| guards.input(host));
    let outputs = config.shapes().map(|shape| guards.output(config.dtype, &shape));
    let bytes = check_on(context, config, hosts, &inputs, &outputs);
    guards.assert_intact();
    bytes
}

pub(super) fn check(context: &Context, config: &MatmulConfig) -> Vec<u8> {
    check_guarded(context, config, &inputs(config))
}

pub(super) fn with_gradients(dtype: DType, mode: Mode, layout: &Layout, size: usize) -> MatmulConfig {
    MatmulConfig { backward: true, ..MatmulConfig::new(dtype, mode, layout, size) }
}

#[test]
fn every_mode_and_transpose_has_both_gradients() {
    // A block row and a block column of each head are empty.
    let mask =
        [1, 0, 1, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 0].map(|stored| stored == 1);
    let layout = Layout::from_mask(16, [2, 3, 4], &mask).unwrap();
    for (context, size) in testing::contexts().iter().zip([48, 37]) {
        for (&mode, transposes) in Mode::ALL.iter().flat_map(|mode| (0..4).map(move |bits| (mode, bits))) {
            let (trans_a, trans_b) = (transposes & 1 != 0, transposes & 2 != 0);
            check(
                context,
                &MatmulConfig {
                    batch: 2,
                    trans_a,
                    trans_b,
                    ..with_gradients(DType::F16, mode, &layout, size)
                },
            );
        }
    }
}

proptest! {
    #![proptest_config(testing::seeded(8))]

    #[test]
    fn ragged_products_match_the_reference(
        block in prop::sample::select(&[16usize, 32, 64, 128][..]),
        shape in [1..3usize, 1..4usize, 1..4usize],
        percent in 20..100u32,
        mode in prop::sample::select(Mode::ALL),
        (trans_a, trans_b) in any::<(bool, bool)>(),
        size in 1..90usize,
        dtype in prop::sample::select(&DType::FLOATS[..]),
    ) {
        let layout = scattered(block, shape, percent, size as u32);
        for context in testing::contexts() {
            check(&context, &MatmulConfig { trans_a, trans_b, ..MatmulConfig::new(dtype, mode, &layout, size) });
        }
    }
}

#[test]
fn every_candidate_gives_the_right_result() {
    let (context, layout) = (testing::context(), scattered(16, [1, 5, 9], 40, 2));
    for mode in [Mode::Sdd, Mode::Dds] {
        let config = MatmulConfig::new(DType::F16, mode, &layout, 130);
        for context in each_candidate(&context, &Matmul::inspect(&context, &config).unwrap()) {
            check(&context, &config);
        }
    }
}

#[test]
fn nothing_stored_and_empty_dimensions_give_zeros() {
    let context = testing::context();
    let some = scattered(16, [1, 2, 3], 60, 0);
    let layouts =
        [[1, 2, 3], [0, 2, 3], [1, 0, 3], [1, 2, 0]].map(|shape| (scattered(16, shape, 0, 0), 1, 20));
    for (layout, batch, size) in layouts.into_iter().chain([(some.clone(), 0, 20), (some, 1, 0)]) {
        for &mode in Mode::ALL {
            check(&context, &MatmulConfig { batch, ..with_gradients(DType::F16, mode, &layout, size) });
        }
    }
}

#[test]
fn nan_in_strips_that_the_layout_does_not_meet_reaches_no_result() {
    let layout =
        Layout::from_mask(16, [1, 3, 3], &[true, false, true, false, false, false, false, false, true])
            .unwrap();
    let spoil = |tensor: &HostTensor, by_rows: bool| {
        let fill = |row: usize, values: &mut [f64]| {
            tensor.read(row, 0, values);
            let spoilt = |col: &usize| (if by_rows { row } else { *col }) / 16 == 1;
            (0..values.len()).filter(spoilt).for_each(|col| values[col] = f64::NAN);
        };
        HostTensor::from_rows(tensor.dtype(), tensor.shape(), fill).unwrap()
    };
    for (context, &mode) in
        testing::contexts().iter().flat_map(|context| Mode::ALL.iter().map(move |mode| (context, mode)))
    {
        let config = MatmulConfig::new(DType::F16, mode, &layout, 40);
        let [a, b, dc] = inputs(&config);
        let hosts = match mode {
            Mode::Sdd => [spoil(&a, true), spoil(&b, false), dc],
            Mode::Dsd => [a, spoil(&b, true), dc],
            Mode::Dds => [spoil(&a, false), b, dc],
        };
        assert_eq!(check_guarded(context, &config, &hosts), check(context, &config));
    }
}

#[test]
fn a_long_sum_over_few_blocks_is_split_and_gives_the_same_bits_twice() {
    let config = MatmulConfig {
        batch: 2,
        ..MatmulConfig::new(DType::F16, Mode::Sdd, &Layout::diagonal(16, 3).unwrap(), 3001)
    };
    for context in testing::contexts() {
        assert_eq!(Matmul::inspect(&context, &config).unwrap().kernels[1].name, "join slices");
        assert_eq!(check(&context, &config), check(&context, &config));
    }
}

#[test]
fn lines_too_long_for_workgroup_memory_are_looked_up_in_place() {
    for (mode, shape) in [(Mode::Dsd, [1, 1, 300]), (Mode::Dds, [1, 300, 1]), (Mode::Dsd, [1, 1, 100])] {
        check(&testing::context(), &MatmulConfig::new(DType::F16, mode, &scattered(16, shape, 95, 0), 9));
    }
}

#[test]
fn tensors_may_span_bindings() {
    let context = testing::with_binding_limit(&testing::context(), 4096);
    let config = MatmulConfig {
        batch: 2,
        ..with_gradients(DType::F16, Mode::Dsd, &Layout::causal(16, 3).unwrap(), 24)
    };
    let hosts = inputs(&config);
    let inputs = hosts.each_ref().map(|host| context.upload(host).unwrap());
    assert!(inputs.iter().all(|tensor| tensor.bindings().len() > 1));
    check_on(
        &context,
        &config,
        &hosts,
        &inputs,
        &config.shapes().map(|shape| context.zeros(config.dtype, &shape).unwrap()),
    );
    let narrow = context.with_capabilities(|capabilities| capabilities.storage_bindings = 7);
    assert_error(Matmul::inspect(&narrow, &config), &["spans 2 bindings"]);
}

#[test]
fn bad_calls_are_named() {
    let (context, layout) = (testing::context(), Layout::causal(16, 2).unwrap());
    let config = MatmulConfig::new(DType::F16, Mode::Dsd, &layout, 8);
    let matmul = Matmul::new(&context, &config).unwrap();
    let [a, b, c] = &config.shapes().map(|shape| context.zeros(DType::F16, &shape).unwrap());
    let short = &context.zeros(DType::F16, &[1, 2, 16, 16]).unwrap();
    assert_error(matmul.call(&MatmulTensors { a: short, b, c }), &["`a`", "[1, 3, 16, 16]"]);
    assert_error(matmul.call(&MatmulTensors { a, b, c: b }), &["`c`", "shares a buffer"]);
    assert_error(matmul.call_backward(&MatmulGradients { a, b, dc: c, da: a, db: b }), &["`backward`"]);
    for &mode in Mode::ALL {
        assert!(
            Matmul::inspect(&context, &MatmulConfig::new(DType::F16, mode, &layout, usize::MAX)).is_err()
        );
    }
    let impatient = context.with_capabilities(|capabilities| capabilities.loop_budget = Some(50));
    let long_row = MatmulConfig::new(DType::F16, Mode::Dsd, &scattered(16, [1, 1, 300], 100, 0), 8);
    assert_error(Matmul::inspect(&impatient, &long_row), &["4800 terms", "loop"]);
}

#[test]
fn every_candidate_for_hopper_assembles() {
    let context = testing::hopper_planning_context();
    for layout in workload_layouts() {
        for &mode in Mode::ALL {
            let config = MatmulConfig::new(DType::F16, mode, &layout, 4096);
            let plan = Matmul::inspect(&context, &config).unwrap();
            assert_eq!(plan.tier, wgsparse_gpu::Tier::Matrix);

            for context in each_candidate(&context, &plan) {
                Matmul::inspect(&context, &config).unwrap();
            }
            Matmul::inspect(&context, &MatmulConfig { dtype: DType::F32, ..config }).unwrap();
        }
    }
}

#[test]
fn memory_grows_with_the_stored_blocks() {
    let context = testing::hopper_planning_context();
    let scratch = |length: usize| {
        let layout = Layout::banded(64, length / 64, 1).unwrap();
        Matmul::inspect(&context, &with_gradients(DType::Bf16, Mode::Sdd, &layout, 64)).unwrap().scratch_bytes
    };
    assert!(scratch(65_536) <= 5 * scratch(16_384) && scratch(65_536) < 1 << 20);
}
