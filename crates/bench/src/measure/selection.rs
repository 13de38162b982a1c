//! Turns suite names, dimension flags and filters into a list of cases.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use wgsparse_gpu::{DType, Error, Result, distinct};

use super::suite::{Dimension, Dimensions, Preset, Suite};

/// Two hundred times the largest suite.
const MOST_CASES: usize = 50_000;
/// A name that is less like the user's than this is no help.
const LEAST_LIKENESS: f64 = 0.7;
/// Ends the error for a filter that matches nothing.
pub(crate) const LIST_HINT: &str = "`--list` shows the cases";

/// What the user asked for; an empty list means everything.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub suites: Vec<String>,
    pub dimensions: BTreeMap<String, Vec<String>>,
    /// A case is kept if it has every term of any one of these.
    pub cases: Vec<String>,
    pub variants: Vec<String>,
}

#[derive(Clone)]
pub struct Selected {
    pub suite: &'static Suite,
    pub dimensions: Dimensions,
    pub variants: Vec<&'static str>,
}

impl Selected {
    pub fn title(&self) -> String {
        format!("{} {}", self.suite.name, self.dimensions)
    }
}

impl Request {
    /// Every error here is a usage error.
    pub fn select(&self, known: &'static [Suite], preset: Preset, seed: u32) -> Result<Vec<Selected>> {
        let suites = self.suites(known)?;
        self.check_names(&suites, preset)?;
        let mut selected = Vec::new();
        let (mut terms, mut heeded) = (BTreeSet::new(), HashSet::new());
        let suites: Vec<_> = suites.into_iter().filter(|suite| !self.variants_of(suite).is_empty()).collect();
        let axes_of = |suite: &&Suite| [(suite.dimensions)(preset), (suite.grids)(preset).concat()].concat();
        let all_axes: Vec<_> = suites.iter().flat_map(axes_of).collect();
        for suite in suites {
            let variants = self.variants_of(suite);
            let mut seen = HashSet::new();
            for (grid, is_optional) in self.grids_of(suite, preset)? {
                for dimensions in self.cases_of(suite, grid, &all_axes)? {
                    terms.extend(dimensions.to_string().split(' ').map(String::from));
                    let is_kept =
                        self.cases.is_empty() || self.cases.iter().any(|filter| matches(filter, &dimensions));
                    if !(is_kept && seen.insert(dimensions.to_string())) {
                        continue;
                    }
                    match (suite.case)(&dimensions, seed) {
                        Ok(case) => {
                            let variants: Vec<_> = variants
                                .iter()
                                .copied()
                                .filter(|variant| case.has_variant(variant))
                                .collect();
                            heeded.extend(self.dimensions.keys().filter(|&name| {
                                dimensions.0.contains_key(name)
                                    && variants.iter().any(|variant| !case.ignores(name, variant))
                            }));
                            selected.push(Selected { suite, dimensions, variants });
                        }
                        Err(_) if is_optional => {}
                        Err(error) => {
                            return Err(Error::invalid(format!("{} {dimensions}: {error}", suite.name)));
                        }
                    }
                }
            }
        }
        if let Some(filter) =
            self.cases.iter().find(|filter| !selected.iter().any(|case| matches(filter, &case.dimensions)))
        {
            let stray = split_terms(filter).find(|term| !terms.contains(*term)).unwrap_or(filter);
            let hint = suggestion(stray, terms.iter().map(String::as_str));
            return Err(Error::invalid(format!(
                "no case of the {preset} preset matches `{filter}`{hint} {LIST_HINT}"
            )));
        }
        selected.retain(|case| !case.variants.is_empty());
        self.check_effects(&selected, &heeded).map(|()| selected)
    }

    /// `heeded` are the given dimensions on which some row depends.
    fn check_effects(&self, selected: &[Selected], heeded: &HashSet<&String>) -> Result<()> {
        let is_run = |name: &str| selected.iter().any(|case| case.variants.contains(&name));
        if let Some(variant) = self.variants.iter().find(|name| !is_run(name)) {
            return Err(Error::invalid(format!("none of these cases has the variant {variant}")));
        }
        if let Some(name) = self.dimensions.keys().find(|name| !heeded.contains(name)) {
            return Err(Error::invalid(format!("--{name} has no effect on any of these cases and variants")));
        }
        Ok(())
    }

    fn suites(&self, known: &'static [Suite]) -> Result<Vec<&'static Suite>> {
        let names: Vec<&str> = known.iter().map(|suite| suite.name).collect();
        for name in self.suites.iter().filter(|name| !names.contains(&name.as_str())) {
            redirect_operator(name, known)?;
            require_known("suite", name, &names)?;
        }
        Ok(known
            .iter()
            .filter(|suite| self.suites.is_empty() || self.suites.iter().any(|name| name == suite.name))
            .collect())
    }

    fn variants_of(&self, suite: &Suite) -> Vec<&'static str> {
        let wanted =
            |variant: &&str| self.variants.is_empty() || self.variants.iter().any(|name| name == variant);
        suite.variants.iter().copied().filter(wanted).collect()
    }

    fn check_names(&self, suites: &[&Suite], preset: Preset) -> Result<()> {
        let variants: Vec<&str> = suites.iter().flat_map(|suite| suite.variants).copied().collect();
        self.variants.iter().try_for_each(|name| require_known("variant", name, &variants))?;
        let dimensions: Vec<&str> =
            suites.iter().flat_map(|suite| (suite.dimensions)(preset)).map(|d| d.name).collect();
        self.dimensions
            .keys()
            .try_for_each(|name| require_known("dimension for these suites", name, &dimensions))
    }

    /// The suite's combinations that the flags ask for, each with whether its invalid cases are left out.
    fn grids_of(&self, suite: &Suite, preset: Preset) -> Result<Vec<(Vec<Dimension>, bool)>> {
        let is_given = |name: &str| self.dimensions.contains_key(name);
        let (yielded, usual): (Vec<_>, Vec<_>) =
            (suite.dimensions)(preset).into_iter().partition(|axis| axis.yields_to.is_some_and(is_given));
        if let Some(Dimension { name, yields_to: Some(flag), .. }) =
            yielded.iter().find(|axis| is_given(axis.name))
        {
            return Err(Error::invalid(format!("--{name} cannot be given with --{flag}, which decides it")));
        }
        let repeats_usual = |subject: &Dimension| {
            let values = usual.iter().find(|axis| axis.name == subject.name).map(|axis| &axis.values);
            !subject.is_exhaustive && is_given(subject.name) && self.dimensions.get(subject.name) == values
        };
        let mut further = (suite.grids)(preset);
        if further.iter().any(|grid| repeats_usual(&grid[0])) {
            further.clear();
        }
        // A user's file replaces the generated cases, though not the suite's other phases.
        let has_yielded = |axis: &Dimension| yielded.iter().any(|other| other.name == axis.name);
        further.retain(|grid| yielded.is_empty() || (grid[0].is_exhaustive && !grid.iter().any(has_yielded)));
        let asked: Vec<_> =
            further.iter().filter(|grid| is_given(grid[0].name) && !grid[0].is_exhaustive).collect();
        // Where several subjects are asked for, the first one's grids also take what the others need.
        let (asked, others): (Vec<_>, Vec<_>) =
            asked.iter().partition(|grid| grid[0].name == asked[0][0].name);
        let completed = |grid: &Vec<Dimension>| {
            let mut axes = usual.clone();
            for axis in &mut axes {
                others
                    .iter()
                    .flat_map(|other: &&Vec<Dimension>| other.iter())
                    .chain(grid)
                    .filter(|own| own.name == axis.name)
                    .for_each(|own| axis.values.clone_from(&own.values));
            }
            axes
        };
        if !asked.is_empty() {
            return Ok(asked.into_iter().map(|grid| (completed(grid), false)).collect());
        }
        Ok([(usual.clone(), false)]
            .into_iter()
            .chain(further.iter().map(|grid| (completed(grid), !grid[0].is_exhaustive)))
            .collect())
    }

    /// `all_axes` are the dimensions of every suite that is run.
    fn cases_of(
        &self,
        suite: &Suite,
        mut dimensions: Vec<Dimension>,
        all_axes: &[Dimension],
    ) -> Result<Vec<Dimensions>> {
        for dimension in &mut dimensions {
            let (given, mut seen) = (self.dimensions.get(dimension.name), HashSet::new());
            let is_for_others = |value: &&String| {
                let lists = |axis: &Dimension| axis.name == dimension.name && axis.values.contains(value);
                dimension.is_exhaustive && !lists(dimension) && all_axes.iter().any(lists)
            };
            let values = given.unwrap_or(&dimension.values).iter().filter(|value| !is_for_others(value));
            let values =
                values.map(|value| if dimension.is_path { value.clone() } else { usual_spelling(value) });
            dimension.values = values.filter(|value| seen.insert(value.clone())).collect();
        }
        dimensions.retain(|dimension| dimension.is_exhaustive || !dimension.values.is_empty());
        let count: f64 = dimensions.iter().map(|dimension| dimension.values.len() as f64).product();
        if count > MOST_CASES as f64 {
            return Err(Error::invalid(format!(
                "these flags make {count} cases of {}, and a run takes at most {MOST_CASES}; give fewer values",
                suite.name
            )));
        }
        let mut cases = vec![Dimensions::default()];
        for dimension in dimensions {
            let extended = cases.iter().flat_map(|case| {
                dimension.values.iter().map(|value| {
                    let mut case = case.clone();
                    let is_absent = dimension.absent_where.as_ref().is_some_and(|(name, values)| {
                        case.0.get(*name).is_some_and(|value| values.contains(value))
                    });
                    if !is_absent {
                        case.0.insert(dimension.name.into(), value.clone());
                    }
                    case
                })
            });
            cases = extended.collect();
        }
        Ok(cases)
    }
}

/// Rows pair by their values as text, so `fp16` must become `f16`.
fn usual_spelling(value: &str) -> String {
    value.parse::<DType>().map_or_else(|_| value.to_owned(), |dtype| dtype.to_string())
}

/// Fails with the right command if `name` is more like an operator of `run` than like a suite.
fn redirect_operator(name: &str, suites: &[Suite]) -> Result<()> {
    let operators =
        || suites.iter().flat_map(|suite| suite.operators.iter().map(move |entry| (suite.name, entry)));
    let names = operators().map(|(_, (operator, _))| *operator).chain(suites.iter().map(|suite| suite.name));
    let nearest = nearest(name, names);
    operators().find(|(_, (operator, _))| Some(*operator) == nearest).map_or(
        Ok(()),
        |(suite, (operator, flags))| {
            let arguments = format!("{suite} {flags}");
            Err(Error::invalid(format!(
                "`{name}` is not a suite; for the operator {operator}, use `{}`",
                arguments.trim_end()
            )))
        },
    )
}

fn split_terms(filter: &str) -> impl Iterator<Item = &str> {
    filter.split([',', ' ']).filter(|term| !term.is_empty())
}

/// A term is `name=value`, or a value alone.
fn matches(filter: &str, case: &Dimensions) -> bool {
    split_terms(filter).all(|term| match term.split_once('=') {
        Some((name, value)) => case.0.get(name).is_some_and(|actual| *actual == usual_spelling(value)),
        None => case.0.values().any(|value| *value == usual_spelling(term)),
    })
}

fn require_known(what: &str, name: &str, known: &[&str]) -> Result<()> {
    if known.contains(&name) {
        return Ok(());
    }
    let listed: Vec<&str> = distinct(known.iter().copied());
    let hint = suggestion(name, known.iter().copied());
    Err(Error::invalid(format!("`{name}` is not a {what}{hint} The choices are {}", listed.join(", "))))
}

/// Ends a sentence, with the nearest of `known` if one is near.
fn suggestion<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    nearest(name, known).map_or(".".into(), |nearest| format!("; did you mean `{nearest}`?"))
}

fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |candidate: &&str| {
        let value = candidate.split_once('=').map_or(*candidate, |(_, value)| value);
        strsim::jaro_winkler(name, candidate).max(strsim::jaro_winkler(name, value))
    };
    known
        .filter(|candidate| likeness(candidate) >= LEAST_LIKENESS)
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}
