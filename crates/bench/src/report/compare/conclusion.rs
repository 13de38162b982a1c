//! The sentences that open a comparison: what changed, what is not known, and how to find out.

use super::{Change, Comparison, DevicePair, Verdict};
use crate::measure::results::Mode;
use crate::report::cases::{distinct, group_by};
use crate::report::headline::is_change;
use crate::report::numbers::percent;

/// More than any clock counts as independent.
const ENOUGH_SAMPLES: usize = 50;
const MOST_USEFUL_THRESHOLD: f64 = 1.0;

/// Why a row is unclear.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Cause {
    /// The old run's mode, which the new one does not have.
    OtherMode(Mode),
    /// The times are mostly the CPU's, which drift from run to run however many samples there are.
    CpuClock,
    Noise,
}

impl Change<'_> {
    fn cause(&self) -> Cause {
        let has_interval = self.ratio.is_some_and(|ratio| ratio.interval.is_some());
        match self.old.mode.filter(|_| self.old.mode != self.new.mode) {
            Some(mode) => Cause::OtherMode(mode),
            None if self.is_timed_on_cpu && has_interval => Cause::CpuClock,
            None => Cause::Noise,
        }
    }

    /// The least threshold at which this row is `same`.
    fn reach(&self) -> Option<f64> {
        let [low, high] = self.ratio?.interval?;
        Some(high.max(1.0 / low) - 1.0)
    }
}

impl DevicePair<'_> {
    /// Which run is faster. `names` are those of the old run and the new.
    pub fn headline(&self, names: [&str; 2]) -> Vec<String> {
        let mean = if self.headline.is_of_old { 1.0 / self.headline.mean() } else { self.headline.mean() };
        let supports = |verdict: Verdict| match is_change(mean) {
            true => verdict == if mean > 1.0 { Verdict::Faster } else { Verdict::Slower },
            false => matches!(verdict, Verdict::Same | Verdict::Faster | Verdict::Slower),
        };
        let verdicts =
            self.means.iter().map(|mean| mean.verdict).chain(self.rows.iter().map(|row| row.verdict));
        self.headline.sentences(names, verdicts.into_iter().any(supports))
    }
}

impl Comparison<'_> {
    pub(super) fn conclusion(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for pair in &self.devices {
            let names = match self.devices.len() {
                1 => ["the old one", "the new run"].map(String::from),
                _ => [format!("the old run ({})", pair.old), format!("the new run ({})", pair.new)],
            };
            let old =
                if pair.headline.is_of_old && self.devices.len() == 1 { "the old run" } else { &names[0] };
            lines.extend(pair.headline([old, &names[1]]));
        }
        let unclear: Vec<&Change> = self.changes().filter(|row| row.verdict == Verdict::Unclear).collect();
        let timed = self.changes().filter(|row| row.ratio.is_some()).count();
        let threshold = format!("at a threshold of {}", percent(self.threshold));
        if self.regression {
            lines.push(format!("There is a regression {threshold}:"));
            lines.extend(self.failures.iter().cloned());
        } else if timed == 0 {
            lines.push("No row is wrong, but none has a time in both runs.".into());
        } else if unclear.is_empty() {
            lines.push(format!("There is no regression {threshold}."));
        } else if unclear.len() < timed {
            lines.push(format!("The rows that could be judged show no regression {threshold}."));
        } else {
            lines.push(format!("Whether there is a regression {threshold} is not known."));
        }
        if !unclear.is_empty() {
            lines.push(format!("{} of {timed} rows could not be judged.", unclear.len()));
            lines.extend(
                group_by(unclear, |row| row.cause()).iter().map(|(cause, rows)| advice(*cause, rows)),
            );
        }
        lines
    }
}

fn advice(cause: Cause, rows: &[&Change]) -> String {
    let (count, suites) = (rows.len(), distinct(rows.iter().map(|row| row.suite)).join(" "));
    let reach = rows.iter().map(|row| row.reach()).collect::<Option<Vec<_>>>();
    let lenient = reach
        .and_then(|reach| reach.into_iter().reduce(f64::max))
        .filter(|&reach| reach < MOST_USEFUL_THRESHOLD)
        .map_or(String::new(), |reach| {
            let whole = (reach * 100.0).floor() + 1.0;
            format!(" They changed by less than {whole}%, so `--threshold {whole}` judges them as the same.")
        });
    match cause {
        Cause::OtherMode(mode) => format!(
            "The timing modes differ in {count} of them. Repeat the new run with `wgsparse bench {suites} --mode {mode}` \
             and its other flags."
        ),
        Cause::CpuClock => format!(
            "The CPU's time decides {count} of them, and it drifts between runs, so only large changes show. Repeat \
             both runs with `wgsparse bench {suites} --samples {ENOUGH_SAMPLES}` and their other flags, on an idle \
             machine with a GPU.{lenient}"
        ),
        Cause::Noise => format!(
            "The samples are too few or too noisy in {count} of them. Repeat both runs with `wgsparse bench {suites} \
             --samples {ENOUGH_SAMPLES}` and their other flags, on an idle machine.{lenient}"
        ),
    }
}
