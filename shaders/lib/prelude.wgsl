// Comes before every kernel.
#if HAS_BINDING_ARRAYS
enable wgpu_binding_array;
#endif
#if USES_MATRICES
enable f16;
enable wgpu_cooperative_matrix;
// naga cannot see that a branch on a tile, or on a subgroup's number, is uniform within a subgroup.
diagnostic(off, derivative_uniformity);
#endif

// The fields of the kernel's Rust struct, and what the planner knows of the device.
#for name, literal in LITERALS
const {{ name }} = {{ literal }};
#endfor

// Entry 0 describes the grid, and each later one a tensor.
// The alias makes it a type of its own in SPIR-V, where a uniform's array has a stride and a function's may have none.
alias Placements = array<vec4<u32>, {{ TENSOR_COUNT + 1 }}>;
@group(0) @binding(1) var<uniform> placements: Placements;

#if FIXED is defined
fn workgroup_index(id: vec3<u32>) -> u32 { return id.x; }
fn workgroup_count() -> u32 { return 0xffffffffu; }
#else
// A workgroup's number in a grid that may be folded. Folding adds a few past workgroup_count().
fn workgroup_index(id: vec3<u32>) -> u32 { return id.y * placements[0].x + id.x; }
fn workgroup_count() -> u32 { return placements[0].y; }
#endif
// Zero, which no compiler can know.
fn hidden_zero() -> u32 { return placements[0].z; }

fn div_ceil(value: u32, divisor: u32) -> u32 { return (value + divisor - 1u) / divisor; }

#include "lib/float.wgsl"
#include "lib/element.wgsl"
