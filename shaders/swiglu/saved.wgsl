// How eight of the a and u that a forward call saves lie in `activations`, from the address `at`.
//
// They may lie far outside the range of f16, so there they are scaled by a power of two, and a pair has a third part
// after its a and u. Where the usual power does not suit them, a moves there, and leaves a chunk of (MOVED, a's
// exponent, u's exponent).

struct Saved { a: Values, u: Values }

fn part_chunks() -> u32 { return params.padded_width / PER_CHUNK; }

fn pair_address(pair: u32, neuron: u32) -> u32 {
    return activations_row(pair / CHOICES) + pair % CHOICES * {{ 3 if IS_F16 else 2 }}u * part_chunks() + neuron / PER_CHUNK;
}
#if IS_F16

// Two signalling NaN, which no conversion gives.
const MOVED = 0x7c017c01u;
const USUAL_SAVED_EXPONENT = -4;

#if saves
fn save(at: u32, saved: Saved) {
    let largest = vec2(exponent_of(largest_size(saved.a)), exponent_of(largest_size(saved.u)));
    // An infinity must not set the scale of its neighbours.
    let is_unusual = (largest < vec2(LEAST_USUAL)) | ((largest > vec2(14 + USUAL_SAVED_EXPONENT)) & (largest < vec2(128)));
    let exponents = select(vec2(USUAL_SAVED_EXPONENT), max(largest - 14, vec2(LEAST_SHIFT)), is_unusual);
    store_activations(at + select(0u, 2u * part_chunks(), any(is_unusual)), pack(saved.a * two_to(-exponents.x)));
    store_activations(at + part_chunks(), pack(saved.u * two_to(-exponents.y)));
    if any(is_unusual) { store_activations(at, vec4(MOVED, bitcast<vec2<u32>>(exponents), 0u)); }
}
#else
// They stay chunks until they are used, so that nothing waits for their loads.
struct ResultInput { a: vec4<u32>, u: vec4<u32> }

fn result_input(tile: Tile, row: u32, col: u32) -> ResultInput {
    let at = saved_at(tile, row, col);
    return ResultInput(load_activations(at), load_activations(at + part_chunks()));
}

fn saved_values(input: ResultInput, tile: Tile, row: u32, col: u32) -> Saved {
    var a = input.a;
    var exponents = vec2(USUAL_SAVED_EXPONENT);
    if a.x == MOVED {
        exponents = bitcast<vec2<i32>>(a.yz);
        a = load_activations(saved_at(tile, row, col) + 2u * part_chunks());
    }
    return Saved(unpack(a) * two_to(exponents.x), unpack(input.u) * two_to(exponents.y));
}
#endif
#elif saves

fn save(at: u32, saved: Saved) {
    write_activations(at, 0u, 8u, saved.a);
    write_activations(at + part_chunks(), 0u, 8u, saved.u);
}
#else

alias ResultInput = Saved;

fn result_input(tile: Tile, row: u32, col: u32) -> ResultInput {
    let at = saved_at(tile, row, col);
    return Saved(read_activations(at, 0u, 8u), read_activations(at + part_chunks(), 0u, 8u));
}

fn saved_values(input: ResultInput, tile: Tile, row: u32, col: u32) -> Saved { return input; }
#endif
