// Matrix units multiply a hidden column too, by a weight of zero, and would turn its NaN or infinity into NaN. So in a
// masked step `guarded` replaces those with zero, and at the end each row's result gets back the ones that it sees.

var<private> has_replaced: bool;

// Sets the sign bit of each NaN and infinity.
fn non_finite_signs(chunk: vec4<u32>) -> vec4<u32> {
    const EXPONENTS = select(0x7f807f80u, 0x7c007c00u, IS_F16);
    return (chunk & vec4(EXPONENTS)) + vec4(0x80008000u - EXPONENTS);
}

fn has_any_sign(signs: vec4<u32>) -> bool { return ((signs.x | signs.y | signs.z | signs.w) & 0x80008000u) != 0u; }

fn finite_chunk(chunk: vec4<u32>) -> vec4<u32> {
    return chunk & ~(((non_finite_signs(chunk) & vec4(0x80008000u)) >> vec4(15u)) * 0xffffu);
}

// The tensor whose columns are summed into a result: v for o, do for dv, k for dq and q for dk.
fn source_of(result: u32) -> u32 { return select(Q_OR_K, DO_OR_V, (IS_FORWARD || HAS_DV) && result == 0u); }

// The sum of those that a row sees, for eight elements from `first` on. Masked steps lie at the two ends of the loop,
// or else are all of it. Those are then taken twice, which changes no infinity.
fn replaced_in(tensor: u32, tile: Tile, row: u32, first: u32) -> Values {
    let seen = seen_from(position_of(tile.rows, row), tile.length);
    let steps = div_ceil(tile.segments.end - tile.segments.first, STEP_SEGMENTS);
    var sum = Values();
    var index = 0u;
    while index < 2u * steps * BLOCK_N {
        let taken = index / BLOCK_N;
        let step = step_from(tile, tile.segments.first + select(2u * steps - 1u - taken, taken, taken < steps) * STEP_SEGMENTS);
        let col = index % BLOCK_N;
        if has_col(tile, step, col) && col_position(step, col) - seen.first < seen.end - seen.first && are_shown(vec4(mask_at(tile, row, step, col))).x {
            sum += non_finite_part(read_col_tensor(tensor, col_in_tensor(tile, step, col), first / PER_CHUNK));
        }
        index = select(index + 1u, select(2u * steps * BLOCK_N, steps * BLOCK_N, taken < steps), is_unmasked(tile, step));
    }
    return sum;
}

// Comes after the results are stored. Each thread amends what it has stored itself, so no barrier is needed.
fn restore_replaced(tile: Tile) {
    if !any_thread(has_replaced) { return; }
    for (var index = 0u; index < STORED_EIGHTS; index++) {
        let place = stored_place(index);
        if !has_row(tile.rows, place.x) || place.y >= HEAD_SIZE { continue; }
        @unroll for (var result = 0u; result < RESULT_COUNT; result++) {
            var stored: Values;
            if tile.slot == NO_SLOT {
                stored = read_result(result, result_row(tile.rows, place.x), place.y / PER_CHUNK);
            } else {
                let address = partial_at(result, tile, place.x, place.y);
                stored = Values(get_partial(address), get_partial(address + 1u));
            }
            store_values(result, tile, place.x, place.y, stored + replaced_in(source_of(result), tile, place.x, place.y));
        }
    }
}
