// Matrix units multiply a hidden other too, by a weight of zero, and would turn its NaN or infinity into NaN.
// So in a ragged step the feed replaces those with zero, and each line's result gets back the ones that it sees.

var<private> has_replaced: bool;

// Sets the sign bit of each NaN and infinity.
fn non_finite_signs(chunk: vec4<u32>) -> vec4<u32> {
    const EXPONENTS = {{ "0x7c007c00u" if IS_F16 else "0x7f807f80u" }};
    return (chunk & vec4(EXPONENTS)) + vec4(0x80008000u - EXPONENTS);
}

fn has_any_sign(signs: vec4<u32>) -> bool { return ((signs.x | signs.y | signs.z | signs.w) & 0x80008000u) != 0u; }

fn finite_chunk(chunk: vec4<u32>) -> vec4<u32> {
    return chunk & ~(((non_finite_signs(chunk) & vec4(0x80008000u)) >> vec4(15u)) * 0xffffu);
}
#for result in results

// The sum of those that a line sees in eight columns. Ragged steps lie at the two ends of a walk.
fn replaced_in_{{ result.name }}(work: Work, line: u32, col: u32) -> Values {
    let seen = seen_from(place_of(work.tile, line), work.length);
    let steps = div_ceil(work.runs.end - work.runs.first, STEP_RUNS);
    var sum = Values();
    var index = 0u;
    while index < 2u * steps * BLOCK_N {
        let taken = index / BLOCK_N;
        let step = step_from(work, work.runs.first + select(2u * steps - 1u - taken, taken, taken < steps) * STEP_RUNS);
        let offset = index % BLOCK_N;
        if is_in_walk(work, step, offset) && other_place(step, offset) - seen.first < seen.end - seen.first {
            sum += non_finite_part(read_{{ result.other }}({{ result.other }}_row(col_tensor_row(work, step, offset)), col, HEAD_SIZE));
        }
        index = select(index + 1u, select(2u * steps * BLOCK_N, steps * BLOCK_N, taken < steps), is_whole(work, step));
    }
    return sum;
}
#endfor

// After the results are stored. Each thread amends what it has stored itself, so no barrier is needed.
fn restore_replaced(work: Work) {
    if !any_thread(has_replaced) { return; }
    for (var index = 0u; index < STORED_EIGHTS; index++) {
        let place = stored_place(index);
        if !has_line(work.tile, place.x) || place.y >= HEAD_SIZE { continue; }
        #for result in results
        #set name = result.name
        {
            var stored: Values;
            if work.slot == NO_SLOT {
                stored = read_{{ name }}({{ name }}_row(row_of(work.tile, place.x)), place.y, HEAD_SIZE);
            } else {
                let address = partial_{{ name }}_address(work, place.x, place.y);
                stored = Values(load_partials(address), load_partials(address + 1u));
            }
            store_{{ name }}_values(work, place.x, place.y, stored + replaced_in_{{ name }}(work, place.x, place.y));
        }
        #endfor
    }
}
