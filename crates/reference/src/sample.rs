//! The choice of a token.

use wgsparse_gpu::host::random;
use wgsparse_ops::sample::Sampling;

use crate::{Failure, top_k};

/// How far sums and logarithms in f32 may move top-p's share, and a token's noisy score.
const TOLERANCE: f64 = 1e-4;

/// The tokens that top-k and then top-p keep, if that takes `share` for its own.
fn kept(logits: &[f64], sampling: Sampling, share: f64) -> Vec<usize> {
    let mut tokens = top_k::best(logits, logits.len());
    let cut_after = |tokens: &mut Vec<usize>, place: usize| {
        let least = logits[tokens[place.min(tokens.len() - 1)]];
        tokens.retain(|&token| logits[token] >= least && logits[token].is_finite());
    };
    cut_after(&mut tokens, sampling.top_k.unwrap_or(usize::MAX) - 1);
    let weight =
        |&token: &usize| ((logits[token] - logits[tokens[0]]) / f64::from(sampling.temperature)).exp();
    let (mut sum, wanted) = (0.0, share * tokens.iter().map(weight).sum::<f64>());
    let is_enough = |token| {
        sum += weight(token);
        sum >= wanted && share < 1.0
    };
    let last = tokens.iter().position(is_enough).unwrap_or(usize::MAX);
    cut_after(&mut tokens, last);
    tokens
}

/// Fails unless `token` is the choice, or as good as it but for rounding.
pub fn verify(logits: &[f64], sampling: Sampling, counter: u32, token: i32) -> Result<(), Failure> {
    let best = top_k::best(logits, 1)[0];
    let rightful = if logits.iter().any(|logit| logit.is_nan()) || logits[best].is_infinite() {
        -1
    } else if sampling.temperature == 0.0 {
        best as i32
    } else {
        let score = |token: usize| {
            let uniform =
                (f64::from(random::bits(sampling.seed, counter, token as u32)) + 0.5) / 2f64.powi(32);
            (logits[token] - logits[best]) / f64::from(sampling.temperature) - (-(-uniform).ln_1p()).ln()
        };
        let [surely, perhaps] = [1.0 - TOLERANCE, 1.0 + TOLERANCE].map(|factor| {
            kept(logits, sampling, sampling.top_p.map_or(1.0, |share| f64::from(share) * factor))
        });
        let winner =
            surely.into_iter().fold(best, |one, other| if score(other) > score(one) { other } else { one });
        let is_as_good =
            |&token: &usize| perhaps.contains(&token) && score(token) >= score(winner) - TOLERANCE;
        usize::try_from(token).ok().filter(is_as_good).unwrap_or(winner) as i32
    };
    match token == rightful {
        true => Ok(()),
        false => Err(Failure::Wrong(format!("the chosen token is {token}, but should be {rightful}"))),
    }
}
