//! Attention against the reference, with guards around every tensor.

mod planning;
mod results;

use super::Attention;
use wgsparse_bench::resident::{Placed, attention as resident};
use wgsparse_gpu::Context;
use wgsparse_reference::attention::case::Case;
use wgsparse_testing::Guards;

/// Runs `case` through a plan that may allow more rows and keys.
#[track_caller]
fn check_with(context: &Context, attention: &Attention, case: &Case) -> Placed {
    let mut guards = Guards::new(context);
    let placed = resident::place(&mut guards, &case.config, &case.inputs(), case.d_o()).unwrap();
    context.submit(|encoder| resident::call(attention, &placed)?.record(encoder)).unwrap();
    for ((_, output), expected) in placed.outputs().into_iter().zip(case.expected()) {
        if let Err(failure) = pollster::block_on(expected.verify_on(context, output)) {
            panic!("{:?} with lengths {:?}: {failure:?}\n{}", case.config, case.lengths, attention.plan());
        }
    }
    guards.assert_intact();
    placed
}

#[track_caller]
fn check(context: &Context, case: &Case) -> Placed {
    check_with(context, &Attention::new(context, &case.config).unwrap(), case)
}
