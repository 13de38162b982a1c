//! Generation: each step is submitted before the host has read the token that it starts from.

use crate::Model;
use crate::api::sample::{self, Sampler, Sampling};
use crate::api::{Download, Error, PreparedCall, Result, Sequence, Tensor};
use crate::options::check_prompt;

/// The tokens that follow a prompt; see [`Model::generate`].
///
/// The GPU works one token ahead. So if it is dropped early, the last token that it gave is already in the cache.
#[derive(Debug)]
pub struct Generation<'a> {
    model: &'a mut Model,
    /// Chooses `token` from the model's logits. It is the first of the model's ids.
    choice: PreparedCall,
    token: Tensor,
    /// The token that comes next.
    pending: Option<Download>,
    /// How many may follow that one.
    further: usize,
    cached_tokens: usize,
}

impl Model {
    /// Gives up to `max_tokens` tokens that follow `prompt`, as they come. They end early when the context is full.
    /// The model does not know its end tokens: the caller stops at those.
    ///
    /// The prompt is the whole sequence. What the cache already has of its start is kept, and the rest is replaced. So a
    /// conversation pays only for its new turn. From the same cache, the same prompt and `sampling` give the same tokens.
    pub fn generate(
        &mut self,
        prompt: &[u32],
        sampling: Sampling,
        max_tokens: usize,
    ) -> Result<Generation<'_>> {
        check_prompt(prompt, self.architecture().vocabulary, self.context_length())?;
        let sampler =
            Sampler::new(&self.context, &sample::Config::new(self.architecture().vocabulary, sampling))?;
        let logits = &self.logits.view_as(&[self.logits.cols()])?;
        let token = self.ids.view_rows(0..1)?.view_as(&[1])?;
        let choice =
            sampler.prepare(&sample::Tensors { logits, counter: &self.cache.length, token: &token })?;

        let mut generation =
            Generation { model: self, choice, token, pending: None, further: 0, cached_tokens: 0 };
        if let Some(further) = max_tokens.checked_sub(1) {
            let model = &mut *generation.model;
            // The last token goes through in any case, since only its logits are wanted.
            let kept = prompt[..prompt.len() - 1]
                .iter()
                .zip(model.tokens())
                .take_while(|(new, old)| new == old)
                .count();
            model.truncate(kept);
            model.feed(&prompt[kept..], |_, _| Ok(()))?;
            generation.further = further.min(model.context_length() - prompt.len());
            generation.cached_tokens = kept;
            generation.choose_after(Sequence::new())?;
        }
        Ok(generation)
    }
}

impl Generation<'_> {
    /// The tokens of the prompt that the cache already held.
    pub fn cached_tokens(&self) -> usize {
        self.cached_tokens
    }

    fn choose_after(&mut self, mut calls: Sequence) -> Result<()> {
        calls.extend(self.model.last_head()?);
        calls.push(self.choice.clone());
        self.pending = Some(self.model.context.start_download(&calls, &self.token)?);
        Ok(())
    }

    fn read(&mut self, token: Download) -> Result<u32> {
        let goes_on = self.further > 0;
        if goes_on {
            self.further -= 1;
            let step = self.model.step()?;
            self.choose_after(step)?;
        }
        let token = u32::try_from(token.wait()?.to_i32()[0]).map_err(|_| {
            Error::invalid(format!(
                "the logits are not finite in {}: the weights are damaged, or the model needs a wider type, such as \
                 --dtype bf16 or f32",
                self.model.dtype()
            ))
        })?;
        self.model.tokens.extend(goes_on.then_some(token));
        Ok(token)
    }
}

impl Iterator for Generation<'_> {
    type Item = Result<u32>;

    fn next(&mut self) -> Option<Result<u32>> {
        let token = self.pending.take()?;
        Some(self.read(token).inspect_err(|_| self.pending = None))
    }
}
