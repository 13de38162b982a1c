// The epilogue of the smem loop on matrix units. The tile leaves through shared memory, a subtile at a
// time: the subgroups store their fragments, and then each thread takes a few times eight neighbours.

const SUBTILE_ROWS = SUBGROUPS_M * MMA_SIZE;
const SUBTILES_N = BLOCK_N / SUBTILE_COLS;
const SUBTILE_FRAGMENTS = SUBTILE_COLS / (SUBGROUPS_N * MMA_SIZE);
const SUBTILE_TRIPS = (SUBTILE_ROWS * SUBTILE_COLS / 8u + THREADS - 1u) / THREADS;
// In chunks. A second result lies to the right of the first. The padding keeps a fragment's rows in different banks.
const SUBTILE_PITCH = RIGHTS * SUBTILE_COLS / 4u + 2u;
const_assert BLOCK_N % SUBTILE_COLS == 0u && SUBTILE_FRAGMENTS > 0u && ACC_CHUNKS == SUBTILE_ROWS * SUBTILE_PITCH;

alias SubtileInputs = array<ResultInput, SUBTILE_TRIPS>;

fn subtile_corner(index: u32) -> vec2<u32> { return vec2(index / SUBTILES_N * SUBTILE_ROWS, index % SUBTILES_N * SUBTILE_COLS); }
fn subtile_offset(right: u32, place: vec2<u32>) -> u32 { return place.x * SUBTILE_PITCH + (right * SUBTILE_COLS + place.y) / 4u; }

fn place_in_subtile(trip: u32) -> vec2<u32> {
    let index = trip * THREADS + thread.index;
    return vec2(index / (SUBTILE_COLS / 8u), index % (SUBTILE_COLS / 8u) * 8u);
}

fn subtile_inputs(tile: Tile, corner: vec2<u32>) -> SubtileInputs {
    var inputs: SubtileInputs;
    @unroll for (var trip = 0u; trip < SUBTILE_TRIPS; trip++) { inputs[trip] = input_near(tile, corner + place_in_subtile(trip)); }
    return inputs;
}

fn store_subtile(tile: Tile, corner: vec2<u32>, inputs: SubtileInputs) {
    @unroll for (var trip = 0u; trip < SUBTILE_TRIPS; trip++) {
        let place = place_in_subtile(trip);
        if place.x < SUBTILE_ROWS && is_in_tile(tile, corner + place) {
            var results: Results;
            @unroll for (var right = 0u; right < RIGHTS; right++) {
                let at = subtile_offset(0u, place) + subtile_offset(right, vec2(0u));
                results[right] = Values(smem_floats(at), smem_floats(at + 1u));
            }
            store_results(tile, corner + place, results, inputs[trip]);
        }
    }
}

fn store_tile(tile: Tile, corner: vec2<u32>, acc: ptr<function, Accumulators>) {
    var next_inputs = subtile_inputs(tile, corner);
    @unroll for (var index = 0u; index < FRAGMENTS_M * SUBTILES_N; index++) {
        // A subtile's inputs are loaded while the one before it is stored.
        let inputs = next_inputs;
        next_inputs = subtile_inputs(tile, corner + subtile_corner(index + 1u));
        // What this subtile replaces has been read.
        workgroupBarrier();
        if multiplies() {
            @unroll for (var right = 0u; right < RIGHTS; right++) {
                @unroll for (var n = 0u; n < SUBTILE_FRAGMENTS; n++) {
                    let fragment = acc[(right * SUBTILES_N + index % SUBTILES_N) * SUBTILE_FRAGMENTS + n][index / SUBTILES_N];
                    let offset = subtile_offset(right, vec2(0u, n * SUBGROUPS_N * MMA_SIZE));
                    store_acc(fragment, subtile_offset(0u, first_fragment()) + offset, SUBTILE_PITCH);
                }
            }
        }
        workgroupBarrier();
        store_subtile(tile, corner + subtile_corner(index), inputs);
    }
}
