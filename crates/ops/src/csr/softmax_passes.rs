//! Shares the rows of a softmax out among dispatches, by their length.

use std::ops::Range;
use wgsparse_gpu::{Planner, Result, Scratch};

use super::Pattern;
use super::sizes::DEVICE_THREADS;
use crate::parts::team::Team;

/// The words that a lane keeps in registers.
const MOST_LANE_WORDS: usize = 8;
/// Of a row that one team takes whole.
const MOST_WORDS: usize = MOST_LANE_WORDS * Team::MOST_LANES;
/// Shorter rows get a dispatch of their own where that spares about this many idle registers.
const DISPATCH_WORDS: usize = 1 << 22;
/// So many neighbouring words fill a memory sector.
const SECTOR_LANES: usize = 8;

/// What a pass does. A long row takes the last three, as `shaders/csr/softmax_segment.wgsl` describes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Whole,
    Partial,
    Reduce,
    Finish,
}

pub(super) struct Pass {
    pub phase: Phase,
    pub team: Team,
    pub lane_words: usize,
    /// Of the loop that combines a row's segments.
    pub trips: usize,
    pub table: Scratch,
    /// Its places in the table.
    pub segments: Range<usize>,
}

/// The passes, and the pairs of statistics that they keep for each z.
pub(super) fn plan(planner: &mut Planner, pattern: &Pattern, batch: usize) -> Result<(Vec<Pass>, usize)> {
    let per_word = 4 / planner.dtype().size();
    // A row may start in the middle of a word.
    let words = |span: &Range<usize>| span.end.div_ceil(per_word) - span.start / per_word;
    let rows = pattern.sparsity.by_row.spans().filter(|span| !span.is_empty());
    let (mut rest, long): (Vec<_>, Vec<_>) = rows.partition(|span| words(span) <= MOST_WORDS);
    let (mut passes, places) = long_row_passes(planner, pattern, &long, per_word)?;

    let (mut ordered, mut classes) = (Vec::new(), Vec::new());
    while let Some(longest) = rest.iter().map(words).max() {
        let spared = |&limit: &usize| {
            (batch * rest.iter().filter(|span| words(span) <= limit).count()).saturating_mul(longest - limit)
        };
        let limit = [longest.next_power_of_two() / 4, longest.next_power_of_two() / 8]
            .into_iter()
            .filter(|&limit| limit >= SECTOR_LANES)
            .find(|limit| spared(limit) >= DISPATCH_WORDS);
        // Rows keep their order within a class, so that neighbouring teams share cache lines.
        let (shorter, own): (Vec<_>, Vec<_>) =
            rest.into_iter().partition(|span| words(span) <= limit.unwrap_or(0));
        classes.push((ordered.len()..ordered.len() + own.len(), longest));
        ordered.extend(own);
        rest = shorter;
    }
    let name = format!("rows in classes {classes:?} of {per_word} entries a word");
    let describe = |span: &Range<usize>| [span.start as u32, span.len() as u32];
    for (segments, longest) in classes {
        let table = planner.table(&pattern.tables, &name, || ordered.iter().flat_map(describe).collect())?;
        let team = team_for(longest, batch * segments.len());
        // Compilation is most of a software driver's time, so there more patterns share a kernel.
        let lane_words =
            if planner.capabilities().software { MOST_LANE_WORDS } else { longest.div_ceil(team.lanes) };
        passes.push(Pass { phase: Phase::Whole, team, lane_words, trips: 0, table, segments });
    }
    Ok((passes, places))
}

/// The fewest lanes that hold the words, or more where the device would idle.
fn team_for(words: usize, rows: usize) -> Team {
    let idle = (DEVICE_THREADS / rows.max(1).next_power_of_two()).min(Team::SUBGROUP_LANES).min(words);
    Team::covering(
        words.div_ceil(MOST_LANE_WORDS).max(idle).max(SECTOR_LANES.min(words.div_ceil(4))),
        Team::MOST_LANES,
    )
}

fn long_row_passes(
    planner: &mut Planner,
    pattern: &Pattern,
    rows: &[Range<usize>],
    per_word: usize,
) -> Result<(Vec<Pass>, usize)> {
    let length = (MOST_WORDS - 1) * per_word;
    let Some(longest) = rows.iter().map(|row| row.len()).max() else { return Ok((Vec::new(), 0)) };
    let reducing_team = Team::covering(longest.div_ceil(4 * length), Team::MOST_LANES);
    let trips = longest.div_ceil(length * reducing_team.lanes);

    let count: usize = rows.iter().map(|row| row.len().div_ceil(length)).sum();
    let table = planner.table(&pattern.tables, &format!("long rows in segments of {length}"), || {
        let (mut segments, mut long_rows) = (Vec::new(), Vec::new());
        for (place, row) in (count..).zip(rows) {
            long_rows.push([segments.len(), row.len().div_ceil(length), place, 0]);
            let starts = row.clone().step_by(length);
            segments.extend(starts.map(|start| [start, length.min(row.end - start), place, 0]));
        }
        segments.into_iter().chain(long_rows).flatten().map(|word| word as u32).collect()
    })?;
    let (widest, places) = (Team::covering(Team::MOST_LANES, Team::MOST_LANES), count + rows.len());
    let passes = [
        (Phase::Partial, widest, 0..count),
        (Phase::Reduce, reducing_team, count..places),
        (Phase::Finish, widest, 0..count),
    ];
    let pass = |(phase, team, segments)| Pass {
        phase,
        team,
        lane_words: MOST_LANE_WORDS,
        trips,
        table: table.clone(),
        segments,
    };
    Ok((passes.map(pass).into(), places))
}
