//! Tests of the `wgsparse` command, as one binary so that it links once.

mod compare;
mod report;
mod support;
