// Fragments as cooperative matrices.

const MMA_SIZE = {{ fragment }}u;

alias AccFragment = coop_mat{{ fragment }}x{{ fragment }}<f32, C>;
#if AMENDED
// Operands only pose as f32: src/gpu/spirv gives their fragments the element type.
#endif
alias LeftFragment = coop_mat{{ fragment }}x{{ fragment }}<{{ "f32" if AMENDED else "f16" }}, A>;
alias RightFragment = coop_mat{{ fragment }}x{{ fragment }}<{{ "f32" if AMENDED else "f16" }}, B>;

fn mma(left: LeftFragment, right: RightFragment, sums: AccFragment) -> AccFragment {
    return coopMultiplyAdd(left, right, sums);
}
