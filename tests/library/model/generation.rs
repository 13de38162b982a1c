//! Generation, the cache between calls, and the check that the benchmark relies on.

use wgsparse::model::Model;
use wgsparse::sample::Sampling;
use wgsparse::{DType, HostTensor};
use wgsparse_gpu::with;
use wgsparse_reference::model::{self as reference, Shape};
use wgsparse_reference::{Failure, top_k};

use super::{data, load, read};
use crate::support::{self, assert_close, assert_error};

const PROMPT: [u32; 5] = [3, 14, 15, 92, 65];

fn mixtral(positions: usize) -> Model {
    load(&support::context(), &read(&data("mixtral")).unwrap(), DType::F32, positions)
}

/// The tokens, and how many of the prompt's were in the cache.
fn generate(model: &mut Model, prompt: &[u32], sampling: Sampling, count: usize) -> (Vec<u32>, usize) {
    let generation = model.generate(prompt, sampling, count).unwrap();
    let cached = generation.cached_tokens();
    (generation.collect::<Result<_, _>>().unwrap(), cached)
}

#[test]
fn each_token_is_the_best_after_those_before_it() {
    let (tokens, _) = generate(&mut mixtral(24), &PROMPT, Sampling::default(), 12);
    let all = [&PROMPT[..], &tokens].concat();
    let logits = reference::logits(&read(&data("mixtral")).unwrap(), DType::F32, &all).unwrap();
    let best: Vec<_> =
        (PROMPT.len() - 1..all.len() - 1).map(|row| top_k::best(&logits.row(row), 1)[0] as u32).collect();
    assert_eq!((tokens.len(), tokens), (12, best));
}

#[test]
fn the_seed_decides_the_tokens() {
    let mut model = mixtral(24);
    let [first, again, other] = [1, 1, 2]
        .map(|seed| generate(&mut model, &PROMPT, with!(Sampling::with_temperature(2.0), seed), 12).0);
    assert!(first == again && first != other, "{first:?}, {again:?} and {other:?}");
}

#[test]
fn a_later_prompt_keeps_what_the_cache_has_of_it() {
    let (mut model, greedy) = (mixtral(24), Sampling::default());
    // Dropped while the GPU is a token ahead, as at an end token.
    let answer: Vec<_> = model.generate(&PROMPT, greedy, 10).unwrap().take(3).map(Result::unwrap).collect();
    for (prompt, cached) in
        [([&PROMPT[..], &answer, &[7, 8]].concat(), 8), (vec![3, 14, 60, 61], 2), (vec![3, 14], 1)]
    {
        let (fresh, _) = generate(&mut mixtral(24), &prompt, greedy, 4);
        assert_eq!(generate(&mut model, &prompt, greedy, 4), (fresh, cached));
    }
}

#[test]
fn generation_ends_with_the_context_and_refuses_what_cannot_start() {
    let (mut model, greedy) = (mixtral(8), Sampling::default());
    assert_eq!(generate(&mut model, &PROMPT, greedy, usize::MAX).0.len(), 4);
    assert!(generate(&mut model, &PROMPT, greedy, 0).0.is_empty());
    assert_error(model.generate(&[], greedy, 1), &["empty"]);
    assert_error(model.generate(&[1; 9], greedy, 1), &["9 tokens", "holds 8"]);
    assert_error(model.generate(&[1, 96], greedy, 1), &["entry 1 is 96", "96 tokens"]);
    assert_error(model.logits(&[1]), &["9 tokens", "holds 8"]);
    assert_eq!(model.tokens()[..5], PROMPT);
}

#[test]
fn logits_that_are_not_finite_are_an_error_and_no_token() {
    let mut weights = read(&data("mixtral")).unwrap();
    weights.norm = HostTensor::from_f32(DType::F32, &[64], &[f32::NAN; 64]).unwrap().into();
    let mut model = load(&support::context(), &weights, DType::F32, 24);
    let mut generation = model.generate(&PROMPT, Sampling::default(), 5).unwrap();
    assert_error(generation.next().unwrap(), &["not finite"]);
    assert!(generation.next().is_none());
}

#[test]
#[ignore = "needs time"]
fn needs_time_a_prompt_of_long_and_short_chunks_gives_the_references_logits() {
    let (context, weights) = (support::private_context(), Shape::SmallMixed.generate(1, 0).unwrap());
    let ids: Vec<_> = (0..1630).map(|position| position * 37 % 1003).collect();
    let mut model = load(&context, &weights, DType::F32, ids.len());
    // 512 and 88 tokens, and then 1030 at once.
    let logits: Vec<_> =
        [&ids[..600], &ids[600..]].iter().flat_map(|ids| model.logits(ids).unwrap().to_f64()).collect();
    assert_eq!(model.last_chunk().unwrap().positions, 600..1630);
    assert_close(&logits, &reference::logits(&weights, DType::F32, &ids).unwrap().to_f64(), 1e-5);
}

#[test]
#[ignore = "needs time"]
fn needs_time_the_benchmarks_check_finds_a_fault_in_any_kernel() {
    let weights = Shape::SmallMixed.generate(2, 0).unwrap();
    let verify = |context: &wgsparse::Context, tokens: usize| {
        let mut model = load(context, &weights, DType::F32, 24);
        generate(&mut model, &PROMPT, Sampling::default(), tokens);
        reference::verify(context, &weights, &model, 3)
    };
    for (tokens, right, wrong, place) in [
        (1, "params.tokens_to_end + token", "params.tokens_to_end + token / 2u", "in layer 0, the keys"),
        (3, "sums.values * rescale", "sums.values * rescale + 0.1", "in layer 0, attention's"),
        (3, "sums.y * scale", "-sums.y * scale", "chose expert"),
        (3, "total{{ \" + added\" if ADDS_RESIDUAL }}", "0.999 * total + added", "in layer 0, the experts'"),
        (
            3,
            "* vector_scale();",
            "* vector_scale() * select(1.0, 1.01, params.n > 1000u);",
            "the last logits",
        ),
    ] {
        verify(&support::context(), tokens).unwrap();
        let verdict = verify(&support::with_fault(&support::context(), right, wrong), tokens);
        assert!(
            matches!(&verdict, Err(Failure::Wrong(message)) if message.contains(place)),
            "{wrong}: {verdict:?}"
        );
    }
}
