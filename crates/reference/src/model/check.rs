//! Holds what a model has left on the GPU against the reference.
//!
//! Some tokens of the last chunk go through every layer on the CPU. Their keys and values in each layer, their choice
//! of experts, and the last token's logits must agree. Attention reads the GPU's cache, and the experts are those that
//! the GPU chose, so the cost does not grow with the tokens before, and a near tie cannot send the two ways apart.

use wgsparse_gpu::{Context, DType, Tensor};
use wgsparse_model::{Model, Weights};
use wgsparse_ops::ffn::check_indices;

use super::Pass;
use crate::{Accuracy, Bound, Failure, Verdict, moe, top_k};

/// Each layer adds errors of its own, which are independent. Up to this many layers keep the bound of one chain.
const LAYERS_OF_A_CHAIN: f64 = 4.0;
/// A chosen expert's logit may be this many bounds below the one that belongs in its place, in units of the logits' size.
const CHOICE_MARGIN: f64 = 4.0;

/// Checks up to `most_tokens` of the last chunk's tokens, evenly spread. The model must have just generated a token.
pub fn verify(context: &Context, weights: &Weights, model: &Model, most_tokens: usize) -> Verdict {
    let (chunk, dtype, key_heads) = (model.last_chunk()?, model.dtype(), weights.architecture.key_heads);
    let (first, count) = (chunk.positions.start, chunk.positions.len().min(most_tokens));
    let spread = |place: usize| (count - 1 - place) * (chunk.positions.len() - 1) / (count - 1).max(1);
    let positions: Vec<_> = (0..count).map(|place| chunk.positions.end - 1 - spread(place)).collect();

    let (mut pass, mut accuracy) =
        (Pass::start(weights, dtype, model.tokens(), positions.clone()), Accuracy::default());
    for (index, layer) in weights.layers.iter().enumerate() {
        let in_layer = |failure: Failure| failure.within(format_args!("in layer {index}"));
        let in_use =
            |cached: &Tensor| context.download(&cached.view_rows(0..chunk.positions.end * key_heads)?);
        let cached = [in_use(&chunk.cache[index][0])?.to_f64(), in_use(&chunk.cache[index][1])?.to_f64()];
        let ([queries, keys, values], bound) = (pass.project(layer), bound(dtype, index));
        pass.reads.check()?;
        for ((name, rows), cached) in [("keys", keys), ("values", values)].into_iter().zip(&cached) {
            for (row, position) in rows.iter().zip(&positions) {
                let found = &cached[position * row.len()..][..row.len()];
                let name = format_args!("the {name} at position {position}");
                accuracy = accuracy.and(compare(name, found, row, bound).map_err(in_layer)?);
            }
        }
        pass.attend(layer, &queries, &cached[0], &cached[1]);

        let (block, k, all) =
            (pass.ffn(layer)?, layer.ffn.top_k, context.download(&chunk.experts[index])?.to_i32());
        let chosen: Vec<_> =
            positions.iter().flat_map(|position| &all[(position - first) * k..][..k]).copied().collect();
        check_indices(&chosen, k, layer.ffn.experts)
            .map_err(|error| in_layer(Failure::Wrong(error.to_string())))?;
        verify_choice(&block, &chosen, &positions, self::bound(dtype, index + 1)).map_err(in_layer)?;
        pass.add_experts(&block, &chosen)?;
    }
    let (found, exact) = (context.download(&chunk.logits)?.to_f64(), pass.logits(count - 1)?.concat());
    Ok(accuracy.and(compare(
        format_args!("the last logits"),
        &found,
        &exact,
        bound(dtype, weights.layers.len()),
    )?))
}

/// On ‖out − ref‖ / ‖ref‖, after this many layers.
fn bound(dtype: DType, layers: usize) -> f64 {
    Bound::Chain.of(dtype).unwrap_or_default() * (layers as f64 / LAYERS_OF_A_CHAIN).max(1.0).sqrt()
}

fn norm(values: impl Iterator<Item = f64>) -> f64 {
    values.map(|value| value * value).sum::<f64>().sqrt()
}

fn compare(name: std::fmt::Arguments, found: &[f64], exact: &[f64], bound: f64) -> Verdict {
    let error = norm(found.iter().zip(exact).map(|(found, exact)| found - exact));
    let relative_error = if error == 0.0 { 0.0 } else { error / norm(exact.iter().copied()) };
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
