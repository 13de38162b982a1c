use proptest::prelude::*;

use super::*;
use wgsparse_gpu::host::random::bits;
use wgsparse_gpu::{Context, DType, HostTensor};
use wgsparse_reference::{SparseProduct, SparseSoftmax};
use wgsparse_testing as testing;
use wgsparse_testing::{Guards, assert_error, assert_matches, random};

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
    let hosts = [0, 1, 2].map(|index| random(dtype, shapes[index], index as u32));
    let mut guards = Guards::new(context);
    let [a, b, sparse] = &hosts.each_ref().map(|host| guards.input(host));
    let outputs = [2, 0, 1, 0, 2, 1].map(|index| guards.output(dtype, shapes[index]));
    let [values, da, db, c, dvalues, spmm_db] = &outputs;
    let sddmm =
        Sddmm::new(context, &SddmmConfig { batch, backward: true, ..SddmmConfig::new(dtype, pattern, k) })
            .unwrap();
    let spmm =
        Spmm::new(context, &SpmmConfig { batch, backward: true, ..SpmmConfig::new(dtype, pattern, k) })
            .unwrap();
    let record = |encoder: &mut wgpu::CommandEncoder| {
        sddmm.record(encoder, &SddmmTensors { a, b, values })?;
        sddmm.record_backward(encoder, &SddmmGradients { a, b, dvalues: sparse, da, db })?;
        spmm.record(encoder, &SpmmTensors { values: sparse, b, c })?;
        spmm.record_backward(encoder, &SpmmGradients { values: sparse, b, dc: a, dvalues, db: spmm_db })
    };
    context.submit(record).unwrap();

    let [a, b, sparse] = &hosts;
    let (sddmm, spmm) = (SparseProduct::sddmm(pattern, a, b), SparseProduct::spmm(pattern, sparse, b));
    let ([da, db], [dvalues, spmm_db]) =
        (sddmm.gradients(["da", "db"], sparse), spmm.gradients(["dvalues", "db"], a));
    for (output, expected) in
        outputs.iter().zip([sddmm.result("values"), da, db, spmm.result("c"), dvalues, spmm_db])
    {
        assert_matches(context, output, &expected);
    }
    guards.assert_intact();
    outputs.iter().map(|output| context.download(output).unwrap().bytes().into()).collect()
}

fn check_softmax(context: &Context, pattern: &Pattern, logits: &HostTensor) -> Vec<f32> {
    let (dtype, shape) = (logits.dtype(), logits.shape());
    let gradient = random(dtype, shape, 5);
    let mut guards = Guards::new(context);
    let (values, dy) = (&guards.input(logits), &guards.input(&gradient));
    let (y, dvalues) = (&guards.output(dtype, shape), &guards.output(dtype, shape));
    let config = SoftmaxConfig { batch: shape[0], backward: true, ..SoftmaxConfig::new(dtype, pattern) };
    let softmax = Softmax::new(context, &config).unwrap();
    let record = |encoder: &mut wgpu::CommandEncoder| {
        softmax.record(encoder, &SoftmaxTensors { values, y })?;
        softmax.record_backward(encoder, &SoftmaxGradients { y, dy, dvalues })
    };
    context.submit(record).unwrap();
    let reference = SparseSoftmax::csr(pattern, logits);
    assert_matches(context, y, &reference.y());
    assert_matches(context, dvalues, &reference.gradient("dvalues", &gradient));
    guards.assert_intact();
    context.download(y).unwrap().to_f32()
}

proptest! {
    #![proptest_config(testing::seeded(5))]

    #[test]
    fn ragged_patterns_match_the_reference(
        lengths in prop::collection::vec(prop_oneof![Just(0usize), 1..12usize, 60..200usize], 1..12),
        cols in 1..40usize,
        batch in 1..3usize,
        k in prop_oneof![1..20usize, Just(64), Just(301)],
        dtype in prop::sample::select(&DType::FLOATS[..]),
    ) {
        let pattern = pattern(&lengths, cols);
        for context in testing::contexts() {
            check_products(&context, dtype, &pattern, batch, k);
            check_softmax(&context, &pattern, &random(dtype, &[batch, pattern.nnz()], 3));
        }
    }
}

fn as_a_gpu(context: &Context) -> Context {
    context.with_capabilities(|capabilities| capabilities.software = false)
}

#[test]
fn every_choice_of_a_real_gpus_rules_is_right() {
    let pattern = pattern(&[3, 0, 30, 17, 1, 1, 150, 2], 9);
    for (context, (dtype, k)) in testing::contexts().iter().zip([(DType::F16, 43), (DType::F32, 70)]) {
        let context = as_a_gpu(context);
        let config = SpmmConfig { batch: 2, backward: true, ..SpmmConfig::new(dtype, &pattern, k) };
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
    let (context, nan) = (as_a_gpu(&testing::context()), f32::NAN);
    let pattern = Pattern::new(2, &[0, 1, 3, 4], &[0, 1, 1, 0]).unwrap();
    let upload = |shape: &[usize], values: &[f32]| {
        context.upload(&HostTensor::from_f32(DType::F32, shape, values).unwrap()).unwrap()
    };
    let (values, b) = (&upload(&[1, 4], &[nan, 2.0, 3.0, nan]), &upload(&[1, 2, 1], &[nan, 7.0]));
    let c = &context.zeros(DType::F32, &[1, 3, 1]).unwrap();
    let spmm = Spmm::new(&context, &SpmmConfig::new(DType::F32, &pattern, 1)).unwrap();
    context.submit(|encoder| spmm.record(encoder, &SpmmTensors { values, b, c })).unwrap();
    assert_eq!(context.download(c).unwrap().to_f32()[1], 35.0);
}

#[test]
fn softmax_rows_of_every_class_of_length_may_meet_within_a_word() {
    let lengths = [&[1, 9001, 3, 4001, 4095, 4096, 4097][..], &[3; 3000], &[1, 0, 2]].concat();
    let pattern = pattern(&lengths, 5);
    for (context, dtype) in testing::contexts().iter().zip([DType::F16, DType::Bf16]) {
        let context = as_a_gpu(context);
        let plan =
            Softmax::inspect(&context, &SoftmaxConfig { batch: 2, ..SoftmaxConfig::new(dtype, &pattern) });
        let names: Vec<_> = plan.unwrap().kernels.into_iter().map(|kernel| kernel.name).collect();
        assert_eq!(names, ["sums of long rows", "join long rows", "softmax", "softmax", "softmax"]);
        check_softmax(&context, &pattern, &random(dtype, &[2, pattern.nnz()], 3));
    }
}

#[test]
fn a_softmax_in_16_bits_may_span_bindings() {
    let context = testing::with_binding_limit(&testing::context(), 2048);
    let (pattern, dtype, batch) = (pattern(&[9; 51], 50), DType::F16, 5);
    let values = random(dtype, &[batch, pattern.nnz()], 0);
    let (input, y) = (&context.upload(&values).unwrap(), &context.zeros(dtype, values.shape()).unwrap());
    assert!(y.bindings().len() > 1);
    let softmax =
        Softmax::new(&context, &SoftmaxConfig { batch, ..SoftmaxConfig::new(dtype, &pattern) }).unwrap();
    context.submit(|encoder| softmax.record(encoder, &SoftmaxTensors { values: input, y })).unwrap();
    assert_matches(&context, y, &SparseSoftmax::csr(&pattern, &values).y());
}

#[test]
fn empty_dimensions_give_empty_or_zero_results() {
    let context = testing::context();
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
    for context in testing::contexts() {
        let plan = Spmm::inspect(&context, &SpmmConfig::new(DType::F32, &pattern, 3)).unwrap();
        assert_eq!(plan.kernels[1].name, "join long rows");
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
    for context in testing::contexts() {
        let y =
            check_softmax(&context, &pattern, &HostTensor::from_f32(DType::F32, &[1, 9], &logits).unwrap());
        assert_eq!((&y[3..5], &y[7..]), (&[0.0, 0.0][..], &[0.0, 1.0][..]));
        assert!(y[5].is_nan());
    }
}

#[test]
fn tensors_may_span_bindings() {
    let context = testing::with_binding_limit(&testing::context(), 8192);
    let (pattern, dtype, batch, k) = (pattern(&[9; 50], 50), DType::F32, 5, 12);
    let (values, b) = (random(dtype, &[batch, 450], 0), random(dtype, &[batch, 50, k], 1));
    let [values_gpu, b_gpu] = [&values, &b].map(|host| context.upload(host).unwrap());
    let [c, sampled, y] = [&b, &values, &values].map(|like| context.zeros(dtype, like.shape()).unwrap());
    assert!(c.bindings().len() > 1 && y.bindings().len() > 1);
    let spmm = Spmm::new(&context, &SpmmConfig { batch, ..SpmmConfig::new(dtype, &pattern, k) }).unwrap();
    let sddmm = Sddmm::new(&context, &SddmmConfig { batch, ..SddmmConfig::new(dtype, &pattern, k) }).unwrap();
    let softmax =
        Softmax::new(&context, &SoftmaxConfig { batch, ..SoftmaxConfig::new(dtype, &pattern) }).unwrap();
    let record = |encoder: &mut wgpu::CommandEncoder| {
        spmm.record(encoder, &SpmmTensors { values: &values_gpu, b: &b_gpu, c: &c })?;
        sddmm.record(encoder, &SddmmTensors { a: &b_gpu, b: &b_gpu, values: &sampled })?;
        softmax.record(encoder, &SoftmaxTensors { values: &values_gpu, y: &y })
    };
    context.submit(record).unwrap();
    assert_matches(&context, &c, &SparseProduct::spmm(&pattern, &values, &b).result("c"));
    assert_matches(&context, &sampled, &SparseProduct::sddmm(&pattern, &b, &b).result("values"));
    assert_matches(&context, &y, &SparseSoftmax::csr(&pattern, &values).y());
}

#[test]
fn operators_share_a_patterns_tables() {
    let (context, pattern) = (testing::context(), pattern(&[4, 5], 6));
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

    let context = testing::context();
    let softmax = Softmax::new(&context, &SoftmaxConfig::new(DType::F32, &pattern(&[2], 3))).unwrap();
    let [y, dy, long] = &[2, 2, 3].map(|nnz| context.zeros(DType::F32, &[1, nnz]).unwrap());
    assert_error(softmax.call(&SoftmaxTensors { values: long, y }), &["`values`", "[1, 2]"]);
    assert_error(softmax.call_backward(&SoftmaxGradients { y, dy, dvalues: long }), &["`backward`"]);
}

#[test]
fn a_sum_that_the_driver_would_cut_short_is_refused() {
    let context = testing::context().with_capabilities(|capabilities| capabilities.loop_budget = Some(100));
    let config = SddmmConfig::new(DType::F32, &pattern(&[1], 1), 300_000);
    assert_error(Sddmm::inspect(&context, &config), &["K = 300000", "loop"]);
}
