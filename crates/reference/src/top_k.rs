//! The choice of each token's best groups, and the check of a choice that the GPU made.

use rayon::prelude::*;
use wgsparse_ops::ffn::check_indices;

use super::{Failure, tile_edges};

/// A chosen score may be this far, relative, from the one that belongs in its place.
pub const TOLERANCE: f64 = 1e-3;
/// Every token is checked up to this many; beyond, those at the edges of tiles.
const ALL_TOKENS_UP_TO: usize = 1024;

/// The `k` best, best first. A tie goes to the lower index, and NaN ranks last.
pub fn best(scores: &[f64], k: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..scores.len()).collect();
    let by_number = |a: f64, b: f64| b.partial_cmp(&a).unwrap_or(a.is_nan().cmp(&b.is_nan()));
    order.sort_by(|&a, &b| by_number(scores[a], scores[b]));
    order.truncate(k);
    order
}

/// Each token's `k` best, row after row.
pub fn choose(tokens: usize, k: usize, scores_of: impl Fn(usize) -> Vec<f64> + Sync) -> Vec<i32> {
    let rows = (0..tokens).into_par_iter().flat_map_iter(|token| best(&scores_of(token), k));
    rows.map(|group| group as i32).collect()
}

pub fn verify(
    indices: &[i32],
    k: usize,
    groups: usize,
    scores_of: impl Fn(usize) -> Vec<f64> + Sync,
) -> Result<(), Failure> {
    check_indices(indices, k, groups).map_err(|error| Failure::Wrong(error.to_string()))?;
    let tokens = indices.len().checked_div(k).unwrap_or(0);
    let sample: Vec<usize> =
        if tokens <= ALL_TOKENS_UP_TO { (0..tokens).collect() } else { tile_edges(0..tokens, 128).collect() };
    let wrong = sample.par_iter().find_map_first(|&token| {
        let scores = scores_of(token);
        best(&scores, k).into_iter().enumerate().find_map(|(slot, rightful)| {
            let chosen = indices[token * k + slot] as usize;
            let (got, wanted) = (scores[chosen], scores[rightful]);
            let is_close = got == wanted || (got - wanted).abs() <= TOLERANCE * wanted.abs() || (got.is_nan() && wanted.is_nan());
            (!is_close).then(|| format!("`indices` at [{token}, {slot}] is {chosen}, of score {got:e}, but {rightful} has {wanted:e}"))
        })
    });
    wrong.map_or(Ok(()), |element| Err(Failure::Wrong(element)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_go_to_the_lower_group_and_nan_ranks_last() {
        assert_eq!(best(&[f64::NAN, -0.0, 2.0, 0.0, f64::NEG_INFINITY, f64::NAN], 6), [2, 1, 3, 4, 0, 5]);
    }

    #[test]
    fn only_near_ties_may_swap() {
        let passes = |indices: &[i32]| verify(indices, 2, 4, |_| vec![1.0, 0.9999, 0.9, 0.0]).is_ok();
        assert!(passes(&[0, 1]) && passes(&[1, 0]));
        assert!(!passes(&[0, 2]) && !passes(&[0, 0]) && !passes(&[0, 4]));
    }
}
