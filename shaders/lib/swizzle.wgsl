// The tile swizzle, which is the order of tiles: down SWIZZLE rows of tiles, then across. Workgroups that run together
// then share both operands in the cache.

struct Corner { row: u32, col: u32 }

// Tile `index` of the SWIZZLE rows of tiles that start `rows_left` rows before the matrix's end.
fn swizzled_corner(index: u32, rows_left: u32) -> Corner {
    let row_tiles = clamp(div_ceil(rows_left, BLOCK_M), 1u, SWIZZLE);
    return Corner(index % row_tiles * BLOCK_M, index / row_tiles * BLOCK_N);
}

// A tile among the rows of one group.
struct RowTile { group: u32, row: u32, rows: u32, col: u32, cols: u32 }

fn row_tile_at(group: u32, corner: Corner, end_row: u32, cols: u32) -> RowTile {
    return RowTile(group, corner.row, min(BLOCK_M, end_row - corner.row), corner.col, min(BLOCK_N, cols - corner.col));
}

// Tile `index` of a whole matrix.
fn tile_in_matrix(index: u32, rows: u32, cols: u32) -> RowTile {
    let together = SWIZZLE * div_ceil(cols, BLOCK_N);
    let first_row = index / together * SWIZZLE * BLOCK_M;
    let corner = swizzled_corner(index % together, rows - first_row);
    return row_tile_at(0u, Corner(first_row + corner.row, corner.col), rows, cols);
}
