//! Tests of the library, as one binary so that it links once and its tests share the cores.
//!
//! A test that needs more than any driver has a mark such as `needs_matrices` in its name, and is ignored unless it
//! is asked for. It fails where the need is not met. `scripts/test.sh` knows the marks.

mod accuracy_check;
mod gpu;
mod model;
mod operators;
mod plans;
mod references;
mod support;
