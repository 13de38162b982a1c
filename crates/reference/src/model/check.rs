//! Holds what a model has left on the GPU against the reference.
//!
//! A trained model can multiply a rounding error by any factor, so no bound holds from its first layer to its last. The
//! last chunk therefore goes through the GPU again, a layer at a time, and for some of its tokens each step is computed
//! from the GPU's own input to it. The cache and the logits that are judged are those of the original run.

use wgsparse_gpu::{Context, DType, Result, Tensor};
use wgsparse_model::{Model, Weights};
use wgsparse_ops::ffn::check_indices;

use super::{Pass, Rows};
use crate::{Accuracy, Bound, Failure, Verdict, moe, top_k};

/// A chosen expert's logit may be this many bounds below the one that belongs in its place, in units of the logits' size.
const CHOICE_MARGIN: f64 = 4.0;

/// Checks up to `most_tokens` of the last chunk's tokens, evenly spread. The model must have just generated a token.
pub fn verify(context: &Context, weights: &Weights, model: &Model, most_tokens: usize) -> Verdict {
    let (chunk, key_heads) = (model.last_chunk()?, weights.architecture.key_heads);
    let (length, bound) = (chunk.positions.len(), Bound::Chain.of(model.dtype()).unwrap_or_default());
    let count = length.min(most_tokens);
    let rows: Vec<_> =
        (0..count).rev().map(|place| length - 1 - place * (length - 1) / (count - 1).max(1)).collect();
    let positions: Vec<_> = rows.iter().map(|row| chunk.positions.start + row).collect();
    let sampled = |tensor: &Tensor| {
        let found = pollster::block_on(context.download_rows(tensor, &rows))?;
        Result::<Rows>::Ok((0..count).map(|row| found.row(row)).collect())
    };

    let (mut pass, mut accuracy) =
        (Pass::start(weights, model.dtype(), model.tokens(), positions.clone()), Accuracy::default());
    let logits = context.download(&chunk.logits)?.to_f64();
    for (index, layer) in weights.layers.iter().enumerate() {
        let in_layer = |failure: Failure| failure.within(format_args!("in layer {index}"));
        let in_use =
            |cached: &Tensor| context.download(&cached.view_rows(0..chunk.positions.end * key_heads)?);
        let cached = [in_use(&chunk.cache[index][0])?.to_f64(), in_use(&chunk.cache[index][1])?.to_f64()];
        context.submit(|encoder| {
            chunk.layers[index].record(encoder);
            Ok(())
        })?;
        let mut judge = |name: &str, found: &[Vec<f64>], exact: &[Vec<f64>], before: &[Vec<f64>], bound| {
            for (token, position) in positions.iter().enumerate() {
                let name = format!("{name} at position {position}");
                let verdict = compare(&name, &found[token], &exact[token], before.get(token), bound);
                accuracy = accuracy.clone().and(verdict.map_err(in_layer)?);
            }
            Result::<_, Failure>::Ok(())
        };

        let [queries, keys, values] = pass.project(layer);
        pass.reads.check()?;
        for ((name, exact), cached) in [("the keys", keys), ("the values", values)].into_iter().zip(&cached) {
            let width = exact[0].len();
            let found: Rows =
                positions.iter().map(|position| cached[position * width..][..width].to_vec()).collect();
            judge(name, &found, &exact, &[], bound)?;
        }

        let (before, [midstream, stream]) = (pass.stream.clone(), chunk.streams.each_ref().map(sampled));
        let largest_score = pass.attend(layer, &queries, &cached[0], &cached[1]);
        // A score's error is its weight's relative error.
        let bound_of_attention = bound + largest_score * Bound::Single.of(model.dtype()).unwrap_or_default();
        let exact = std::mem::replace(&mut pass.stream, midstream?);
        pass.reads.check()?;
        judge("attention's results", &pass.stream, &exact, &before, bound_of_attention)?;

        let (before, block) = (pass.stream.clone(), pass.ffn(layer)?);
        let chosen: Vec<_> =
            sampled(&chunk.experts[index])?.concat().into_iter().map(|expert| expert as i32).collect();
        check_indices(&chosen, layer.ffn.top_k, layer.ffn.experts)
            .map_err(|error| in_layer(Failure::Wrong(error.to_string())))?;
        verify_choice(&block, &chosen, &positions, bound).map_err(in_layer)?;
        pass.add_experts(&block, &chosen)?;
        let exact = std::mem::replace(&mut pass.stream, stream?);
        judge("the experts' results", &pass.stream, &exact, &before, bound)?;
    }
    Ok(accuracy.and(compare("the last logits", &logits, &pass.logits(count - 1)?.concat(), None, bound)?))
}

fn norm(values: impl Iterator<Item = f64>) -> f64 {
    values.map(|value| value * value).sum::<f64>().sqrt()
}

fn distance(one: &[f64], other: &[f64]) -> f64 {
    norm(one.iter().zip(other).map(|(one, other)| one - other))
}

/// Where a step adds to the stream as it was `before`, the error is relative to what it adds, and the sum's own rounding
/// counts as none.
fn compare(name: &str, found: &[f64], exact: &[f64], before: Option<&Vec<f64>>, bound: f64) -> Verdict {
    let whole = norm(exact.iter().copied());
    let (size, rounding) =
        before.map_or((whole, 0.0), |before| (distance(exact, before), whole * DType::F32.ulp(1.0)));
    let error = distance(found, exact) - rounding;
    let relative_error = if error <= 0.0 { 0.0 } else { error / size };
    match relative_error <= bound {
        true => Ok(Accuracy { relative_error, bound: Some(bound), elements: exact.len() as u64 }),
        false => Err(Failure::Wrong(format!(
            "{name} have a relative error of {relative_error:.2e}, above the bound of {bound:.1e}"
        ))),
    }
}

fn verify_choice(block: &moe::Layer, chosen: &[i32], positions: &[usize], bound: f64) -> Result<(), Failure> {
    for (token, chosen) in chosen.chunks(chosen.len() / positions.len()).enumerate() {
        let logits = block.logits(token);
        let margin = CHOICE_MARGIN * bound * norm(logits.iter().copied()) / (logits.len() as f64).sqrt();
        for (&expert, rightful) in chosen.iter().zip(top_k::best(&logits, chosen.len())) {
            let (got, wanted) = (logits[expert as usize], logits[rightful]);
            if got < wanted - margin {
                return Err(Failure::Wrong(format!(
                    "position {} chose expert {expert}, of logit {got:e}, but {rightful} has {wanted:e}",
                    positions[token]
                )));
            }
        }
    }
    Ok(())
}
