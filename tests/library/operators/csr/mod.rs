mod paths;

use proptest::prelude::*;
use wgsparse::csr::*;
use wgsparse::reference::{Sources, WithGradients};
use wgsparse::{Context, DType, HostTensor};
use wgsparse_gpu::host::random::bits;
use wgsparse_gpu::with;
use wgsparse_reference::{SparseProduct, SparseSoftmax};

use crate::support::{self, as_a_gpu, assert_error, guarded, random, unguarded};

/// Rows of these lengths, with columns in no order and some repeated.
fn pattern(lengths: &[usize], cols: usize) -> Pattern {
    let mut indptr = vec![0];
    lengths.iter().for_each(|&length| indptr.push(indptr[indptr.len() - 1] + length as i32));
    let column = |entry| (bits(1, entry as u32, 0) as usize % cols) as i32;
    let indices: Vec<i32> = (0..indptr[lengths.len()]).map(column).collect();
    Pattern::new(cols, &indptr, &indices).unwrap()
}

/// Checks both products and their gradients, and gives all six results.
fn check_products(
    context: &Context,
    dtype: DType,
    pattern: &Pattern,
    batch: usize,
    k: usize,
) -> Vec<Vec<u8>> {
    let [m, n] = pattern.shape();
    let shapes = [&[batch, m, k][..], &[batch, n, k], &[batch, pattern.nnz()]];
    let [a, b, sparse] = &[0, 1, 2].map(|index| random(dtype, shapes[index], index as u32));

    let config = with!(SddmmConfig::new(dtype, pattern, k), batch, backward = true);
    let (sources, reference) = (
        Sources::new().with("a", a).with("b", b).with("dvalues", sparse),
        SparseProduct::sddmm(pattern, a, b),
    );
    let sddmm = guarded::<WithGradients<SddmmKernels>>(context, &config, &sources)
        .matching([&reference.result("values")])
        .matching(&reference.gradients(["da", "db"], sparse));

    let config = with!(SpmmConfig::new(dtype, pattern, k), batch, backward = true);
    let (sources, reference) = (
        Sources::new().with("values", sparse).with("b", b).with("dc", a),
        SparseProduct::spmm(pattern, sparse, b),
    );
    let spmm = guarded::<WithGradients<SpmmKernels>>(context, &config, &sources)
        .matching([&reference.result("c")])
        .matching(&reference.gradients(["dvalues", "db"], a));
    [sddmm.bits(), spmm.bits()].concat()
}

fn check_softmax(context: &Context, pattern: &Pattern, logits: &HostTensor) -> Vec<f32> {
    let (dtype, shape) = (logits.dtype(), logits.shape());
    let (dy, reference) = (random(dtype, shape, 5), SparseSoftmax::csr(pattern, logits));
    let config = with!(SoftmaxConfig::new(dtype, pattern), batch = shape[0], backward = true);
    guarded::<WithGradients<SoftmaxKernels>>(
        context,
        &config,
        &Sources::new().with("values", logits).with("dy", &dy),
    )
    .matching(&[reference.y(), reference.gradient("dvalues", &dy)])
    .floats("y")
}

/// On tensors that span bindings.
fn check_split_softmax(context: &Context, pattern: &Pattern, logits: &HostTensor) {
    let config = with!(SoftmaxConfig::new(logits.dtype(), pattern), batch = logits.shape()[0]);
    let outcome = unguarded::<SoftmaxKernels>(context, &config, &Sources::new().with("values", logits));
    assert!(outcome.matching([&SparseSoftmax::csr(pattern, logits).y()]).spans(&["y"]));
}

proptest! {
    #![proptest_config(support::seeded(5))]

    #[test]
    fn ragged_patterns_match_the_reference(
        lengths in prop::collection::vec(prop_oneof![Just(0usize), 1..12usize, 60..200usize], 1..12),
        cols in 1..40usize,
        batch in 1..3usize,
        k in prop_oneof![1..20usize, Just(64), Just(301)],
        dtype in prop::sample::select(&DType::FLOATS[..]),
    ) {
        let pattern = pattern(&lengths, cols);
        for context in support::contexts() {
            check_products(&context, dtype, &pattern, batch, k);
            check_softmax(&context, &pattern, &random(dtype, &[batch, pattern.nnz()], 3));
        }
    }
}

#[test]
#[ignore = "needs time"]
fn needs_time_every_choice_of_a_real_gpus_rules_is_right() {
    let pattern = pattern(&[3, 0, 30, 17, 1, 1, 150, 2], 9);
    for (context, (dtype, k)) in support::contexts().iter().zip([(DType::F16, 43), (DType::F32, 70)]) {
        let context = as_a_gpu(context);
        let config = with!(SpmmConfig::new(dtype, &pattern, k), batch = 2, backward = true);
        let decisions = Spmm::inspect(&context, &config).unwrap().decisions;
        assert_eq!(decisions.len(), 3);
        for turn in 0..decisions.iter().map(|decision| decision.reachable.choices.len()).max().unwrap() {
            let forced = decisions.iter().fold(context.clone(), |context, decision| {
                let choices = &decision.reachable.choices;
                context.with_choice(&decision.class, &choices[turn % choices.len()])
            });
            check_products(&forced, dtype, &pattern, 2, k);
        }
    }
}

#[test]
fn nan_in_a_neighbouring_rows_terms_stays_there() {
    // The three rows share one group of entries.
    let (context, nan) = (as_a_gpu(&support::context()), f32::NAN);
    let pattern = Pattern::new(2, &[0, 1, 3, 4], &[0, 1, 1, 0]).unwrap();
    let floats = |shape: &[usize], values: &[f32]| HostTensor::from_f32(DType::F32, shape, values).unwrap();
    let sources = Sources::new()
        .with("values", &floats(&[1, 4], &[nan, 2.0, 3.0, nan]))
        .with("b", &floats(&[1, 2, 1], &[nan, 7.0]));
    assert_eq!(
        unguarded::<SpmmKernels>(&context, &SpmmConfig::new(DType::F32, &pattern, 1), &sources).floats("c")
            [1],
        35.0
    );
}

#[test]
fn softmax_rows_of_every_class_of_length_may_meet_within_a_word() {
    let lengths = [&[1, 9001, 3, 4001, 4095, 4096, 4097][..], &[3; 3000], &[1, 0, 2]].concat();
    let pattern = pattern(&lengths, 5);
    for (context, dtype) in support::contexts().iter().zip([DType::F16, DType::Bf16]) {
        let context = as_a_gpu(context);
        let plan = Softmax::inspect(&context, &with!(SoftmaxConfig::new(dtype, &pattern), batch = 2));
        let names: Vec<_> = plan.unwrap().kernels.into_iter().map(|kernel| kernel.name).collect();
        assert_eq!(names, ["sums of long rows", "reduce long rows", "softmax", "softmax", "softmax"]);
        check_softmax(&context, &pattern, &random(dtype, &[2, pattern.nnz()], 3));
    }
}

#[test]
fn a_softmax_in_16_bits_may_span_bindings() {
    let context = support::with_binding_limit(&support::context(), 2048);
    check_split_softmax(&context, &pattern(&[9; 51], 50), &random(DType::F16, &[5, 9 * 51], 0));
}

#[test]
fn empty_dimensions_give_empty_or_zero_results() {
    let context = support::context();
    for (lengths, cols, batch, k) in
        [(&[][..], 3, 1, 4), (&[0, 0], 0, 1, 4), (&[2, 1], 3, 0, 4), (&[2, 1], 3, 2, 0)]
    {
        let pattern = pattern(lengths, cols);
        check_products(&context, DType::F16, &pattern, batch, k);
        check_softmax(&context, &pattern, &random(DType::F16, &[batch, pattern.nnz()], 3));
    }
}

#[test]
fn a_row_past_the_loop_budget_is_shared_out_and_gives_the_same_bits_twice() {
    let pattern = pattern(&[3, 300_001, 0, 5], 7);
    let logits = random(DType::F32, &[1, pattern.nnz()], 3);
    for context in support::contexts() {
        let plan = Spmm::inspect(&context, &SpmmConfig::new(DType::F32, &pattern, 3)).unwrap();
        assert_eq!(plan.kernels[1].name, "reduce long rows");
        let run = || {
            (check_products(&context, DType::F32, &pattern, 1, 3), check_softmax(&context, &pattern, &logits))
        };
        assert!(run() == run());
    }
}

#[test]
fn extreme_logits_stay_in_their_rows() {
    let pattern = pattern(&[3, 2, 2, 2], 5);
    let (none, nan) = (f32::NEG_INFINITY, f32::NAN);
    let logits = [-20000.0, -20001.5, -19999.25, none, none, 1.0, nan, none, 3e38];
    for context in support::contexts() {
        let y =
            check_softmax(&context, &pattern, &HostTensor::from_f32(DType::F32, &[1, 9], &logits).unwrap());
        assert_eq!((&y[3..5], &y[7..]), (&[0.0, 0.0][..], &[0.0, 1.0][..]));
        assert!(y[5].is_nan());
    }
}

#[test]
fn tensors_may_span_bindings() {
    let context = support::with_binding_limit(&support::context(), 8192);
    let (pattern, dtype, batch, k) = (pattern(&[9; 50], 50), DType::F32, 5, 12);
    let (values, b) = (random(dtype, &[batch, 450], 0), random(dtype, &[batch, 50, k], 1));
    let config = with!(SpmmConfig::new(dtype, &pattern, k), batch);
    let spmm =
        unguarded::<SpmmKernels>(&context, &config, &Sources::new().with("values", &values).with("b", &b));
    assert!(spmm.matching([&SparseProduct::spmm(&pattern, &values, &b).result("c")]).spans(&["c"]));
    let config = with!(SddmmConfig::new(dtype, &pattern, k), batch);
    let sddmm = unguarded::<SddmmKernels>(&context, &config, &Sources::new().with("a", &b).with("b", &b));
    assert!(sddmm.matching([&SparseProduct::sddmm(&pattern, &b, &b).result("values")]).spans(&["values"]));
    check_split_softmax(&context, &pattern, &values);
}

#[test]
fn operators_share_a_patterns_tables() {
    let (context, pattern) = (support::context(), pattern(&[4, 5], 6));
    let upload = || {
        let mut planner = wgsparse_gpu::Planner::new(&context, DType::F32);
        let table = pattern.clone().rows_table(&mut planner).unwrap();
        planner.build().unwrap();
        table.bindings().next().unwrap().buffer.clone()
    };
    assert_eq!(upload(), upload());
}

#[test]
fn bad_patterns_and_calls_are_named() {
    assert_error(Pattern::new(3, &[], &[]), &["`indptr`", "empty"]);
    assert_error(Pattern::new(3, &[1, 1], &[0]), &["`indptr`", "entry 0 is 1"]);
    assert_error(Pattern::new(3, &[0, 2, 1], &[0]), &["`indptr`", "entry 2 falls from 2 to 1"]);
    assert_error(Pattern::new(3, &[0, 2], &[0]), &["`indptr`", "entry 1 is 2", "has 1"]);
    assert_error(Pattern::new(3, &[0, 2], &[0, 3]), &["`indices`", "entry 1 is 3", "0..3"]);
    assert_error(Pattern::new(3, &[0, 1], &[-1]), &["`indices`", "entry 0 is -1"]);

    let context = support::context();
    let softmax = Softmax::new(&context, &SoftmaxConfig::new(DType::F32, &pattern(&[2], 3))).unwrap();
    let [y, dy, long] = &[2, 2, 3].map(|nnz| context.zeros(DType::F32, &[1, nnz]).unwrap());
    assert_error(softmax.prepare(&SoftmaxTensors { values: long, y }), &["`values`", "[1, 2]"]);
    assert_error(softmax.prepare_backward(&SoftmaxGradients { y, dy, dvalues: long }), &["`backward`"]);
}

#[test]
fn a_sum_that_the_driver_would_cut_short_is_refused() {
    let context = support::context().with_capabilities(|capabilities| capabilities.loop_budget = Some(100));
    let config = SddmmConfig::new(DType::F32, &pattern(&[1], 1), 300_000);
    assert_error(Sddmm::inspect(&context, &config), &["K = 300000", "loop"]);
}
