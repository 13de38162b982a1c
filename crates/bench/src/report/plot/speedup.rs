//! Speed-up by case, against a chosen run or peer.

use std::collections::HashMap;
use wgsparse_gpu::{Error, Result};

use super::Plot;
use super::canvas::{Look, NARROW, WIDE};
use super::dots::{Dots, Line};
use super::key::Key;
use crate::measure::results::{Case, Row};
use crate::report::baseline;
use crate::report::baseline::{Speedup, Tally};
use crate::report::cases::{Dimensions, describe, distinct, group_by, index_by, join_present};
use crate::report::numbers::factor;
use crate::report::run::Run;
use crate::report::side_by_side::letter;

/// More cases than this are split, into several lines of the overview or several plots.
const MOST_CASES: usize = 48;

/// What the other runs are measured against.
enum Baseline<'a> {
    /// The fastest of these rows in each case, and their name.
    Peers(Vec<&'a Row>, String),
    Run(usize),
}

impl<'a> Baseline<'a> {
    /// By default the peers, or else the first run.
    fn choose(runs: &[Run<'a>], key: &Key, wanted: Option<&str>) -> Result<Self> {
        let peers = || runs.iter().flat_map(|run| run.rows.clone()).filter(|row| !row.peer_of.is_empty());
        let Some(wanted) = wanted else {
            let fastest = || Self::Peers(peers().collect(), "the fastest peer of each case".into());
            return Ok(peers().next().map_or(Self::Run(0), |_| fastest()));
        };
        let named: Vec<&Row> = peers().filter(|row| row.variant == wanted).collect();
        if !named.is_empty() {
            return Ok(Self::Peers(named, format!("the peer {wanted}")));
        }
        let find = |is_meant: &dyn Fn(usize) -> bool| (0..runs.len()).find(|&place| is_meant(place));
        let place = find(&|place| letter(place).eq_ignore_ascii_case(wanted))
            .or_else(|| find(&|place| std::path::Path::new(runs[place].file).ends_with(wanted)))
            .or_else(|| find(&|place| key.label(place).to_lowercase().contains(&wanted.to_lowercase())));
        match place {
            Some(place) if runs[place].is_peer() => {
                Ok(Self::Peers(runs[place].rows.clone(), format!("the fastest peer of {}", key.label(place))))
            }
            Some(place) => Ok(Self::Run(place)),
            None => {
                let labels = (0..runs.len()).map(|place| key.label(place));
                let choices =
                    join_present(labels.chain(distinct(peers().map(|row| row.variant.as_str()))), "; ");
                Err(Error::invalid(format!(
                    "no run or peer matches --baseline {wanted}; the choices are {choices}"
                )))
            }
        }
    }
}

/// A speed-up, and the place of its run.
type Dot<'a> = (usize, Speedup<'a>);

pub struct Speedups<'a> {
    key: &'a Key<'a>,
    over: String,
    dots: Vec<Dot<'a>>,
    by_suite: HashMap<&'a str, Vec<Dot<'a>>>,
}

impl<'a> Speedups<'a> {
    /// `wanted` is a run's letter, its file, part of its label, or a peer's variant.
    pub fn new(runs: &[Run<'a>], key: &'a Key, wanted: Option<&str>) -> Result<Self> {
        let baseline = Baseline::choose(runs, key, wanted)?;
        let of_run = |(place, run): (usize, &Run<'a>)| {
            let speedups = match &baseline {
                Baseline::Peers(peers, _) => baseline::leading_over_fastest_peer(&run.rows, peers),
                Baseline::Run(own) if *own == place => Vec::new(),
                Baseline::Run(other) => baseline::over_run(&run.rows, &runs[*other].rows),
            };
            speedups.into_iter().map(move |speedup| (place, speedup))
        };
        let dots: Vec<Dot> = runs.iter().enumerate().flat_map(of_run).collect();
        if let Some(wanted) = wanted.filter(|_| dots.is_empty()) {
            return Err(Error::invalid(format!("no other run has timed a case of --baseline {wanted}")));
        }
        let over = match baseline {
            Baseline::Peers(_, name) => name,
            Baseline::Run(_) if dots.is_empty() => String::new(),
            Baseline::Run(place) => key.label(place).to_owned(),
        };
        let by_suite = index_by(dots.iter().copied(), |dot| dot.1.row.suite.as_str());
        Ok(Self { key, over, dots, by_suite })
    }

    /// A dot for each case, and a line for each suite and run. `None` if there is nothing to compare.
    pub fn overview(&self) -> Result<Option<Plot>> {
        let has_several_runs = self.dots.iter().any(|dot| dot.0 != self.dots[0].0);
        let mut lines = Vec::new();
        for (suite, dots) in group_by(self.dots.clone(), |dot| dot.1.row.suite.as_str()) {
            for (setting, dots) in split(dots, 1) {
                for (run, dots) in group_by(dots, |dot| dot.0) {
                    let tally = Tally::of(&dots.iter().map(|dot| dot.1).collect::<Vec<_>>());
                    let run = if has_several_runs { format!("{}:", letter(run)) } else { String::new() };
                    let remark = format!("mean {}, {} of {} won", factor(tally.mean), tally.won, tally.cases);
                    lines.push(self.line(join_present([&run, suite, &setting], " "), remark, &dots));
                }
            }
        }
        let title = format!("speed-up by case, over {}", self.over);
        let plot = |dots: Dots| Ok(Plot { name: "speed-up".into(), svg: dots.to_svg()? });
        (!lines.is_empty()).then(|| plot(Dots { title, width: WIDE, lines })).transpose()
    }

    /// A line for each case.
    pub fn of_suite(&self, suite: &str) -> Result<Vec<Plot>> {
        let plot = |(setting, dots): (String, Vec<Dot>)| {
            let Dimensions { constant, varying } = Dimensions::of(dots.iter().map(|dot| &dot.1.row.case));
            let line = |(case, dots): (&Case, Vec<Dot>)| {
                let label = join_present(varying.iter().filter_map(|&key| case.get(key)), ", ");
                let remark = if let [(_, only)] = dots[..] { factor(only.factor) } else { String::new() };
                self.line(label, remark, &dots)
            };
            let by = if varying.is_empty() {
                String::new()
            } else {
                format!(", by {}", join_present(&varying, ", "))
            };
            let title = format!("{}{by}: speed-up over {}", join_present([suite, &constant], " "), self.over);
            let lines = group_by(dots.clone(), |dot| &dot.1.row.case).into_iter().map(line).collect();
            let svg = Dots { title, width: NARROW, lines }.to_svg()?;
            Ok(Plot { name: join_present(["speed-up", suite, &setting], " "), svg })
        };
        let dots = self.by_suite.get(suite).cloned().unwrap_or_default();
        split(dots, usize::MAX).into_iter().map(plot).collect()
    }

    fn line(&self, label: String, remark: String, dots: &[Dot]) -> Line {
        let dot = |(run, speedup): &Dot| (Look::of(self.key, *run, &speedup.row.variant), speedup.factor);
        Line { label, remark, dots: dots.iter().map(dot).collect() }
    }
}

/// Groups by the slowest dimensions, at most `most_keys`, until each group has few cases. Gives each its setting.
fn split(dots: Vec<Dot>, most_keys: usize) -> Vec<(String, Vec<Dot>)> {
    let cases = distinct(dots.iter().map(|dot| &dot.1.row.case));
    let varying = Dimensions::of(cases.iter().copied()).varying;
    let setting = |case: &Case, keys: usize| describe(case, varying[..keys].iter().copied());
    let most_keys = most_keys.min(varying.len().saturating_sub(1));
    let is_enough = |&keys: &usize| {
        group_by(&cases, |case| setting(case, keys)).iter().all(|(_, cases)| cases.len() <= MOST_CASES)
    };
    let keys = (0..most_keys).find(is_enough).unwrap_or(most_keys);
    group_by(dots, |dot| setting(&dot.1.row.case, keys))
}
