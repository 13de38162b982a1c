//! Each token's experts and their weights.

use wgsparse_gpu::{HostTensor, Result};
use wgsparse_ops::moe::{Config, GroupLimit, Parameter, Routing};

use crate::swiglu::sigmoid;
use crate::{Failure, dot, top_k};

pub struct Router {
    config: Config,
    x: HostTensor,
    /// Empty where the layer lacks them.
    weights: Vec<f64>,
    bias: Vec<f64>,
    selection_bias: Vec<f64>,
    shared_gate: Vec<f64>,
    given: Option<HostTensor>,
}

fn biased(values: Vec<f64>, bias: &[f64]) -> Vec<f64> {
    if bias.is_empty() { values } else { values.iter().zip(bias).map(|(value, bias)| value + bias).collect() }
}

impl Router {
    /// `read` gives all of a parameter's values.
    pub fn new(
        config: &Config,
        x: &HostTensor,
        given: Option<&HostTensor>,
        read: impl Fn(Parameter) -> Result<Vec<f64>>,
    ) -> Result<Self> {
        Ok(Self {
            config: config.clone(),
            x: x.clone(),
            weights: read(Parameter::Router)?,
            bias: read(Parameter::RouterBias)?,
            selection_bias: read(Parameter::SelectionBias)?,
            shared_gate: read(Parameter::SharedRouter)?,
            given: given.cloned(),
        })
    }

    pub fn logits(&self, token: usize) -> Vec<f64> {
        let x = self.x.row(token);
        let logit = |expert: usize| dot(&x, &self.weights[expert * x.len()..][..x.len()]).0;
        biased((0..self.config.experts).map(logit).collect(), &self.bias)
    }

    fn scores(&self, token: usize) -> Vec<f64> {
        let logits = self.logits(token);
        if self.config.routing == Routing::Sigmoid {
            return logits.into_iter().map(sigmoid).collect();
        }
        let largest = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let total: f64 = logits.iter().map(|logit| (logit - largest).exp()).sum();
        logits.iter().map(|logit| (logit - largest).exp() / total).collect()
    }

    /// What the experts rank by; NaN outside the best groups. Among groups that nearly tie, those that agree with
    /// `chosen` win.
    fn standings(&self, token: usize, chosen: &[i32]) -> Vec<f64> {
        let mut standings = biased(self.scores(token), &self.selection_bias);
        let Some(GroupLimit { groups, kept }) = self.config.group_limit else { return standings };
        let size = self.config.experts / groups;
        let least_chosen = chosen.iter().map(|&expert| standings[expert as usize]).fold(f64::NAN, f64::min);
        let score = |(group, members): (usize, &[f64])| {
            let best = top_k::best(members, 2);
            let (first, second) = (members[best[0]], members[best[1]]);
            let is_used = chosen.iter().any(|&expert| expert as usize / size == group);
            let favour = if is_used { 1.0 } else { f64::from(first <= least_chosen) / 2.0 };
            first + second + favour * top_k::TOLERANCE * (first + second).abs()
        };
        let best = top_k::best(&standings.chunks(size).enumerate().map(score).collect::<Vec<_>>(), kept);
        let outside = standings.chunks_mut(size).enumerate().filter(|(group, _)| !best.contains(group));
        outside.for_each(|(_, members)| members.fill(f64::NAN));
        standings
    }

    /// Where it can, it ranks by logit, which keeps apart experts whose scores underflow.
    pub fn choose(&self) -> Vec<i32> {
        top_k::choose(self.x.rows(), self.config.top_k, |token| match self.config.selects_by_scores() {
            true => self.standings(token, &[]),
            false => self.logits(token),
        })
    }

    pub fn verify_choice(&self, indices: &[i32]) -> Result<(), Failure> {
        let k = self.config.top_k;
        top_k::verify(indices, k, self.config.experts, |token| {
            self.standings(token, &indices[token * k..][..k])
        })
    }

    /// The experts of `chosen` that are present, each with its weight.
    pub fn weigh(&self, token: usize, chosen: &[i32]) -> Vec<(usize, f64)> {
        if let Some(given) = &self.given {
            let slots = chosen.iter().zip(given.row(token));
            return slots
                .filter_map(|(&expert, weight)| Some((usize::try_from(expert).ok()?, weight)))
                .collect();
        }
        let scores = self.scores(token);
        let chosen = chosen.iter().map(|&expert| (expert as usize, scores[expert as usize]));
        let total = if self.config.renormalize {
            chosen.clone().map(|(_, score)| score).sum::<f64>() + 1e-20
        } else {
            1.0
        };
        chosen.map(|(expert, score)| (expert, score / total * f64::from(self.config.routed_scale))).collect()
    }

    pub fn shared_weight(&self, token: usize) -> f64 {
        if self.config.gates_shared() { sigmoid(dot(&self.x.row(token), &self.shared_gate).0) } else { 1.0 }
    }
}
