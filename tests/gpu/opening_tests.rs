//! What is concluded from a device's reports, and from the probes when it is opened.

use pollster::block_on;

use super::vendors::Vendor;
use super::vulkan::Extras;
use super::Context;
use super::ContextOptions;
use super::Tier;
use super::list_adapters;
use wgsparse_ops::dense::Config;
use wgsparse_ops::dense::Dense;
use wgsparse_ops::dense::Tensors;
use wgsparse_testing as testing;
use wgsparse_testing::assert_error;
use wgsparse_testing::assert_matches;
use wgsparse_testing::random;
use wgsparse_testing::with_fault;
use wgsparse_gpu::DType;
use wgsparse_gpu::Result;
use wgsparse_reference as reference;
use wgsparse_ops::sigma_schedule;

fn open(tier: Option<Tier>, before_probes: fn(Context) -> Context) -> Result<Context> {
    let adapter = list_adapters(wgpu::Backends::all()).swap_remove(0);
    block_on(Context::open_and_probe(&adapter, &ContextOptions { tier, ..Default::default() }, before_probes))
}

fn assert_multiplies(context: &Context) -> Dense {
    let (left, right) = (random(DType::F16, &[9, 20], 1), random(DType::F16, &[20, 11], 2));
    let (a, b) = (context.upload(&left).unwrap(), context.upload(&right).unwrap());
    let c = context.zeros(DType::F16, &[9, 11]).unwrap();
    let dense = Dense::new(context, &Config::new(DType::F16, 9, 11, 20)).unwrap();
    context.submit(|encoder| dense.record(encoder, &Tensors { a: &a, b: &b, c: &c })).unwrap();
    assert_matches(context, &c, &reference::dense::product(&left, &right, false, false));
    dense
}

/// A device without matrix units has no trial to fail, and must open as usual.
#[test]
fn matrix_units_that_fail_their_trial_give_way_to_the_next_tier() {
    type Fault = fn(Context) -> Context;
    let faults: [(Fault, &str); 3] = [
        (|context| with_fault(&context, "coopStoreT(", "coopStore("), "row 0, column"),
        (|context| with_fault(&context, "coopMultiplyAdd(", "no_such_function("), "no_such_function"),
        (
            |context| {
                if context.tier() == Tier::Matrix {
                    context.device().destroy();
                }
                context
            },
            "lost",
        ),
    ];
    let best = testing::context().tier();
    assert_eq!(testing::context().notes(), [""; 0]);
    for (fault, cause) in faults {
        let context = open(None, fault).unwrap();
        let plan = assert_multiplies(&context).plan().to_string();
        assert_eq!(context.tier(), best.min(Tier::Subgroup));
        assert_eq!(
            plan.contains("a trial product on them failed") && plan.contains(cause),
            best == Tier::Matrix,
            "{plan}"
        );
        let cause = if best == Tier::Matrix { cause } else { "its best is" };
        assert_error(open(Some(Tier::Matrix), fault), &["lacks the matrix tier", cause]);
        assert_eq!(open(Some(Tier::Portable), fault).unwrap().notes(), [""; 0]);
    }
}

#[test]
fn bf16_matrices_that_fail_their_trial_leave_those_of_f16() {
    let claim_bf16 = |context: Context| {
        let claiming = context.with_capabilities(|capabilities| capabilities.bf16 = true);
        // Only a kernel of bf16 has this, and it is refused before the driver sees it.
        with_fault(&claiming, "word & 0xffff0000u", "no_such_function()")
    };
    let (context, best) = (open(None, claim_bf16).unwrap(), testing::context().tier());
    assert_eq!(context.tier(), best);
    assert!(context.capabilities().fragment_for(DType::Bf16).is_err());
    assert_eq!(context.notes().concat().starts_with("bf16 matrices are not used"), best == Tier::Matrix);
}

#[test]
fn matrices_need_vulkan_1_3_and_bf16_needs_the_shape_of_f16() {
    let fragments = |spirv_1_6, bf16_sides: &[usize]| {
        let vulkan = Some(Extras { spirv_1_6, bf16_sides: bf16_sides.into(), memory_bytes: 0 });
        let capabilities = Vendor { vulkan, ..Vendor::amd_rdna3() }.capabilities();
        [DType::F16, DType::Bf16].map(|dtype| capabilities.fragment_for(dtype))
    };
    assert_eq!(fragments(true, &[8, 16]), [Ok(16); 2]);
    assert!(matches!(fragments(true, &[8]), [Ok(16), Err(_)]));
    assert!(fragments(false, &[16]).iter().all(|side| side.unwrap_err().contains("Vulkan 1.3")));
}

#[test]
fn uniforms_count_against_the_limit_on_all_buffers() {
    assert_eq!(Vendor::apple_m().capabilities().storage_bindings, 27);
}

#[test]
fn the_portable_tier_keeps_to_webgpus_default_bindings() {
    let context = Vendor::amd_rdna3().planning_context().with_tier(Tier::Portable).unwrap();
    let held = context.capabilities();
    assert_eq!((held.storage_bindings, held.binding_bytes, held.array_bindings), (8, 128 << 20, 0));
}

#[test]
fn a_learned_width_leaves_no_subgroup_idle() {
    let threads = |vendor: Vendor| {
        let plan = Dense::inspect(&vendor.planning_context(), &Config::new(DType::F16, 16, 16, 16)).unwrap();
        let (module, _) = super::source::parse("product", plan.kernels[0].wgsl()).unwrap();
        let grid = plan.kernels[0].tile.split(" by ").nth(1).unwrap().split(' ').next().unwrap().to_owned();
        let subgroups: u32 = grid.split('x').map(|count| count.parse::<u32>().unwrap()).product();
        module.entry_points[0].workgroup_size[0] / subgroups
    };
    assert_eq!(threads(Vendor::apple_m()), 32);
    assert_eq!(threads(Vendor { pipeline_lanes: None, ..Vendor::apple_m() }), 64);

    let context = Vendor::apple_m().planning_context();
    context.check_lanes("product", Some(32)).unwrap();
    assert_error(context.check_lanes("product", Some(64)), &["32 lanes", "gave it 64"]);
}

#[test]
fn every_back_end_has_a_bound_on_its_memory() {
    for adapter in list_adapters(wgpu::Backends::all()) {
        assert!(super::memory::size(&adapter).is_some_and(|bytes| bytes > 0), "{:?}", adapter.get_info());
    }
}

#[test]
fn the_async_calls_can_move_between_threads() {
    fn elsewhere<T: Send>(work: impl Future<Output = Result<T>> + Send) -> T {
        std::thread::scope(|scope| scope.spawn(|| block_on(work)).join()).unwrap().unwrap()
    }
    let context = elsewhere(Context::new_async(&ContextOptions::with_software_fallback()));
    let config = sigma_schedule::Config::new(3);
    let schedule = elsewhere(sigma_schedule::SigmaSchedule::new_async(&context, &config));
    let zeros: Vec<_> =
        config.tensors(3).iter().map(|spec| context.zeros(spec.dtype, &spec.shape).unwrap()).collect();
    let tensors =
        sigma_schedule::Tensors { sigmas: &zeros[0], timesteps: &zeros[1], num_model_evals: &zeros[2] };
    assert_eq!(elsewhere(schedule.run_async(&tensors, 3, 1.0)), 3);
    elsewhere(context.wait_async());
    assert_eq!(elsewhere(context.download_async(&zeros[0])).to_f32(), [1.0, 0.5, 0.0]);
}
