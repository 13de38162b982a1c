//! The score's cases, on devices that the tests lack.

use wgsparse_bench::measure::footprint::check_fit;
use wgsparse_bench::score::{cases, within_memory};

use crate::support::{Vendor, hopper};

#[test]
#[ignore = "needs time"]
fn needs_time_every_case_fits_the_score_s_memory_on_every_vendor() {
    let vendors = [Vendor::apple_m(), Vendor::amd_rdna3(), Vendor::intel_arc(), Vendor::default_webgpu()];
    let contexts = vendors.iter().map(Vendor::planning_context).chain([hopper()]);
    let cases = cases(false, 0).unwrap();
    for context in contexts.map(|context| within_memory(&context)) {
        for selected in &cases {
            let (case, variant) =
                ((selected.suite.case)(&selected.dimensions, 0).unwrap(), selected.variants[0]);
            let planned = check_fit(&*case, variant, &context).and_then(|()| case.plan(&context, variant));
            assert!(planned.is_ok(), "{context:?}, {}: {planned:?}", selected.title());
        }
    }
}
