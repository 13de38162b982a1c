// Fragments, and `mma`, which gives acc + left · right. A fragment is a square matrix of MMA_SIZE rows.
#if USES_MATRICES
// On matrix units, it is a cooperative matrix that a subgroup holds.

alias AccFragment = coop_mat{{ MMA_SIZE }}x{{ MMA_SIZE }}<f32, C>;
// Where the SPIR-V is amended, operands only pose as f32: crates/gpu/src/kernel/spirv gives them the element type.
#set scalar = "f32" if AMENDED else "f16"
alias LeftFragment = coop_mat{{ MMA_SIZE }}x{{ MMA_SIZE }}<{{ scalar }}, A>;
alias RightFragment = coop_mat{{ MMA_SIZE }}x{{ MMA_SIZE }}<{{ scalar }}, B>;

fn mma(left: LeftFragment, right: RightFragment, acc: AccFragment) -> AccFragment { return coopMultiplyAdd(left, right, acc); }
#else
// In the FMA loop, it lies in one thread's registers. Its first index is its row.

const MMA_SIZE = 4u;
alias LeftFragment = mat4x4<f32>;
alias RightFragment = mat4x4<f32>;
alias AccFragment = mat4x4<f32>;

fn mma_row(left: vec4<f32>, right: RightFragment, acc: vec4<f32>) -> vec4<f32> {
    return fma(left.wwww, right[3], fma(left.zzzz, right[2], fma(left.yyyy, right[1], fma(left.xxxx, right[0], acc))));
}

fn mma(left: LeftFragment, right: RightFragment, acc: AccFragment) -> AccFragment {
    return AccFragment(mma_row(left[0], right, acc[0]), mma_row(left[1], right, acc[1]), mma_row(left[2], right, acc[2]), mma_row(left[3], right, acc[3]));
}
#endif
