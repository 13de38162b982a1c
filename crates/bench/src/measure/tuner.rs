//! Tries every candidate of every decision that a case's plans make, and finds the winners.

use pollster::block_on;
use rayon::prelude::*;
use std::collections::{BTreeMap, HashSet};
use wgsparse_formats::say;
use wgsparse_gpu::{Context, Decision, Error, Result};
use wgsparse_reference::Failure;

use super::accuracy;
use super::footprint::check_fit;
use super::results::Mode;
use super::sampler::{Sampler, Sampling};
use super::selection::Selected;
use super::statistics::geometric_mean;
use super::suite::{Job, Prepare, Trial};

/// Candidates that are built and timed together; each holds its own scratch memory.
const BATCH: usize = 15;
/// A candidate must beat the built-in rule by more than noise.
const LEAST_GAIN: f64 = 1.01;

/// The times of one class's candidates, over the cases that share the class.
#[derive(Default)]
pub struct Standings {
    pub built_in: String,
    /// The built-in choice's median in each case.
    pub built_in_ms: Vec<f64>,
    /// Each candidate's speed over the built-in choice, in each case.
    speedups: BTreeMap<String, Vec<f64>>,
}

impl Standings {
    /// The candidates that passed every case, fastest first, with their mean and their speed-up in each case.
    pub fn ranking(&self) -> Vec<(&str, f64, &[f64])> {
        let complete = self.speedups.iter().filter(|(_, speedups)| speedups.len() == self.built_in_ms.len());
        let mut ranking: Vec<_> = complete
            .map(|(name, speedups)| (name.as_str(), geometric_mean(speedups.iter().copied()), &speedups[..]))
            .collect();
        ranking.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranking
    }

    pub fn winner(&self) -> (&str, f64) {
        match self.ranking().first() {
            Some(&(name, speedup, _)) if speedup > LEAST_GAIN => (name, speedup),
            _ => (&self.built_in, 1.0),
        }
    }
}

pub struct Tuner {
    context: Context,
    sampler: Sampler,
    /// Only classes that contain one of these are tuned; with none, all are.
    class_filters: Vec<String>,
    pub classes: BTreeMap<String, Standings>,
    pub found_wrong: bool,
    /// Whether any variant of any case has fitted the device.
    pub has_run: bool,
}

impl Tuner {
    pub fn new(context: &Context, sampling: Sampling, class_filters: &[String]) -> Result<Self> {
        Ok(Self {
            context: context.clone(),
            sampler: Sampler::new(context, sampling)?,
            class_filters: class_filters.to_vec(),
            classes: BTreeMap::new(),
            found_wrong: false,
            has_run: false,
        })
    }

    /// Calls `save` after each case, since one shader that a driver rejects can lose the device.
    pub fn tune(
        &mut self,
        cases: &[Selected],
        seed: u32,
        announce: impl Fn(usize, &str),
        mut save: impl FnMut(&Self) -> Result<()>,
    ) -> Result<()> {
        for (done, selected) in cases.iter().enumerate() {
            let title = selected.title();
            announce(done, &title);
            match self.tune_case(selected, seed) {
                Err(error @ (Error::OutOfMemory(_) | Error::Unsupported(_))) => {
                    say!("note: skipped {title}: {error}")
                }
                other => other?,
            }
            save(self)?;
            self.context.wait()?;
        }
        Ok(())
    }

    fn tune_case(&mut self, selected: &Selected, seed: u32) -> Result<()> {
        let case = (selected.suite.case)(&selected.dimensions, seed)?;
        // Loading takes memory that the footprints count too, so they come first.
        let fits: Vec<_> =
            selected.variants.iter().map(|variant| check_fit(&*case, variant, &self.context)).collect();
        fits.last().cloned().transpose()?;
        let prepare = case.load(&self.context)?;
        // The host's share of a wall time is the same for every candidate, and only adds noise.
        let mode = if selected.suite.mode == Mode::Cold { Mode::Cold } else { Mode::Hot };
        let mut tried = HashSet::new();
        // The last variant is the one that users run, so a class that variants share is judged on it.
        for (variant, fit) in selected.variants.iter().zip(fits).rev() {
            fit?;
            let built_in = prepare(&self.context, variant)?;
            self.has_run = true;
            let wanted = |decision: &&Decision| {
                let filters = &self.class_filters;
                decision.candidates.len() > 1
                    && (filters.is_empty() || filters.iter().any(|filter| decision.class.contains(filter)))
                    && tried.insert(decision.class.clone())
            };
            let decisions: Vec<&Decision> =
                built_in.plan.iter().flat_map(|plan| &plan.decisions).filter(wanted).collect();
            if !decisions.is_empty() && self.passes(&built_in, "the built-in choice")? {
                decisions
                    .into_iter()
                    .try_for_each(|decision| self.sweep(&prepare, variant, &built_in, decision, mode))?;
            }
        }
        Ok(())
    }

    fn sweep(
        &mut self,
        prepare: &Prepare,
        variant: &str,
        built_in: &Trial,
        decision: &Decision,
        mode: Mode,
    ) -> Result<()> {
        let others: Vec<&String> =
            decision.candidates.iter().filter(|name| **name != decision.chosen).collect();
        let mut built_in_ms = 0.0;
        let mut speedups = Vec::new();
        for batch in others.chunks(BATCH) {
            let context = &self.context;
            let build = |name: &&String| prepare(&context.with_choice(&decision.class, name), variant);
            let built: Vec<_> = match context.compiles_in_parallel() {
                true => batch.par_iter().map(build).collect(),
                false => batch.iter().map(build).collect(),
            };
            let mut passed = Vec::new();
            for (name, trial) in batch.iter().zip(built) {
                let title = format!("{}: {name}", decision.class);
                match trial {
                    Ok(trial) if self.passes(&trial, &title)? => passed.push((*name, trial)),
                    Ok(_) => {}
                    Err(error @ Error::DeviceLost(_)) => return Err(error),
                    Err(error) => say!("note: skipped {title}: {error}"),
                }
            }
            // The built-in choice runs in every batch, so drift between batches cancels.
            let jobs: Vec<&Job> =
                [&built_in.job].into_iter().chain(passed.iter().map(|(_, trial)| &trial.job)).collect();
            let timings = block_on(self.sampler.sample(&jobs, mode))?;
            built_in_ms = timings[0].summary.median_ms;
            for ((name, trial), timing) in passed.iter().zip(&timings[1..]) {
                let title = format!("{}: {name}, on a repeated call", decision.class);
                if timing.summary.median_ms > 0.0 && self.passes(trial, &title)? {
                    speedups.push(((*name).clone(), built_in_ms / timing.summary.median_ms));
                }
            }
        }
        if !self.passes(built_in, "the built-in choice, on a repeated call")? {
            return Ok(());
        }
        let standings = self.classes.entry(decision.class.clone()).or_default();
        standings.built_in.clone_from(&decision.chosen);
        standings.built_in_ms.push(built_in_ms);
        for (name, speedup) in speedups.into_iter().chain([(decision.chosen.clone(), 1.0)]) {
            standings.speedups.entry(name).or_default().push(speedup);
        }
        Ok(())
    }

    fn passes(&mut self, trial: &Trial, title: &str) -> Result<bool> {
        match block_on(accuracy::pass(&self.context, trial)) {
            Ok(_) => Ok(true),
            Err(Failure::Wrong(element)) => {
                say!("wrong: {title}: {element}");
                self.found_wrong = true;
                Ok(false)
            }
            Err(Failure::Error(error)) => Err(error),
        }
    }
}
