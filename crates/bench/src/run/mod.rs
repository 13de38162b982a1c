//! Each operator on its user's tensors and flags, on the GPU or by its reference. `wgsparse run` and the Python
//! package are both built on this.

mod command;
mod inputs;
mod job;
mod near_misses;
mod overflow;
mod timing;

use wgsparse_gpu::{Context, HostTensor, Plan, Result};

pub use command::{Chosen, Command, Described};
pub use inputs::{Inputs, Kind, read_layout, read_pattern};
pub use job::{Job, Truth};
pub use near_misses::{Lookalike, check_unused};
pub use overflow::describe_overflow;
pub use timing::Timed;

/// An operator with its flags.
pub trait Operation: Send + Sync {
    /// Whether it has a use for this one of its [`Command`]'s inputs.
    fn takes(&self, _input: &str) -> bool {
        true
    }

    /// The other names of its optional inputs, and what users may expect it to take.
    fn lookalikes(&self) -> &'static [Lookalike];

    /// Names a flag that would have no effect with the others, or on these inputs.
    fn idle_flag(&self, _inputs: &dyn Inputs) -> Option<&'static str> {
        None
    }

    /// Names an input that has no effect. It may be an earlier run's output, so that is no error.
    fn idle_input(&self, _inputs: &dyn Inputs) -> Option<&'static str> {
        None
    }

    /// The inputs that are read as f32, whatever the type of the others.
    fn f32_input_names(&self) -> &'static [&'static str] {
        &[]
    }

    /// The outputs that are logarithms, in which an infinity is no overflow.
    fn logarithm_names(&self) -> &'static [&'static str] {
        &[]
    }

    /// The files that it reads besides its inputs.
    fn other_files(&self) -> Result<Vec<std::path::PathBuf>> {
        Ok(Vec::new())
    }

    /// Validates the inputs, and says which call they make.
    fn job(&self, inputs: &dyn Inputs) -> Result<Job>;

    /// Computes on inputs that are on the host; without a context, by the CPU reference.
    fn run(&self, inputs: &dyn Inputs, context: Option<&Context>) -> Result<Outputs> {
        self.job(inputs)?.run(context)
    }
}

pub struct Outputs {
    pub tensors: Vec<(&'static str, HostTensor)>,
    /// What ran on the GPU.
    pub plan: Option<Plan>,
}
