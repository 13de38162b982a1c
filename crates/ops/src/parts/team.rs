//! Teams of neighbouring threads that share a piece of work: the host side of `shaders/lib/team.wgsl`.

use serde::Serialize;
use std::fmt;

/// Both counts are powers of two.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Team {
    #[serde(rename = "team_size")]
    pub lanes: usize,
    /// The threads of a workgroup.
    pub threads: usize,
}

impl Team {
    /// The largest workgroup that every device takes.
    pub const MOST_LANES: usize = 256;
    /// A common subgroup size; teams within one reduce their values without a barrier.
    pub const SUBGROUP_LANES: usize = 32;
    /// A multiple of every subgroup size.
    const THREADS: usize = 128;

    /// A lane for each of `items`, up to `most_lanes`.
    pub fn covering(items: usize, most_lanes: usize) -> Self {
        let lanes = items.min(most_lanes).next_power_of_two();
        Self { lanes, threads: lanes.max(Self::THREADS) }
    }

    /// The workgroups that hold this many teams.
    pub fn groups(self, teams: usize) -> usize {
        teams.div_ceil(self.threads / self.lanes)
    }
}

impl fmt::Display for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} threads", self.lanes, self.threads)
    }
}
