//! The same scenarios on each kind of unit. They share their head size and grouping, and so most kernels.

mod extremes;
mod options;
mod saving_registers;

use wgsparse::attention::{
    Attention, AttentionConfig, AttentionGradients, AttentionKernels, AttentionTensors,
};
use wgsparse::blocksparse::Layout;
use wgsparse::reference::{Sources, WithGradients};
use wgsparse::{Context, DType, HostTensor, Op, Plan, Tier};
use wgsparse_gpu::with;

use crate::support::attention::Case;
use crate::support::{
    self, Outcome, assert_error, context, default_limits_context, mapped, quad_layout_context, unguarded,
};
use extremes::*;
use options::*;

type Both = WithGradients<AttentionKernels>;

fn sources(case: &Case) -> Sources {
    case.inputs().sources(case.d_o()).unwrap()
}

/// Runs `case` through a plan that may allow more rows and keys.
#[track_caller]
fn check_with(attention: &Op<Both>, case: &Case) -> Outcome {
    println!("{:?} with lengths {:?}", case.config, case.lengths);
    Outcome::guarded(attention, &sources(case)).matching(&case.expected())
}

#[track_caller]
fn check(context: &Context, case: &Case) -> Outcome {
    check_with(&Op::new(context, &case.config).unwrap(), case)
}

const HEAD_SIZE: usize = 24;

pub struct Unit {
    context: Context,
    dtype: DType,
}

impl Unit {
    /// Four query heads over two key heads.
    fn case(&self, batch: usize, queries: usize, keys: usize) -> Case {
        Case::random(self.dtype, [batch, 4, queries, HEAD_SIZE], [2, keys])
    }

    #[track_caller]
    fn check(&self, case: &Case) -> Outcome {
        check(&self.context, case)
    }

    /// Without the reference.
    fn run(&self, case: &Case) -> Outcome {
        support::guarded::<Both>(&self.context, &case.config, &sources(case))
    }
}

/// `tensor` with its first column from each row's number.
fn with_first_column(tensor: &HostTensor, value: impl Fn(usize) -> f32) -> HostTensor {
    let mut values = tensor.to_f32();
    values.iter_mut().step_by(HEAD_SIZE).enumerate().for_each(|(row, first)| *first = value(row));
    HostTensor::from_f32(tensor.dtype(), tensor.shape(), &values).unwrap()
}

fn poisoned(case: &Case, is_poisoned: impl Fn(usize) -> bool) -> Case {
    let poison = |tensor| mapped(tensor, |row, value| if is_poisoned(row) { f64::NAN } else { value });
    Case { k: poison(&case.k), v: poison(&case.v), ..case.clone() }
}

fn reductions(plan: &Plan) -> usize {
    plan.kernels.iter().filter(|kernel| kernel.name == "attention reduce").count()
}

fn every_mask_matches_the_reference(unit: Unit) {
    for case in unit.case(2, 70, 131).under_every_mask(16) {
        unit.check(&case);
    }
}

fn rows_before_the_first_key_see_nothing(unit: Unit) {
    let outcome = unit.check(&unit.case(1, 150, 70).with(|case| case.config.causal = true));
    assert_eq!(outcome.floats("lse")[..80], [f32::NEG_INFINITY; 80]);
    for name in ["o", "dq"] {
        assert_eq!(outcome.floats(name)[..80 * HEAD_SIZE], [0.0; 80 * HEAD_SIZE]);
    }
}

fn garbage_lengths_stay_in_bounds(unit: Unit) {
    let case = unit.case(5, 70, 131).with(|case| case.lengths = Some(vec![i32::MIN, -1, 0, 132, i32::MAX]));
    unit.check(&case);
    unit.check(&case.with_layout(16, 1, |[_, row, col]| row != col).with(|case| case.config.causal = true));
}

fn nan_in_the_unused_cache_reaches_no_result(unit: Unit) {
    let lengths = [75, 1];
    let case = unit.case(2, 70, 131).with(|case| case.lengths = Some(lengths.to_vec()));
    let case = poisoned(&case, |row| row % 131 >= lengths[row / 131 / 2] as usize);
    for case in [case.with_layout(16, 1, |[_, row, col]| row != col + 1), case] {
        let outcome = unit.check(&case);
        assert!(["o", "dq", "dk", "dv"].iter().flat_map(|name| outcome.floats(name)).all(f32::is_finite));
    }
}

fn nan_in_a_block_reaches_only_the_rows_that_see_it(unit: Unit) {
    let case = unit.case(1, 70, 131).with_layout(16, 1, |[_, row, col]| col != 1 || row == 2);
    let case = poisoned(&case, |row| row % 131 / 16 == 1).with(|case| case.config.backward = false);
    for (row, o) in unit.check(&case).floats("o").chunks(HEAD_SIZE).enumerate() {
        assert!(o.iter().all(|value| value.is_nan() == (row % 70 / 16 == 2)), "row {row}");
    }
}

fn rows_near_minus_20000_keep_their_weights(unit: Unit) {
    let case = unit.case(1, 70, 131).with(|case| {
        (case.config.causal, case.config.scale) = (true, Some(0.25));
        (case.q, case.k) = (with_first_column(&case.q, |_| -400.0), with_first_column(&case.k, |_| 200.0));
    });
    assert!(unit.check(&case).floats("lse").iter().all(|lse| (lse + 20_000.0).abs() < 10.0));
}

fn scores_that_rise_or_fall_along_the_keys_are_rescaled(unit: Unit) {
    unit.check(&unit.case(1, 70, 131).with(|case| {
        case.q = with_first_column(&case.q, |row| (row % 9) as f32 - 4.0);
        case.k = with_first_column(&case.k, |row| (row % 131) as f32 / 4.0);
    }));
}

fn a_score_far_above_the_earlier_ones_does_not_overflow(unit: Unit) {
    // 50 keeps a first pass's weights finite, and 400 does not.
    for (queries, rise) in [(70, 50.0), (70, 400.0), (2, 400.0)] {
        unit.check(&unit.case(1, queries, 200).with(|case| {
            (case.config.scale, case.config.backward) = (Some(0.25), false);
            case.q = with_first_column(&case.q, |row| if row % 3 == 1 { 4.0 } else { 0.0 });
            case.k = with_first_column(&case.k, |row| if row % 200 / 3 == 50 { rise } else { 0.0 });
        }));
    }
}

fn huge_scores_pick_the_best_key(unit: Unit) {
    let case = unit.case(1, 70, 131).with(|case| {
        (case.config.scale, case.config.backward) = (Some(1000.3), false);
        case.q = with_first_column(&case.q, |row| 20_000.0 + 128.0 * row as f32 % 9999.0);
        case.k = with_first_column(&case.k, |row| if row % 131 == 5 { 30_000.0 } else { 100.0 });
    });
    let (o, v) = (unit.check(&case).floats("o"), case.v.to_f32());
    for (got, wanted) in o[..70 * HEAD_SIZE].iter().zip(v[5 * HEAD_SIZE..6 * HEAD_SIZE].iter().cycle()) {
        assert!((got - wanted).abs() <= wanted.abs() / 100.0, "{got} is not {wanted}");
    }
}

fn a_scale_may_be_zero_or_negative(unit: Unit) {
    for scale in [0.0, -0.3] {
        unit.check(&unit.case(1, 70, 131).with(|case| {
            // The units share this code, and matrix kernels are slow to compile.
            case.config.backward = unit.dtype == DType::F32;
            (case.config.causal, case.config.scale) = (true, Some(scale));
        }));
    }
}

fn one_plan_serves_a_prefill_and_every_step(unit: Unit) {
    let cached = |queries, keys, length| {
        unit.case(1, queries, keys).with(|case| {
            (case.config.causal, case.config.backward, case.lengths) = (true, false, Some(vec![length]));
        })
    };
    let attention = Op::<Both>::new(&unit.context, &cached(70, 1100, 0).config).unwrap();
    assert!(reductions(attention.plan()) > 0);
    for (queries, keys, length) in
        [(70, 70, 70), (70, 1100, 70), (1, 1100, 71), (3, 1100, 513), (1, 1100, 1100), (20, 900, 899)]
    {
        check_with(&attention, &cached(queries, keys, length));
    }
}

fn a_long_row_and_column_are_sliced_and_the_bits_repeat(unit: Unit) {
    let case = unit.case(1, 530, 530).with_layout(16, 1, |[_, row, col]| row == col || row == 1 || col == 2);
    let attention = Op::<Both>::new(&unit.context, &case.config).unwrap();
    assert!(reductions(attention.plan()) >= 3, "{}", attention.plan());
    let [first, second] = [(); 2].map(|()| check_with(&attention, &case));
    assert!(first.bits() == second.bits());
    unit.check(&case.with(|case| (case.config.causal, case.lengths) = (true, Some(vec![401]))));
}

macro_rules! on_unit {
    ($module:ident, $context:expr, $dtype:ident, $attribute:meta, $($scenario:ident),*) => {
        mod $module {
            use super::*;
            $(#[test]
            #[$attribute]
            fn $scenario() {
                super::$scenario(Unit { context: $context, dtype: DType::$dtype });
            })*
        }
    };
}

macro_rules! on_every_unit {
    ($($scenario:ident),*) => {
        on_unit!(fma, default_limits_context(), F32, cfg(true), $($scenario),*);
        on_unit!(best_tier, context(), F16, cfg(true), $($scenario),*);
        on_unit!(needs_emulation, quad_layout_context(), Bf16, ignore = "needs an emulation of NVIDIA's matrix units, which is slow to compile", $($scenario),*);
    };
}

on_every_unit!(
    every_mask_matches_the_reference,
    rows_before_the_first_key_see_nothing,
    garbage_lengths_stay_in_bounds,
    nan_in_the_unused_cache_reaches_no_result,
    nan_in_a_block_reaches_only_the_rows_that_see_it,
    rows_near_minus_20000_keep_their_weights,
    scores_that_rise_or_fall_along_the_keys_are_rescaled,
    a_score_far_above_the_earlier_ones_does_not_overflow,
    huge_scores_pick_the_best_key,
    a_scale_may_be_zero_or_negative,
    one_plan_serves_a_prefill_and_every_step,
    a_long_row_and_column_are_sliced_and_the_bits_repeat,
    a_hidden_nan_or_infinity_reaches_only_the_rows_that_see_it,
    stale_cache_entries_and_unused_rows_reach_nothing,
    keys_and_values_with_a_mean_have_right_gradients,
    rows_that_nearly_pick_one_key_have_right_gradients,
    equal_keys_give_no_gradient_of_q,
    a_lone_key_has_the_weight_one_at_any_score,
    large_scores_have_the_same_weights_in_every_kernel,
    gradients_do_not_pass_through_the_range_of_f16,
    scores_and_values_may_fill_the_range_of_their_type,
    the_options_combine_with_the_other_rules,
    the_options_hold_for_one_row_over_a_short_and_a_long_cache,
    a_mask_hides_nan_and_may_hold_the_lowest_number,
    a_sink_may_take_all_of_the_weight_or_none,
    a_soft_cap_may_be_far_above_or_below_the_scores
);

#[test]
#[ignore = "needs an emulation of NVIDIA's matrix units, which is slow to compile"]
fn needs_emulation_plans_for_long_sequences_have_tiles_of_their_own() {
    let unit = Unit { context: support::quad_layout_context(), dtype: DType::Bf16 };
    for (queries, max_keys, tile) in [(70, 2048, "smem 128x64"), (1, 1 << 14, "direct 16x16")] {
        let case = unit
            .case(32, queries, 75)
            .with(|case| (case.config.causal, case.config.backward) = (true, false));
        let attention = Op::new(&unit.context, &wgsparse_gpu::with!(case.config.clone(), max_keys)).unwrap();
        let plan = check_with(&attention, &case).plan;
        assert!(plan.kernels[0].tile.starts_with(tile), "{plan}");
    }
}

#[test]
#[ignore = "needs time"]
fn needs_time_a_large_gpu_has_tiles_of_its_own() {
    let unit = Unit { context: support::as_a_gpu(&context()), dtype: DType::F32 };
    unit.check(&unit.case(1, 70, 131).with(|case| case.config.causal = true));
}

#[test]
#[ignore = "needs time and matrix units"]
fn needs_time_needs_matrices_a_large_gpu_without_element_access_has_tiles_of_its_own() {
    let context =
        support::as_a_gpu(&context()).with_capabilities(|capabilities| capabilities.has_quad_layout = false);
    let unit = Unit { context, dtype: DType::F16 };
    let case = unit.case(1, 70, 131).with(|case| (case.config.causal, case.config.backward) = (true, false));
    assert_eq!(unit.check(&case).plan.tier, Tier::Matrix);
}

#[test]
fn the_widest_head_fits_default_limits() {
    check(&default_limits_context(), &Case::random(DType::Bf16, [1, 1, 20, 256], [1, 37]));
}

#[test]
fn a_cache_may_span_bindings() {
    let context = support::with_binding_limit(&context(), 1 << 16);
    let case =
        Case::random(DType::F32, [1, 4, 2, HEAD_SIZE], [2, 500]).with(|case| case.config.backward = false);
    assert!(
        unguarded::<Both>(&context, &case.config, &sources(&case))
            .matching(&case.expected())
            .spans(&["k", "v"])
    );
}

#[test]
fn only_the_gradients_need_lse() {
    let (context, case) =
        (default_limits_context(), Case::random(DType::F32, [1, 4, 70, HEAD_SIZE], [2, 131]));
    let attention = Attention::new(&context, &case.config).unwrap();
    let [q, k, v, d_o] = [&case.q, &case.k, &case.v, &case.d_o].map(|tensor| context.upload(tensor).unwrap());
    let [o, dq, dk, dv] = [&q, &q, &k, &k].map(|like| context.zeros(DType::F32, like.shape()).unwrap());
    let forward =
        AttentionTensors { q: &q, k: &k, v: &v, lengths: None, mask: None, sinks: None, o: &o, lse: None };
    context.submit(|encoder| attention.record(encoder, &forward)).unwrap();
    support::assert_matches(&context, &o, &case.expected()[0]);
    let gradients = AttentionGradients { forward, d_o: &d_o, dq: &dq, dk: &dk, dv: &dv, dsinks: None };
    assert_error(attention.prepare_backward(&gradients), &["`lse`"]);
}

#[test]
fn a_call_must_fit_its_plan() {
    let context = default_limits_context();
    let zeros = |shape: &[usize]| context.zeros(DType::F32, shape).unwrap();
    let config = AttentionConfig::new(DType::F32, [1, 4, 20, 24], [2, 40]);
    let attention = Attention::new(&context, &config).unwrap();
    let [q, o, k, lse] = [&[1, 4, 20, 24][..], &[1, 4, 20, 24], &[1, 2, 40, 24], &[1, 4, 20]].map(zeros);
    let valid = AttentionTensors {
        q: &q,
        k: &k,
        v: &k,
        lengths: None,
        mask: None,
        sinks: None,
        o: &o,
        lse: Some(&lse),
    };
    attention.prepare(&valid).unwrap();

    let (longer, shorter) = (zeros(&[1, 2, 41, 24]), zeros(&[1, 2, 39, 24]));
    assert_error(
        attention.prepare(&AttentionTensors { k: &longer, ..valid }),
        &["`k`", "41 keys", "at most 40"],
    );
    assert_error(attention.prepare(&AttentionTensors { v: &shorter, ..valid }), &["`v`", "[1, 2, 40, 24]"]);
    assert_error(attention.prepare(&AttentionTensors { q: &lse, ..valid }), &["`q`", "[Z, H, M, d]"]);
    assert_error(attention.prepare(&AttentionTensors { lengths: Some(&lse), ..valid }), &["`lengths`"]);
    assert_error(attention.prepare(&AttentionTensors { mask: Some(&q), ..valid }), &["`mask`"]);
    assert_error(attention.prepare(&AttentionTensors { o: &q, ..valid }), &["`o`", "`q`"]);
    let gradients = AttentionGradients { forward: valid, d_o: &q, dq: &o, dk: &k, dv: &k, dsinks: None };
    assert_error(attention.prepare_backward(&gradients), &["backward"]);

    let layout = Layout::from_mask(16, [1, 2, 3], &[true; 6]).ok();
    let attention = Attention::new(&context, &with!(config, layout)).unwrap();
    let tensors = AttentionTensors { k: &shorter, v: &shorter, ..valid };
    assert_error(attention.prepare(&tensors), &["39 keys", "takes exactly 40"]);
}
