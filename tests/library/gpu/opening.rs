//! Opening and borrowing devices, and what the probes conclude.

use pollster::block_on;
use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;
use wgsparse::dense::{Config, DenseKernels};
use wgsparse::moe::{self, Moe};
use wgsparse::reference::Sources;
use wgsparse::{Context, ContextOptions, DType, Error, KernelPlan, Plan, Result, Tier, sigma_schedule};
use wgsparse_gpu::{Capabilities, Planner, list_adapters, with};
use wgsparse_reference as reference;

use crate::support::{self, assert_error, private_context, random, unguarded, with_fault};

fn open(tier: Option<Tier>, before_probes: fn(Context) -> Context) -> Result<Context> {
    let adapter = support::adapter();
    block_on(Context::open_and_probe(&adapter, &with!(ContextOptions::default(), tier), before_probes))
}

fn assert_multiplies(context: &Context) -> Plan {
    let (a, b) = (random(DType::F16, &[9, 20], 1), random(DType::F16, &[20, 11], 2));
    let (config, sources) = (Config::new(DType::F16, 9, 11, 20), Sources::new().with("a", &a).with("b", &b));
    unguarded::<DenseKernels>(context, &config, &sources)
        .matching([&reference::dense::product(&a, &b, false, false)])
        .plan
}

#[test]
#[ignore = "needs matrix units"]
fn needs_matrices_matrix_units_that_fail_their_trial_give_way_to_the_next_tier() {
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
    assert_eq!(support::context_with(Tier::Matrix).notes(), [""; 0]);
    for (fault, cause) in faults {
        let context = open(None, fault).unwrap();
        let plan = assert_multiplies(&context).to_string();
        assert_eq!(context.tier(), Tier::Subgroup);
        assert!(plan.contains("a trial product on them failed") && plan.contains(cause), "{plan}");
        assert_error(open(Some(Tier::Matrix), fault), &["lacks the matrix tier", cause]);
        assert_eq!(open(Some(Tier::Portable), fault).unwrap().notes(), [""; 0]);
    }
}

#[test]
#[ignore = "needs matrix units"]
fn needs_matrices_bf16_matrices_that_fail_their_trial_leave_those_of_f16() {
    let claim_bf16 = |context: Context| {
        let claiming = context.with_capabilities(|capabilities| capabilities.bf16 = true);
        // Only a kernel of bf16 has this, and it is refused before the driver sees it.
        with_fault(&claiming, "word & 0xffff0000u", "no_such_function()")
    };
    let context = open(Some(Tier::Matrix), claim_bf16).unwrap();
    assert_eq!(context.tier(), Tier::Matrix);
    assert!(context.capabilities().fragment_for(DType::Bf16).is_err());
    assert!(context.notes().concat().starts_with("bf16 matrices are not used"));
}

#[test]
fn a_sound_device_opens_without_notes_and_refuses_a_tier_that_it_lacks() {
    assert_eq!(support::context().notes(), [""; 0]);
    assert_error(
        support::default_limits_context().with_tier(Tier::Matrix),
        &["lacks the matrix tier", "its best is"],
    );
}

fn assert_memory_is_bounded(backends: wgpu::Backends) {
    let adapters = list_adapters(backends);
    assert!(!adapters.is_empty());
    for adapter in adapters {
        assert!(
            Capabilities::of_adapter(&adapter).memory_bytes.is_some_and(|bytes| bytes > 0),
            "{:?}",
            adapter.get_info()
        );
    }
}

#[test]
fn every_adapter_has_a_bound_on_its_memory() {
    assert_memory_is_bounded(wgpu::Backends::all());
}

#[test]
#[ignore = "needs an OpenGL driver"]
fn needs_opengl_a_back_end_that_tells_no_size_has_a_bound_too() {
    assert_memory_is_bounded(wgpu::Backends::GL);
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

/// Threads that search different back ends each open, use and drop devices. A hang fails the test.
fn assert_devices_open_side_by_side(selections: [wgpu::Backends; 2]) {
    const THREADS: usize = 6;
    let (start, (sender, finished)) = (Arc::new(Barrier::new(THREADS)), mpsc::channel());
    for backends in selections.into_iter().cycle().take(THREADS) {
        let (start, sender) = (start.clone(), sender.clone());
        std::thread::spawn(move || {
            start.wait();
            for seed in 0..4 {
                let context =
                    Context::new(&with!(ContextOptions::with_software_fallback(), backends)).unwrap();
                let host = random(DType::F32, &[3, 5], seed);
                assert_eq!(context.download(&context.upload(&host).unwrap()).unwrap().bytes(), host.bytes());
            }
            sender.send(()).unwrap();
        });
    }
    drop(sender);
    for _ in 0..THREADS {
        finished.recv_timeout(Duration::from_secs(600)).expect("a thread has failed or hangs");
    }
}

#[test]
fn threads_open_and_drop_devices_side_by_side() {
    assert_devices_open_side_by_side([wgpu::Backends::all(), support::adapter().get_info().backend.into()]);
}

#[test]
#[ignore = "needs an OpenGL driver"]
fn needs_opengl_threads_share_its_one_context() {
    assert_devices_open_side_by_side([wgpu::Backends::all(), wgpu::Backends::GL]);
}

#[test]
fn a_lost_device_is_an_error_whether_owned_or_borrowed() {
    let adapter = support::adapter();
    let owned = Context::from_adapter(&adapter, &ContextOptions::default()).unwrap();
    let borrowed = Context::from_device(&adapter, owned.device(), owned.queue());
    let tensor = owned.upload(&random(DType::F32, &[4], 0)).unwrap();
    owned.device().destroy();
    for context in [borrowed, owned] {
        assert!(matches!(context.download(&tensor), Err(Error::DeviceLost(_))));
        assert!(matches!(context.zeros(DType::F32, &[4]), Err(Error::DeviceLost(_))));
        assert!(matches!(context.submit(|_| Ok(())), Err(Error::DeviceLost(_))));
    }
}

#[test]
fn software_is_never_chosen_silently() {
    match Context::new(&ContextOptions::default()) {
        Ok(context) => assert_ne!(context.adapter_info().device_type, wgpu::DeviceType::Cpu),
        Err(error) => assert!(error.to_string().contains("allow_software"), "{error}"),
    }
}

#[test]
fn safe_code_gets_no_experimental_feature_but_matrices() {
    use wgpu::Features;
    for extra_features in
        (Features::all_experimental_mask() - Features::EXPERIMENTAL_COOPERATIVE_MATRIX).iter()
    {
        let options = with!(ContextOptions::with_software_fallback(), extra_features);
        assert_error(Context::new(&options), &["cannot enable", &extra_features.to_string()]);
    }
}

#[test]
fn an_adapter_that_is_not_the_devices_is_not_believed() {
    let adapter = support::adapter();
    let required_features = wgpu::Features::PASSTHROUGH_SHADERS;
    let (device, queue) =
        wgpu::Device::noop(&wgpu::DeviceDescriptor { required_features, ..Default::default() });
    let context = Context::from_device(&adapter, &device, &queue);
    assert_eq!(context.adapter_info(), &device.adapter_info());
    assert!(!context.capabilities().takes_spirv && context.capabilities().memory_bytes.is_none());
    let plan = Planner::new(&context, DType::F16).plan();
    assert!(plan.notes[0].contains("is not the device's"), "{plan}");
    assert!(Planner::new(&private_context(), DType::F16).plan().notes.is_empty());
}

#[test]
fn inspecting_the_first_f16_plan_builds_nothing() {
    let context = private_context();
    let compiled = || context.kernels().iter().filter(|(_, is_compiled)| *is_compiled).count();
    let before = compiled();
    let config = moe::Config::new(DType::F16, 64, 16, 32, 32);
    let inspected = Moe::inspect(&context, &config).unwrap();
    assert_eq!(compiled(), before);
    let built = Moe::new(&context, &config).unwrap();
    assert!(
        inspected.kernels.iter().map(KernelPlan::wgsl).eq(built.plan().kernels.iter().map(KernelPlan::wgsl))
    );
}
