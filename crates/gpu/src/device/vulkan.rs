//! What wgpu does not expose of Vulkan: bfloat16 matrices, the SPIR-V version and the memory's size.

/// What the Vulkan driver says about an adapter.
#[derive(Clone, Debug)]
pub struct Extras {
    /// Whether it takes SPIR-V 1.6.
    pub spirv_1_6: bool,
    /// The sides of its square bf16-into-f32 fragments.
    pub bf16_sides: Vec<usize>,
    /// The size of the memory that tensors go to.
    pub memory_bytes: u64,
}

#[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
pub(crate) use native::{open_with_bf16, query};

#[cfg(not(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd")))]
pub(crate) fn query(_: &wgpu::Adapter) -> Option<Extras> {
    None
}

#[cfg(not(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd")))]
pub(crate) fn open_with_bf16(
    _: &wgpu::Adapter,
    _: &wgpu::DeviceDescriptor,
) -> Result<(wgpu::Device, wgpu::Queue), String> {
    Err("bf16 matrices need Vulkan".into())
}

#[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
mod native {
    use ash::khr::cooperative_matrix;
    use ash::vk;
    use std::ffi::{CStr, c_void};
    use wgpu::hal::api::Vulkan;

    use super::Extras;

    const BF16_EXTENSION: &CStr = c"VK_KHR_shader_bfloat16";
    const BF16_COMPONENT: vk::ComponentTypeKHR = vk::ComponentTypeKHR::from_raw(1_000_141_000);

    /// `VkPhysicalDeviceShaderBfloat16FeaturesKHR`, which ash 0.38 lacks.
    #[repr(C)]
    struct Bf16Features {
        structure_type: vk::StructureType,
        next: *mut c_void,
        scalar_type: vk::Bool32,
        dot_product: vk::Bool32,
        cooperative_matrix: vk::Bool32,
    }

    // SAFETY: the struct has the specification's layout, and the specification lets it extend both.
    unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Bf16Features {}
    // SAFETY: as above.
    unsafe impl vk::ExtendsDeviceCreateInfo for Bf16Features {}

    impl Bf16Features {
        fn new(enabled: vk::Bool32) -> Self {
            Self {
                structure_type: vk::StructureType::from_raw(1_000_141_000),
                next: std::ptr::null_mut(),
                scalar_type: enabled,
                dot_product: vk::FALSE,
                cooperative_matrix: enabled,
            }
        }
    }

    pub fn query(adapter: &wgpu::Adapter) -> Option<Extras> {
        // SAFETY: the handles are only read, and not kept.
        let hal = unsafe { adapter.as_hal::<Vulkan>() }?;
        let instance = hal.shared_instance().raw_instance();
        let physical = hal.raw_physical_device();

        let mut bf16 = Bf16Features::new(vk::FALSE);
        let capabilities = hal.physical_device_capabilities();
        let spirv_1_6 = capabilities.properties().api_version >= vk::API_VERSION_1_3;
        if spirv_1_6 && capabilities.supports_extension(BF16_EXTENSION) {
            let mut features = vk::PhysicalDeviceFeatures2::default().push_next(&mut bf16);
            // SAFETY: the device belongs to the instance, and supports the chained struct's extension.
            unsafe { instance.get_physical_device_features2(physical, &mut features) };
        }

        // SAFETY: the device belongs to the instance.
        let memory = unsafe { instance.get_physical_device_memory_properties(physical) };
        let discrete = adapter.get_info().device_type == wgpu::DeviceType::DiscreteGpu;
        let heaps = memory.memory_heaps_as_slice().iter();
        let usable = heaps.filter(|heap| !discrete || heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
        let has_bf16 = bf16.scalar_type == vk::TRUE
            && bf16.cooperative_matrix == vk::TRUE
            && capabilities.supports_extension(cooperative_matrix::NAME);
        let matrices = has_bf16.then(|| {
            let functions = cooperative_matrix::Instance::new(hal.shared_instance().entry(), instance);
            // SAFETY: the device belongs to the instance, and supports the extension.
            let matrices = unsafe { functions.get_physical_device_cooperative_matrix_properties(physical) };
            matrices.unwrap_or_default().iter().filter_map(bf16_side).collect()
        });
        Some(Extras {
            spirv_1_6,
            bf16_sides: matrices.unwrap_or_default(),
            memory_bytes: usable.map(|heap| heap.size).sum(),
        })
    }

    fn bf16_side(matrix: &vk::CooperativeMatrixPropertiesKHR) -> Option<usize> {
        let is_usable = [matrix.n_size, matrix.k_size] == [matrix.m_size; 2]
            && [matrix.a_type, matrix.b_type] == [BF16_COMPONENT; 2]
            && [matrix.c_type, matrix.result_type] == [vk::ComponentTypeKHR::FLOAT32; 2]
            && matrix.scope == vk::ScopeKHR::SUBGROUP
            && matrix.saturating_accumulation == vk::FALSE;
        is_usable.then_some(matrix.m_size as usize)
    }

    /// Opens a device on an adapter for which `query` reports bf16.
    pub fn open_with_bf16(
        adapter: &wgpu::Adapter,
        descriptor: &wgpu::DeviceDescriptor,
    ) -> Result<(wgpu::Device, wgpu::Queue), String> {
        let mut bf16 = Bf16Features::new(vk::TRUE);
        let features = &mut bf16;
        // SAFETY: the features and limits are among the adapter's own, the callback only adds an
        // extension that it supports, and the device goes back to the adapter that opened it.
        unsafe {
            let hal = adapter.as_hal::<Vulkan>().ok_or("bf16 matrices need Vulkan")?;
            let opened = hal.open_with_callback(
                descriptor.required_features,
                &descriptor.required_limits,
                &descriptor.memory_hints,
                Some(Box::new(move |arguments| {
                    arguments.extensions.push(BF16_EXTENSION);
                    *arguments.create_info = arguments.create_info.push_next(features);
                })),
            );
            drop(hal);
            let opened = opened.map_err(|error| error.to_string())?;
            adapter.create_device_from_hal(opened, descriptor).map_err(|error| error.to_string())
        }
    }
}
