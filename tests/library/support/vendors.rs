//! Devices that the tests lack, as wgpu's back ends and Mesa report them according to their sources.

use std::sync::LazyLock;
use wgpu::{
    AdapterInfo, Backend, CooperativeMatrixProperties, CooperativeScalarType, DeviceType, Features, Limits,
};
use wgsparse_gpu::{Capabilities, Context, VulkanExtras};

const MATRIX_FEATURES: Features = Features::SUBGROUP
    .union(Features::SHADER_F16)
    .union(Features::EXPERIMENTAL_COOPERATIVE_MATRIX)
    .union(Features::PASSTHROUGH_SHADERS);

#[derive(Clone)]
pub struct Vendor {
    pub info: AdapterInfo,
    pub features: Features,
    pub limits: Limits,
    /// Of f16 into f32.
    pub shapes: Vec<[u32; 3]>,
    pub vulkan: Option<VulkanExtras>,
    /// What a pipeline says of its subgroups.
    pub pipeline_lanes: Option<usize>,
}

fn info(name: &str, backend: Backend, [subgroup_min_size, subgroup_max_size]: [u32; 2]) -> AdapterInfo {
    let unnamed = AdapterInfo::new(DeviceType::Other, backend);
    AdapterInfo { name: name.into(), subgroup_min_size, subgroup_max_size, ..unnamed }
}

fn large_limits(workgroup_bytes: u32, storage_buffers: u32, all_buffers: u32) -> Limits {
    Limits {
        max_compute_workgroup_storage_size: workgroup_bytes,
        max_compute_invocations_per_workgroup: 1024,
        max_compute_workgroup_size_x: 1024,
        max_storage_buffers_per_shader_stage: storage_buffers,
        max_buffers_and_acceleration_structures_per_shader_stage: all_buffers,
        max_storage_buffer_binding_size: (1 << 31) - 4,
        max_buffer_size: (1 << 31) - 4,
        min_storage_buffer_offset_alignment: 32,
        ..Limits::defaults()
    }
}

impl Vendor {
    pub fn apple_m() -> Self {
        Self {
            info: info("Apple M-series", Backend::Metal, [4, 64]),
            features: MATRIX_FEATURES,
            limits: large_limits(32 << 10, 29, 29),
            shapes: vec![[8; 3]],
            vulkan: None,
            pipeline_lanes: Some(32),
        }
    }

    pub fn amd_rdna3() -> Self {
        let limits = large_limits(64 << 10, 1 << 20, u32::MAX);
        Self {
            info: info("AMD RDNA3", Backend::Vulkan, [32, 64]),
            features: Context::USEFUL_FEATURES,
            limits: Limits { max_binding_array_elements_per_shader_stage: 1 << 20, ..limits },
            shapes: vec![[16; 3]],
            vulkan: Some(VulkanExtras { spirv_1_6: true, bf16_sides: Vec::new(), memory_bytes: 24 << 30 }),
            pipeline_lanes: None,
        }
    }

    fn nvidia_hopper() -> Self {
        let other = Self::amd_rdna3();
        Self {
            info: info("NVIDIA Hopper", Backend::Vulkan, [32, 32]),
            limits: Limits { max_compute_workgroup_storage_size: 48 << 10, ..other.limits },
            vulkan: Some(VulkanExtras { spirv_1_6: true, bf16_sides: vec![16], memory_bytes: 140 << 30 }),
            ..other
        }
    }

    pub fn intel_arc() -> Self {
        let info = info("Intel Arc", Backend::Vulkan, [8, 32]);
        Self { info, shapes: vec![[8, 8, 16], [8, 16, 16]], ..Self::amd_rdna3() }
    }

    pub fn default_webgpu() -> Self {
        Self {
            info: info("default WebGPU", Backend::BrowserWebGpu, [4, 128]),
            features: Features::empty(),
            limits: Limits::defaults(),
            shapes: Vec::new(),
            vulkan: None,
            pipeline_lanes: None,
        }
    }

    /// A browser on a desktop GPU.
    pub fn webgpu_with_subgroups(sizes: [u32; 2]) -> Self {
        Self {
            info: info("WebGPU with subgroups", Backend::BrowserWebGpu, sizes),
            features: Features::SUBGROUP,
            limits: Limits { min_storage_buffer_offset_alignment: 256, ..large_limits(32 << 10, 16, 28) },
            ..Self::default_webgpu()
        }
    }

    pub fn capabilities(&self) -> Capabilities {
        let matrix = |&[m_size, n_size, k_size]: &[u32; 3]| CooperativeMatrixProperties {
            m_size,
            n_size,
            k_size,
            ab_type: CooperativeScalarType::F16,
            cr_type: CooperativeScalarType::F32,
            saturating_accumulation: false,
        };
        let matrices: Vec<_> = self.shapes.iter().map(matrix).collect();
        let mut capabilities = Capabilities::new(&self.info, self.features, &self.limits, &matrices);
        self.vulkan.iter().for_each(|extras| capabilities.add_vulkan(extras, self.features));
        Capabilities { learned_lanes: self.pipeline_lanes, ..capabilities }
    }

    /// Its plans can be inspected but not built.
    pub fn planning_context(&self) -> Context {
        without_a_driver(self.capabilities())
    }
}

/// A context with no kernel yet, which plans for a device of these capabilities.
pub fn without_a_driver(capabilities: Capabilities) -> Context {
    let (device, queue) = wgpu::Device::noop(&Default::default());
    Context::assemble(device, queue, capabilities, None)
}

/// Plans as for an NVIDIA Hopper GPU whose probes have run.
pub fn hopper() -> Context {
    static CONTEXT: LazyLock<Context> = LazyLock::new(|| {
        Vendor::nvidia_hopper().planning_context().with_capabilities(|capabilities| {
            (capabilities.rounds_f16_natively, capabilities.has_quad_layout) = (true, true);
        })
    });
    CONTEXT.clone()
}
