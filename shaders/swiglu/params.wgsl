// What the SwiGLU kernels share. They work on rows of `width` neurons, each row one token in one group.
// Routed, the rows are the sorted pairs. In the dense block there is one group, and a row is a token.
//
// `hidden`, `d_hidden` and `partial` are in row order, and `activations` has a row a token.
// Where gate and up lie side by side, up starts at `padded_width`.

struct Params {
    rows: u32,
    d: u32,
    width: u32,
    padded_width: u32,
    // This dispatch binds the weights of these groups.
    first_group: u32,
    end_group: u32,
    group_rows: u32,
    // The columns of w_down from one group to the next; zero where each has its own rows.
    group_cols: u32,
    saves: u32,
    split_rows: u32,
    // The rows that `hidden` and `d_hidden` are planned for.
    scratch_rows: u32,
}
@group(0) @binding(0) var<uniform> params: Params;
