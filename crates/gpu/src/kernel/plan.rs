//! What a planner tells of an operator.

use std::fmt::{self, Display};
use std::sync::Arc;

use crate::{Result, Source, Tier, distinct};

/// What an operator will run and allocate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// The highest tier among the kernels.
    pub tier: Tier,
    /// The kernels, in the order they first run.
    pub kernels: Vec<KernelPlan>,
    /// GPU memory that the operator holds besides the caller's tensors.
    pub scratch_bytes: u64,
    /// Why the shape, type or device misses a faster path.
    pub notes: Vec<String>,
    #[doc(hidden)]
    pub decisions: Vec<Decision>,
}

impl Plan {
    /// The plan of two operators together.
    pub fn and(mut self, other: Self) -> Self {
        (self.tier, self.scratch_bytes) =
            (self.tier.max(other.tier), self.scratch_bytes + other.scratch_bytes);
        self.kernels.extend(other.kernels);
        self.decisions.extend(other.decisions);
        Self { notes: distinct(self.notes.into_iter().chain(other.notes)), ..self }
    }
}

/// One kernel of a [`Plan`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelPlan {
    /// What it does.
    pub name: String,
    /// The tier it uses.
    pub tier: Tier,
    /// Its tile or other work split, in words; empty for a kernel that has none to choose.
    pub tile: String,
    #[doc(hidden)]
    pub source: Arc<Source>,
}

impl KernelPlan {
    /// The WGSL that is compiled: the kernel's template, rendered for this plan.
    pub fn wgsl(&self) -> &str {
        &self.source.wgsl
    }

    /// The amended SPIR-V that the driver is handed instead, as matrix kernels on Vulkan are.
    pub fn spirv(&self) -> Result<Option<Vec<u32>>> {
        self.source.amended_spirv()
    }
}

/// A choice that tuning may override.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Decision {
    pub class: String,
    pub chosen: String,
    pub candidates: Vec<String>,
    pub reachable: Reachable<String>,
}

/// All that the built-in rules may choose for a kernel on this device, at any size.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Reachable<T> {
    /// Kernels of one family share the code that these choices change.
    pub family: String,
    pub choices: Vec<T>,
}

impl Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tier, {} bytes of scratch", self.tier, self.scratch_bytes)?;
        for kernel in &self.kernels {
            write!(f, "\n  {kernel}")?;
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n  note: {note}"))
    }
}

impl Display for KernelPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.tier)?;
        if self.tile.is_empty() { Ok(()) } else { write!(f, " {}", self.tile) }
    }
}
