//! What one walking kernel computes.

use serde::Serialize;

/// A kernel's results. It holds a tile of its own lines, query rows or keys, and walks over the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Forward,
    /// From estimated statistics, which it measures.
    Dq,
    /// Once more, for the tiles in which that has erred by too much.
    CarefulDq,
    DkAndDv,
    Dk,
    Dv,
}

/// The products of each own line of one tensor with each other line of a second.
#[derive(Serialize)]
pub(super) struct Scoring {
    own: &'static str,
    other: &'static str,
}

/// A result, and the tensor whose lines are weighted into it.
#[derive(Serialize)]
pub(super) struct WeightedSum {
    pub name: &'static str,
    other: &'static str,
}

impl Role {
    /// Of its kernel.
    pub fn name(self) -> &'static str {
        match self {
            Self::Forward => "attention",
            Self::Dq => "attention dq",
            Self::CarefulDq => "attention careful dq",
            Self::DkAndDv => "attention dk and dv",
            Self::Dk => "attention dk",
            Self::Dv => "attention dv",
        }
    }

    pub fn path(self) -> &'static str {
        if self == Self::Forward { "attention/forward.wgsl" } else { "attention/gradient.wgsl" }
    }

    /// Whether its own lines are keys.
    pub fn by_keys(self) -> bool {
        !matches!(self, Self::Forward | Self::Dq | Self::CarefulDq)
    }

    pub fn others(self) -> [&'static str; 2] {
        if self.by_keys() { ["q", "d_o"] } else { ["k", "v"] }
    }

    /// The scores, and for some gradients do·v.
    pub fn scorings(self) -> Vec<Scoring> {
        let owns = if self.by_keys() { ["k", "v"] } else { ["q", "d_o"] };
        let count = if matches!(self, Self::Forward | Self::Dv) { 1 } else { 2 };
        owns.into_iter().zip(self.others()).take(count).map(|(own, other)| Scoring { own, other }).collect()
    }

    pub fn results(self) -> Vec<WeightedSum> {
        let (dk, dv) = (("dk", "q"), ("dv", "d_o"));
        let sums: &[_] = match self {
            Self::Forward => &[("o", "v")],
            Self::Dq | Self::CarefulDq => &[("dq", "k")],
            Self::DkAndDv => &[dv, dk],
            Self::Dk => &[dk],
            Self::Dv => &[dv],
        };
        sums.iter().map(|&(name, other)| WeightedSum { name, other }).collect()
    }
}
