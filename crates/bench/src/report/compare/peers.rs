//! Each variant's speed over the fastest peer of each case.

use serde::Serialize;

use crate::measure::results::Case;
use crate::report::baseline::{Speedup, Tally, over_fastest_peer};
use crate::report::cases::group_by;
use crate::report::run::Run;

#[derive(Serialize)]
pub struct OverPeers<'a> {
    pub suite: &'a str,
    pub variant: &'a str,
    #[serde(flatten)]
    pub tally: Tally,
    pub rows: Vec<OverPeer<'a>>,
}

#[derive(Serialize)]
pub struct OverPeer<'a> {
    pub case: &'a Case,
    pub peer: &'a str,
    pub speedup: f64,
}

/// Empty unless exactly one of the two runs is a peer's.
pub fn over_peers<'a>(old: &Run<'a>, new: &Run<'a>) -> Vec<OverPeers<'a>> {
    let (ours, peers) = if old.is_peer() { (new, old) } else { (old, new) };
    let speedups = over_fastest_peer(&ours.rows, &peers.rows);
    let row = |speedup: &Speedup<'a>| OverPeer {
        case: &speedup.row.case,
        peer: &speedup.baseline.variant,
        speedup: speedup.factor,
    };
    let variants = group_by(speedups, |speedup| (speedup.row.suite.as_str(), speedup.row.variant.as_str()));
    let summarize = |((suite, variant), speedups): (_, Vec<Speedup<'a>>)| OverPeers {
        suite,
        variant,
        tally: Tally::of(&speedups),
        rows: speedups.iter().map(row).collect(),
    };
    variants.into_iter().map(summarize).collect()
}
