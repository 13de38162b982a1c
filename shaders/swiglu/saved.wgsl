// Where eight of the a and u that a forward call saves lie in `activations`, which has a row for each token.
//
// They may lie far outside the range of f16, so there they are scaled by a power of two, and a pair has a third part
// after its a and u. Where the usual power does not suit them, a moves there, and leaves a chunk of (MOVED, a's
// exponent, u's exponent).

const PAIR_PARTS = select(2u, 3u, IS_F16);
const USUAL_SAVED_EXPONENT = -4;
// Two signalling NaN, which no conversion gives.
const MOVED = 0x7c017c01u;

fn part_chunks() -> u32 { return params.padded_width / PER_CHUNK; }

fn pair_address(pair: u32, neuron: u32) -> u32 {
    return activations_row(pair / TOKEN_ROWS) + pair % TOKEN_ROWS * PAIR_PARTS * part_chunks() + neuron / PER_CHUNK;
}
