// Finds a workgroup's tile of a product in the list that map_tiles.wgsl made.

{{ input("tiles") }}

// Past the last tile, `rows` is zero.
fn find_row_tile(index: u32, cols: u32) -> RowTile {
    let col_tiles = div_ceil(cols, BLOCK_N);
    let entry = load_tiles(tiles_row(index / col_tiles));
    if entry.z == 0u { return RowTile(); }
    let corner = swizzled_corner(index - entry.w * col_tiles, entry.z - entry.y);
    return row_tile_at(entry.x, Corner(entry.y + corner.row, corner.col), entry.z, cols);
}
