//! Result files, and what is made from them: tables, comparisons and plots.

mod cases;
pub mod csv;
mod document;
pub mod markdown;
mod numbers;
mod speedups;
pub mod store;
mod suite_tables;
pub mod table;
#[cfg(test)]
mod tests;
