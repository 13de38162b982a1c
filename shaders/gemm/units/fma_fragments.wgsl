// Fragments in standard WGSL: four by four in one thread's registers.

// Indexed by row and k, by k and column, and by row and column.
alias LeftFragment = mat4x4<f32>;
alias RightFragment = mat4x4<f32>;
alias AccFragment = mat4x4<f32>;

fn add_row(left: vec4<f32>, right: RightFragment, sums: vec4<f32>) -> vec4<f32> {
    return fma(left.wwww, right[3], fma(left.zzzz, right[2], fma(left.yyyy, right[1], fma(left.xxxx, right[0], sums))));
}

fn mma(left: LeftFragment, right: RightFragment, sums: AccFragment) -> AccFragment {
    return AccFragment(
        add_row(left[0], right, sums[0]),
        add_row(left[1], right, sums[1]),
        add_row(left[2], right, sums[2]),
        add_row(left[3], right, sums[3]),
    );
}
