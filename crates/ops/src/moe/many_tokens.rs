//! The path for prefill: the pairs are sorted by expert, and go through the SwiGLU products on the main loop.

use wgsparse_gpu::{Call, Planner, Result, Scratch, Tensor};

use super::{Config, Formats, Microbatch, Parameter, Routing};
use crate::parts::swiglu;
use crate::parts::swiglu::{Extras, Forward, Options, Shape, Weights, partial_dtype};

pub(super) struct ManyTokens {
    pub most_tokens: usize,
    experts: Forward,
    /// The shared expert, as a dense block, and its result.
    shared: Option<(Forward, Scratch)>,
}

impl Config {
    fn routed_shape(&self) -> Shape {
        let Self { d, experts: groups, intermediate: width, top_k: choices, .. } = *self;
        Shape { d, groups, width, choices, experts: true, training: false }
    }

    fn shared_shape(&self) -> Shape {
        Shape { groups: 1, width: self.shared_width(), choices: 0, experts: false, ..self.routed_shape() }
    }

    /// The tokens whose scratch memory is held at once.
    pub(super) fn microbatch_tokens(&self, planner: &mut Planner) -> Result<usize> {
        let routed = self.routed_shape().microbatch_tokens(planner, self.max_tokens, self.experts)?;
        let shared = self.shared.map(|_| self.shared_shape().microbatch_tokens(planner, routed, self.d));
        shared.unwrap_or(Ok(routed))
    }

    fn options(&self) -> Options {
        Options {
            formats: listed(self.formats),
            limit: self.activation.limit(),
            has_biases: self.has_expert_biases,
            allows_absent: self.routing == Routing::Given,
            adds_shared: self.shared.is_some(),
            gates_shared: self.gates_shared(),
            adds_residual: self.pre_norm.is_some(),
            is_shared: false,
        }
    }
}

pub(super) fn listed(Formats { gate, up, down }: Formats) -> [wgsparse_gpu::WeightFormat; 3] {
    [gate, up, down]
}

impl ManyTokens {
    pub fn plan(planner: &mut Planner, config: &Config, tokens: usize) -> Result<Self> {
        let shared = config.shared.map(|shared| {
            let limit = config.activation.limit();
            let options =
                Options { formats: listed(shared.formats), limit, is_shared: true, ..Options::default() };
            let forward = Forward::plan(planner, config.shared_shape(), options, tokens)?;
            let shape = [tokens, config.d.next_multiple_of(8)];
            Result::<_>::Ok((forward, planner.scratch("shared result", partial_dtype(config.dtype), &shape)?))
        });
        let shared = shared.transpose()?;
        Ok(Self {
            most_tokens: tokens,
            shared,
            experts: Forward::plan(planner, config.routed_shape(), config.options(), tokens)?,
        })
    }

    pub fn add(&self, call: &mut Call, microbatch: &Microbatch, choice_weights: &Tensor) -> Result<()> {
        use Parameter::*;
        let weights = |[gate, up, down]: [Parameter; 3]| {
            Result::<_>::Ok(Weights {
                gate: microbatch.required(gate)?,
                up: microbatch.required(up)?,
                down: microbatch.required(down)?,
            })
        };
        let into = |y: &Tensor| swiglu::Microbatch {
            x: microbatch.x.clone(),
            y: y.clone(),
            indices: Some(microbatch.indices.clone()),
            activations: None,
            choice_weights: Some(choice_weights),
            load: None,
        };
        if let Some((forward, result)) = &self.shared {
            forward.add(
                call,
                weights([SharedGate, SharedUp, SharedDown])?,
                Extras::default(),
                &into(result),
            )?;
        }
        let extras = Extras {
            biases: [GateBias, UpBias, DownBias].map(|bias| microbatch.optional(bias)),
            shared_partial: self.shared.as_ref().map(|(_, result)| &**result),
            residual: microbatch.residual.as_ref(),
        };
        self.experts.add(call, weights([Gate, Up, Down])?, extras, &into(&microbatch.y))
    }
}
