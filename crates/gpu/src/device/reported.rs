//! Reads a device's capabilities from what it reports.

use wgpu::Features;

use crate::Capabilities;
use crate::device::capabilities::ARRAY_FEATURES;
use crate::device::{memory, vulkan};
use crate::kernel::shader::UNIFORM_BINDINGS;

/// Old lavapipe ends a shader's loops, silently, after this many iterations in all.
const OLD_MESA_LOOP_BUDGET: usize = 65_535;
/// The first Mesa release that was seen to have no such limit.
const MESA_WITHOUT_LOOP_BUDGET: (u32, u32) = (26, 2);

impl Capabilities {
    pub fn new(
        info: &wgpu::AdapterInfo,
        features: Features,
        limits: &wgpu::Limits,
        matrices: &[wgpu::CooperativeMatrixProperties],
    ) -> Self {
        let in_browser = info.backend == wgpu::Backend::BrowserWebGpu;
        let subgroup_sizes = features
            .contains(Features::SUBGROUP)
            .then_some(info.subgroup_min_size as usize..=info.subgroup_max_size as usize);
        let has_matrices = features
            .contains(Features::SUBGROUP | Features::SHADER_F16 | Features::EXPERIMENTAL_COOPERATIVE_MATRIX);
        let offers = |side: u32| {
            matrices.iter().any(|matrix| {
                [matrix.m_size, matrix.n_size, matrix.k_size] == [side; 3]
                    && matrix.ab_type == wgpu::CooperativeScalarType::F16
                    && matrix.cr_type == wgpu::CooperativeScalarType::F32
            })
        };
        let fragment = [16, 8].into_iter().find(|&side| has_matrices && offers(side));
        // Byte offsets within a binding stay below 2^31 for drivers that compute them signed.
        let binding_bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
        let beside_uniforms =
            limits.max_buffers_and_acceleration_structures_per_shader_stage.saturating_sub(UNIFORM_BINDINGS);
        Self {
            subgroup_sizes,
            fragment: fragment.map(|side| side as usize),
            matrices_absent: match (matrices.is_empty(), has_matrices) {
                (true, _) => "the device offers no cooperative matrices",
                (_, false) => "the device was opened without cooperative matrices, subgroups or f16",
                _ => {
                    "WGSL can use only f16 matrices of 8x8x8 or 16x16x16 with f32 sums, which the device lacks"
                }
            },
            learned_lanes: None,
            loads_scalars: info.backend == wgpu::Backend::Metal,
            compiles_in_browser: in_browser,
            takes_spirv: false,
            bf16: false,
            has_quad_layout: false,
            rounds_f16_natively: false,
            caveats: Vec::new(),

            timestamps: features.contains(Features::TIMESTAMP_QUERY),
            has_coarse_clocks: in_browser,
            destroys_dropped_buffers: false,
            forbids_aliased_writes: in_browser,
            software: info.device_type == wgpu::DeviceType::Cpu,
            workgroup_bytes: limits.max_compute_workgroup_storage_size as usize,
            workgroup_threads: limits
                .max_compute_invocations_per_workgroup
                .min(limits.max_compute_workgroup_size_x) as usize,
            storage_bindings: limits.max_storage_buffers_per_shader_stage.min(beside_uniforms) as usize,
            array_bindings: match features.contains(ARRAY_FEATURES) && limits.max_bind_groups > 1 {
                true => limits.max_binding_array_elements_per_shader_stage as usize,
                false => 0,
            },
            binding_bytes: binding_bytes.min(i32::MAX as u64) as usize / 16 * 16,
            offset_alignment: (limits.min_storage_buffer_offset_alignment as usize).max(16),
            grid_width: limits.max_compute_workgroups_per_dimension as usize,
            memory_bytes: None,
            loop_budget: loop_budget(&info.name, &info.driver_info),
        }
    }

    /// What a device that this crate opens can do, before it is probed.
    pub fn of_adapter(adapter: &wgpu::Adapter) -> Self {
        Self::as_opened(adapter, adapter.features(), &adapter.limits())
    }

    /// What the application's device can do, before it is probed.
    pub(crate) fn of_device(adapter: &wgpu::Adapter, device: &wgpu::Device) -> Self {
        let (info, given) = (device.adapter_info(), adapter.get_info());
        if given == info {
            // wgpu does not enable the extension.
            return Self { bf16: false, ..Self::as_opened(adapter, device.features(), &device.limits()) };
        }
        let caveat = format!(
            "the adapter given to `from_device`, {} ({}), is not the device's, so matrix units are not used",
            given.name, given.backend
        );
        Self {
            caveats: vec![caveat],
            matrices_absent: "the device's adapter is unknown",
            ..Self::new(&info, device.features(), &device.limits(), &[])
        }
    }

    fn as_opened(adapter: &wgpu::Adapter, features: Features, limits: &wgpu::Limits) -> Self {
        let mut capabilities =
            Self::new(&adapter.get_info(), features, limits, &adapter.cooperative_matrix_properties());
        if let Some(extras) = vulkan::query(adapter) {
            capabilities.add_vulkan(&extras, features);
        }
        capabilities.memory_bytes = memory::size(adapter);
        capabilities
    }

    /// Adds what only Vulkan's own API tells.
    pub fn add_vulkan(&mut self, extras: &vulkan::Extras, features: Features) {
        // Only SPIR-V 1.6 promises full subgroups without a pipeline flag that wgpu does not set.
        if !extras.spirv_1_6 {
            self.drop_matrices("before Vulkan 1.3, subgroups may be partly filled, which matrices forbid");
        }
        self.takes_spirv = extras.spirv_1_6 && features.contains(Features::PASSTHROUGH_SHADERS);
        self.bf16 = self.takes_spirv && self.fragment.is_some_and(|side| extras.bf16_sides.contains(&side));
    }
}

/// The budget applies to Mesa's software drivers, unless their version is known to be recent.
fn loop_budget(adapter_name: &str, driver_info: &str) -> Option<usize> {
    let version = || {
        let mut numbers = driver_info.split_once("Mesa ")?.1.split(|c: char| !c.is_ascii_digit());
        Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    };
    let recent = version().is_some_and(|version| version >= MESA_WITHOUT_LOOP_BUDGET);
    (adapter_name.contains("llvmpipe") && !recent).then_some(OLD_MESA_LOOP_BUDGET)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_old_software_mesa_has_a_loop_budget() {
        let llvmpipe = "llvmpipe (LLVM 15.0.6, 256 bits)";
        assert_eq!(loop_budget(llvmpipe, "Mesa 22.3.6 (LLVM 15.0.6)"), Some(65_535));
        assert_eq!(loop_budget(llvmpipe, "4.5 (Core Profile) Mesa 22.3.6"), Some(65_535));
        assert_eq!(loop_budget(llvmpipe, ""), Some(65_535));
        assert_eq!(loop_budget(llvmpipe, "Mesa 26.2.3 (LLVM 22.1.0)"), None);
        assert_eq!(loop_budget("AMD Radeon", "Mesa 22.3.6"), None);
    }
}
