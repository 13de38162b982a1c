//! The rows that `check` keeps on a software adapter.

use std::collections::BTreeSet;
use wgsparse::{Context, Tier};
use wgsparse_bench::measure::selection::{Request, Selected};
use wgsparse_bench::measure::suite::Preset;
use wgsparse_bench::measure::thinning::thinned;
use wgsparse_bench::suites::SUITES;

use crate::support;

/// The distinct kernels of some rows, and for each suite the templates, the variants and the dimensions' values that are no sizes.
fn met(context: &Context, cases: &[Selected]) -> (BTreeSet<String>, BTreeSet<String>) {
    let (mut kernels, mut names) = (BTreeSet::new(), BTreeSet::new());
    for selected in cases {
        let (suite, case) = (selected.suite.name, (selected.suite.case)(&selected.dimensions, 0).unwrap());
        let named = selected.dimensions.0.iter().filter(|(_, value)| value.parse::<f64>().is_err());
        names.extend(named.map(|(name, value)| format!("{suite} {name}={value}")));
        for variant in &selected.variants {
            names.insert(format!("{suite} {variant}"));
            for kernel in case.plan(context, variant).unwrap().iter().flat_map(|plan| &plan.kernels) {
                names.insert(format!("{suite} {}", kernel.source.path));
                kernels.insert(kernel.wgsl().to_owned());
            }
        }
    }
    (kernels, names)
}

#[test]
#[ignore = "needs time"]
fn needs_time_half_the_kernels_meet_every_template_variant_and_value() {
    let cases = Request::default().select(SUITES, Preset::Check, 0).unwrap();
    let software = support::Vendor::amd_rdna3()
        .planning_context()
        .with_capabilities(|capabilities| capabilities.software = true);
    for tier in [Tier::Matrix, Tier::Subgroup] {
        let context = software.with_tier(tier).unwrap();
        let ((all, wanted), (kept, names)) =
            (met(&context, &cases), met(&context, &thinned(&context, &cases, 0)));
        assert_eq!(names, wanted);
        assert!(2 * kept.len() < all.len(), "{} of {}", kept.len(), all.len());
    }
}
