//! Chooses each token's groups, and sorts the choices by group.

mod sort;
mod top_k;

pub(crate) use sort::Sort;
pub(crate) use top_k::TopK;
