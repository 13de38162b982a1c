//! What one of attention's kernels computes.

/// A kernel's results. Its tile has rows of the score matrix, and it loops over the columns.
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
        match self {
            Self::Forward => "attention/forward.wgsl",
            Self::Dq | Self::CarefulDq => "attention/dq.wgsl",
            Self::DkAndDv | Self::Dk | Self::Dv => "attention/dk_dv.wgsl",
        }
    }

    /// Whether its rows are keys, and its columns query rows.
    pub fn by_keys(self) -> bool {
        !matches!(self, Self::Forward | Self::Dq | Self::CarefulDq)
    }

    /// The second is for do·v, which not every kernel needs.
    pub fn row_tensors(self) -> &'static [&'static str] {
        let both = if self.by_keys() { &["k", "v"] } else { &["q", "d_o"] };
        if matches!(self, Self::Forward | Self::Dv) { &both[..1] } else { both }
    }

    pub fn col_tensors(self) -> [&'static str; 2] {
        if self.by_keys() { ["q", "d_o"] } else { ["k", "v"] }
    }

    pub fn results(self) -> &'static [&'static str] {
        match self {
            Self::Forward => &["o"],
            Self::Dq | Self::CarefulDq => &["dq"],
            Self::DkAndDv => &["dv", "dk"],
            Self::Dk => &["dk"],
            Self::Dv => &["dv"],
        }
    }
}
