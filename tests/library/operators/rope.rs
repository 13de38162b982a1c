//! RoPE, and a decoding step's attention, which starts with it.

use wgsparse::decode_attention::{self, DecodeAttention, DecodeAttentionKernels};
use wgsparse::rope::{Config, NormOver, Pairs, Rope, RopeKernels};
use wgsparse::{Context, DType, HostTensor};
use wgsparse_gpu::with;
use wgsparse_reference::{Bound, Sources, rope::rotate};

use crate::support::{self, Outcome, assert_close, assert_error, mapped, random};

/// The inputs of a call that brings the cache to `length` positions, and each token's true queries, keys and values.
fn inputs(config: &Config, tokens: usize, length: usize) -> (Sources, [HostTensor; 2], Vec<[Vec<f64>; 3]>) {
    let (&Config { dtype, heads, key_heads, max_keys, .. }, d) = (config, config.head_size());
    let (qk, v) =
        (random(dtype, &[tokens, (heads + key_heads) * d], 1), random(dtype, &[tokens, key_heads * d], 2));
    let norm = random(DType::F32, &[qk.cols()], 3);
    // What a call has not written must not reach a result.
    let unwritten = |row, value| if row / key_heads < length - tokens { value } else { f64::NAN };
    let cache = [4, 5].map(|seed| mapped(&random(dtype, &[max_keys, key_heads, d], seed), unwritten));
    let sources = Sources::new()
        .with("qk", &qk)
        .with("v", &v)
        .with("norm", config.norm.map(|_| &norm))
        .with("lengths", &HostTensor::from_i32(&[1], &[length as i32]).unwrap())
        .with("keys", &cache[0])
        .with("values", &cache[1]);
    let exact = |token| {
        rotate(config, &[qk.row(token), v.row(token)].concat(), &norm.row(0), length - tokens + token)
    };
    (sources, cache, (0..tokens).map(exact).collect())
}

/// Gives the cache as it is now.
#[track_caller]
fn check_cache(
    outcome: &Outcome,
    before: &[HostTensor; 2],
    exact: &[[Vec<f64>; 3]],
    length: usize,
) -> [Vec<f64>; 2] {
    [0, 1].map(|which| {
        let (after, old) = (outcome.host(["keys", "values"][which]).to_f64(), before[which].to_f64());
        let new: Vec<_> = exact.iter().flat_map(|token| token[1 + which].clone()).collect();
        let end = length * new.len() / exact.len();
        assert_close(&after[end - new.len()..end], &new, Bound::Single.of(before[0].dtype()).unwrap());
        assert!(
            after[..end - new.len()] == old[..end - new.len()]
                && after[end..].iter().all(|value| value.is_nan())
        );
        after
    })
}

#[track_caller]
fn check(context: &Context, config: &Config, tokens: usize, length: usize) -> Outcome {
    println!("{config:?}");
    let (sources, cache, exact) = inputs(config, tokens, length);
    let outcome = support::guarded::<RopeKernels>(context, config, &sources);
    let queries: Vec<_> = exact.iter().flat_map(|token| token[0].clone()).collect();
    assert_close(&outcome.host("q").to_f64(), &queries, Bound::Single.of(config.dtype).unwrap());
    check_cache(&outcome, &cache, &exact, length);
    outcome
}

#[track_caller]
fn check_step(context: &Context, config: &decode_attention::Config, lengths: &[usize]) {
    let (&Config { dtype, heads, key_heads, .. }, d) = (&config.rope, config.rope.head_size());
    let (attention, sinks) =
        (DecodeAttention::new(context, config).unwrap(), random(DType::F32, &[heads], 6));
    for &length in lengths {
        println!("{config:?} at {length}");
        let (sources, cache, exact) = inputs(&config.rope, 1, length);
        let outcome =
            Outcome::guarded(&attention, &sources.with("sinks", config.has_sinks.then_some(&sinks)));
        let [keys, values] = check_cache(&outcome, &cache, &exact, length);
        let of_head = |head: usize| {
            let first = length - config.window.unwrap_or(length).min(length);
            let starts: Vec<_> =
                (first..length).map(|at| (at * key_heads + head * key_heads / heads) * d).collect();
            let scale = config.scale.map_or((d as f64).sqrt().recip(), f64::from);
            let weight = |&start: &usize| {
                (scale * wgsparse_reference::dot(&exact[0][0][head * d..][..d], &keys[start..][..d]).0).exp()
            };
            let weights: Vec<_> = starts.iter().map(weight).collect();
            let total =
                weights.iter().sum::<f64>() + if config.has_sinks { sinks.at(0, head).exp() } else { 0.0 };
            let element = |i| {
                starts.iter().zip(&weights).map(|(start, weight)| values[start + i] * weight / total).sum()
            };
            (0..d).map(element).collect::<Vec<f64>>()
        };
        let expected: Vec<_> = (0..heads).flat_map(of_head).collect();
        assert_close(&outcome.host("o").to_f64(), &expected, Bound::Single.of(dtype).unwrap());
    }
}

/// Each option, with head sizes whose halves are and are not whole chunks.
fn variants(tokens: usize, positions: usize) -> [Config; 4] {
    let plain = |dtype, [heads, key_heads, d]: [usize; 3]| {
        Config::new(dtype, [tokens, heads, d], [positions, key_heads], 500.0)
    };
    [
        with!(plain(DType::Bf16, [8, 1, 128]), norm = Some((NormOver::Heads, 0.1))),
        with!(plain(DType::F16, [18, 2, 24]), norm = Some((NormOver::Projections, 1e-5)), clip = Some(0.75)),
        with!(plain(DType::F32, [5, 1, 256]), pairs = Pairs::Neighbours, magnitude = 1.3),
        plain(DType::F32, [3, 3, 8]),
    ]
}

#[test]
fn every_option_rotates_the_tokens_into_their_positions() {
    for context in support::contexts() {
        for config in variants(7, 20) {
            check(&context, &config, 7, 16);
            check(&context, &config, 1, 20);
        }
    }
}

#[test]
fn the_angles_stay_exact_at_far_positions() {
    let positions = 200_000;
    check(&support::context(), &Config::new(DType::F32, [2, 1, 8], [positions, 1], 10.0), 2, positions);
}

#[test]
fn the_projections_and_the_cache_may_span_bindings() {
    let context = support::with_binding_limit(&support::context(), 2048);
    let outcome = check(&context, &Config::new(DType::F32, [9, 2, 32], [20, 1], 100.0), 9, 20);
    assert!(outcome.spans(&["qk", "q", "keys"]));
}

#[test]
fn a_length_outside_the_cache_writes_nothing_outside_it() {
    let config = Config::new(DType::F32, [3, 1, 8], [4, 1], 100.0);
    for (length, written) in [(-5, 0), (1, 1), (i32::MAX, 3)] {
        let (zeros, row) =
            (HostTensor::zeros(DType::F32, &[4, 1, 8]).unwrap(), |cols| random(DType::F32, &[3, cols], 0));
        let sources = Sources::new()
            .with("qk", &row(16))
            .with("v", &row(8))
            .with("keys", &zeros)
            .with("values", &zeros);
        let sources = sources.with("lengths", &HostTensor::from_i32(&[1], &[length]).unwrap());
        let values = support::guarded::<RopeKernels>(&support::context(), &config, &sources).floats("values");
        assert_eq!(values.chunks(8).filter(|row| row[0] != 0.0).count(), written);
    }
}

#[test]
fn a_step_attends_to_the_cache_at_every_length() {
    let [best, portable] = support::contexts();
    for context in [support::as_a_gpu(&best), portable] {
        for (index, rope) in variants(1, 230).into_iter().enumerate() {
            let config = with!(
                decode_attention::Config::new(rope),
                has_sinks = index % 2 == 1,
                window = [None, Some(70), None, Some(1)][index],
                scale = (index == 2).then_some(0.1)
            );
            check_step(&context, &config, &[1, 2, 33, 34, 230]);
        }
    }
}

#[test]
fn a_step_takes_a_cache_that_spans_bindings() {
    let context = support::with_binding_limit(&support::context(), 16384);
    check_step(
        &context,
        &decode_attention::Config::new(Config::new(DType::F32, [1, 2, 64], [100, 1], 100.0)),
        &[100],
    );
}

#[test]
fn bad_configurations_are_refused() {
    let (context, good) = (support::context(), Config::new(DType::F16, [1, 4, 16], [8, 2], 100.0));
    for (config, cause) in [
        (with!(good.clone(), key_heads = 3), "must divide"),
        (with!(good.clone(), frequencies = vec![1.0; 6]), "multiple of 8"),
        (with!(good.clone(), frequencies = vec![f64::NAN; 8]), "finite"),
        (with!(good.clone(), clip = Some(0.0)), "clip"),
        (with!(good.clone(), norm = Some((NormOver::Heads, -1.0))), "epsilon"),
    ] {
        assert_error(Rope::new(&context, &config), &[cause]);
        assert_error(DecodeAttention::new(&context, &decode_attention::Config::new(config)), &[cause]);
    }
    let (sources, ..) = inputs(&with!(good.clone(), max_keys = 9), 1, 9);
    assert_error(
        sources.signature::<DecodeAttentionKernels>(&decode_attention::Config::new(good)),
        &["`keys`", "at most 8"],
    );
}
