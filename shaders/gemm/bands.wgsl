// The order of tiles: down a band of row tiles, then across. Workgroups that run together then share
// both operands in the cache.

const BAND = {{ band }}u;

struct Corner { row: u32, col: u32 }

// Tile `index` of a band whose first row has `rows_left` rows from there on, in its band or later ones.
fn corner_in_band(index: u32, rows_left: u32) -> Corner {
    let height = clamp(div_ceil(rows_left, TILE_ROWS), 1u, BAND);
    return Corner(index % height * TILE_ROWS, index / height * TILE_COLS);
}

// Tile `index` of a whole matrix.
fn corner_in_matrix(index: u32, rows: u32, cols: u32) -> Corner {
    let band_tiles = BAND * div_ceil(cols, TILE_COLS);
    let first_row = index / band_tiles * BAND * TILE_ROWS;
    let corner = corner_in_band(index % band_tiles, rows - first_row);
    return Corner(first_row + corner.row, corner.col);
}

// A tile among the rows of one group.
struct RowTile { group: u32, row: u32, rows: u32, col: u32, cols: u32 }

fn row_tile_at(group: u32, corner: Corner, end_row: u32, cols: u32) -> RowTile {
    return RowTile(group, corner.row, min(TILE_ROWS, end_row - corner.row), corner.col, min(TILE_COLS, cols - corner.col));
}
