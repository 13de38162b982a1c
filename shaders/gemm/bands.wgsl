// The order of tiles: down a band of row tiles, then across. Workgroups that run together then share
// both operands in the cache.

const SWIZZLE = {{ band }}u;

struct Corner { row: u32, col: u32 }

// Tile `index` of a band whose first row has `rows_left` rows from there on, in its band or later ones.
fn swizzled_corner(index: u32, rows_left: u32) -> Corner {
    let block_m = clamp(div_ceil(rows_left, BLOCK_M), 1u, SWIZZLE);
    return Corner(index % block_m * BLOCK_M, index / block_m * BLOCK_N);
}

// Tile `index` of a whole matrix.
fn corner_in_matrix(index: u32, rows: u32, cols: u32) -> Corner {
    let band_tiles = SWIZZLE * div_ceil(cols, BLOCK_N);
    let first_row = index / band_tiles * SWIZZLE * BLOCK_M;
    let corner = swizzled_corner(index % band_tiles, rows - first_row);
    return Corner(first_row + corner.row, corner.col);
}

// A tile among the rows of one group.
struct RowTile { group: u32, row: u32, rows: u32, col: u32, cols: u32 }

fn row_tile_at(group: u32, corner: Corner, end_row: u32, cols: u32) -> RowTile {
    return RowTile(group, corner.row, min(BLOCK_M, end_row - corner.row), corner.col, min(BLOCK_N, cols - corner.col));
}
