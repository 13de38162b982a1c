// The loop for a few tokens times weights, whose time goes to reading and decoding those. The weights' codes enter the
// matrix units unscaled, as the left operand, and each scale then multiplies the sums of its own codes. So no weight is
// rounded. Both operands go straight into fragments, and the subgroups down the tile split k.
//
// A multiply-add sums over the four lanes of a quad (lanes.wgsl), but only SHARERS of them hold codes of one scale. So
// each group of such lanes has columns of the right operand to itself, which are zero in the other lanes. Those are the
// columns whose sums these same lanes hold. Each eight columns, half a fragment, thus serve 2 * SHARERS tokens.

const SPLITS = SUBGROUPS_M;
// A subgroup has PANELS fragments of each matrix, and a lane two rows of each.
const PANELS = BLOCK_N / SUBGROUPS_N / MMA_SIZE;
const LANE_ROWS = 2u * RIGHTS * PANELS;
const FETCH_K = 4u * FETCH_CHUNKS * PER_CHUNK;
const FETCHES = BLOCK_K / FETCH_K;
const SHARERS = max(SCALE_CHUNKS / FETCH_CHUNKS, 1u);
const SUMMED_CHUNKS = min(SCALE_CHUNKS, FETCH_CHUNKS);
const HALVES = BLOCK_M / (2u * SHARERS);
const FRAGMENTS = (HALVES + 1u) / 2u;
const_assert HALVES >= 1u && HALVES <= 4u && BLOCK_K % FETCH_K == 0u && !(LEFT_MN_MAJOR || RIGHT_MN_MAJOR);

// Of each panel, for two rows of weights and the lane's two tokens in each half.
alias Sums = array<array<Values, FRAGMENTS>, RIGHTS * PANELS>;
// A fetch's chunks of one token in each half.
alias Tokens = array<array<vec4<u32>, FETCH_CHUNKS>, 2u * FRAGMENTS>;
alias StepTokens = array<Tokens, FETCHES>;
alias FetchWeights = array<Raw, LANE_ROWS>;
alias StepWeights = array<FetchWeights, FETCHES>;

// Each split's sums, by matrix, token and column.
var<workgroup> split_sums: array<f32, SPLITS * RIGHTS * BLOCK_M * BLOCK_N>;
fn split_sum_at(split: u32, right: u32, row: u32, col: u32) -> u32 { return ((split * RIGHTS + right) * BLOCK_M + row) * BLOCK_N + col; }

fn own_split() -> u32 { return thread.subgroup / SUBGROUPS_N; }
fn lane_col(i: u32) -> u32 { return (thread.subgroup % SUBGROUPS_N * 2u * PANELS + i % (2u * PANELS)) * 8u + thread.lane / 4u; }
// The token of the lane's `i`th sum in a row.
fn summed_token(i: u32) -> u32 { return (i / 2u * SHARERS + thread.lane % SHARERS) * 2u + i % 2u; }

// The sum over a quad's groups.
fn quad_total(own: vec4<f32>) -> vec4<f32> {
    var total = own;
    if SHARERS < 2u { total += shuffle_xor(total, 1u); }
    if SHARERS < 4u { total += shuffle_xor(total, 2u); }
    return total;
}

#include "lib/loops/skinny_guard.wgsl"

fn token_fragment(tokens: Tokens, fragment: u32, chunk: u32, half: u32) -> RightFragment {
    return make_right(fragment_words(tokens[2u * fragment][chunk], tokens[2u * fragment + 1u][chunk], half * MMA_SIZE));
}

// Adds the SUMMED_CHUNKS chunks from `first` of a fetch.
fn add_chunks(sums: ptr<function, Sums>, raw: FetchWeights, tokens: Tokens, first: u32, zero: u32) {
    // An offset needs the sums of the tokens themselves.
    var token_sums: array<vec4<f32>, FRAGMENTS>;
    @unroll for (var f = 0u; f < select(0u, FRAGMENTS, IS_PACKED); f++) {
        var acc = AccFragment();
        @unroll for (var i = 0u; i < 2u * SUMMED_CHUNKS; i++) { acc = mma(make_left(vec4(ONES)), token_fragment(tokens, f, first + i / 2u, i % 2u), acc); }
        token_sums[f] = acc_elements(acc)[0];
    }
    watch(token_sums);
    var start = AccFragment();
    if !TAKES_ONES { start = make_acc(Values(vec4(bitcast<f32>(zero)), vec4(bitcast<f32>(zero)))); }
    @unroll for (var panel = 0u; panel < RIGHTS * PANELS; panel++) {
        let right = panel / PANELS;
        var acc: array<AccFragment, FRAGMENTS>;
        @unroll for (var f = 0u; f < FRAGMENTS; f++) { acc[f] = start; }
        @unroll for (var i = 0u; i < 2u * SUMMED_CHUNKS; i++) {
            let codes = weight_operand(right, raw[2u * panel], raw[2u * panel + 1u], first + i / 2u, i % 2u, ONES | zero);
            @unroll for (var f = 0u; f < FRAGMENTS; f++) { acc[f] = mma(codes, token_fragment(tokens, f, first + i / 2u, i % 2u), acc[f]); }
        }
        @unroll for (var row = 0u; row < 2u; row++) {
            let factors = weight_factors(right, raw[2u * panel + row], first);
            @unroll for (var f = 0u; f < FRAGMENTS; f++) {
                var sum = sums[panel][f][row];
                if has_offset(right) { sum = fma(token_sums[f], factors.yyyy, sum); }
                sums[panel][f][row] = fma(acc_elements(acc[f])[row], factors.xxxx, sum);
            }
        }
    }
}

// The k of a lane's first chunk in one fetch of a trip.
fn lane_k(trip: u32, fetch: u32) -> u32 { return (trip * SPLITS + own_split()) * BLOCK_K + (fetch * FETCH_K + thread.lane % 4u * FETCH_CHUNKS * PER_CHUNK); }

fn load_weights(tile: Tile, rows: array<u32, LANE_ROWS>, trip: u32) -> StepWeights {
    var raw: StepWeights;
    @unroll for (var fetch = 0u; fetch < FETCHES; fetch++) {
        let k = select(clamp_to(lane_k(trip, fetch), tile.k, PER_CHUNK), lane_k(trip, fetch), FILLS_STEPS);
        @unroll for (var i = 0u; i < LANE_ROWS; i++) { raw[fetch][i] = fetch_weights(i / (2u * PANELS), tile, rows[i], k); }
    }
    return raw;
}

// The other lanes keep their zeros.
fn load_tokens(tokens: ptr<function, StepTokens>, tile: Tile, token_rows: array<u32, HALVES>, trip: u32) {
    if thread.lane / 8u / SHARERS != thread.lane % 4u / SHARERS { return; }
    @unroll for (var i = 0u; i < FETCHES * FETCH_CHUNKS; i++) {
        let k = lane_k(trip, i / FETCH_CHUNKS) + i % FETCH_CHUNKS * PER_CHUNK;
        @unroll for (var half = 0u; half < HALVES; half++) {
            var chunk = vec4(0u);
            if FILLS_STEPS || k < tile.k { chunk = load_left(tile, token_rows[half] + left_k_offset(tile, lane_k(trip, i / FETCH_CHUNKS)) + i % FETCH_CHUNKS); }
            if !FILLS_CHUNKS { chunk = mask_chunk(chunk, tile.k - k); }
            tokens[i / FETCH_CHUNKS][half][i % FETCH_CHUNKS] = chunk;
        }
    }
}

fn add_step(sums: ptr<function, Sums>, tile: Tile, loaded: StepWeights, tokens: StepTokens, trip: u32) {
    // All arithmetic needs a zero that needs every load. NVIDIA's compiler would else issue them one after another.
    var words = 0xffffffffu;
    @unroll for (var i = 0u; i < FETCHES * LANE_ROWS; i++) { words &= word_of(loaded[i / LANE_ROWS][i % LANE_ROWS]); }
    let zero = words & hidden_zero();
    @unroll for (var fetch = 0u; fetch < FETCHES; fetch++) {
        var raw = loaded[fetch];
        @unroll for (var i = 0u; i < select(LANE_ROWS, 0u, FILLS_STEPS); i++) { raw[i] = masked_weights(raw[i], tile.k - min(tile.k, lane_k(trip, fetch))); }
        @unroll for (var first = 0u; first < FETCH_CHUNKS; first += SUMMED_CHUNKS) { add_chunks(sums, raw, tokens[fetch], first, zero); }
    }
}

// Leaves the subgroup's sums in shared memory.
fn sum_split(tile: Tile) {
    var rows: array<u32, LANE_ROWS>;
    @unroll for (var i = 0u; i < LANE_ROWS; i++) { rows[i] = pinned(weight_row(i / (2u * PANELS), tile, min(lane_col(i), tile.cols - 1u))); }
    var token_rows: array<u32, HALVES>;
    @unroll for (var half = 0u; half < HALVES; half++) {
        token_rows[half] = pinned(left_row_offset(tile, min(half * 2u * SHARERS + thread.lane / 4u % (2u * SHARERS), tile.rows - 1u)));
    }
    var sums = Sums();
    start_watching();
    var tokens = StepTokens();
    for (var trip = 0u; trip < div_ceil(tile.k, SPLITS * BLOCK_K); trip++) {
        let loaded = load_weights(tile, rows, trip);
        load_tokens(&tokens, tile, token_rows, trip);
        add_step(&sums, tile, loaded, tokens, trip);
    }
    share_watched();
    @unroll for (var i = 0u; i < LANE_ROWS; i++) {
        @unroll for (var f = 0u; f < FRAGMENTS; f++) {
            let total = quad_total(sums[i / 2u][f][i % 2u]) * (1.0 / SUM_UNIT);
            @unroll for (var j = 0u; j < min(4u, 2u * HALVES); j++) {
                if thread.lane % 4u < SHARERS { split_sums[split_sum_at(own_split(), i / (2u * PANELS), summed_token(4u * f + j), lane_col(i))] = total[j]; }
            }
        }
    }
}

// A thread stores up to STORES times eight neighbours in a row.
const STORES = (BLOCK_M * BLOCK_N / 8u + THREADS - 1u) / THREADS;
fn stored_place(i: u32) -> vec2<u32> { return vec2((thread.index + i * THREADS) / (BLOCK_N / 8u), (thread.index + i * THREADS) % (BLOCK_N / 8u) * 8u); }

// Adds the splits in a fixed order.
fn store_total(tile: Tile, place: vec2<u32>, input: ResultInput) {
    var results = Results();
    @unroll for (var i = 0u; i < SPLITS * RIGHTS * 2u; i++) {
        let at = split_sum_at(i / 2u / RIGHTS, i / 2u % RIGHTS, place.x, place.y + i % 2u * 4u);
        results[i / 2u % RIGHTS][i % 2u] += vec4(split_sums[at], split_sums[at + 1u], split_sums[at + 2u], split_sums[at + 3u]);
    }
    store_results(tile, place, results, input);
}

fn multiply_tile(tile: Tile) {
    var inputs: array<ResultInput, STORES>;
    @unroll for (var i = 0u; i < STORES; i++) { inputs[i] = input_near(tile, stored_place(i)); }
    sum_split(tile);
    workgroupBarrier();
    var is_left = false;
    @unroll for (var i = 0u; i < STORES; i++) {
        if is_in_tile(tile, stored_place(i)) {
            if needs_care(stored_place(i).x) { is_left = true; } else { store_total(tile, stored_place(i), inputs[i]); }
        }
    }
    if !sums_again(tile, is_left) { return; }
    @unroll for (var i = 0u; i < STORES; i++) {
        if is_in_tile(tile, stored_place(i)) && needs_care(stored_place(i).x) { store_total(tile, stored_place(i), inputs[i]); }
    }
}
