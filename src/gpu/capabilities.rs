//! What a device can do, read from what it reports.

use std::ops::RangeInclusive;
use wgpu::Features;

use super::layout::QUAD_LANES;
use crate::DType;
use crate::error::named_choices;

/// How much beyond standard WGSL a kernel uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Tier {
    /// Standard WGSL within WebGPU's default limits.
    Portable,
    /// Subgroup operations, but no matrix units.
    Subgroup,
    /// Cooperative matrices (tensor cores).
    Matrix,
}
named_choices!(Tier, "tier", { Portable => "portable", Subgroup => "subgroup", Matrix => "matrix" });

/// For arrays of storage buffers. wgpu's Vulkan back end enables their indexing only along with that of textures.
pub(super) const ARRAY_FEATURES: Features = Features::BUFFER_BINDING_ARRAY
    .union(Features::STORAGE_RESOURCE_BINDING_ARRAY)
    .union(Features::TEXTURE_BINDING_ARRAY)
    .union(Features::SAMPLED_TEXTURE_AND_STORAGE_BUFFER_ARRAY_NON_UNIFORM_INDEXING);

/// Old lavapipe ends a shader's loops, silently, after this many iterations in all.
const OLD_MESA_LOOP_BUDGET: usize = 65_535;
/// The first Mesa release that was seen to have no such limit.
const MESA_WITHOUT_LOOP_BUDGET: (u32, u32) = (26, 2);

#[derive(Clone, Debug)]
pub(crate) struct Capabilities {
    /// The sizes that a subgroup may have; a kernel must be right for each.
    pub subgroup_sizes: Option<RangeInclusive<usize>>,
    /// The side of the square f16-into-f32 matrix fragment.
    pub fragment: Option<usize>,
    /// Whether the driver may be given SPIR-V 1.6 directly.
    pub takes_spirv: bool,
    /// Whether shaders may be retyped to bfloat16.
    pub bf16: bool,
    /// Whether fragments were seen to have the one layout that kernels can use element access with.
    pub has_quad_layout: bool,
    /// Whether the conversion to f16 was seen to round to nearest even.
    pub rounds_f16_natively: bool,
    /// Why less is known of the device than could be. Every plan notes it.
    pub caveat: Option<String>,
    /// Whether products use `shaders/gemm/units/emulated.wgsl` for matrix units. Only tests set it.
    pub emulates_matrices: bool,
    /// Text to replace in every kernel, so that a test can break one.
    #[cfg(test)]
    pub fault: Option<[&'static str; 2]>,
    pub timestamps: bool,
    pub software: bool,
    pub workgroup_bytes: usize,
    pub workgroup_threads: usize,
    pub storage_bindings: usize,
    /// The storage bindings that a kernel may index as arrays.
    pub array_bindings: usize,
    /// The largest piece of a tensor.
    pub binding_bytes: usize,
    pub offset_alignment: usize,
    pub grid_width: usize,
    pub memory_bytes: Option<u64>,
    /// The loop iterations that one invocation may run.
    pub loop_budget: Option<usize>,
}

impl Capabilities {
    pub fn new(
        info: &wgpu::AdapterInfo,
        features: Features,
        limits: &wgpu::Limits,
        matrices: &[wgpu::CooperativeMatrixProperties],
    ) -> Self {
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
        Self {
            subgroup_sizes,
            fragment: fragment.map(|side| side as usize),
            takes_spirv: false,
            bf16: false,
            has_quad_layout: false,
            rounds_f16_natively: false,
            caveat: None,
            emulates_matrices: false,
            #[cfg(test)]
            fault: None,
            timestamps: features.contains(Features::TIMESTAMP_QUERY),
            software: info.device_type == wgpu::DeviceType::Cpu,
            workgroup_bytes: limits.max_compute_workgroup_storage_size as usize,
            workgroup_threads: limits
                .max_compute_invocations_per_workgroup
                .min(limits.max_compute_workgroup_size_x) as usize,
            storage_bindings: limits.max_storage_buffers_per_shader_stage as usize,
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

    /// Drops what lies beyond `tier`.
    pub fn restrict(&mut self, tier: Tier) {
        if tier < Tier::Matrix {
            self.fragment = None;
            self.has_quad_layout = false;
        }
        if tier == Tier::Portable {
            let defaults = wgpu::Limits::defaults();
            self.subgroup_sizes = None;
            self.takes_spirv = false;
            self.bf16 = false;
            self.workgroup_bytes =
                self.workgroup_bytes.min(defaults.max_compute_workgroup_storage_size as usize);
            self.workgroup_threads =
                self.workgroup_threads.min(defaults.max_compute_invocations_per_workgroup as usize);
        }
    }

    pub fn tier(&self) -> Tier {
        match (self.fragment, &self.subgroup_sizes) {
            (Some(_), _) => Tier::Matrix,
            (None, Some(_)) => Tier::Subgroup,
            (None, None) => Tier::Portable,
        }
    }

    /// The sizes that a subgroup of a matrix kernel may have.
    pub fn matrix_lanes(&self) -> Option<RangeInclusive<usize>> {
        if self.emulates_matrices { Some(QUAD_LANES..=QUAD_LANES) } else { self.subgroup_sizes.clone() }
    }

    /// The fragment side for products of `dtype`, or why they take the FMA loop.
    pub fn fragment_for(&self, dtype: DType) -> Result<usize, &'static str> {
        match (self.fragment, dtype) {
            (None, _) => Err("cooperative matrices are not available"),
            (Some(side), DType::F16) => Ok(side),
            (Some(side), DType::Bf16) if self.bf16 => Ok(side),
            (_, DType::Bf16) => Err("the device has no bf16 matrices"),
            _ => Err("matrix units take no f32 inputs"),
        }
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
