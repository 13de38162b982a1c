//! The choice of a token.

use wgsparse::sample::{Config, Sampler, Sampling, Tensors};
use wgsparse::{Context, DType, HostTensor};
use wgsparse_gpu::with;
use wgsparse_reference::sample::verify;

use crate::support::{self, assert_error, random};

/// The token for each counter below `draws`, each held against the reference.
#[track_caller]
fn choose(context: &Context, logits: &[f32], sampling: Sampling, draws: i32) -> Vec<i32> {
    let sampler = Sampler::new(context, &Config::new(logits.len(), sampling)).unwrap();
    let (on_gpu, token) =
        (support::upload(context, &[logits.len()], logits), context.zeros(DType::I32, &[1]).unwrap());
    let exact: Vec<_> = logits.iter().copied().map(f64::from).collect();
    let draw = |draw: i32| {
        let counter = &context.upload(&HostTensor::from_i32(&[1], &[draw]).unwrap()).unwrap();
        let call = sampler.prepare(&Tensors { logits: &on_gpu, counter, token: &token }).unwrap();
        let chosen = context.start_download(&call.into(), &token).unwrap().wait().unwrap().to_i32()[0];
        verify(&exact, sampling, draw as u32, chosen).unwrap();
        chosen
    };
    (0..draws).map(draw).collect()
}

fn filtered(temperature: f32, top_k: Option<usize>, top_p: Option<f32>) -> Sampling {
    with!(Sampling::with_temperature(temperature), top_k, top_p, seed = 7)
}

#[test]
fn the_best_token_is_the_lowest_of_equals() {
    for context in support::contexts() {
        let mut logits = random(DType::F32, &[20_011], 0).to_f32();
        (logits[20_010], logits[9000]) = (9.0, 9.0);
        assert_eq!(choose(&context, &logits, Sampling::default(), 1), [9000]);
        assert_eq!(choose(&context, &[-3.0], Sampling::default(), 1), [0]);
    }
}

#[test]
fn draws_have_the_probabilities_of_the_tokens_that_are_kept() {
    const DRAWS: i32 = 1000;
    let shares = [0.1, 0.4, 0.0, 0.2, 0.3];
    for (sampling, expected) in [
        (filtered(1.0, None, None), shares),
        (filtered(0.5, None, None), [1.0 / 30.0, 16.0 / 30.0, 0.0, 4.0 / 30.0, 9.0 / 30.0]),
        (filtered(1.0, None, Some(0.75)), [0.0, 4.0 / 9.0, 0.0, 2.0 / 9.0, 3.0 / 9.0]),
        // Top-p counts within what top-k has kept, where two tokens have 7/9.
        (filtered(1.0, Some(3), Some(0.75)), [0.0, 4.0 / 7.0, 0.0, 0.0, 3.0 / 7.0]),
    ] {
        let tokens = choose(&support::context(), &shares.map(f32::ln), sampling, DRAWS);
        for (token, share) in (0..).zip(expected) {
            let found = tokens.iter().filter(|&&chosen| chosen == token).count() as f32 / DRAWS as f32;
            let deviation = (share * (1.0 - share) / DRAWS as f32).sqrt();
            assert!(
                (found - share).abs() <= 4.0 * deviation,
                "{sampling:?}: token {token} has {found}, not {share}"
            );
        }
    }
}

#[test]
fn a_large_vocabulary_is_filtered_as_the_reference_filters_it() {
    let logits: Vec<_> =
        random(DType::F32, &[20_011], 1).to_f32().iter().map(|logit| 3.0 * logit - 5.0).collect();
    for context in support::contexts() {
        for (top_k, top_p) in [(Some(40), None), (None, Some(0.5)), (Some(15_000), Some(0.99))] {
            let tokens = choose(&context, &logits, filtered(2.0, top_k, top_p), 8);
            assert!(tokens.iter().any(|&token| token != tokens[0]));
        }
    }
    let best = choose(&support::context(), &logits, Sampling::default(), 1)[0];
    for sampling in
        [filtered(9.0, Some(1), None), filtered(9.0, None, Some(1e-9)), filtered(1e-42, None, None)]
    {
        assert_eq!(choose(&support::context(), &logits, sampling, 3), [best; 3]);
    }
}

#[test]
fn logits_that_are_not_numbers_give_no_token() {
    for sampling in [Sampling::default(), filtered(1.0, Some(1), Some(0.9))] {
        for logits in [[1.0, f32::NAN], [f32::INFINITY, 1.0], [f32::NEG_INFINITY; 2]] {
            assert_eq!(choose(&support::context(), &logits, sampling, 1), [-1]);
        }
    }
}

#[test]
fn settings_without_a_meaning_are_refused() {
    for (sampling, cause) in [
        (filtered(-1.0, None, None), "temperature"),
        (filtered(f32::NAN, None, None), "temperature"),
        (filtered(1.0, Some(0), None), "top-k"),
        (filtered(1.0, None, Some(0.0)), "top-p"),
        (filtered(1.0, None, Some(1.5)), "top-p"),
    ] {
        assert_error(Sampler::new(&support::context(), &Config::new(4, sampling)), &[cause]);
    }
}
