//! Result files, and what is made from them: tables, comparisons and plots.

mod baseline;
pub(crate) mod cases;
pub mod compare;
pub mod csv;
pub mod document;
mod headline;
pub mod markdown;
pub(crate) mod numbers;
pub mod page;
mod plot;
#[cfg(test)]
mod published;
mod run;
mod side_by_side;
mod speedups;
pub mod store;
pub mod suite_tables;
pub(crate) mod summary;
pub mod table;
#[cfg(test)]
pub(crate) mod tests;
