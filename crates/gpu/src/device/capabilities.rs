//! What a device can do, and the tiers that hold it to less.

use std::fmt::Display;
use std::ops::RangeInclusive;
use wgpu::Features;

use crate::{DType, named_choices};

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
pub(crate) const ARRAY_FEATURES: Features = Features::BUFFER_BINDING_ARRAY
    .union(Features::STORAGE_RESOURCE_BINDING_ARRAY)
    .union(Features::TEXTURE_BINDING_ARRAY)
    .union(Features::SAMPLED_TEXTURE_AND_STORAGE_BUFFER_ARRAY_NON_UNIFORM_INDEXING);

/// What a device can do, as it reports and as its probes find. It is no stable API.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq)]
pub struct Capabilities {
    /// The sizes that a subgroup may have; a kernel must be right for each.
    pub subgroup_sizes: Option<RangeInclusive<usize>>,
    /// The side of the square f16-into-f32 matrix fragment.
    pub fragment: Option<usize>,
    /// Why there is no fragment, if there is none.
    pub matrices_absent: &'static str,
    /// The size of a matrix kernel's subgroups, where wgpu tells a pipeline's.
    pub learned_lanes: Option<usize>,
    /// Whether matrices are loaded from arrays of scalars. naga hands Metal the pointer and the stride as they are,
    /// so vectors do not compile there. Vulkan needs vectors, since it wants the pointer aligned to 16 bytes.
    pub loads_scalars: bool,
    /// Whether a browser compiles the WGSL. Unlike naga, it wants proof that every barrier is in uniform control flow.
    pub compiles_in_browser: bool,
    /// Whether the driver may be given SPIR-V 1.6 directly.
    pub takes_spirv: bool,
    /// Whether shaders may be retyped to bfloat16.
    pub bf16: bool,
    /// Whether fragments were seen to have the one layout that kernels can use element access with.
    pub has_quad_layout: bool,
    /// Whether the conversion to f16 was seen to round to nearest even.
    pub rounds_f16_natively: bool,
    /// Why the device is used for less than it offers. Every plan notes them.
    pub caveats: Vec<String>,

    pub timestamps: bool,
    /// Whether both clocks are rounded, as a browser does to about 0.1 ms.
    pub has_coarse_clocks: bool,
    /// Whether a dropped tensor's buffers are destroyed. A browser would keep them until it collects garbage.
    /// It is unsound for an application, whose encoder may hold a call that is not yet submitted.
    pub destroys_dropped_buffers: bool,
    /// Whether two writable bindings of a dispatch must not overlap. WebGPU says so, and only browsers check.
    pub forbids_aliased_writes: bool,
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
    /// Drops what lies beyond `tier`.
    pub fn restrict(&mut self, tier: Tier) {
        if tier < Tier::Matrix {
            self.drop_matrices("a lower tier was asked for");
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
            self.storage_bindings =
                self.storage_bindings.min(defaults.max_storage_buffers_per_shader_stage as usize);
            self.binding_bytes = self.binding_bytes.min(defaults.max_storage_buffer_binding_size as usize);
            self.array_bindings = 0;
        }
    }

    /// An earlier reason for having none stands.
    pub fn drop_matrices(&mut self, reason: &'static str) {
        if self.fragment.take().is_some() {
            self.matrices_absent = reason;
        }
        self.has_quad_layout = false;
    }

    pub fn fail_matrix_trial(&mut self, cause: impl Display) {
        self.drop_matrices("the matrix units failed their trial");
        self.bf16 = false;
        self.caveats
            .push(format!("matrix units are not used, since a trial product on them failed: {cause}"));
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
        self.learned_lanes.map(|lanes| lanes..=lanes).or_else(|| self.subgroup_sizes.clone())
    }

    /// Whether subgroups may have 64 lanes or more. No API reports a thread's registers, so this stands for the GPUs
    /// on which the usual tiles spill, as AMD's compiler shows.
    pub fn has_wide_subgroups(&self) -> bool {
        self.matrix_lanes().is_some_and(|lanes| *lanes.end() >= 64)
    }

    /// The fragment side for products of `dtype`, or why they take the FMA loop.
    pub fn fragment_for(&self, dtype: DType) -> Result<usize, &'static str> {
        match (self.fragment, dtype) {
            (None, _) => Err(self.matrices_absent),
            (Some(side), DType::F16) => Ok(side),
            (Some(side), DType::Bf16) if self.bf16 => Ok(side),
            (_, DType::Bf16) => Err("the device has no usable bf16 matrices"),
            _ => Err("matrix units take no f32 inputs"),
        }
    }
}
