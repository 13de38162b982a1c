//! Speed-ups case by case, over the fastest peer or over another run.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::cases::group_by;
use super::compare::pairing::pair_rows;
use crate::measure::results::Row;
use crate::measure::statistics::geometric_mean;

#[derive(Clone, Copy)]
pub struct Speedup<'a> {
    pub row: &'a Row,
    pub baseline: &'a Row,
    /// The baseline's median over the row's.
    pub factor: f64,
}

impl<'a> Speedup<'a> {
    /// Nothing unless both were timed, in one mode.
    fn new(row: &'a Row, baseline: &'a Row) -> Option<Self> {
        let (own, other) = (row.timed()?, baseline.timed()?);
        let factor = other.summary.median_ms / own.summary.median_ms;
        (own.mode == other.mode && factor.is_normal()).then_some(Self { row, baseline, factor })
    }
}

/// Each row beside the fastest of the peers that do its job in its case.
pub fn over_fastest_peer<'a>(rows: &[&'a Row], peers: &[&'a Row]) -> Vec<Speedup<'a>> {
    let mut fastest = HashMap::new();
    for (&peer, timing) in peers.iter().filter_map(|peer| Some((peer, peer.timed()?))) {
        for variant in &peer.peer_of {
            let best = fastest.entry((&peer.suite, &peer.case, variant, timing.mode)).or_insert(peer);
            if peer.median_ms() < best.median_ms() {
                *best = peer;
            }
        }
    }
    let over = |&row: &&'a Row| {
        Speedup::new(row, fastest.get(&(&row.suite, &row.case, &row.variant, row.timed()?.mode))?)
    };
    rows.iter().filter(|row| row.peer_of.is_empty()).filter_map(over).collect()
}

/// The same, for only the variant of each suite that users run: the one that most peers name, and name first.
pub fn leading_over_fastest_peer<'a>(rows: &[&'a Row], peers: &[&'a Row]) -> Vec<Speedup<'a>> {
    let suites = group_by(over_fastest_peer(rows, peers), |speedup| &speedup.row.suite);
    let mut standings = HashMap::<_, (usize, Reverse<usize>)>::new();
    for peer in peers {
        for (rank, variant) in peer.peer_of.iter().enumerate() {
            let (count, Reverse(ranks)) = standings.entry((&peer.suite, variant)).or_default();
            (*count, *ranks) = (*count + 1, *ranks + rank);
        }
    }
    let leading = |(suite, speedups): (&'a String, Vec<Speedup<'a>>)| {
        let variants = group_by(speedups, |speedup| &speedup.row.variant).into_iter();
        variants.max_by_key(|&(variant, _)| standings.get(&(suite, variant))).map(|(_, speedups)| speedups)
    };
    suites.into_iter().filter_map(leading).flatten().collect()
}

/// Each row beside the one that `compare` would judge it by.
pub fn over_run<'a>(rows: &[&'a Row], baseline: &[&'a Row]) -> Vec<Speedup<'a>> {
    let pairs = pair_rows(baseline, rows).into_iter().filter(|pair| pair.is_usual);
    pairs.filter_map(|pair| Speedup::new(pair.new, pair.old)).collect()
}

/// Some speed-ups in a few numbers, which hide no loss.
#[derive(Clone, Copy, serde::Serialize)]
pub struct Tally {
    pub cases: usize,
    pub won: usize,
    /// Geometric.
    pub mean: f64,
    pub worst: f64,
    pub best: f64,
}

impl Tally {
    pub fn of(speedups: &[Speedup]) -> Self {
        let factors = || speedups.iter().map(|speedup| speedup.factor);
        Self {
            cases: speedups.len(),
            won: factors().filter(|&factor| factor > 1.0).count(),
            mean: geometric_mean(factors()),
            worst: factors().fold(f64::INFINITY, f64::min),
            best: factors().fold(0.0, f64::max),
        }
    }
}
