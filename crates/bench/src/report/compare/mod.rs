//! Compares two result files.

mod conclusion;
mod estimate;
mod faults;
pub(super) mod pairing;
mod peers;
#[cfg(test)]
mod tests;
mod text;

use serde::Serialize;
use std::collections::{HashMap, HashSet};

use super::cases::{distinct, group_by};
use super::headline::Headline;
use super::run::Run;
use crate::measure::results::{Case, Device, Mode, Results, Row, Status};
use estimate::{Estimate, Noise, Ratio};
use pairing::Pair;
use peers::OverPeers;

/// Changes below this share do not count, unless the user says otherwise.
pub const DEFAULT_THRESHOLD: f64 = 0.05;

/// What the new run is, seen from the old one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Faster,
    Slower,
    Same,
    Unclear,
    /// Was ok, and is wrong or an error.
    Broken,
    /// Was wrong or an error, and is ok.
    Fixed,
    /// One side or both have no time.
    Untimed,
}

impl Verdict {
    fn of_ratio(ratio: Ratio, threshold: f64) -> Self {
        let (least, most) = (1.0 / (1.0 + threshold), 1.0 + threshold);
        // One false `slower` among hundreds of rows would fail a job, so a change needs the wider interval.
        match ratio.interval.zip(ratio.joint_interval) {
            Some((_, [low, _])) if low > most => Verdict::Slower,
            Some((_, [_, high])) if high < least => Verdict::Faster,
            Some(([low, high], _)) if low >= least && high <= most => Verdict::Same,
            _ => Verdict::Unclear,
        }
    }

    fn of_statuses(old: Status, new: Status) -> Self {
        match (old, new) {
            (Status::Ok, Status::Wrong | Status::Error) => Verdict::Broken,
            (Status::Wrong | Status::Error, Status::Ok) => Verdict::Fixed,
            _ => Verdict::Untimed,
        }
    }
}

#[derive(Serialize)]
pub struct Comparison<'a> {
    format: &'static str,
    version: u32,
    threshold: f64,
    /// Whether there are failures.
    pub regression: bool,
    /// Each reason why the new run does not pass.
    pub failures: Vec<String>,
    pub warnings: Vec<String>,
    devices: Vec<DevicePair<'a>>,
    only_old: Vec<Unmatched<'a>>,
    only_new: Vec<Unmatched<'a>>,
}

#[derive(Serialize)]
pub(super) struct DevicePair<'a> {
    old: String,
    new: String,
    rows: Vec<Change<'a>>,
    means: Vec<Mean<'a>>,
    over_fastest_peer: Vec<OverPeers<'a>>,
    #[serde(skip)]
    headline: Headline<'a>,
}

#[derive(Serialize)]
struct Change<'a> {
    suite: &'a str,
    case: &'a Case,
    old: Side<'a>,
    new: Side<'a>,
    usual: bool,
    ratio: Option<Ratio>,
    verdict: Verdict,
    #[serde(skip)]
    pair: Pair<'a>,
    #[serde(skip)]
    estimate: Option<Estimate>,
    #[serde(skip)]
    is_timed_on_cpu: bool,
}

#[derive(Serialize)]
struct Side<'a> {
    variant: &'a str,
    status: Status,
    mode: Option<Mode>,
    median_ms: Option<f64>,
}

/// A geometric mean.
#[derive(Serialize)]
struct Mean<'a> {
    suite: &'a str,
    /// Old and new; `None` for the usual pairs of the whole suite.
    variants: Option<[&'a str; 2]>,
    /// Whether it can fail the comparison.
    usual: bool,
    rows: usize,
    ratio: Ratio,
    verdict: Verdict,
}

#[derive(Serialize)]
struct Unmatched<'a> {
    device: &'a str,
    suite: &'a str,
    case: &'a Case,
    variant: &'a str,
    status: Status,
    #[serde(skip)]
    row: &'a Row,
}

impl<'a> Comparison<'a> {
    /// Each side is a file's name and its contents.
    pub fn new(old: (&'a str, &'a Results), new: (&'a str, &'a Results), threshold: f64) -> Self {
        let (old_runs, new_runs) = (Run::split(old.0, old.1), Run::split(new.0, new.1));
        let devices: Vec<_> = pairing::pair_devices(&old_runs, &new_runs)
            .into_iter()
            .map(|(old, new)| DevicePair::new(&old_runs[old], &new_runs[new], threshold))
            .filter(|pair| !pair.is_empty())
            .collect();
        let pairs = || devices.iter().flat_map(|d| &d.rows).map(|row| row.pair);

        let mut warnings = Vec::new();
        if !old.1.complete {
            warnings.push(format!("{} is of a run that did not finish", old.0));
        }
        if old.1.seed != new.1.seed {
            let seeds = format!("{} and {}", old.1.seed, new.1.seed);
            warnings.push(format!("the seeds differ ({seeds}), and so do the inputs"));
        }
        warnings.extend(devices.iter().flat_map(DevicePair::warnings));
        let mut comparison = Self {
            format: "wgsparse-comparison",
            version: 1,
            threshold,
            regression: false,
            failures: Vec::new(),
            warnings: distinct(warnings),
            only_old: unmatched(&old_runs, pairs().map(|pair| pair.old)),
            only_new: unmatched(&new_runs, pairs().map(|pair| pair.new)),
            devices,
        };
        comparison.fail_for(faults::faults_of_run(&old_runs, &new_runs, new));
        comparison.fail_for(comparison.unmeasured_rows());
        comparison.fail_for(comparison.slowdowns());
        comparison
    }

    /// A run of a subset no longer passes.
    pub fn require_all_rows(&mut self) {
        self.fail_for(self.missing_rows());
    }

    fn fail_for(&mut self, reasons: impl IntoIterator<Item = String>) {
        self.failures.extend(reasons);
        self.regression = !self.failures.is_empty();
    }

    /// Whether the files have no row in common.
    pub fn is_empty(&self) -> bool {
        self.devices.is_empty()
    }
}

impl<'a> DevicePair<'a> {
    pub fn new(old: &Run<'a>, new: &Run<'a>, threshold: f64) -> Self {
        let pairs = pairing::pair_rows(&old.rows, &new.rows);
        let noise = noise_by_suite([old.device, new.device], &pairs);
        let change = |&pair: &Pair<'a>| {
            let suite = pair.old.suite.as_str();
            let estimate = pair.timings().map(|timings| Estimate::new(timings, noise[suite]));
            let ratio = estimate.map(|estimate| estimate.to_ratio(pairs.len()));
            Change {
                suite,
                case: &pair.old.case,
                old: Side::of(pair.old),
                new: Side::of(pair.new),
                usual: pair.is_usual,
                ratio,
                verdict: match ratio {
                    Some(ratio) => Verdict::of_ratio(ratio, threshold),
                    None => Verdict::of_statuses(pair.old.status, pair.new.status),
                },
                pair,
                estimate,
                is_timed_on_cpu: noise[suite].is_of_a_cpu(),
            }
        };
        let rows: Vec<Change> = pairs.iter().map(change).collect();
        Self {
            old: old.describe(),
            new: new.describe(),
            means: means(&rows, threshold),
            over_fastest_peer: peers::over_peers(old, new),
            headline: Headline::new(old, new),
            rows,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn warnings(&self) -> Vec<String> {
        let warning = |row: &Change| {
            let problem = match (row.old.mode, row.new.mode) {
                (Some(old), Some(new)) if old != new => {
                    format!("the timing modes differ ({old} and {new}), so no verdict is given")
                }
                (None, Some(_)) if row.old.status == Status::Ok => "the old run has no times".to_owned(),
                _ if (row.old.status, row.new.status) == (Status::Ok, Status::Skipped) => {
                    "rows that ran before are skipped now".to_owned()
                }
                _ if row.ratio?.interval.is_none() => "rows have too few samples for a verdict".to_owned(),
                _ => return None,
            };
            Some(format!("{}: {problem}", row.suite))
        };
        distinct(self.rows.iter().filter_map(warning))
    }
}

impl<'a> Side<'a> {
    fn of(row: &'a Row) -> Self {
        Self {
            variant: &row.variant,
            status: row.status,
            mode: row.timed().map(|timing| timing.mode),
            median_ms: row.median_ms(),
        }
    }
}

fn noise_by_suite<'a>(devices: [&Device; 2], pairs: &[Pair<'a>]) -> HashMap<&'a str, Noise> {
    let noise = |pairs: Vec<&Pair>| {
        let variants = group_by(pairs, |pair| [&pair.old.variant, &pair.new.variant]).into_iter();
        let timings = variants.map(|(_, cases)| cases.iter().filter_map(|pair| pair.timings()).collect());
        Noise::of_suite(devices, &timings.collect::<Vec<_>>())
    };
    let suites = group_by(pairs, |pair| pair.old.suite.as_str());
    suites.into_iter().map(|(suite, pairs)| (suite, noise(pairs))).collect()
}

/// For each suite, the mean of its usual pairs, then of each pair of variants if it has several.
fn means<'a>(rows: &[Change<'a>], threshold: f64) -> Vec<Mean<'a>> {
    let suites = group_by(rows, |row| row.suite);
    let judged = distinct(rows.iter().map(|row| (row.suite, row.new.variant))).len();
    let mut means = Vec::new();
    for (suite, rows) in &suites {
        let usual = rows.iter().copied().filter(|row| row.usual).collect();
        let mut groups = group_by(rows.iter().copied(), |row| Some([row.old.variant, row.new.variant]));
        if groups.len() == 1 {
            groups.clear();
        }
        for (variants, rows) in [(None, usual)].into_iter().chain(groups) {
            let estimates: Vec<Estimate> = rows.iter().filter_map(|row| row.estimate).collect();
            let ratio = Estimate::geometric_mean(&estimates).map(|mean| mean.to_ratio(judged));
            means.extend(ratio.map(|ratio| Mean {
                suite,
                variants,
                usual: rows.iter().all(|row| row.usual),
                rows: estimates.len(),
                ratio,
                verdict: Verdict::of_ratio(ratio, threshold),
            }));
        }
    }
    means
}

fn unmatched<'a>(runs: &[Run<'a>], matched: impl Iterator<Item = &'a Row>) -> Vec<Unmatched<'a>> {
    let matched: HashSet<*const Row> = matched.map(std::ptr::from_ref).collect();
    let rows = runs.iter().flat_map(|run| run.rows.iter().map(|&row| (run.device, row)));
    rows.filter(|&(_, row)| !matched.contains(&std::ptr::from_ref(row)))
        .map(|(device, row)| Unmatched {
            device: &device.name,
            suite: &row.suite,
            case: &row.case,
            variant: &row.variant,
            status: row.status,
            row,
        })
        .collect()
}
