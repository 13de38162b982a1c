//! From a template to a dispatch: rendering, compiling, planning and binding.

pub(crate) mod bind_groups;
pub(crate) mod call;
pub(crate) mod compiling;
pub(crate) mod constants;
pub(crate) mod fixed;
pub(crate) mod launch;
pub(crate) mod loops;
pub(crate) mod plan;
pub(crate) mod planner;
pub(crate) mod prepared;
pub(crate) mod program;
pub(crate) mod shader;
pub(crate) mod source;
pub(crate) mod spirv;
pub(crate) mod suffix;
pub(crate) mod templates;
pub(crate) mod unroll;
