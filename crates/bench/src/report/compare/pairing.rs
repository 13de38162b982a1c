//! Decides which devices and which rows of two files are compared.

use std::collections::HashMap;

use crate::measure::results::{Device, Row, Timing};
use crate::report::cases::group_by;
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

/// Pairs the rows of equal cases: by variant, or a peer with the variants that do its job.
pub fn pair_rows<'a>(old: &[&'a Row], new: &[&'a Row]) -> Vec<Pair<'a>> {
    let by_case = |rows: &[&'a Row]| group_by(rows.to_vec(), |row| (&row.suite, &row.case));
    let new_cases: HashMap<_, _> = by_case(new).into_iter().collect();
    let mut pairs = Vec::new();
    for (case, old_rows) in by_case(old) {
        let new_rows = new_cases.get(&case).map_or(&[][..], Vec::as_slice);
        for &old in &old_rows {
            for &new in new_rows {
                let is_usual = match (old.peer_of.is_empty(), new.peer_of.is_empty()) {
                    (false, true) => peer_match(old, new, new_rows),
                    (true, false) => peer_match(new, old, &old_rows),
                    _ => (old.variant == new.variant).then_some(true),
                };
                pairs.extend(is_usual.map(|is_usual| Pair { old, new, is_usual }));
            }
        }
    }
    pairs
}

/// If `peer` does the job of `ours`: whether that is the first of `siblings` that it names.
fn peer_match(peer: &Row, ours: &Row, siblings: &[&Row]) -> Option<bool> {
    let was_run = |variant: &&String| siblings.iter().any(|row| row.variant == **variant);
    let mut present = peer.peer_of.iter().filter(was_run);
    let rank = present.position(|variant| *variant == ours.variant)?;
    Some(rank == 0)
}
