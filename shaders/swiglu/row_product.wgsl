// What the SwiGLU products that give a result for each row share. The kernel supplies the columns of its result,
// `result_cols() -> u32`, and `tile_at(RowTile) -> Tile`.

#include "lib/gemm.wgsl"
#include "swiglu/params.wgsl"
#include "swiglu/scaled_rows.wgsl"
#if CHOICES
#include "groups/row_tiles.wgsl"
#else

// The dense block has one group.
fn find_row_tile(index: u32, cols: u32) -> RowTile { return tile_in_matrix(index, params.rows, cols); }
#endif

fn compute_tile(workgroup: vec3<u32>) {
    let at = find_row_tile(workgroup_index(workgroup), result_cols());
    if at.rows > 0u && at.group >= params.first_group && at.group < params.end_group { multiply(tile_at(at)); }
}
