use super::call::fold_grid;
use super::rounding::hard_cases;
use super::rounding::same_values;
use super::*;
use wgsparse_testing as testing;
use wgsparse_testing::Guards;
use wgsparse_testing::assert_error;
use wgsparse_testing::private_context;
use wgsparse_testing::random;
use wgsparse_gpu::DType;
use wgsparse_gpu::Error;
use wgsparse_gpu::HostTensor;

#[test]
fn the_gpu_generates_the_same_bits_as_the_host() {
    for context in testing::contexts() {
        let context = testing::with_binding_limit(&context, 4096);
        for dtype in DType::FLOATS {
            let source = HostTensor::random(dtype, &[5, 40, 37], 9, 0.02).unwrap();
            let tensor = context.upload(&source).unwrap();
            assert!(tensor.bindings().len() > 1);
            assert_eq!(context.download(&tensor).unwrap().bytes(), source.bytes());
        }
    }
}

#[test]
fn stored_tensors_survive_splits_padding_and_gaps() {
    let context = testing::context();
    for shape in [&[][..], &[0, 3], &[3, 0], &[1], &[300, 13], &[7, 9, 16]] {
        let source =
            HostTensor::from_bytes(DType::F16, shape, random(DType::F16, shape, 1).bytes().into()).unwrap();
        let mut guards = Guards::new(&context);
        let split = testing::with_binding_limit(&context, 512).zeros(DType::F16, shape).unwrap();
        for tensor in [split, guards.output(DType::F16, shape)] {
            context.write(&tensor, &source).unwrap();
            assert_eq!(context.download(&tensor).unwrap().bytes(), source.bytes());
        }
        guards.assert_intact();
    }
}

#[test]
fn integer_rounding_is_to_nearest_even() {
    let context = testing::default_limits_context();
    for dtype in [DType::F16, DType::Bf16] {
        let mut values = hard_cases(dtype);
        // Only results of arithmetic are rounded, and their NaNs are quiet.
        let quiet = |bits: u32| if f32::from_bits(bits).is_nan() { bits | 1 << 22 } else { bits };
        values.extend((0..100_000).map(|i| f32::from_bits(quiet(wgsparse_gpu::host::random::mix(i)))));
        let rounded = pollster::block_on(context.round_on_device(dtype, &values, false)).unwrap();
        assert!(same_values(&rounded, &HostTensor::from_f32(dtype, &[values.len()], &values).unwrap()));
    }
}

#[test]
fn weights_past_four_billion_elements_split_between_experts() {
    let context = testing::hopper_planning_context();
    let placement = Placement::new(context.capabilities(), DType::Bf16, &[256, 4096, 7168], None).unwrap();
    assert_eq!((placement.pieces(), placement.piece_rows), (8, 36 * 4096));
    assert_eq!((0..8).map(|piece| placement.piece_bytes(piece)).sum::<usize>(), 256 * 4096 * 7168 * 2);
}

#[test]
fn grids_fold_past_the_limit() {
    assert_eq!(fold_grid(65_535, 65_535), Some([65_535, 1]));
    assert_eq!(fold_grid(65_537, 65_535), Some([32_769, 2]));
    assert_eq!(fold_grid(1 << 33, 65_535), None);
}

#[test]
fn too_little_memory_is_an_error_and_is_given_back() {
    let shared = testing::context();
    let context = private_context().with_capabilities(|capabilities| capabilities.memory_bytes = Some(6000));
    let first = context.zeros(DType::F32, &[1000]).unwrap();
    assert_error(context.zeros(DType::F32, &[1000]), &["out of memory", "4000 bytes", "6000"]);
    drop(first);
    context.zeros(DType::F32, &[1000]).unwrap();
    assert!(matches!(shared.zeros(DType::F32, &[1 << 30, 1 << 20]), Err(Error::OutOfMemory(_))));
    assert_error(shared.zeros(DType::F32, &[usize::MAX, 2]), &["too large"]);
}

#[test]
fn a_lost_device_is_an_error_whether_owned_or_borrowed() {
    let adapter = list_adapters(wgpu::Backends::all()).swap_remove(0);
    let owned = Context::from_adapter(&adapter, &ContextOptions::default()).unwrap();
    let borrowed = Context::from_device(&adapter, owned.device(), owned.queue());
    let tensor = owned.upload(&random(DType::F32, &[4], 0)).unwrap();
    owned.device().destroy();
    for context in [borrowed, owned] {
        assert!(matches!(context.download(&tensor), Err(Error::DeviceLost(_))));
        assert!(matches!(context.zeros(DType::F32, &[4]), Err(Error::DeviceLost(_))));
        assert!(matches!(
            context.submit(|encoder| Call::new(&context).record(encoder)),
            Err(Error::DeviceLost(_))
        ));
    }
}

#[test]
fn a_destroyed_buffer_is_a_validation_error() {
    let context = testing::context();
    let [fresh, bound] = [(); 2].map(|()| context.zeros(DType::F32, &[4]).unwrap());
    context.poison(&bound).unwrap();
    for tensor in [fresh, bound] {
        tensor.bindings().for_each(|binding| binding.buffer.destroy());
        assert!(matches!(context.poison(&tensor), Err(Error::Validation(_))));
        assert!(matches!(context.download(&tensor), Err(Error::Validation(_))));
    }
}

#[test]
fn wrapping_checks_offset_pitch_size_and_sharing() {
    let context = testing::default_limits_context();
    let descriptor = wgpu::BufferDescriptor {
        label: None,
        size: 1024,
        usage: wgpu::BufferUsages::STORAGE,
        mapped_at_creation: false,
    };
    let buffer = context.device().create_buffer(&descriptor);
    let wrap = |offset, pitch| context.wrap(&buffer, offset, pitch, DType::F32, &[10, 5]);
    assert_error(wrap(16, 32), &["offset 16", "256"]);
    assert_error(wrap(0, 20), &["pitch 20"]);
    assert_error(wrap(0, 16), &["pitch 16", "at least 32"]);
    assert_error(wrap(768, 32), &["320 bytes", "1024"]);
    assert_error(context.download(&wrap(0, 32).unwrap()), &["COPY_SRC"]);

    let [first, overlapping, apart] = [0, 256, 512].map(|offset| wrap(offset, 32).unwrap());
    let mut call = Call::new(&context);
    call.argument(&wgsparse_gpu::TensorSpec::output("c", DType::F32, &[10, 5]), &first).unwrap();
    assert_error(
        call.argument(&wgsparse_gpu::TensorSpec::input("a", DType::F32, &[10, 5]), &apart),
        &["`a`", "shares a buffer with `c`"],
    );
    assert_error(
        call.argument(&wgsparse_gpu::TensorSpec::output("d", DType::F32, &[10, 5]), &overlapping),
        &["`d`", "overlaps"],
    );
    call.argument(&wgsparse_gpu::TensorSpec::output("d", DType::F32, &[10, 5]), &apart).unwrap();
}

#[test]
fn software_is_never_chosen_silently() {
    match Context::new(&ContextOptions::default()) {
        Ok(context) => assert_ne!(context.adapter_info().device_type, wgpu::DeviceType::Cpu),
        Err(error) => assert!(error.to_string().contains("allow_software"), "{error}"),
    }
}

#[test]
fn a_dispatch_that_reads_and_writes_one_buffer_is_refused_before_it_is_recorded() {
    let context = testing::context();
    let mut planner = Planner::new(&context, DType::F32);
    let kernel = planner.kernel(Shader::new("round", "support/round.wgsl")).unwrap();
    planner.build().unwrap();
    let buffer = context.zeros(DType::F32, &[1024]).unwrap();
    let [first, second] =
        [0, 2048].map(|offset| context.wrap(buffer.locate(0).0, offset, 32, DType::F32, &[8]).unwrap());
    let mut call = Call::new(&context);
    call.argument(&wgsparse_gpu::TensorSpec::output("first", DType::F32, &[8]), &first).unwrap();
    call.argument(&wgsparse_gpu::TensorSpec::output("second", DType::F32, &[8]), &second).unwrap();
    let launch = call.launch(&kernel, 1).bind("wide", &first).bind("narrow", &second).param("count", 8u32);
    assert_error(launch.add(), &["`second`", "shares a buffer with `first`"]);
}

#[test]
fn safe_code_gets_no_experimental_feature_but_matrices() {
    use wgpu::Features;
    for extra_features in
        (Features::all_experimental_mask() - Features::EXPERIMENTAL_COOPERATIVE_MATRIX).iter()
    {
        let options = ContextOptions { extra_features, ..ContextOptions::with_software_fallback() };
        assert_error(Context::new(&options), &["cannot enable", &extra_features.to_string()]);
    }
}

#[test]
fn an_adapter_that_is_not_the_devices_is_not_believed() {
    let adapter = list_adapters(wgpu::Backends::all()).swap_remove(0);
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
    let compiled =
        || lock(&context.shared.programs).values().filter(|program| program.compiled().is_ok()).count();
    let before = compiled();
    let config = wgsparse_ops::moe::Config::new(DType::F16, 64, 16, 32, 32);
    let inspected = wgsparse_ops::moe::Moe::inspect(&context, &config).unwrap();
    assert_eq!(compiled(), before);
    let built = wgsparse_ops::moe::Moe::new(&context, &config).unwrap();
    assert!(
        inspected.kernels.iter().map(KernelPlan::wgsl).eq(built.plan().kernels.iter().map(KernelPlan::wgsl))
    );
}
