//! Speed-ups case by case, over the fastest peer or over another run.

use std::collections::HashMap;

use super::cases::group_by;
use super::compare::pairing::pair_rows;
use crate::measure::results::Row;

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
    let by_case: HashMap<_, _> =
        group_by(peers.to_vec(), |peer| (&peer.suite, &peer.case)).into_iter().collect();
    let fastest = |&row: &&'a Row| {
        let rivals =
            by_case.get(&(&row.suite, &row.case))?.iter().filter(|peer| peer.peer_of.contains(&row.variant));
        rivals.filter_map(|peer| Speedup::new(row, peer)).min_by(|a, b| a.factor.total_cmp(&b.factor))
    };
    rows.iter().filter(|row| row.peer_of.is_empty()).filter_map(fastest).collect()
}

/// The same, for only the variant of each suite that users run: the one that most peers name, and name first.
pub fn leading_over_fastest_peer<'a>(rows: &[&'a Row], peers: &[&'a Row]) -> Vec<Speedup<'a>> {
    let suites = group_by(over_fastest_peer(rows, peers), |speedup| &speedup.row.suite);
    let leading = |(suite, speedups): (&String, Vec<Speedup<'a>>)| {
        let standing = |variant: &String| {
            let peers = peers.iter().filter(|peer| peer.suite == *suite);
            let ranks: Vec<_> =
                peers.filter_map(|peer| peer.peer_of.iter().position(|name| name == variant)).collect();
            (ranks.len(), std::cmp::Reverse(ranks.iter().sum::<usize>()))
        };
        let variants = group_by(speedups, |speedup| &speedup.row.variant).into_iter();
        variants.max_by_key(|(variant, _)| standing(variant)).map(|(_, speedups)| speedups)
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
            mean: (factors().map(f64::ln).sum::<f64>() / speedups.len() as f64).exp(),
            worst: factors().fold(f64::INFINITY, f64::min),
            best: factors().fold(0.0, f64::max),
        }
    }
}
