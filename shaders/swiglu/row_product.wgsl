// What the SwiGLU products that give a result for each row share. A workgroup owns one tile.
// The kernel supplies result_cols(), and tile_at(RowTile) -> Tile.

#include "gemm/multiply.wgsl"
#if choices
#include "groups/row_tiles.wgsl"
#else
#include "gemm/bands.wgsl"

fn find_row_tile(index: u32, cols: u32) -> RowTile {
    return row_tile_at(0u, corner_in_matrix(index, params.rows, cols), params.rows, cols);
}
#endif

fn run(index: u32, thread: Thread) {
    let at = find_row_tile(index, result_cols());
    if at.rows > 0u && at.group >= params.first_group && at.group < params.end_group {
        multiply(tile_at(at), thread);
    }
}
