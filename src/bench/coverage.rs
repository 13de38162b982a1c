//! Runs `check`'s small cases with the tilings that other sizes would get.

use rayon::prelude::*;
use std::collections::HashMap;

use super::footprint::check_fit;
use super::gate;
use super::selection::Selected;
use super::suite::Prepare;
use crate::messages::say;
use crate::reference::Failure;
use crate::{Context, Error, Result};

/// A choice, and the class of decision to force it on.
type Forced = (String, String);

/// The tilings that the rules can choose on a device, shared out among one suite's cases.
///
/// Compiling is most of the time. So of the kernels that would build the same loop, only the first does.
#[derive(Default)]
pub struct Coverage {
    /// By the case's dimensions and the variant.
    tilings: HashMap<(String, &'static str), Vec<Forced>>,
}

impl Coverage {
    /// Also compiles every kernel, on all cores. What fails here fails again in its case, which reports it.
    pub fn plan(context: &Context, cases: &[&Selected], seed: u32) -> Self {
        let plan = |context: &Context, selected: &Selected, variant| {
            let case = (selected.suite.case)(&selected.dimensions, seed).ok()?;
            check_fit(&*case, variant, context).and_then(|()| case.plan(context, variant)).ok().flatten()
        };
        let mut owners = HashMap::new();
        let (mut wanted, mut plans) = (Vec::new(), Vec::new());
        for (selected, &variant) in
            cases.iter().flat_map(|&case| case.variants.iter().map(move |name| (case, name)))
        {
            let Some(own) = plan(context, selected, variant) else { continue };
            for (place, decision) in own.decisions.iter().enumerate() {
                for choice in decision.reachable.choices.iter().filter(|&choice| *choice != decision.chosen) {
                    let key = (decision.reachable.family.clone(), choice.clone());
                    if *owners.entry(key).or_insert((variant, place)) == (variant, place) {
                        wanted.push((selected, variant, (decision.class.clone(), choice.clone())));
                    }
                }
            }
            plans.push(own);
        }
        let forced = wanted.par_iter().filter_map(|(selected, variant, (class, choice))| {
            plan(&context.with_choice(class, choice), selected, variant)
        });
        plans.par_extend(forced);
        context.compile_ahead(&plans);

        let mut coverage = Self::default();
        for (selected, variant, forced) in wanted {
            coverage.tilings.entry((selected.dimensions.to_string(), variant)).or_default().push(forced);
        }
        coverage
    }

    /// Gates the variant with each of its tilings, and lists them.
    pub fn check(
        &self,
        context: &Context,
        selected: &Selected,
        variant: &'static str,
        prepare: &Prepare,
    ) -> Result<Vec<String>, Failure> {
        let mut checked = Vec::new();
        for (class, choice) in
            self.tilings.get(&(selected.dimensions.to_string(), variant)).into_iter().flatten()
        {
            let title = format!("{class}: {choice}");
            match prepare(&context.with_choice(class, choice), variant) {
                // With this tiling the case would be refused, not wrong.
                Err(Error::Unsupported(reason)) => say!("note: skipped {title}: {reason}"),
                trial => {
                    gate::pass(context, &trial?)
                        .map_err(|failure| failure.within(format!("with {title}")))?;
                    checked.push(title);
                }
            }
        }
        Ok(checked)
    }
}
