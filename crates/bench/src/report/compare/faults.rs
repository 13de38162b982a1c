//! Why a new run does not pass. A slowdown is one reason; most others are ways of measuring nothing.

use super::text::{describe_row, variants};
use super::{Change, Comparison, Verdict};
use crate::measure::results::{Device, Results, Status};
use crate::report::cases::{describe_device, group_by};
use crate::report::numbers::{factor, percent};
use crate::report::run::Run;

/// The faults of the new run as a whole, whatever rows it shares with the old one.
pub fn faults_of_run(old: &[Run], new: &[Run], (name, results): (&str, &Results)) -> Vec<String> {
    let mut faults = Vec::new();
    if !results.complete {
        faults.push(format!("{name} is of a run that did not finish"));
    }
    faults.extend(lost_devices(old, new, results));
    let mut on_adapters = new.iter().filter(|run| run.device.kind != "host").flat_map(|run| &run.rows);
    if on_adapters.all(|row| row.status == Status::Skipped) {
        faults.push(format!("nothing in {name} ran on an adapter"));
    }
    for status in [Status::Wrong, Status::Error] {
        let rows: Vec<_> = results.rows.iter().filter(|row| row.status == status).collect();
        faults.extend(rows.first().map(|first| {
            let reason = first.reason.as_deref().unwrap_or("no reason is given");
            format!(
                "{name} has {} with the status `{status}`, such as {}: {reason}",
                count(&rows),
                describe_row(first)
            )
        }));
    }
    faults
}

/// When a GPU goes missing, a run falls to the next adapter without failing, or leaves it out of all.
fn lost_devices(old: &[Run], new: &[Run], results: &Results) -> Vec<String> {
    let has_flag = |flag: &str| results.command.iter().any(|word| word.split('=').next() == Some(flag));
    let rank = |device: &Device| match device.kind.as_str() {
        "host" => 0,
        "software" => 1,
        "integrated" => 2,
        _ => 3,
    };
    let Some(best) = results.devices.iter().max_by_key(|device| rank(device)) else {
        return Vec::new();
    };
    let is_lost = |device: &Device| {
        let is_same = |other: &Device| {
            (&other.name, &other.kind, &other.backend) == (&device.name, &device.kind, &device.backend)
        };
        let is_left_out = has_flag("--backend") && device.backend != best.backend;
        let fell = rank(best) < rank(device) && !(has_flag("--adapter") && rank(best) > 0);
        let found_fewer = has_flag("--all-adapters") && new.len() < old.len() && !is_left_out;
        (fell || found_fewer) && !new.iter().any(|run| is_same(run.device))
    };
    let lost = old.iter().map(|run| run.device).filter(|device| is_lost(device));
    lost.map(|device| {
        format!("the new run lost {}, and ran on {}", describe_device(device), describe_device(best))
    })
    .collect()
}

impl Comparison<'_> {
    pub(super) fn changes(&self) -> impl Iterator<Item = &Change<'_>> {
        self.devices.iter().flat_map(|pair| &pair.rows)
    }

    /// Rows that the old run timed, and whose new time is absent or cannot be compared.
    pub(super) fn unmeasured_rows(&self) -> Vec<String> {
        let problem = |row: &Change| match (row.old.mode?, row.new.mode, row.new.status) {
            (_, _, Status::Skipped) => Some("timed before, skipped now".to_owned()),
            (_, None, Status::Ok) => Some("timed before, not timed now".to_owned()),
            (old, Some(new), _) if old != new => {
                Some(format!("timed in mode {old} before, in mode {new} now"))
            }
            _ => None,
        };
        let describe = |((suite, problem), rows): ((&str, Option<String>), Vec<&Change>)| {
            let reason =
                rows[0].pair.new.reason.as_ref().map_or(String::new(), |reason| format!(": {reason}"));
            Some(format!("{suite}: {} {}{reason}", count(&rows), problem?))
        };
        group_by(self.changes(), |row| (row.suite, problem(row))).into_iter().filter_map(describe).collect()
    }

    pub(super) fn missing_rows(&self) -> Option<String> {
        let skipped =
            self.changes().filter(|row| (row.old.status, row.new.status) == (Status::Ok, Status::Skipped));
        let absent = self.only_old.iter().map(|unmatched| unmatched.row);
        let rows: Vec<_> = absent.chain(skipped.map(|row| row.pair.old)).collect();
        Some(format!(
            "the new run lacks {} of the old one, such as {}",
            count(&rows),
            describe_row(rows.first()?)
        ))
    }

    pub(super) fn slowdowns(&self) -> Vec<String> {
        let means = self.devices.iter().flat_map(|pair| &pair.means);
        let means = means.filter(|mean| mean.usual && mean.verdict == Verdict::Slower).map(|mean| {
            let variant =
                mean.variants.map_or(String::new(), |pair| format!(", variant {},", variants(pair)));
            format!("{}{variant} is {} slower on average", mean.suite, percent(mean.ratio.value - 1.0))
        });
        let slower = self.changes().filter(|row| row.usual && row.verdict == Verdict::Slower);
        let rows: Vec<_> = slower.filter_map(|row| Some((row.ratio?.value, row.pair.new))).collect();
        let worst = rows.iter().max_by(|a, b| a.0.total_cmp(&b.0)).map(|(ratio, row)| {
            format!(
                "slower: {}, at worst {}, which takes {} the time",
                count(&rows),
                describe_row(row),
                factor(*ratio)
            )
        });
        means.chain(worst).collect()
    }
}

fn count<T>(rows: &[T]) -> String {
    format!("{} {}", rows.len(), if rows.len() == 1 { "row" } else { "rows" })
}
