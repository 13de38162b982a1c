//! Decides which devices and which rows of two files are compared.

use std::collections::HashMap;

use crate::measure::results::{Case, Device, Row, Timing};
use crate::report::cases::{distinct, group_by, places};
use crate::report::run::Run;

/// Pairs places in `old` and `new`: the same device if both have it, else what is left.
pub fn pair_devices(old: &[Run], new: &[Run]) -> Vec<(usize, usize)> {
    let likenesses: [fn(&Device, &Device) -> bool; 4] = [
        |a, b| (&a.name, &a.backend, &a.driver) == (&b.name, &b.backend, &b.driver),
        |a, b| (&a.name, &a.backend) == (&b.name, &b.backend),
        |a, b| a.name == b.name,
        |a, b| a.kind == "host" && b.kind == "host",
    ];
    let mut pairs = Vec::new();
    let mut old_left: Vec<usize> = (0..old.len()).collect();
    let mut new_left: Vec<usize> = (0..new.len()).collect();
    for alike in likenesses {
        old_left.retain(|&first| {
            let is_match = |&second: &usize| alike(old[first].device, new[second].device);
            let found = new_left.iter().position(is_match);
            pairs.extend(found.map(|place| (first, new_left.remove(place))));
            found.is_none()
        });
    }
    // With several left on both sides, any choice would be a guess.
    old_left.retain(|&place| old[place].device.kind != "host" || old.len() == 1);
    new_left.retain(|&place| new[place].device.kind != "host" || new.len() == 1);
    if old_left.len() == 1 || new_left.len() == 1 {
        for first in old_left {
            pairs.extend(new_left.iter().map(|&second| (first, second)));
        }
    }
    pairs.sort_unstable();
    pairs
}

#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub old: &'a Row,
    pub new: &'a Row,
    /// False for a peer beside any of our variants but the first that it names.
    pub is_usual: bool,
}

impl<'a> Pair<'a> {
    pub fn timings(&self) -> Option<[&'a Timing; 2]> {
        Some([self.old.timed()?, self.new.timed()?])
    }
}

/// Pairs the rows of equal cases: by variant, or a peer with the variants that do its job. Where a file repeats
/// a row, its first copy goes with the other file's first, and so on.
pub fn pair_rows<'a>(old: &[&'a Row], new: &[&'a Row]) -> Vec<Pair<'a>> {
    let new_cases: HashMap<_, _> = by_case(new).into_iter().collect();
    let pairs = |(case, old): (_, Vec<&'a Row>)| Some(pair_variants(&old, new_cases.get(&case)?));
    by_case(old).into_iter().filter_map(pairs).flatten().collect()
}

/// A suite, a case, and which copy of their rows.
type Place<'a> = (&'a String, &'a Case, usize);

fn by_case<'a>(rows: &[&'a Row]) -> Vec<(Place<'a>, Vec<&'a Row>)> {
    let mut copies = HashMap::new();
    let placed = rows.iter().map(|&row| {
        let key = (&row.suite, &row.case, &row.variant, row.peer_of.is_empty());
        ((&row.suite, &row.case, *copies.entry(key).and_modify(|copy| *copy += 1).or_insert(0)), row)
    });
    let groups = group_by(placed, |&(place, _)| place).into_iter();
    groups.map(|(place, rows)| (place, rows.into_iter().map(|(_, row)| row).collect())).collect()
}

/// In the order of `old`, and then of `new`.
fn pair_variants<'a>(old: &[&'a Row], new: &[&'a Row]) -> Vec<Pair<'a>> {
    let name = |row: &&'a Row| (&row.variant, row.peer_of.is_empty());
    let [in_old, in_new] = [old, new].map(|rows| places(rows.iter().map(name)));
    // The places of the variants that a peer names, the usual one first.
    let ours = |peer: &'a Row, side: &HashMap<(&'a String, bool), usize>| {
        distinct(peer.peer_of.iter().filter_map(|variant| side.get(&(variant, true)).copied()))
            .into_iter()
            .enumerate()
    };
    let mut pairs = Vec::new();
    for (first, row) in old.iter().enumerate() {
        pairs.extend(in_new.get(&name(row)).map(|&second| (first, second, true)));
        pairs.extend(ours(row, &in_new).map(|(rank, second)| (first, second, rank == 0)));
    }
    for (second, row) in new.iter().enumerate() {
        pairs.extend(ours(row, &in_old).map(|(rank, first)| (first, second, rank == 0)));
    }
    pairs.sort_unstable();
    pairs
        .into_iter()
        .map(|(first, second, is_usual)| Pair { old: old[first], new: new[second], is_usual })
        .collect()
}
