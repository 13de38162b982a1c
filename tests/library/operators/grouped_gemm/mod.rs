mod quantized;

use proptest::prelude::*;
use std::ops::Range;
use wgsparse::grouped_gemm::*;
use wgsparse::reference::Sources;
use wgsparse::{Context, DType, HostTensor, Tier};
use wgsparse_gpu::with;
use wgsparse_reference as reference;

use crate::support::{self, Outcome, Run, assert_error, hopper, random};

const GUARDED: Run<Config> = support::guarded::<GroupedGemmKernels>;
const UNGUARDED: Run<Config> = support::unguarded::<GroupedGemmKernels>;

const SCHEDULES: [Schedule; 3] = [Schedule::Padded, Schedule::Nopad, Schedule::Persistent];

/// Every layout, and every schedule of those that have one.
fn kernels() -> Vec<(Layout, Schedule)> {
    let by_rows =
        [Layout::Nt, Layout::Nn].into_iter().flat_map(|layout| SCHEDULES.map(|schedule| (layout, schedule)));
    by_rows.chain([(Layout::Tn, Schedule::Auto), (Layout::Tt, Schedule::Auto)]).collect()
}

fn indices(values: impl Iterator<Item = usize>) -> HostTensor {
    let values: Vec<i32> = values.map(|value| value as i32).collect();
    HostTensor::from_i32(&[values.len()], &values).unwrap()
}

/// Random inputs in which the rows of no group are NaN.
fn inputs(config: &Config, rows: usize, spans: &[Range<usize>]) -> [HostTensor; 2] {
    let [a_shape, b_shape, _] = config.shapes(rows);
    let spoil = |shape: &[usize], seed, grouped_index: fn(usize, usize) -> usize| {
        let source = random(config.dtype, shape, seed);
        let fill = |row: usize, values: &mut [f64]| {
            for (col, value) in values.iter_mut().enumerate() {
                let owned = spans.iter().any(|span| span.contains(&grouped_index(row, col)));
                *value = if owned { source.at(row, col) } else { f64::NAN };
            }
        };
        HostTensor::from_rows(config.dtype, shape, fill).unwrap()
    };
    let b = match config.layout {
        Layout::Nt | Layout::Nn => random(config.dtype, &b_shape, 2),
        Layout::Tn => spoil(&b_shape, 2, |row, _| row),
        Layout::Tt => spoil(&b_shape, 2, |_, col| col),
    };
    [spoil(&a_shape, 1, |row, _| row), b]
}

fn check_inputs(
    run: Run<Config>,
    context: &Context,
    config: &Config,
    [a, b]: [HostTensor; 2],
    spans: &[Range<usize>],
) -> Outcome {
    let offsets = (config.offsets != Offsets::Packed).then(|| indices(spans.iter().map(|span| span.start)));
    let groups = Sources::new()
        .with("sizes", &indices(spans.iter().map(Range::len)))
        .with("offsets", offsets.as_ref());
    run(context, config, &groups.with("a", &a).with("b", &b)).matching([&reference::grouped_gemm::product(
        config,
        &a,
        &b.into(),
        spans,
    )])
}

fn check(
    context: &Context,
    config: &Config,
    rows: usize,
    spans: &[Range<usize>],
    run: Run<Config>,
) -> Outcome {
    check_inputs(run, context, config, inputs(config, rows, spans), spans)
}

/// Groups of these sizes, each after a gap and then aligned.
fn spans_of(groups: &[(usize, usize)], offsets: Offsets) -> Vec<Range<usize>> {
    let mut end = 0;
    let place = |&(gap, size): &(usize, usize)| {
        let start = match offsets {
            Offsets::Packed => end,
            Offsets::Given => end + gap,
            _ => (end + gap).next_multiple_of(SLAB_ROWS),
        };
        end = start + size;
        start..end
    };
    groups.iter().map(place).collect()
}

proptest! {
    #![proptest_config(support::seeded(10))]

    #[test]
    fn ragged_groups_match(
        groups in prop::collection::vec((0..4usize, prop_oneof![Just(0usize), 1..20usize, 20..100usize]), 0..7),
        offsets in prop::sample::select(&[Offsets::Packed, Offsets::Given, Offsets::Aligned][..]),
        (n, k, spare_rows) in (0..70usize, 0..70usize, 0..40usize),
    ) {
        let spans = spans_of(&groups, offsets);
        let rows = spans.last().map_or(0, |span| span.end) + spare_rows;
        // Each kernel keeps one type and tier, so that the cases share their pipelines.
        for (index, (layout, schedule)) in kernels().into_iter().enumerate() {
            let [best, portable] = support::contexts();
            for (context, dtype) in [(best, DType::F16), (portable, [DType::F32, DType::Bf16][index % 2])] {
                let config = with!(Config::new(dtype, rows + 5, spans.len(), n, k), layout, schedule, offsets);
                check(&context, &config, rows, &spans, GUARDED);
            }
        }
    }
}

#[test]
fn many_groups_and_a_group_of_many_bands() {
    let mut groups = vec![(1, 1); 300];
    groups[17].1 = 1100;
    let spans = spans_of(&groups, Offsets::Given);
    for schedule in SCHEDULES {
        let config = with!(Config::new(DType::F16, 1700, 300, 40, 9), schedule, offsets = Offsets::Given);
        let [first, second] = [(); 2].map(|()| check(&support::context(), &config, 1700, &spans, UNGUARDED));
        assert_eq!(first.bits(), second.bits());
    }
}

#[test]
fn tiles_are_listed_whether_groups_or_rows_are_the_more() {
    let context = support::context();
    for (groups, size) in [(9000, 1), (3, 12_000)] {
        let spans: Vec<_> = (0..groups).map(|group| group * size..(group + 1) * size).collect();
        let config = Config::new(DType::F16, groups * size, groups, 3, 2);
        let operands = [0, 1].map(|tensor| random(DType::F16, &config.shapes(groups * size)[tensor], 1));
        check_inputs(UNGUARDED, &context, &config, operands, &spans);
    }
}

#[test]
#[ignore = "needs time"]
fn needs_time_the_tiles_of_real_gpus_shrink_for_small_groups() {
    let spans = spans_of(&[(0, 5), (0, 0), (0, 30), (0, 70), (0, 17)], Offsets::Packed);
    let context = support::as_a_gpu(&support::context());
    let config = Config::new(DType::F16, 32 * 512, 512, 24, 90);
    let spans = [spans, vec![122..122; 507]].concat();
    let plan = GroupedGemm::inspect(&context, &config).unwrap();
    assert!(plan.kernels.iter().any(|kernel| kernel.tile.contains("down to")), "{plan}");
    check(&context, &config, 130, &spans, GUARDED);
}

/// A context whose plans for `config` take the tiling that starts with `name`.
fn with_tiling(context: &Context, config: &Config, name: &str) -> Context {
    let plan = GroupedGemm::inspect(context, config).unwrap();
    let mut named = plan.decisions.iter().flat_map(|decision| {
        decision
            .candidates
            .iter()
            .filter(|tiling| tiling.starts_with(name))
            .map(|tiling| (&decision.class, tiling))
    });
    let (class, tiling) = named.next().unwrap_or_else(|| panic!("no {name} among {:?}", plan.decisions));
    context.with_choice(class, tiling)
}

#[test]
#[ignore = "needs an emulation of NVIDIA's matrix units, which is slow to compile"]
fn needs_emulation_direct_loads_are_right_at_every_height_and_depth() {
    let spans = spans_of(&[(0, 5), (2, 0), (0, 30), (3, 70), (0, 17), (1, 64)], Offsets::Given);
    let context = support::quad_layout_context();
    for (dtype, tiling) in [
        (DType::Bf16, "64x128x64 by 1x4 subgroups direct"),
        (DType::F16, "32x64x128 by 1x4 subgroups direct"),
    ] {
        for k in [1, 64, 75, 128, 331] {
            let config = with!(
                Config::new(dtype, 200, 6, 139, k),
                schedule = Schedule::Nopad,
                offsets = Offsets::Given
            );
            check(&with_tiling(&context, &config, tiling), &config, 200, &spans, GUARDED);
        }
    }
}

#[test]
#[ignore = "needs an emulation of NVIDIA's matrix units, which is slow to compile"]
fn needs_emulation_direct_loads_transpose_the_operands_of_the_gradients() {
    let spans = spans_of(&[(0, 5), (2, 0), (0, 30), (3, 140), (0, 17)], Offsets::Given);
    for (dtype, layout, k) in [(DType::Bf16, Layout::Nn, 1035), (DType::F16, Layout::Tn, 131)] {
        let config = with!(Config::new(dtype, 200, 5, 139, k), layout, offsets = Offsets::Given);
        let context =
            with_tiling(&support::quad_layout_context(), &config, "64x128x64 by 1x4 subgroups direct");
        check(&context, &config, 200, &spans, GUARDED);
    }
}

#[test]
#[ignore = "needs an emulation of NVIDIA's matrix units, which is slow to compile"]
fn needs_emulation_direct_loads_take_weights_from_an_array_of_bindings() {
    let spans = spans_of(&[(0, 5), (0, 70), (0, 0), (0, 20), (0, 40)], Offsets::Packed);
    // An expert takes 43,200 bytes, so two fit a binding.
    let context = support::with_binding_limit(&support::quad_layout_context(), 100_000);
    let config = with!(Config::new(DType::F16, 140, 5, 150, 141), schedule = Schedule::Persistent);
    assert!(context.capabilities().array_bindings > 0);
    let tiling = "64x128x64 by 1x4 subgroups direct";
    check(&with_tiling(&context, &config, tiling), &config, 140, &spans, UNGUARDED);
}

#[test]
fn weights_span_bindings_and_dispatches() {
    let spans = spans_of(
        &[(0, 3), (0, 0), (0, 9), (0, 1), (0, 2), (0, 5), (0, 1), (0, 4), (0, 2), (0, 1), (0, 3)],
        Offsets::Packed,
    );
    // An expert takes 3,840 bytes: two fit a binding, or less than one.
    for (limit, layout, schedule) in [
        (8192, Layout::Nt, Schedule::Persistent),
        (8192, Layout::Tn, Schedule::Auto),
        (3072, Layout::Nn, Schedule::Nopad),
        (3072, Layout::Tt, Schedule::Auto),
    ] {
        let context = support::with_binding_limit(&support::context(), limit)
            .with_capabilities(|c| c.storage_bindings = 8);
        let config = with!(Config::new(DType::F16, 33, spans.len(), 40, 48), layout, schedule);
        check(&context, &config, 33, &spans, UNGUARDED);
    }
}

#[test]
fn garbage_sizes_and_offsets_stay_in_bounds() {
    let context = support::context();
    let garbage = [[i32::MAX, i32::MAX, -5, 70, i32::MIN], [50, 0, i32::MAX, -1, 3], [60; 5], [0; 5]];
    for ((layout, schedule), offsets) in
        kernels().into_iter().flat_map(|kernel| [(kernel, Offsets::Packed), (kernel, Offsets::Given)])
    {
        let config = with!(Config::new(DType::F16, 60, 5, 20, 24), layout, schedule, offsets);
        let [a, b, _] = &config.shapes(60).map(|shape| random(DType::F16, &shape, 1));
        for pair in garbage.windows(2) {
            let [sizes, starts] = &[0, 1].map(|i| HostTensor::from_i32(&[5], &pair[i]).unwrap());
            let groups = Sources::new()
                .with("sizes", sizes)
                .with("offsets", (offsets != Offsets::Packed).then_some(starts));
            let c = GUARDED(&context, &config, &groups.with("a", a).with("b", b)).floats("c");
            assert!(c.iter().all(|value| value.is_finite()), "a guard was read");
        }
    }
}

#[test]
fn a_persistent_workgroup_keeps_within_the_loop_budget() {
    let context = support::context().with_capabilities(|capabilities| capabilities.loop_budget = Some(12));
    let config = with!(Config::new(DType::F16, 40_000, 1, 65, 8), schedule = Schedule::Persistent);
    check(&context, &config, 40_000, std::slice::from_ref(&(0..39_990)), UNGUARDED);
}

#[test]
fn bf16_keeps_its_range() {
    let (large, small) = (2f32.powi(100), 2f32.powi(-90));
    let a = HostTensor::from_f32(DType::Bf16, &[1, 2], &[large, small]).unwrap();
    let b = HostTensor::from_f32(DType::Bf16, &[1, 1, 2], &[small, large]).unwrap();
    let sources = Sources::new().with("a", &a).with("b", &b).with("sizes", &indices([1].into_iter()));
    assert_eq!(
        UNGUARDED(&support::context(), &Config::new(DType::Bf16, 1, 1, 1, 2), &sources).floats("c"),
        [2048.0]
    );
}

#[test]
fn deepseek_v3_plans_in_one_dispatch_with_little_scratch() {
    let context = hopper();
    let config = Config::new(DType::Bf16, 32_768, 256, 4096, 7168);
    assert!(config.shapes(32_768)[1].iter().product::<usize>() > 1 << 32);
    let plan = GroupedGemm::inspect(&context, &config).unwrap();
    assert_eq!((plan.tier, plan.notes.len()), (Tier::Matrix, 0));
    assert!(plan.scratch_bytes < 1 << 20);
}

#[test]
fn mismatched_tensors_are_named() {
    let context = support::context();
    let gemm = GroupedGemm::new(&context, &Config::new(DType::F16, 4, 2, 3, 5)).unwrap();
    let zeros = |dtype, shape: &[usize]| context.zeros(dtype, shape).unwrap();
    let (a, b, c) = (zeros(DType::F16, &[4, 5]), zeros(DType::F16, &[2, 3, 5]), zeros(DType::F16, &[4, 3]));
    let good = Tensors { a: &a, b: &b, sizes: &zeros(DType::I32, &[2]), offsets: None, c: &c };
    assert_error(
        gemm.prepare(&Tensors { a: &zeros(DType::F16, &[5, 5]), ..good }),
        &["`a`", "5 rows", "at most 4"],
    );
    assert_error(
        gemm.prepare(&Tensors { b: &zeros(DType::F32, &[2, 3, 5]), ..good }),
        &["`b`", "f16", "f32"],
    );
    assert_error(gemm.prepare(&Tensors { c: &a, ..good }), &["`c`", "[4, 3]"]);
    assert_error(gemm.prepare(&Tensors { offsets: Some(good.sizes), ..good }), &["`offsets`", "no use"]);
    assert_error(GroupedGemm::new(&context, &Config::new(DType::I32, 4, 2, 3, 5)), &["i32"]);
    assert_error(
        GroupedGemm::new(&context, &Config::new(DType::F16, usize::MAX, usize::MAX, 3, 5)),
        &["too large"],
    );
}
