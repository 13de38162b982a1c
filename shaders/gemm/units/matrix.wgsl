// Fragments as cooperative matrices.

const SIDE = {{ fragment }}u;

alias SumFragment = coop_mat{{ fragment }}x{{ fragment }}<f32, C>;
#if amended
// Operands only pose as f32: src/gpu/spirv gives their fragments the element type.
#endif
alias LeftFragment = coop_mat{{ fragment }}x{{ fragment }}<{{ "f32" if amended else "f16" }}, A>;
alias RightFragment = coop_mat{{ fragment }}x{{ fragment }}<{{ "f32" if amended else "f16" }}, B>;

fn multiply_add(left: LeftFragment, right: RightFragment, sums: SumFragment) -> SumFragment {
    return coopMultiplyAdd(left, right, sums);
}
