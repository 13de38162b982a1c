//! Plans every suite's full workloads for devices that the tests lack, and holds each kernel to their limits.

use naga::valid::{Capabilities as Language, ValidationFlags, Validator};
use naga::{AddressSpace, ArraySize, TypeInner};
use rayon::prelude::*;
use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, LazyLock};
use wgpu::Features;
use wgsparse_bench::measure::selection::Request;
use wgsparse_bench::measure::suite::Preset;
use wgsparse_bench::suites::SUITES;
use wgsparse_gpu::{DType, Error, Plan, Source, Tier};

use super::kernels::{all_kernels, parse};
use crate::support::Vendor;

/// What the suites come to on one device.
pub(super) struct Planned {
    vendor: Vendor,
    pub kernels: HashSet<Arc<Source>>,
    /// The suites that use matrix units.
    on_matrices: BTreeSet<&'static str>,
    /// The cases that were refused, each with the cause.
    refusals: Vec<String>,
}

/// Apple, AMD, Intel, and WebGPU with and without extras. One pass, since generating the cases takes much of the time.
pub(super) static PLANNED: LazyLock<[Planned; 5]> = LazyLock::new(|| {
    let vendors = [
        Vendor::apple_m(),
        Vendor::amd_rdna3(),
        Vendor::intel_arc(),
        Vendor::webgpu_with_subgroups([4, 128]),
        Vendor::default_webgpu(),
    ];
    let contexts = vendors.each_ref().map(Vendor::planning_context);
    let mut all = vendors.map(|vendor| Planned {
        vendor,
        kernels: HashSet::new(),
        on_matrices: BTreeSet::new(),
        refusals: Vec::new(),
    });
    for selected in Request::default().select(SUITES, Preset::Full, 0).unwrap() {
        let (suite, case) = (selected.suite.name, (selected.suite.case)(&selected.dimensions, 0).unwrap());
        for (planned, context) in all.iter_mut().zip(&contexts) {
            for variant in &selected.variants {
                let title = format!("{}, {} {variant}", planned.vendor.info.name, selected.title());
                match case.plan(context, variant) {
                    Ok(plan) => plan.into_iter().for_each(|plan| planned.add(suite, &title, &plan)),
                    Err(Error::Unsupported(cause)) => planned.refusals.push(format!("{title}: {cause}")),
                    Err(error) => panic!("{title}: {error}"),
                }
            }
        }
    }
    all.iter_mut().for_each(Planned::add_every_kernel);
    all
});

impl Planned {
    fn add(&mut self, suite: &'static str, title: &str, plan: &Plan) {
        let has_products =
            !["gelu-sparse", "sigma", "csr", "op=softmax"].iter().any(|word| title.contains(word));
        if plan.tier == Tier::Matrix {
            self.on_matrices.insert(suite);
        } else if has_products {
            assert!(plan.notes.iter().any(|note| note.contains("the FMA loop: ")), "{title}: {plan}");
        }
        self.kernels.extend(plan.kernels.iter().map(|kernel| Arc::clone(&kernel.source)));
    }

    /// In every type: the full workloads are mostly bf16, which few devices have matrices for.
    fn add_every_kernel(&mut self) {
        let context = self.vendor.planning_context();
        for dtype in DType::FLOATS {
            self.kernels.extend(all_kernels(&context, dtype).into_iter().map(|kernel| kernel.source));
        }
    }
}

/// Reads the kernel's needs from its text and the limits from wgpu's types, so that it shares nothing with the planner.
fn assert_within_limits(vendor: &Vendor, source: &Source) {
    let Vendor { info, features, limits, shapes, .. } = vendor;
    let title = format!("{}, {}", info.name, source.path);
    let (module, _) = parse(source.path, &source.wgsl);
    let has = |feature, language| if features.contains(feature) { language } else { Language::empty() };
    let language = has(Features::SUBGROUP, Language::SUBGROUP)
        | has(Features::SHADER_F16, Language::SHADER_FLOAT16)
        | has(Features::EXPERIMENTAL_COOPERATIVE_MATRIX, Language::COOPERATIVE_MATRIX)
        | has(Features::BUFFER_BINDING_ARRAY, Language::STORAGE_BUFFER_BINDING_ARRAY);
    Validator::new(ValidationFlags::all(), language).validate(&module).expect(&title);

    let (mut workgroup_bytes, mut storage, mut uniforms) = (0, 0, 0);
    for (_, variable) in module.global_variables.iter() {
        match (variable.space, &module.types[variable.ty].inner) {
            (AddressSpace::WorkGroup, ty) => workgroup_bytes += ty.size(module.to_ctx()).next_multiple_of(16),
            (_, TypeInner::BindingArray { size: ArraySize::Constant(count), .. }) => storage += count.get(),
            (AddressSpace::Storage { .. }, _) => storage += 1,
            (AddressSpace::Uniform, _) => uniforms += 1,
            _ => {}
        }
    }
    let [threads, 1, 1] = module.entry_points[0].workgroup_size else { panic!("{title} is not a line") };
    for (what, needed, allowed) in [
        ("threads", threads, limits.max_compute_invocations_per_workgroup),
        ("workgroup bytes", workgroup_bytes, limits.max_compute_workgroup_storage_size),
        ("storage buffers", storage, limits.max_storage_buffers_per_shader_stage),
        ("buffers", storage + uniforms, limits.max_buffers_and_acceleration_structures_per_shader_stage),
    ] {
        assert!(needed <= allowed, "{title}: {needed} {what} of {allowed}");
    }
    for (_, ty) in module.types.iter() {
        if let TypeInner::CooperativeMatrix { rows, columns, .. } = ty.inner {
            assert!(shapes.contains(&[rows as u32, columns as u32, rows as u32]), "{title}");
            let lanes = vendor.pipeline_lanes.map_or(info.subgroup_max_size, |lanes| lanes as u32);
            assert!(threads.is_multiple_of(lanes), "{title}: {threads} threads");
        }
    }
}

#[test]
#[ignore = "needs time"]
fn needs_time_every_kernel_of_the_full_workloads_keeps_to_each_vendors_limits() {
    for planned in PLANNED.iter() {
        assert!(planned.kernels.len() > 200, "{}", planned.vendor.info.name);
        planned.kernels.par_iter().for_each(|source| assert_within_limits(&planned.vendor, source));
    }
}

#[test]
#[ignore = "needs time"]
fn needs_time_only_default_webgpu_refuses_workloads_and_only_for_its_bindings() {
    let [others @ .., webgpu] = &*PLANNED;
    others.iter().for_each(|planned| assert_eq!(planned.refusals, [""; 0]));
    assert!(!webgpu.refusals.is_empty());
    for refusal in &webgpu.refusals {
        assert!(
            refusal.contains("bindings of 134217728 bytes") && refusal.ends_with("allows 8"),
            "{refusal}"
        );
    }
}

#[test]
#[ignore = "needs time"]
fn needs_time_apple_and_amd_multiply_on_matrix_units_and_the_others_say_why_not() {
    let [apple, amd, intel, _, webgpu] = &*PLANNED;
    for planned in [apple, amd] {
        assert!(planned.on_matrices.contains("blocksparse"), "{:?}", planned.on_matrices);
    }
    for (planned, reason) in [(intel, "8x8x8 or 16x16x16"), (webgpu, "offers no cooperative matrices")] {
        assert!(planned.on_matrices.is_empty());
        assert!(planned.vendor.capabilities().fragment_for(DType::F16).unwrap_err().contains(reason));
    }
}
