//! A look inside a model, for a check or a profiler.

use std::ops::Range;

use crate::Model;
use crate::api::{Error, Result, Sequence, Tensor};

/// See [`Model::last_chunk`]. The tensors are the model's own, and change with its next call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LastChunk {
    /// The positions of its T tokens.
    pub positions: Range<usize>,
    /// Each layer's keys and values of all positions, `[context, G, d]`.
    pub cache: Vec<[Tensor; 2]>,
    /// Each layer's experts for its tokens, `[T, k]`.
    pub experts: Vec<Tensor>,
    /// `[1, V]`: the logits from which a generation last chose a token.
    pub logits: Tensor,
    /// Each layer's calls, which compute the chunk again. The first start with the embedding.
    pub layers: Vec<Sequence>,
    /// `[T, D]`: the residual stream after the attention of the layer that ran last, and after that whole layer.
    pub streams: [Tensor; 2],
    /// The calls from the stream's last row to `logits`.
    pub head: Sequence,
}

impl Model {
    /// What the GPU holds of the last chunk of tokens that went through, and the calls that computed it.
    pub fn last_chunk(&self) -> Result<LastChunk> {
        let (decoder, (_, count), length) = (self.last_decoder(), self.last_chunk, self.tokens.len());
        let first = length.checked_sub(count).filter(|_| count > 0);
        let first =
            first.ok_or_else(|| Error::invalid("the cache does not hold the last chunk of tokens"))?;
        // A generation's choice has replaced the first.
        self.write_ids(&self.tokens[first..])?;
        Ok(LastChunk {
            positions: first..length,
            cache: self.cache.layers.clone(),
            experts: decoder
                .experts
                .iter()
                .map(|experts| experts.view_rows(0..count))
                .collect::<Result<_>>()?,
            logits: self.logits.clone(),
            layers: self.layer_calls(length)?,
            streams: [decoder.midstream(count)?, decoder.stream(count)?],
            head: self.last_head()?,
        })
    }
}
