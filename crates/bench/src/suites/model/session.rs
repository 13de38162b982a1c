//! A loaded model, and the run that a case times.

use std::collections::BTreeSet;
use wgsparse_gpu::{Context, Result, Sequence, Tensor};
use wgsparse_model::Model;
use wgsparse_ops::sample::Sampling;
use wgsparse_reference::{Failure, Verdict, model as reference, sample};

use super::{Phase, Workload, work};

/// The check takes as many tokens through the reference as cost this many multiply-adds, and at least a chunk's first,
/// middle and last.
const CHECKED_WORK: f64 = 1e9;
const LEAST_CHECKED_TOKENS: usize = 3;
/// The tokens whose experts are read at once. No chunk is shorter.
const COUNTED_TOKENS: usize = 512;

pub(super) struct Session {
    pub model: Model,
    workload: Workload,
    prompt: Vec<u32>,
    /// By the last run.
    generated: Vec<u32>,
}

impl Session {
    /// It fills the cache to the case's depth, and runs once.
    pub fn load(context: &Context, workload: Workload) -> Result<Self> {
        let Workload { phase, tokens, depth, .. } = workload;
        let mut model = Model::load(context, &workload.weights, &workload.options, |_, _| {})?;
        let prompt = workload.prompt(depth + if phase == Phase::Prefill { tokens } else { 1 });
        if depth > 0 {
            model
                .generate(&prompt[..depth], Sampling::default(), 1)?
                .try_for_each(|token| token.map(drop))?;
        }
        let mut session = Self { model, workload, prompt, generated: Vec::new() };
        session.run().map(|()| session)
    }

    /// A prompt gives one token. In decoding, as many tokens go through the model as come out of it.
    pub fn run(&mut self) -> Result<()> {
        let Workload { phase, tokens, depth, sampling, .. } = self.workload;
        self.model.truncate(depth);
        let count = if phase == Phase::Prefill { 1 } else { tokens };
        self.generated = self.model.generate(&self.prompt, sampling, count)?.collect::<Result<_>>()?;
        Ok(())
    }

    pub fn last_calls(&self) -> Result<Sequence> {
        let chunk = self.model.last_chunk()?;
        Ok(chunk.layers.into_iter().chain([chunk.head]).flatten().collect())
    }

    /// The logits, and the run's positions in the cache.
    pub fn outputs(&self) -> Result<Vec<Tensor>> {
        let (chunk, key_heads) = (self.model.last_chunk()?, self.model.architecture().key_heads);
        let written = |cached: &Tensor| cached.view_rows(self.workload.depth * key_heads..cached.rows());
        chunk.cache.iter().flatten().map(written).chain([Ok(chunk.logits.clone())]).collect()
    }

    pub fn verify(&self, context: &Context) -> Verdict {
        let Workload { weights, tokens, depth, sampling, .. } = &self.workload;
        let length = self.model.tokens().len();
        let Some(&token) = self.generated.last().filter(|_| length == depth + tokens) else {
            return Err(Failure::Wrong(format!(
                "the run left {length} tokens in the cache, not {}",
                depth + tokens
            )));
        };
        let logits = context.download(&self.model.last_chunk()?.logits)?.to_f64();
        sample::verify(&logits, *sampling, length as u32, token.cast_signed())?;
        let most_tokens = ((CHECKED_WORK / work::multiply_adds(weights)) as usize).max(LEAST_CHECKED_TOKENS);
        reference::verify(context, weights, &self.model, most_tokens)
    }

    /// The experts that the run's tokens choose, as a mean over the MoE layers. The tokens go through again for that.
    pub fn count_experts(&mut self, context: &Context) -> Result<Option<String>> {
        let (ids, layers) = (self.model.tokens().to_vec(), &self.workload.weights.layers);
        let mut chosen = vec![BTreeSet::new(); layers.len()];
        for start in (self.workload.depth..ids.len()).step_by(COUNTED_TOKENS) {
            self.model.truncate(start);
            let prompt = &ids[..ids.len().min(start + COUNTED_TOKENS)];
            self.model.generate(prompt, Sampling::default(), 1)?.try_for_each(|token| token.map(drop))?;
            for (chosen, experts) in chosen.iter_mut().zip(self.model.last_chunk()?.experts) {
                chosen.extend(context.download(&experts)?.to_i32());
            }
        }
        let routed: Vec<_> = chosen.iter().zip(layers).filter(|(_, layer)| layer.ffn.experts > 1).collect();
        let mean = routed.iter().map(|(chosen, _)| chosen.len() as f64).sum::<f64>() / routed.len() as f64;
        Ok(routed.first().map(|(_, layer)| format!("{mean:.1} of {}", layer.ffn.experts)))
    }
}
