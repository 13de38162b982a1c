//! The attention reference against independent facts, and what its bounds pass and catch.

use wgsparse::attention::AttentionConfig;
use wgsparse::blocksparse::Layout;
use wgsparse_gpu::{DType, HostTensor, distinct};
use wgsparse_reference::attention::Visibility;
use wgsparse_reference::{Expected, Verdict};

use super::sparse::assert_gradient;
use crate::support::attention::Case;
use crate::support::mapped;

impl Case {
    fn outputs(&self) -> Vec<HostTensor> {
        self.expected().iter().map(|output| output.evaluate().unwrap()).collect()
    }

    /// The keys that a query sees, by the definition, as rows of `k`.
    fn keys_by_definition(&self, query: usize) -> Vec<usize> {
        let AttentionConfig { heads, key_heads, max_queries, max_keys, causal, window, .. } = self.config;
        let (z, h, m) = (query / max_queries / heads, query / max_queries % heads, query % max_queries);
        let length =
            self.lengths.as_ref().map_or(max_keys as i64, |lengths| lengths[z].into()).min(max_keys as i64);
        let position = length - max_queries as i64 + m as i64;
        let is_stored = |layout: &Layout, n: usize| {
            let head = if layout.shape()[0] == 1 { 0 } else { h };
            layout.positions().any(|place| place == [head, m / layout.block(), n / layout.block()])
        };
        (0..length)
            .filter(|&n| !causal || n <= position)
            .filter(|&n| window.is_none_or(|window| i128::from(n) > i128::from(position) - window as i128))
            .filter(|&n| self.config.layout.iter().all(|layout| is_stored(layout, n as usize)))
            .map(|n| (z * key_heads + h * key_heads / heads) * max_keys + n as usize)
            .collect()
    }

    /// The outputs in f32 arithmetic, with the weights rounded as matrix kernels round them.
    fn outputs_as_kernels_round(&self) -> Vec<HostTensor> {
        let (dtype, d, scale) = (self.config.dtype, self.config.head_size, self.config.score_scale() as f32);
        let [q, k, v, d_o] = [&self.q, &self.k, &self.v, &self.d_o].map(HostTensor::to_f32);
        let dot = |a: &[f32], i: usize, b: &[f32], j: usize| {
            (0..d).map(|c| a[i * d + c] * b[j * d + c]).sum::<f32>()
        };
        let add = |to: &mut [f32], i: usize, factor: f32, from: &[f32], j: usize| {
            (0..d).for_each(|c| to[i * d + c] += factor * from[j * d + c]);
        };
        let round = |value: f32| dtype.round(value.into()) as f32;
        let operand = |value: f32| match dtype {
            DType::Bf16 => f32::from_bits((value * 1.0028).to_bits() & 0xffff_0000),
            _ => round(value),
        };
        let [mut o, mut dq, mut dk, mut dv] = [&q, &q, &k, &k].map(|like| vec![0.0; like.len()]);
        let mut lse = vec![f32::NEG_INFINITY; self.q.rows()];
        for (i, lse) in lse.iter_mut().enumerate() {
            let scores: Vec<_> =
                self.keys_by_definition(i).into_iter().map(|j| (j, scale * dot(&q, i, &k, j))).collect();
            let Some(largest) = scores.iter().map(|&(_, score)| score).reduce(f32::max) else { continue };
            // In f16 the weights are scaled up before they are rounded.
            let (pivot, gain) = (largest - 0.69, if dtype == DType::F16 { 4096.0 } else { 1.0 });
            let operand = |value: f32| operand(value * gain) / gain;
            let sum: f32 = scores.iter().map(|(_, score)| (score - pivot).exp()).sum();
            scores.iter().for_each(|&(j, score)| add(&mut o, i, operand((score - pivot).exp()), &v, j));
            o[i * d..][..d].iter_mut().for_each(|o| *o = round(*o / sum));
            *lse = pivot + sum.ln();
            let weights =
                scores.iter().map(|&(j, score)| (j, (score - pivot).exp() / sum, dot(&d_o, i, &v, j)));
            let mean_from =
                |pivot: f32| weights.clone().map(|(_, weight, slope)| weight * (slope - pivot)).sum::<f32>();
            let estimate = dot(&d_o, i, &o, i);
            let shortfall = mean_from(estimate);
            for (j, weight, slope) in weights {
                let d_score = weight * (slope - estimate - shortfall);
                add(&mut dq, i, scale * d_score, &k, j);
                add(&mut dk, j, scale * operand(d_score / 64.0) * 64.0, &q, i);
                add(&mut dv, j, operand(weight), &d_o, i);
            }
        }
        let like =
            |(values, like): (Vec<f32>, Expected)| HostTensor::from_f32(like.dtype(), like.shape(), &values);
        [o, lse, dq, dk, dv].into_iter().zip(self.expected()).map(|output| like(output).unwrap()).collect()
    }
}

fn verify(expected: &Expected, result: &HostTensor) -> Verdict {
    expected.verify(result, |rows| {
        let values: Vec<_> = rows.iter().flat_map(|&row| result.row(row)).collect();
        HostTensor::from_f64(result.dtype(), &[rows.len(), result.cols()], &values)
    })
}

/// The names of the outputs that `expected` refuses.
fn refused(expected: &[Expected], results: &[HostTensor]) -> Vec<&'static str> {
    let outputs = expected.iter().zip(results);
    outputs
        .filter(|(expected, result)| verify(expected, result).is_err())
        .map(|(output, _)| output.name())
        .collect()
}

const ALL_OUTPUTS: [&str; 5] = ["o", "lse", "dq", "dk", "dv"];

fn masked_cases(dtype: DType) -> Vec<Case> {
    Case::random(dtype, [2, 4, 21, 8], [2, 37]).under_every_mask(16)
}

#[test]
fn two_keys_give_the_results_worked_out_by_hand() {
    // The scores are 0 and ln 3, so the weights are 1/4 and 3/4, and delta is 7.
    let column = |values: &[f32]| {
        let padded: Vec<_> =
            values.iter().flat_map(|&value| [value, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]).collect();
        HostTensor::from_f32(DType::F32, &[1, 1, values.len(), 8], &padded).unwrap()
    };
    let case = Case::random(DType::F32, [1, 1, 1, 8], [1, 2]).with(|case| {
        case.config.scale = Some(0.5);
        [case.q, case.d_o] = [column(&[2.0]), column(&[1.0])];
        [case.k, case.v] = [column(&[0.0, 3f32.ln()]), column(&[4.0, 8.0])];
    });
    let wanted: [&[f64]; 5] = [&[7.0], &[4f64.ln()], &[0.375 * 3f64.ln()], &[-0.75, 0.75], &[0.25, 0.75]];
    for (output, wanted) in case.outputs().iter().zip(wanted) {
        let got = output.column(0..output.rows(), 0);
        assert!(
            got.iter().zip(wanted).all(|(got, wanted)| (got - wanted).abs() < 1e-6),
            "{got:?} is not {wanted:?}"
        );
    }
}

#[test]
fn the_mask_follows_the_definition_by_query_and_by_key() {
    let extremes = Case::random(DType::F32, [3, 2, 5, 8], [1, 4]).with(|case| {
        (case.config.window, case.lengths) = (Some(usize::MAX), Some(vec![i32::MIN, 3, i32::MAX]));
    });
    for case in masked_cases(DType::F32).into_iter().chain([extremes]) {
        let visibility = Visibility::new(
            &case.config,
            [case.config.max_queries, case.config.max_keys],
            case.lengths.as_deref(),
        );
        let seen: Vec<_> = (0..case.q.rows()).map(|query| case.keys_by_definition(query)).collect();
        for (query, keys) in seen.iter().enumerate() {
            assert!(
                visibility.keys_of(query).into_iter().flatten().eq(keys.iter().copied()),
                "{:?}",
                case.config
            );
        }
        for key in 0..case.k.rows() {
            let queries = (0..seen.len()).filter(|&query| seen[query].contains(&key));
            assert!(visibility.queries_of(key).into_iter().flatten().eq(queries), "{:?}", case.config);
        }
        assert_eq!(visibility.visible_pairs(), seen.concat().len() as u64);
        assert_eq!(visibility.visible_keys(), distinct(seen.concat()).len());
    }
}

#[test]
fn gradients_match_finite_differences() {
    for case in masked_cases(DType::F32).into_iter().step_by(5) {
        let (expected, o) = (case.expected(), |moved: Case| moved.expected().swap_remove(0));
        assert_gradient(&case.q, &case.d_o, &expected[2], |q| o(case.with(|case| case.q = q.clone())));
        assert_gradient(&case.k, &case.d_o, &expected[3], |k| o(case.with(|case| case.k = k.clone())));
        assert_gradient(&case.v, &case.d_o, &expected[4], |v| o(case.with(|case| case.v = v.clone())));
    }
}

#[test]
fn hidden_keys_reach_no_result_and_empty_rows_are_zero() {
    let clean = Case::random(DType::F16, [1, 1, 32, 8], [1, 48]).with(|case| {
        case.config.layout = Layout::from_mask(16, [1, 2, 3], &[false, false, false, false, true, true]).ok();
        case.lengths = Some(vec![40]);
    });
    let is_hidden = |key: usize| !(16..40).contains(&key);
    let spoiled = |tensor| mapped(tensor, |key, value| if is_hidden(key) { f64::NAN } else { value });
    let outputs = clean.with(|case| [case.k, case.v] = [&clean.k, &clean.v].map(spoiled)).outputs();
    assert!(outputs.iter().zip(clean.outputs()).all(|(output, clean)| output.to_f64() == clean.to_f64()));

    let is_zero = |output: usize, row| outputs[output].row(row) == [0.0; 8];
    for query in 0..32 {
        let lse = outputs[1].at_offset(query);
        assert_eq!([is_zero(0, query), lse == f64::NEG_INFINITY, is_zero(2, query)], [query < 16; 3]);
    }
    assert!((0..48).all(|key| [is_zero(3, key), is_zero(4, key)] == [is_hidden(key); 2]));
}

#[test]
fn honest_rounding_passes() {
    for dtype in DType::FLOATS {
        let long = Case::random(dtype, [1, 2, 5, 64], [1, 1500]);
        let constant = |tensor, value: f64| mapped(tensor, |_, _| value);
        let equal_weights = long.with(|case| {
            case.k = constant(&long.k, 0.3);
            [case.v, case.d_o] = [&long.v, &long.d_o].map(|tensor| mapped(tensor, |_, value| value.abs()));
        });
        let one_heavy_key = equal_weights.with(|case| {
            case.q = constant(&long.q, 1.0);
            case.k = mapped(&long.k, |key, _| if key == 0 { 2.0 } else { 0.0 });
            case.v = mapped(&long.v, |key, _| if key == 0 { 0.0 } else { 100.0 });
        });
        let far_below_zero = long.with(|case| {
            case.q = constant(&long.q, 50.0);
            case.k = mapped(&long.k, |_, value| value / 16.0 - 50.0);
        });
        let sharp = long.with(|case| case.config.scale = Some(-3.0));
        let one_key = long.with(|case| case.lengths = Some(vec![1]));
        let special = [long, equal_weights, one_heavy_key, far_below_zero, sharp, one_key];
        for (index, case) in special.into_iter().chain(masked_cases(dtype)).enumerate() {
            for (expected, result) in case.expected().iter().zip(case.outputs_as_kernels_round()) {
                let verdict = verify(expected, &result);
                assert!(verdict.is_ok(), "{dtype}, case {index}: {verdict:?}");
            }
        }
    }
}

#[test]
fn a_wrong_mask_or_head_fails_in_every_output() {
    for dtype in DType::FLOATS {
        let plain = Case::random(dtype, [1, 4, 40, 64], [2, 300]);
        let windowed = plain.with(|case| (case.config.causal, case.config.window) = (true, Some(200)));
        for (right, wrong) in [
            (&plain, plain.with(|case| case.lengths = Some(vec![299]))),
            (&windowed, windowed.with(|case| case.config.window = Some(199))),
            (&windowed, windowed.with(|case| case.config.window = Some(201))),
        ] {
            assert_eq!(refused(&right.expected(), &wrong.outputs()), ALL_OUTPUTS, "{:?}", wrong.config);
        }

        // Head h reads the keys of head h mod G if the two middle heads change places.
        let swapped = |tensor: &HostTensor| {
            let values = tensor.to_f64();
            let heads: Vec<_> = values.chunks(values.len() / 4).collect();
            HostTensor::from_f64(tensor.dtype(), tensor.shape(), &[0, 2, 1, 3].map(|h| heads[h]).concat())
                .unwrap()
        };
        let mut results =
            plain.with(|case| [case.q, case.d_o] = [&plain.q, &plain.d_o].map(swapped)).outputs();
        results[..3].iter_mut().for_each(|by_query| *by_query = swapped(by_query));
        assert_eq!(refused(&plain.expected(), &results), ALL_OUTPUTS);
    }
}

#[test]
fn the_rounding_of_o_does_not_excuse_dq() {
    let case = Case::random(DType::Bf16, [1, 1, 40, 64], [1, 300]).with(|case| {
        [case.k, case.v] = [&case.k, &case.v].map(|tensor| mapped(tensor, |_, value| value + 8.0))
    });
    let mut results = case.outputs();
    assert!(refused(&case.expected(), &results).is_empty());
    results[2] = mapped(&results[2], |_, value| 1.02 * value);
    assert_eq!(refused(&case.expected(), &results), ["dq"]);
}

#[test]
fn an_error_of_scale_of_one_percent_fails_in_every_output() {
    let case = Case::random(DType::Bf16, [1, 2, 150, 64], [2, 200]).with(|case| case.config.causal = true);
    let results = case.outputs_as_kernels_round();
    let scaled: Vec<_> = results.iter().map(|result| mapped(result, |_, value| 1.01 * value)).collect();
    assert_eq!(refused(&case.expected(), &scaled), ALL_OUTPUTS);
}

#[test]
#[ignore = "needs time"]
fn needs_time_a_sampled_check_passes_the_truth_and_catches_a_window_off_by_one() {
    let case = Case::random(DType::Bf16, [1, 2, 8192, 256], [2, 8192])
        .with(|case| (case.config.causal, case.config.window) = (true, Some(3)));
    let (expected, truth) = (case.expected(), case.outputs());
    for output in [0, 2, 3, 4] {
        let checked = verify(&expected[output], &truth[output]).unwrap().elements as usize;
        assert!((100 * 256..1000 * 256).contains(&checked), "{checked}");
    }
    assert_eq!(refused(&expected, &case.with(|case| case.config.window = Some(2)).outputs()), ALL_OUTPUTS);
}
