//! Says in words which of two runs is faster, by how much, and where.

use super::baseline::{Speedup, Tally, leading_over_fastest_peer, over_run};
use super::cases::{Dimensions, describe, distinct, group_by, join_present};
use super::compare::DEFAULT_THRESHOLD;
use super::numbers::{factor, percent};
use super::run::Run;
use crate::measure::statistics::geometric_mean;

/// One run's speed over another's.
pub struct Headline<'a> {
    /// Whether the speed-ups are those of the old run, because the new one is a peer's.
    pub is_of_old: bool,
    is_over_peers: bool,
    suites: Vec<(&'a str, Vec<Speedup<'a>>)>,
}

impl<'a> Headline<'a> {
    /// Beside a peer, only the variant that users run counts, and only each case's fastest peer.
    pub fn new(old: &Run<'a>, new: &Run<'a>) -> Self {
        let speedups = match (old.is_peer(), new.is_peer()) {
            (true, false) => leading_over_fastest_peer(&new.rows, &old.rows),
            (false, true) => leading_over_fastest_peer(&old.rows, &new.rows),
            _ => over_run(&new.rows, &old.rows),
        };
        Self {
            is_of_old: new.is_peer() && !old.is_peer(),
            is_over_peers: old.is_peer() != new.is_peer(),
            suites: group_by(speedups, |speedup| speedup.row.suite.as_str()),
        }
    }

    fn means(&self) -> impl Iterator<Item = (&'a str, f64)> {
        self.suites.iter().map(|(suite, speedups)| (*suite, Tally::of(speedups).mean))
    }

    /// Each suite counts alike, however many cases it has.
    pub fn mean(&self) -> f64 {
        geometric_mean(self.means().map(|(_, mean)| mean))
    }

    /// `names` are those of the old run and the new. A difference that noise could explain only "looks" so.
    pub fn sentences(&self, names: [&str; 2], is_certain: bool) -> Vec<String> {
        let [other, subject] = if self.is_of_old { [names[1], names[0]] } else { names };
        let other = if self.is_over_peers { "the fastest peers" } else { other };
        let mut letters = subject.chars();
        let subject: String =
            letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect();
        if self.suites.is_empty() {
            return vec![format!("{subject} and {other} have no times that can be compared.")];
        }
        let (mean, verb) = (self.mean(), if is_certain { "is" } else { "looks" });
        let mut places = self.places();
        places.sort_by(|a, b| b.1.ln().abs().total_cmp(&a.1.ln().abs()));
        let changed: Vec<_> = places.iter().filter(|(_, speedup)| is_change(*speedup)).collect();
        let most = changed.iter().find(|(_, speedup)| !is_change(mean) || (*speedup > 1.0) == (mean > 1.0));
        let opening = match is_change(mean) {
            true => format!("{subject} {verb} {} than {other}", change(mean)),
            false => format!("{subject} {verb} about as fast as {other}"),
        };
        let first = match (most, &places[..]) {
            (_, [(only, _)]) => format!("{opening} in {only}."),
            (Some((place, speedup)), _) if is_change(mean) => {
                format!("{opening}, most in {place} ({}).", amount(*speedup))
            }
            (Some((place, speedup)), _) => format!("{opening}, but {} in {place}.", change(*speedup)),
            (None, _) => {
                format!("{opening}, in every {}.", if self.suites.len() > 1 { "suite" } else { "case" })
            }
        };
        let list = |title: &str, is_faster: bool| {
            let places = changed.iter().filter(|(_, speedup)| (*speedup > 1.0) == is_faster);
            let places =
                join_present(places.map(|(place, speedup)| format!("{place} ({})", amount(*speedup))), ", ");
            (self.suites.len() > 1 && changed.len() > 1 && !places.is_empty())
                .then(|| format!("{title} in {places}."))
        };
        [Some(first), list("Faster", true), list("Slower", false)].into_iter().flatten().collect()
    }

    /// The suites with their means, or the rows if there is only one suite.
    fn places(&self) -> Vec<(String, f64)> {
        let [(suite, speedups)] = &self.suites[..] else {
            return self.means().map(|(suite, mean)| (suite.to_owned(), mean)).collect();
        };
        let varying = Dimensions::of(speedups.iter().map(|speedup| &speedup.row.case)).varying;
        let has_variants = distinct(speedups.iter().map(|speedup| &speedup.row.variant)).len() > 1;
        let place = |&Speedup { row, factor, .. }: &Speedup| {
            let variant = if has_variants { &row.variant[..] } else { "" };
            (join_present([suite, &describe(&row.case, varying.iter().copied())[..], variant], " "), factor)
        };
        speedups.iter().map(place).collect()
    }
}

/// Whether a speed-up is far enough from 1 to be worth words.
pub fn is_change(speedup: f64) -> bool {
    speedup.max(1.0 / speedup) > 1.0 + DEFAULT_THRESHOLD / 2.0
}

fn amount(speedup: f64) -> String {
    let ratio = speedup.max(1.0 / speedup);
    if ratio < 1.995 { percent(ratio - 1.0) } else { factor(ratio) }
}

/// The slower run's time over the faster one's, as in "30% slower" or "2.50× faster".
fn change(speedup: f64) -> String {
    format!("{} {}", amount(speedup), if speedup > 1.0 { "faster" } else { "slower" })
}
