use proptest::prelude::*;
use wgsparse::blocksparse::{Matmul, MatmulConfig, MatmulGradients, MatmulKernels, MatmulTensors, Mode};
use wgsparse::reference::{Sources, WithGradients};
use wgsparse::{DType, HostTensor};
use wgsparse_gpu::with;
use wgsparse_reference::SparseProduct;

use super::*;
use crate::support::{self, Outcome, Run, assert_error, guarded, hopper, random, unguarded};

pub(super) type Both = WithGradients<MatmulKernels>;

pub(super) fn inputs(config: &MatmulConfig) -> [HostTensor; 3] {
    [0, 1, 2].map(|role| random(config.dtype, &config.shapes()[role], role as u32))
}

/// Runs the planned passes on `[a, b, dc]`, and checks them.
pub(super) fn check_by(
    run: Run<MatmulConfig>,
    context: &Context,
    config: &MatmulConfig,
    [a, b, dc]: &[HostTensor; 3],
) -> Outcome {
    let (dc, reference) = (config.backward.then_some(dc), SparseProduct::blocksparse(config, a, b));
    let gradients = Vec::from_iter(dc.into_iter().flat_map(|dc| reference.gradients(["da", "db"], dc)));
    run(context, config, &Sources::new().with("a", a).with("b", b).with("dc", dc))
        .matching([&reference.result("c")])
        .matching(&gradients)
}

/// Gives the bytes of the outputs.
pub(super) fn check_guarded(
    context: &Context,
    config: &MatmulConfig,
    hosts: &[HostTensor; 3],
) -> Vec<Vec<u8>> {
    check_by(guarded::<Both>, context, config, hosts).bits()
}

pub(super) fn check(context: &Context, config: &MatmulConfig) -> Vec<Vec<u8>> {
    check_guarded(context, config, &inputs(config))
}

pub(super) fn with_gradients(dtype: DType, mode: Mode, layout: &Layout, size: usize) -> MatmulConfig {
    with!(MatmulConfig::new(dtype, mode, layout, size), backward = true)
}

#[test]
fn every_mode_and_transpose_has_both_gradients() {
    // A block row and a block column of each head are empty.
    let mask =
        [1, 0, 1, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 0].map(|stored| stored == 1);
    let layout = Layout::from_mask(16, [2, 3, 4], &mask).unwrap();
    for (context, size) in support::contexts().iter().zip([48, 37]) {
        for (&mode, transposes) in Mode::ALL.iter().flat_map(|mode| (0..4).map(move |bits| (mode, bits))) {
            let (trans_a, trans_b) = (transposes & 1 != 0, transposes & 2 != 0);
            check(
                context,
                &with!(with_gradients(DType::F16, mode, &layout, size), batch = 2, trans_a, trans_b),
            );
        }
    }
}

proptest! {
    #![proptest_config(support::seeded(8))]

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
        for context in support::contexts() {
            check(&context, &with!(MatmulConfig::new(dtype, mode, &layout, size), trans_a, trans_b));
        }
    }
}

#[test]
fn every_candidate_gives_the_right_result() {
    let (context, layout) = (support::context(), scattered(16, [1, 5, 9], 40, 2));
    for mode in [Mode::Sdd, Mode::Dds] {
        let config = MatmulConfig::new(DType::F16, mode, &layout, 130);
        for context in each_candidate(&context, &Matmul::inspect(&context, &config).unwrap()) {
            check(&context, &config);
        }
    }
}

#[test]
fn nothing_stored_and_empty_dimensions_give_zeros() {
    let context = support::context();
    let some = scattered(16, [1, 2, 3], 60, 0);
    let layouts =
        [[1, 2, 3], [0, 2, 3], [1, 0, 3], [1, 2, 0]].map(|shape| (scattered(16, shape, 0, 0), 1, 20));
    for (layout, batch, size) in layouts.into_iter().chain([(some.clone(), 0, 20), (some, 1, 0)]) {
        for &mode in Mode::ALL {
            check(&context, &with!(with_gradients(DType::F16, mode, &layout, size), batch));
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
        support::contexts().iter().flat_map(|context| Mode::ALL.iter().map(move |mode| (context, mode)))
    {
        let config = MatmulConfig::new(DType::F16, mode, &layout, 40);
        let [a, b, dc] = inputs(&config);
        let hosts = match mode {
            Mode::Sdd => [spoil(&a, true), spoil(&b, false), dc],
            Mode::Dsd => [a, spoil(&b, true), dc],
            _ => [spoil(&a, false), b, dc],
        };
        assert_eq!(check_guarded(context, &config, &hosts), check(context, &config));
    }
}

#[test]
fn a_long_sum_over_few_blocks_is_split_and_gives_the_same_bits_twice() {
    let config =
        with!(MatmulConfig::new(DType::F16, Mode::Sdd, &Layout::diagonal(16, 3).unwrap(), 3001), batch = 2);
    for context in support::contexts() {
        assert_eq!(Matmul::inspect(&context, &config).unwrap().kernels[1].name, "reduce splits");
        assert_eq!(check(&context, &config), check(&context, &config));
    }
}

#[test]
fn lines_too_long_for_workgroup_memory_are_looked_up_in_place() {
    for (mode, shape) in [(Mode::Dsd, [1, 1, 300]), (Mode::Dds, [1, 300, 1]), (Mode::Dsd, [1, 1, 100])] {
        check(&support::context(), &MatmulConfig::new(DType::F16, mode, &scattered(16, shape, 95, 0), 9));
    }
}

#[test]
fn tensors_may_span_bindings() {
    let context = support::with_binding_limit(&support::context(), 4096);
    let config = with!(with_gradients(DType::F16, Mode::Dsd, &Layout::causal(16, 3).unwrap(), 24), batch = 2);
    assert!(check_by(unguarded::<Both>, &context, &config, &inputs(&config)).spans(&["a", "b", "dc"]));
    let narrow = context.with_capabilities(|capabilities| capabilities.storage_bindings = 7);
    assert_error(Matmul::inspect(&narrow, &config), &["spans 2 bindings"]);
}

#[test]
fn bad_calls_are_named() {
    let (context, layout) = (support::context(), Layout::causal(16, 2).unwrap());
    let config = MatmulConfig::new(DType::F16, Mode::Dsd, &layout, 8);
    let matmul = Matmul::new(&context, &config).unwrap();
    let [a, b, c] = &config.shapes().map(|shape| context.zeros(DType::F16, &shape).unwrap());
    let short = &context.zeros(DType::F16, &[1, 2, 16, 16]).unwrap();
    assert_error(matmul.prepare(&MatmulTensors { a: short, b, c }), &["`a`", "[1, 3, 16, 16]"]);
    assert_error(matmul.prepare(&MatmulTensors { a, b, c: b }), &["`c`", "shares a buffer"]);
    assert_error(matmul.prepare_backward(&MatmulGradients { a, b, dc: c, da: a, db: b }), &["`backward`"]);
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
    let context = hopper();
    for layout in workload_layouts() {
        for &mode in Mode::ALL {
            let config = MatmulConfig::new(DType::F16, mode, &layout, 4096);
            let plan = Matmul::inspect(&context, &config).unwrap();
            assert_eq!(plan.tier, wgsparse_gpu::Tier::Matrix);

            for context in each_candidate(&context, &plan) {
                Matmul::inspect(&context, &config).unwrap();
            }
            Matmul::inspect(&context, &with!(config, dtype = DType::F32)).unwrap();
        }
    }
}

#[test]
fn memory_grows_with_the_stored_blocks() {
    let context = hopper();
    let scratch = |length: usize| {
        let layout = Layout::banded(64, length / 64, 1).unwrap();
        Matmul::inspect(&context, &with_gradients(DType::Bf16, Mode::Sdd, &layout, 64)).unwrap().scratch_bytes
    };
    assert!(scratch(65_536) <= 5 * scratch(16_384) && scratch(65_536) < 1 << 20);
}
