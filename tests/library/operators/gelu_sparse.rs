use proptest::prelude::*;
use proptest::sample::select;
use wgsparse::gelu_sparse::{Approximate, Config, GeluSparse, GeluSparseKernels, Tensors};
use wgsparse::reference::Sources;
use wgsparse::{Context, DType, HostTensor, Tier};
use wgsparse_bench::suites::UnfusedGelu;
use wgsparse_gpu::with;
use wgsparse_reference::gelu_sparse::expected;

use crate::support::{self, Outcome, Run, assert_error, contexts, guarded, hopper, random, unguarded};

fn config_for(x: &HostTensor) -> Config {
    Config::new(x.dtype(), x.rows(), x.cols() / 2)
}

#[track_caller]
fn check(run: Run<Config>, context: &Context, x: &HostTensor, config: &Config) -> Outcome {
    run(context, config, &Sources::new().with("x", x)).matching([&expected(x, config).unwrap()])
}

#[track_caller]
fn fused(context: &Context, x: &HostTensor, config: &Config) -> HostTensor {
    check(unguarded::<GeluSparseKernels>, context, x, config).host("y")
}

#[track_caller]
fn unfused(context: &Context, x: &HostTensor, config: &Config) -> HostTensor {
    check(unguarded::<UnfusedGelu>, context, x, config).host("y")
}

/// Normal values, with each gate element changed by `change(row, col, value)`.
fn with_gates(
    dtype: DType,
    rows: usize,
    d: usize,
    change: impl Fn(usize, usize, f64) -> f64 + Sync,
) -> HostTensor {
    let normal = random(dtype, &[rows, 2 * d], 5);
    let fill = |row, values: &mut [f64]| {
        normal.read(row, 0, values);
        (0..d).for_each(|col| values[col] = change(row, col, values[col]));
    };
    HostTensor::from_rows(dtype, &[rows, 2 * d], fill).unwrap()
}

proptest! {
    #![proptest_config(support::seeded(8))]

    #[test]
    fn ragged_sizes_match_the_reference_within_their_guards(
        context in select(contexts().to_vec()),
        dtype in select(&DType::FLOATS[..]),
        rows in prop_oneof![1..9usize, 9..200usize],
        d in prop_oneof![1..70usize, 70..5000usize],
        approximate in select(Approximate::ALL),
        std_multiplier in -1.0..2.0f32,
    ) {
        let x = random(dtype, &[rows, 2 * d], d as u32);
        let config = with!(config_for(&x), approximate, std_multiplier);
        check(guarded::<GeluSparseKernels>, &context, &x, &config);
        prop_assert!(fused(&context, &x, &config).bytes() == fused(&context, &x, &config).bytes());
        check(guarded::<UnfusedGelu>, &context, &x, &config);
    }
}

#[test]
fn u_may_start_anywhere_in_a_chunk() {
    for (dtype, widths) in [(DType::Bf16, 1..9), (DType::F32, 5..8)] {
        for d in widths {
            let x = random(dtype, &[2, 2, 2 * d], 1);
            let config = with!(config_for(&x), std_multiplier = -2.0);
            check(guarded::<GeluSparseKernels>, &support::context(), &x, &config);
        }
    }
}

#[test]
fn hard_gates_keep_their_promises() {
    const D: usize = 301;
    for (context, dtype) in contexts().iter().flat_map(|context| DType::FLOATS.map(|dtype| (context, dtype)))
    {
        let (largest, outlier) = if dtype == DType::F16 { (65504.0, 6e4) } else { (3e38, 1e20) };
        let large_mean = if dtype == DType::F32 { 1e5 } else { 100.0 };
        let x = with_gates(dtype, 11, D, |row, col, normal| match (row, col) {
            (0, _) => 0.1,
            (1, _) => -largest,
            (2, _) => 0.0,
            (3, 7) => f64::NAN,
            (4, 0) => f64::INFINITY,
            (5, 300) => f64::NEG_INFINITY,
            (6, 0) => outlier,
            (7, _) => large_mean + normal,
            (8, _) => 1000.0 * normal,
            (9, _) => normal - 0.9,
            _ => normal,
        });
        for run in [fused, unfused] {
            let y = run(context, &x, &config_for(&x));
            assert!((0..3).all(|row| y.row(row) == [0.0; D]), "a constant gate gives zeros");
            assert!((3..6).flat_map(|row| y.row(row)).all(f64::is_nan));
            assert!((6..11).all(|row| y.row(row).iter().any(|value| value.abs() > 0.1)));
        }
    }
}

#[test]
fn bf16_rounds_ties_to_even_at_every_size_of_u() {
    const D: usize = 256;
    // A symmetric gate and no multiplier put the cutoff at zero, and from 8 on gelu(z) is z.
    let gate = |col: usize| (8.0 + (col / 2) as f32 / 16.0) * if col.is_multiple_of(2) { 1.0 } else { -1.0 };
    let ups = [1.5, -1.25, 1.0078125, 1.5 * 2f32.powi(-100), 1.5 * 2f32.powi(115), -(2f32.powi(125))];
    let values = ups.iter().flat_map(|&up| (0..D).map(gate).chain([up; D]));
    let x = HostTensor::from_f32(DType::Bf16, &[ups.len(), 2 * D], &values.collect::<Vec<_>>()).unwrap();
    let products = ups.iter().flat_map(|up| (0..D).map(move |col| gate(col).max(0.0) * up));
    let expected: Vec<f32> = products.map(|product| half::bf16::from_f32(product).to_f32()).collect();
    for context in contexts() {
        let config = with!(config_for(&x), std_multiplier = 0.0);
        assert_eq!(
            unguarded::<GeluSparseKernels>(&context, &config, &Sources::new().with("x", &x)).floats("y"),
            expected
        );
    }
}

#[test]
fn both_forms_are_accurate_over_their_whole_range() {
    // A symmetric gate and no multiplier put the cutoff at zero, so z is the gate itself.
    let gate = (0..4096).flat_map(|step| [step as f32 / 512.0, step as f32 / -512.0]);
    let values: Vec<f32> = gate.chain([64.0; 8192]).collect();
    let x = HostTensor::from_f32(DType::F32, &[16384], &values).unwrap();
    for (approximate, at_one) in [(Approximate::Tanh, 0.841_191_990_6), (Approximate::None, 0.841_344_746_1)]
    {
        let y = fused(&support::context(), &x, &with!(config_for(&x), approximate, std_multiplier = 0.0));
        assert!((y.at(0, 1024) / 64.0 - at_one).abs() < 3e-7);
    }
}

#[test]
fn empty_tensors_record_nothing() {
    for shape in [[0, 16], [3, 0]] {
        let x = random(DType::F16, &shape, 0);
        for run in [fused, unfused] {
            assert_eq!(run(&support::context(), &x, &config_for(&x)).shape(), [shape[0], shape[1] / 2]);
        }
    }
}

#[test]
fn gates_too_wide_for_the_registers_are_streamed() {
    for context in contexts() {
        let x = with_gates(DType::Bf16, 2, 70_003, |row, _, normal| normal + 20.0 * row as f64);
        assert!(GeluSparse::inspect(&context, &config_for(&x)).unwrap().notes[0].contains("read twice"));
        fused(&context, &x, &config_for(&x));
    }
}

#[test]
fn rows_may_pass_the_grid_width_and_the_binding_limit() {
    let x = random(DType::F16, &[201, 2 * 52], 2);
    let config = with!(config_for(&x), max_rows = 300);
    let whole = fused(&support::context(), &x, &config);
    let folded = support::context().with_capabilities(|capabilities| capabilities.grid_width = 20);
    for context in [folded, support::with_binding_limit(&support::context(), 4096)] {
        assert_eq!(fused(&context, &x, &config).bytes(), whole.bytes());
        unfused(&context, &x, &config);
    }
    let tall = random(DType::Bf16, &[65_600, 8], 3);
    fused(&support::context(), &tall, &with!(config_for(&tall), std_multiplier = 0.0));
}

#[test]
fn a_plan_for_many_rows_spreads_a_call_of_few() {
    let (context, config) = (support::context(), Config::new(DType::Bf16, 4096, 4096));
    let gate = GeluSparse::new(&context, &config).unwrap();
    for (rows, kernel) in [(1, "gate, few rows"), (9, "gate")] {
        let outcome =
            check(unguarded::<GeluSparseKernels>, &context, &random(DType::Bf16, &[rows, 8192], 4), &config);
        assert!(
            outcome
                .placed
                .prepare(&gate)
                .unwrap()
                .dispatches()
                .iter()
                .map(|dispatch| dispatch.name())
                .eq([kernel])
        );
    }
}

/// The contexts that force each candidate of a configuration's decision.
fn candidates(context: &Context, config: &Config) -> Vec<Context> {
    let decision = GeluSparse::inspect(context, config).unwrap().decisions.remove(0);
    assert!((2..=14).contains(&decision.candidates.len()), "{decision:?}");
    decision.candidates.iter().map(|name| context.with_choice(&decision.class, name)).collect()
}

#[test]
#[ignore = "needs time"]
fn needs_time_every_candidate_gives_the_right_result() {
    for (rows, planned, d) in [(2, 2, 13_824), (3, 2048, 8200)] {
        let x = with_gates(DType::Bf16, rows, d, |row, _, normal| normal + 20.0 * (row % 2) as f64);
        let config = with!(config_for(&x), max_rows = planned);
        for context in candidates(&support::context(), &config) {
            check(guarded::<GeluSparseKernels>, &context, &x, &config);
        }
    }
}

#[test]
fn every_candidate_assembles_for_hopper_and_reads_the_gate_once() {
    let hopper = hopper();
    for rows in [1, 2, 8, 32, 128, 512, 2048] {
        for (d, dtype) in [(2048, DType::Bf16), (13_824, DType::Bf16), (32_768, DType::F32)] {
            let config = Config::new(dtype, rows, d);
            for context in candidates(&hopper, &config) {
                let plan = GeluSparse::inspect(&context, &config).unwrap();
                assert_eq!((plan.tier, plan.scratch_bytes, plan.notes), (Tier::Subgroup, 0, vec![]));
            }
        }
    }
}

#[test]
#[ignore = "needs subgroups"]
fn needs_subgroups_a_subgroup_size_that_may_vary_gives_the_same_result() {
    let varying = support::context().with_capabilities(|capabilities| {
        capabilities.subgroup_sizes = capabilities.subgroup_sizes.clone().map(|_| 4..=128);
    });
    let x = random(DType::F32, &[3, 2 * 1500], 6);
    assert_eq!(
        check(unguarded::<GeluSparseKernels>, &varying, &x, &config_for(&x)).plan.tier,
        Tier::Subgroup
    );
}

#[test]
fn bad_input_is_refused_by_name() {
    let context = support::context();
    let config = Config::new(DType::F32, 4, 8);
    for std_multiplier in [f32::NAN, f32::INFINITY] {
        let config = with!(config.clone(), std_multiplier);
        assert_error(GeluSparse::new(&context, &config), &["multiplier must be finite"]);
    }
    assert_error(GeluSparse::new(&context, &Config::new(DType::I32, 4, 8)), &["f32, f16 or bf16"]);
    assert_error(GeluSparse::new(&context, &Config::new(DType::F32, 4, usize::MAX)), &["`x`", "too large"]);
    let old_mesa = context.with_capabilities(|capabilities| capabilities.loop_budget = Some(2000));
    assert_error(GeluSparse::new(&old_mesa, &Config::new(DType::F32, 1, 1 << 22)), &["loop iterations"]);

    let gate = GeluSparse::new(&context, &config).unwrap();
    let call = |x: &[usize], y: &[usize], dtype| {
        let (x, y) = (context.zeros(DType::F32, x)?, context.zeros(dtype, y)?);
        gate.prepare(&Tensors { x: &x, y: &y })
    };
    assert_error(call(&[4, 15], &[4, 8], DType::F32), &["`x`", "[4, 16]"]);
    assert_error(call(&[], &[8], DType::F32), &["`x`", "[16]"]);
    assert_error(call(&[4, 16], &[3, 8], DType::F32), &["`y`", "[4, 8]"]);
    assert_error(call(&[4, 16], &[4, 8], DType::F16), &["`y`", "f32"]);
    assert_error(call(&[5, 16], &[5, 8], DType::F32), &["`x`", "at most 4"]);
}
