//! Scenarios whose inputs are far from centred values near 1, or hold NaN where a row does not look.

use wgsparse::reference::Bound;
use wgsparse::{DType, HostTensor};

use super::{HEAD_SIZE, Unit, with_first_column};
use crate::support::attention::Case;
use crate::support::{Outcome, mapped};

impl Unit {
    /// Every element of q, k, v and do is the same, but for those of `v`, which go by the key.
    fn constant(&self, [q, k, d_o]: [f64; 3], values: &[f64]) -> Case {
        self.case(1, 70, 131).with(|case| {
            [case.q, case.k, case.d_o] = [(&case.q, q), (&case.k, k), (&case.d_o, d_o)]
                .map(|(tensor, value)| mapped(tensor, |_, _| value));
            case.v = mapped(&case.v, |key, _| values[key % 131 % values.len()]);
            (case.config.scale, case.lengths) = (Some(0.25), Some(vec![values.len() as i32]));
        })
    }

    /// Like `check`, and the contract's bound holds for these outputs whatever the reference would excuse.
    #[track_caller]
    fn check_norms(&self, case: &Case, names: &[&str]) -> Outcome {
        let outcome = self.check(case);
        for expected in case.expected().iter().filter(|expected| names.contains(&expected.name())) {
            let (got, wanted) =
                (outcome.host(expected.name()).to_f64(), expected.evaluate().unwrap().to_f64());
            let error: f64 = got.iter().zip(&wanted).map(|(got, wanted)| (got - wanted).powi(2)).sum();
            let size: f64 = wanted.iter().map(|wanted| wanted * wanted).sum();
            let bound = Bound::Chain.of(self.dtype).unwrap();
            assert!(error <= bound * bound * size, "{}: {:e}", expected.name(), (error / size).sqrt());
        }
        outcome
    }
}

const ALL: &[&str] = &["o", "dq", "dk", "dv"];

fn shifted(tensor: &HostTensor, mean: f64) -> HostTensor {
    mapped(tensor, |_, value| value + mean)
}

fn scaled(tensor: &HostTensor, factor: f64) -> HostTensor {
    mapped(tensor, |_, value| value * factor)
}

/// The rows of `name` that hold a NaN or an infinity, of the first head.
fn spoilt_rows(outcome: &Outcome, name: &str) -> Vec<usize> {
    let (values, rows) = (outcome.floats(name), outcome[name].shape()[2]);
    (0..rows)
        .filter(|row| !values[row * HEAD_SIZE..][..HEAD_SIZE].iter().all(|value| value.is_finite()))
        .collect()
}

pub fn a_hidden_nan_or_infinity_reaches_only_the_rows_that_see_it(unit: Unit) {
    // Row m stands at 61 + m, so key 80 is seen by rows 19 to 28.
    let case = unit.case(1, 70, 131).with(|case| (case.config.causal, case.config.window) = (true, Some(10)));
    let spoil = |tensor: &HostTensor, bad_row, bad: f32| {
        with_first_column(tensor, |row| if row % tensor.shape()[2] == bad_row { bad } else { 0.5 })
    };
    for bad in [f32::NAN, f32::INFINITY] {
        let values = case.with(|case| (case.v, case.config.backward) = (spoil(&case.v, 80, bad), false));
        assert!(spoilt_rows(&unit.check(&values), "o").into_iter().eq(19..29));
    }
    for case in [
        case.with(|case| case.v = spoil(&case.v, 80, f32::NAN)),
        case.with(|case| case.k = spoil(&case.k, 80, f32::NAN)),
    ] {
        let outcome = unit.check(&case);
        assert!(spoilt_rows(&outcome, "dq").into_iter().eq(19..29));
        assert!(spoilt_rows(&outcome, "dk").into_iter().eq(71..90));
    }
    for case in [
        case.with(|case| case.q = spoil(&case.q, 19, f32::NAN)),
        case.with(|case| case.d_o = spoil(&case.d_o, 19, f32::NAN)),
    ] {
        assert!(spoilt_rows(&unit.check(&case), "dv").into_iter().eq(71..81));
    }
}

pub fn stale_cache_entries_and_unused_rows_reach_nothing(unit: Unit) {
    let with_nan = |tensor: &HostTensor, is_stale: &dyn Fn(usize) -> bool| {
        mapped(tensor, |row, value| if is_stale(row % tensor.shape()[2]) { f64::NAN } else { value })
    };
    for (queries, keys, window) in [(1, 2, 1), (1, 1100, 700), (3, 131, 21)] {
        let outcome = unit.check(&unit.case(1, queries, keys).with(|case| {
            (case.config.window, case.config.backward) = (Some(window), false);
            [case.k, case.v] =
                [&case.k, &case.v].map(|cache| with_nan(cache, &|key| key + window + queries <= keys));
        }));
        assert!(outcome.floats("o").into_iter().all(f32::is_finite));
    }
    // The first 80 rows stand before the first key.
    let outcome = unit.check(&unit.case(1, 150, 70).with(|case| {
        case.config.causal = true;
        [case.q, case.d_o] = [&case.q, &case.d_o].map(|tensor| with_nan(tensor, &|row| row < 80));
    }));
    assert!(ALL.iter().flat_map(|name| outcome.floats(name)).all(f32::is_finite));
}

pub fn keys_and_values_with_a_mean_have_right_gradients(unit: Unit) {
    let short = unit.case(1, 70, 131).with(|case| case.config.causal = true);
    // Its long row and column are split.
    let long = unit.case(1, 530, 530).with_layout(16, 1, |[_, row, col]| row == col || row == 1 || col == 2);
    for (case, [of_keys, of_values]) in
        [(&short, [8.0, 8.0]), (&short, [0.0, 8.0]), (&short, [16.0, 0.0]), (&long, [8.0, 8.0])]
    {
        let case =
            case.with(|case| (case.k, case.v) = (shifted(&case.k, of_keys), shifted(&case.v, of_values)));
        unit.check_norms(&case, ALL);
    }
}

pub fn rows_that_nearly_pick_one_key_have_right_gradients(unit: Unit) {
    // The second key has the weight 1e-8, so ds is below the last bit of do·o.
    let case = unit.constant([1.0, 0.0, 300.0], &[100.0, -50.0]);
    unit.check_norms(
        &case.with(|case| case.k = mapped(&case.k, |key, _| if key % 131 == 0 { 3.0 } else { 0.0 })),
        ALL,
    );
    let all_shifted = unit.case(1, 70, 131).with(|case| {
        [case.q, case.k, case.v, case.d_o] =
            [&case.q, &case.k, &case.v, &case.d_o].map(|tensor| shifted(tensor, 24.0));
    });
    // In f32 the scores' own rounding exceeds the bound here.
    unit.check_norms(&all_shifted, if unit.dtype == DType::F32 { &[] } else { &["dq"] });
}

pub fn equal_keys_give_no_gradient_of_q(unit: Unit) {
    // The mean of these values lies between two of the type.
    let case = unit.constant([1.0; 3], &[1.0, 1.0 + unit.dtype.ulp(1.0)]);
    assert!(unit.check(&case).floats("dq").iter().all(|&dq| dq == 0.0));
}

pub fn a_lone_key_has_the_weight_one_at_any_score(unit: Unit) {
    for size in [30.0, 3000.0, -3000.0, 60_000.0] {
        let outcome = unit.check_norms(&unit.constant([f64::abs(size), size, 1.0], &[1.0]), ALL);
        // Two heads of 70 rows see it.
        assert!(outcome.floats("dv")[..HEAD_SIZE].iter().all(|dv| (dv / 140.0 - 1.0).abs() < 1e-5), "{size}");
    }
}

pub fn large_scores_have_the_same_weights_in_every_kernel(unit: Unit) {
    // Each row has one key far ahead, and its score is rounded as it is summed.
    let case = unit
        .case(1, 70, 131)
        .with(|case| [case.q, case.k] = [&case.q, &case.k].map(|rows| scaled(rows, 3000.0)));
    unit.check_norms(&case, &["o", "dv"]);
    // Here all scores are equal, over the unmasked loop and over splits.
    for (queries, keys) in [(70, 131), (3, 1100)] {
        let tied = unit.case(1, queries, keys).with(|case| {
            [case.q, case.k] = [&case.q, &case.k].map(|tensor| mapped(tensor, |_, _| 1024.0));
        });
        unit.check_norms(&tied, &["o", "dk", "dv"]);
    }
}

pub fn gradients_do_not_pass_through_the_range_of_f16(unit: Unit) {
    let large = unit.constant([0.25, 0.25, 1000.0], &[10.0, -10.0]).with(|case| {
        // One row is enough: more would take dk itself past f16.
        case.d_o = mapped(&case.d_o, |row, value| if row % 140 == 0 { value } else { 0.0 });
    });
    assert!((unit.check_norms(&large, &["dk", "dv"]).floats("dk")[0] / 7500.0 - 1.0).abs() < 1e-2);
    // Large keys keep dq itself clear of the subnormals.
    let long = unit.case(1, 20, 4096).with(|case| {
        [case.q, case.k, case.d_o] =
            [(&case.q, 0.125), (&case.k, 8.0), (&case.d_o, 1e-3)].map(|(tensor, by)| scaled(tensor, by));
    });
    unit.check_norms(&long, &["dq"]);
    // Here the weights of most keys are far below the least f16.
    unit.check_norms(
        &unit.case(1, 70, 131).with(|case| {
            case.config.scale = Some(0.25);
            case.q = with_first_column(&scaled(&case.q, 0.1), |_| 4.0);
            case.k = with_first_column(&case.k, |key| if key % 131 == 0 { 18.0 } else { 0.0 });
            case.v = mapped(&case.v, |key, value| if key % 131 == 0 { 0.0 } else { 10_000.0 * value });
        }),
        ALL,
    );
}

pub fn scores_and_values_may_fill_the_range_of_their_type(unit: Unit) {
    let largest = if unit.dtype == DType::F16 { 60_000.0 } else { 3e38 };
    unit.check_norms(
        &unit.constant([1.0, 1.0, 0.0], &[largest; 131]).with(|case| case.config.backward = false),
        &["o"],
    );
    let many = unit
        .case(1, 3, 1100)
        .with(|case| (case.v, case.config.backward) = (mapped(&case.v, |_, _| largest / 2.0), false));
    unit.check_norms(&many, &["o"]);
    if unit.dtype == DType::F16 {
        return;
    }
    for size in [2e14, 3e18] {
        let outcome = unit.run(&unit.constant([size, -size, 1.0], &[1.0, 3.0]));
        assert!(outcome.floats("o").iter().all(|o| (o - 2.0).abs() < 0.02), "{size}");
        assert!(outcome.floats("dv")[..2 * HEAD_SIZE].iter().all(|dv| (dv - 70.0).abs() < 0.7), "{size}");
    }
    // Past f32 there is no score, and such a row must not pass for one that sees nothing.
    let past = unit.constant([1e20, -1e20, 1.0], &[1.0, 3.0]).with(|case| case.config.backward = false);
    assert!(unit.run(&past).floats("o").iter().all(|o| o.is_nan()));
}
