//! Compiles a suite's kernels ahead, and runs `check`'s small cases with the tilings that other sizes would get.

use rayon::prelude::*;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;
use wgsparse_formats::say;
use wgsparse_gpu::{Context, Error, Plan, Reachable, Result};
use wgsparse_ops::parts::THROUGH_SMEM;
use wgsparse_reference::Failure;

use super::accuracy;
use super::footprint::check_fit;
use super::selection::Selected;
use super::suite::Prepare;

/// Which tilings a case runs with, besides the one that the rules choose for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tilings {
    Own,
    /// Also those that bring in shader code which no other case has: another kernel, loop or loader.
    EveryKernel,
    /// Every tiling that the rules can choose on the device, at any size.
    All,
}

/// Classes of decision, and the choice to force on each.
type Forced = Vec<(String, String)>;

fn force(context: &Context, forced: &Forced) -> Context {
    forced.iter().fold(context.clone(), |context, (class, choice)| context.with_choice(class, choice))
}

/// How long each kernel took that was compiled ahead, by its WGSL.
#[derive(Default)]
pub struct CompileTimes(RefCell<HashMap<String, Duration>>);

impl CompileTimes {
    fn ahead(context: &Context, plans: &[Plan]) -> Self {
        Self(RefCell::new(context.compile_ahead(plans).into_iter().collect()))
    }

    /// The time of the plan's kernels, except those that an earlier plan has claimed.
    pub fn claim(&self, plan: &Plan) -> Duration {
        let mut times = self.0.borrow_mut();
        plan.kernels.iter().filter_map(|kernel| times.remove(kernel.wgsl())).sum()
    }
}

/// The tilings that the rules can choose on a device, shared out among some cases.
///
/// Compiling is most of the time. So of the kernels that would build the same loop, only the first does.
#[derive(Default)]
pub struct Coverage {
    /// By the case's title and the variant.
    tilings: HashMap<(String, &'static str), Vec<Forced>>,
    pub compile_times: CompileTimes,
}

pub(super) fn plan_case(context: &Context, selected: &Selected, variant: &str, seed: u32) -> Option<Plan> {
    let case = (selected.suite.case)(&selected.dimensions, seed).ok()?;
    check_fit(&*case, variant, context).and_then(|()| case.plan(context, variant)).ok().flatten()
}

/// The shader code in a plan: each function's name, with the template of its kernel.
pub(super) fn functions(plan: &Plan) -> impl Iterator<Item = (&'static str, &str)> {
    plan.kernels.iter().flat_map(|kernel| {
        let names = kernel.wgsl().lines().filter_map(|line| line.strip_prefix("fn ")?.split('(').next());
        names.map(|name| (kernel.source.path, name.trim_end_matches(|last: char| last.is_ascii_digit())))
    })
}

impl Coverage {
    /// Also compiles every kernel, on all cores. What fails here fails again in its case, which reports it.
    pub fn new(context: &Context, cases: &[&Selected], seed: u32, tilings: Tilings) -> Self {
        if tilings != Tilings::Own {
            return Self::with_other_tilings(context, cases, seed, tilings == Tilings::All);
        }
        let plans = cases.iter().filter(|_| context.compiles_in_parallel()).flat_map(|case| {
            case.variants.iter().filter_map(move |variant| plan_case(context, case, variant, seed))
        });
        Self { compile_times: CompileTimes::ahead(context, &plans.collect::<Vec<_>>()), ..Self::default() }
    }

    fn with_other_tilings(context: &Context, cases: &[&Selected], seed: u32, takes_all: bool) -> Self {
        let plan =
            |context: &Context, selected: &Selected, variant| plan_case(context, selected, variant, seed);
        let mut owners = HashMap::new();
        let (mut wanted, mut plans) = (Vec::new(), Vec::new());
        for (selected, &variant) in
            cases.iter().flat_map(|&case| case.variants.iter().map(move |name| (case, name)))
        {
            // The `smem` loop has decisions of its own, which a plan shows only once that loop is chosen.
            let (mut searches, mut seen) = (vec![Forced::new()], Vec::new());
            while let Some(earlier) = searches.pop() {
                let Some(found) = plan(&force(context, &earlier), selected, variant) else { continue };
                for decision in &found.decisions {
                    if seen.contains(&decision.class) {
                        continue;
                    }
                    let (place, Reachable { family, choices }) = (seen.len(), &decision.reachable);
                    seen.push(decision.class.clone());
                    for choice in choices.iter().filter(|&choice| *choice != decision.chosen) {
                        let forced = [&earlier[..], &[(decision.class.clone(), choice.clone())]].concat();
                        if choice == THROUGH_SMEM {
                            searches.push(forced.clone());
                        }
                        if *owners.entry((family.clone(), choice.clone())).or_insert((variant, place))
                            == (variant, place)
                        {
                            wanted.push((selected, variant, forced));
                        }
                    }
                }
                plans.extend(earlier.is_empty().then_some(found));
            }
        }
        let forced: Vec<_> = wanted
            .par_iter()
            .map(|(selected, variant, forced)| plan(&force(context, forced), selected, variant))
            .collect();
        let mut met: HashSet<_> = plans.iter().flat_map(functions).collect();
        let (mut tilings, mut compiled) = (HashMap::<_, Vec<_>>::new(), plans.clone());
        for ((selected, variant, choices), plan) in wanted.into_iter().zip(&forced) {
            let before = met.len();
            met.extend(plan.iter().flat_map(functions));
            if takes_all || met.len() > before {
                tilings.entry((selected.title(), variant)).or_default().push(choices);
                compiled.extend(plan.clone());
            }
        }
        Self { tilings, compile_times: CompileTimes::ahead(context, &compiled) }
    }

    /// Checks the variant with each of its tilings, and lists them.
    pub async fn check(
        &self,
        context: &Context,
        selected: &Selected,
        variant: &'static str,
        prepare: &Prepare,
    ) -> Result<Vec<String>, Failure> {
        let mut checked = Vec::new();
        for forced in self.tilings.get(&(selected.title(), variant)).into_iter().flatten() {
            let title = forced
                .iter()
                .map(|(class, choice)| format!("{class}: {choice}"))
                .collect::<Vec<_>>()
                .join(", ");
            match prepare(&force(context, forced), variant) {
                // With this tiling the case would be refused, not wrong.
                Err(Error::Unsupported(reason)) => say!("note: skipped {title}: {reason}"),
                trial => {
                    accuracy::pass(context, &trial?)
                        .await
                        .map_err(|failure| failure.within(format!("with {title}")))?;
                    checked.push(title);
                }
            }
        }
        Ok(checked)
    }
}
