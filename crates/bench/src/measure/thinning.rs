//! Chooses the rows of `check` that a software adapter runs by default.
//!
//! Compiling is most of such an adapter's time, and many rows only compile the same shader code with other constants.

use rayon::prelude::*;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use wgsparse_gpu::{Context, Source};

use super::coverage::{functions, plan_case};
use super::selection::Selected;
use crate::report::cases::group_by;

/// Something that at least one row of a suite must meet.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Goal<'a> {
    /// A kernel, by its template.
    Kernel(&'static str),
    /// A function of the shader code, in any kernel.
    Function(&'a str),
    /// A dimension's value that is no size, such as a type or a mask.
    Value(&'a str, &'a str),
    Variant(&'static str),
}

struct Candidate<'a> {
    /// The case's place, and the variant.
    row: (usize, &'static str),
    goals: HashSet<Goal<'a>>,
    /// Each with the length of its text, which stands in for the time that it takes to compile.
    kernels: HashMap<*const Source, usize>,
}

impl Candidate<'_> {
    fn cost(&self, compiled: &HashSet<*const Source>) -> usize {
        self.kernels.iter().filter(|(kernel, _)| !compiled.contains(kernel)).map(|(_, length)| length).sum()
    }
}

/// The rows that meet each suite's every kernel, every function, and every named value of each dimension, for
/// little compiling. Rows that need no further kernel stay too, and so do rows that cannot be planned.
pub fn thinned(context: &Context, cases: &[Selected], seed: u32) -> Vec<Selected> {
    let rows: Vec<_> = cases
        .iter()
        .enumerate()
        .flat_map(|(place, case)| case.variants.iter().map(move |&variant| (place, variant)))
        .collect();
    let plans: Vec<_> =
        rows.par_iter().map(|&(place, variant)| plan_case(context, &cases[place], variant, seed)).collect();
    let candidates = rows.iter().zip(&plans).map(|(&row, plan)| {
        let values = cases[row.0]
            .dimensions
            .0
            .iter()
            .filter(|(_, value)| value.parse::<f64>().is_err())
            .map(|(name, value)| Goal::Value(name, value));
        let code = plan
            .iter()
            .flat_map(functions)
            .flat_map(|(template, name)| [Goal::Kernel(template), Goal::Function(name)]);
        let kernels = plan
            .iter()
            .flat_map(|plan| &plan.kernels)
            .map(|kernel| (Arc::as_ptr(&kernel.source), kernel.wgsl().len()))
            .collect();
        Candidate { row, goals: values.chain(code).chain([Goal::Variant(row.1)]).collect(), kernels }
    });
    let (mut compiled, mut kept) = (HashSet::new(), HashSet::new());
    for (_, suite) in group_by(candidates, |candidate| cases[candidate.row.0].suite.name) {
        let mut met = HashSet::new();
        // The greedy rule for a weighted set cover.
        while let Some((_, best)) = suite
            .iter()
            .map(|candidate| {
                (
                    candidate.goals.difference(&met).count() as f64 / (1 + candidate.cost(&compiled)) as f64,
                    candidate,
                )
            })
            .filter(|&(gain, _)| gain > 0.0)
            .max_by(|a, b| a.0.total_cmp(&b.0))
        {
            met.extend(&best.goals);
            compiled.extend(best.kernels.keys());
        }
        kept.extend(
            suite.iter().filter(|candidate| candidate.cost(&compiled) == 0).map(|candidate| candidate.row),
        );
    }
    let thin = |(place, case): (usize, &Selected)| {
        let variants: Vec<_> =
            case.variants.iter().copied().filter(|&variant| kept.contains(&(place, variant))).collect();
        (!variants.is_empty()).then(|| Selected { variants, ..case.clone() })
    };
    cases.iter().enumerate().filter_map(thin).collect()
}
