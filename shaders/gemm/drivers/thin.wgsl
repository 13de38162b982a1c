// What the shallow and the narrow driver share, in place of the loaders' clamps and masks.

// The start of a chunk, clamped to the last one of `extent` elements.
fn chunk_within(place: u32, extent: u32) -> u32 { return min(place, (extent - 1u) / PER_CHUNK * PER_CHUNK); }
fn terms_from(tile: Tile, k: u32) -> u32 { return tile.depth - min(tile.depth, k); }
