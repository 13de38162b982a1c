//! Result files, and what is made from them: tables, comparisons and plots.

mod baseline;
mod cases;
pub mod compare;
pub mod csv;
mod document;
pub mod markdown;
mod numbers;
pub mod page;
mod plot;
#[cfg(test)]
mod published;
mod run;
mod side_by_side;
mod speedups;
pub mod store;
pub mod suite_tables;
pub mod table;
#[cfg(test)]
mod tests;
