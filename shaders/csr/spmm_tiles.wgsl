// c[z] = S[z] · b[z] on matrix units, where S is the pattern or its transpose, expanded into dense tiles.
//
// values is [Z, nnz], b is [Z, n, k] and c is [Z, lines, k]. A workgroup owns a panel of BLOCK_M lines by STRIPS strips of
// 64 columns. A slice is 16 neighbouring columns of the panel, and the empty ones are skipped. In each step all threads
// scatter the entries of 2 · SPLIT_K slices into shared memory, and each subgroup multiplies two of them by its strip of b.
// crates/ops/src/csr/tiles/steps.rs makes the tables.

#include "lib/entry.wgsl"
#include "lib/mma.wgsl"
#include "lib/tile.wgsl"
#include "lib/load.wgsl"
#include "lib/load/direct.wgsl"

struct Params { panels: u32, col_tiles: u32, lines: u32, n: u32, k: u32 }
@group(0) @binding(0) var<uniform> params: Params;
// (first step, steps, first line). The loop reads three steps more.
{{ input("panels") }}
// For each split of each step: (the first columns of its two slices, the step's first entry).
{{ input("slices") }}
// For each step, ITEM_LOADS vectors for each thread: an entry's offset from the first, above its place in a buffer.
// Spare items repeat another.
{{ input("items", "vec2<u32>") }}
// It is only moved, so bf16 may pose as f16.
{{ input("values", "f16") }}
{{ input("b") }}
{{ output("c") }}

const TEAM_SIZE = 32u;
const THREAD_ITEMS = 2u * ITEM_LOADS;
const_assert THREADS == TEAM_SIZE * STRIPS * SPLIT_K;

// `start` is the address of the lane's first load of b.
struct Tile { z: u32, row: u32, col: u32, start: u32 }
// The first column of a slice.
alias Step = u32;

const LEFT = DirectOperand(BLOCK_M, MMA_SIZE, false, IN_TURN, MMA_SIZE, 4u);
const RIGHT = DirectOperand(64u, MMA_SIZE, true, SHUFFLED, MMA_SIZE, 4u);
{{ loader("right", "direct", ["right"], "right", role="left", clamps=false) }}
#include "lib/epilogue/transposed.wgsl"

fn team() -> u32 { return thread.subgroup; }
fn team_lane() -> u32 { return thread.lane; }

fn load_right(source: u32, tile: Tile, step: Step, place: Place) -> vec4<u32> {
    return load_b((tile.start + step * b_pitch()) + (place.k - direct_place(RIGHT, 0u).k) * b_pitch());
}

// Three buffers take turns at being cleared, filled and read, so a step has one barrier. A buffer lies as the lanes read
// it: four neighbours in a row for each lane, and eight rows of a slice after another.
const SLICE_VECTORS = BLOCK_M * MMA_SIZE / 4u;
const BUFFER_VECTORS = 2u * SPLIT_K * SLICE_VECTORS;
const_assert 4u * BUFFER_VECTORS <= 1u << PLACE_BITS && BUFFER_VECTORS % THREADS == 0u;
var<workgroup> buffers: array<vec4<f16>, 3u * BUFFER_VECTORS>;

fn after(buffer: u32) -> u32 { return select(buffer + BUFFER_VECTORS, 0u, buffer == 2u * BUFFER_VECTORS); }

fn clear(start: u32) {
    @unroll for (var i = 0u; i < BUFFER_VECTORS; i += THREADS) { buffers[start + i] = vec4<f16>(); }
}

// A thread's share of one step, first as the tables list it and then with its values.
struct Listed { first_entry: u32, items: array<vec2<u32>, ITEM_LOADS> }
struct Fetched { places: array<u32, THREAD_ITEMS>, values: array<f16, THREAD_ITEMS> }

// It hides that a subgroup's lanes load the same slices. NVIDIA's compiler would else await that load at once, to move its
// words into uniform registers.
var<private> own_split: u32;
fn own_slices(step: u32) -> vec4<u32> { return load_slices(step * SPLIT_K + own_split); }

fn list(step: u32) -> Listed {
    var listed: Listed;
    listed.first_entry = own_slices(step).z;
    @unroll for (var i = 0u; i < ITEM_LOADS; i++) { listed.items[i] = load_items((step * ITEM_LOADS + i) * THREADS + thread.index); }
    return listed;
}

fn fetch(tile: Tile, listed: Listed) -> Fetched {
    var fetched: Fetched;
    let first = values_row(tile.z) + listed.first_entry;
    @unroll for (var i = 0u; i < THREAD_ITEMS; i++) {
        let item = listed.items[i / 2u][i % 2u];
        fetched.places[i] = item % (1u << PLACE_BITS);
        fetched.values[i] = load_values(first + (item >> PLACE_BITS));
    }
    return fetched;
}

fn scatter(fetched: Fetched, buffer: u32) {
    @unroll for (var i = 0u; i < THREAD_ITEMS; i++) { buffers[buffer + fetched.places[i] / 4u][fetched.places[i] % 4u] = fetched.values[i]; }
}

fn sparse_fragments(first: u32) -> RightFragments {
    var fragments: RightFragments;
    @unroll for (var i = 0u; i < FRAGMENTS_N; i++) {
        let upper = bitcast<vec2<u32>>(buffers[first + 2u * i * TEAM_SIZE]);
        fragments[i] = make_right(vec4(upper, bitcast<vec2<u32>>(buffers[first + (2u * i + 1u) * TEAM_SIZE])));
    }
    return fragments;
}

alias SlicesOfB = array<RightLoader, 2>;

fn load_slices_of_b(tile: Tile, slices: vec2<u32>) -> SlicesOfB {
    return SlicesOfB(right_load(0u, tile, slices.x, Place()), right_load(0u, tile, slices.y, Place()));
}

// The loads in flight while a step is multiplied: b for the next step, the values of the one after it, and the tables for
// the loads that follow those.
struct Ahead { b: SlicesOfB, slices: vec2<u32>, fetched: Fetched, listed: Listed }

// Gives the rows of b for `step`, which is in `buffer`, and fills the next buffer.
fn begin_step(ahead: ptr<function, Ahead>, tile: Tile, step: u32, buffer: u32) -> SlicesOfB {
    // This buffer has been filled, the next one cleared, and the third one read.
    workgroupBarrier();
    let b = SlicesOfB(right_unshuffled(ahead.b[0]), right_unshuffled(ahead.b[1]));
    scatter(ahead.fetched, after(buffer));
    ahead.b = load_slices_of_b(tile, ahead.slices);
    ahead.fetched = fetch(tile, ahead.listed);
    ahead.slices = own_slices(step + 2u).xy;
    ahead.listed = list(step + 3u);
    return b;
}

fn sum_tile(tile: Tile, first: u32, steps: u32) -> Accumulators {
    var acc = Accumulators();
    let own = pinned(2u * (team() % SPLIT_K) * SLICE_VECTORS + thread.lane);
    own_split = pinned(team() % SPLIT_K + (thread.lane & hidden_zero()));
    let earliest = list(first);
    let second = list(first + 1u);
    let at_first = fetch(tile, earliest);
    var ahead = Ahead(load_slices_of_b(tile, own_slices(first).xy), own_slices(first + 1u).xy, fetch(tile, second), list(first + 2u));
    var buffer = 0u;
    clear(thread.index);
    clear(after(buffer) + thread.index);
    workgroupBarrier();
    scatter(at_first, buffer);
    for (var step = first; step < first + steps; step++) {
        let b = begin_step(&ahead, tile, step, buffer);
        @unroll for (var i = 0u; i < 2u; i++) { mma_tile(&acc, right_fragments(b[i], 0u), sparse_fragments(buffer + own + i * SLICE_VECTORS)); }
        buffer = after(buffer);
        clear(after(buffer) + thread.index);
    }
    return acc;
}

// The splits' sums meet in the buffers.
const RESULT_VECTOR = 8u;
const ROUND_CHUNKS = BUFFER_VECTORS / THREADS;

fn put_partial_sums(at: u32, sums: vec4<f32>) {
    buffers[at] = bitcast<vec4<f16>>(sums.xy);
    buffers[BUFFER_VECTORS + at] = bitcast<vec4<f16>>(sums.zw);
}

fn partial_sums_at(at: u32) -> vec4<f32> { return vec4(bitcast<vec2<f32>>(buffers[at]), bitcast<vec2<f32>>(buffers[BUFFER_VECTORS + at])); }

#include "lib/epilogue/split_k.wgsl"
#include "csr/exact_line.wgsl"

// A tile's zeros turn a NaN or an infinity of b into NaN, in lines that never touch it. So the lane's rows whose sums are
// not finite are noted here, a bit for each, and summed again over their own entries.
var<private> doubtful_rows: u32;

fn place_of(tile: Tile, i: u32) -> vec2<u32> { return vec2(tile.row, tile.col) + own_place_of(thread.lane, i); }
fn store_at(tile: Tile, place: vec2<u32>, sums: Values) { write_c(c_row(tile.z * params.lines + place.x), place.y, params.k, sums); }

fn store_row(tile: Tile, i: u32, all_sums: Values) {
    let place = place_of(tile, i);
    if any(place >= vec2(params.lines, params.k)) { return; }
    let sums = keep_first(all_sums, params.k - place.y);
    if is_finite(sum_of_four(sums[0] + sums[1])) { store_at(tile, place, sums); } else { doubtful_rows |= 1u << i; }
}

fn compute_tile(workgroup: vec3<u32>) {
    // All panels pass over the same columns of b together, so that those stay in the cache.
    let panel = load_panels(workgroup_index(workgroup) % params.panels);
    let col_tile = workgroup_index(workgroup) / params.panels;
    let z = col_tile / params.col_tiles;
    let col = (col_tile % params.col_tiles * STRIPS + team() / SPLIT_K) * RIGHT.mn;
    let own = direct_place(RIGHT, 0u);
    let tile = Tile(z, panel.z, col, pinned(b_row(z * params.n + own.k) + min(col + own.mn, params.k - 1u) / PER_CHUNK));
    var acc = sum_tile(tile, panel.x, panel.y);
    doubtful_rows = 0u;
    workgroupBarrier();
    store_tile(tile, &acc);
    for (; doubtful_rows != 0u; doubtful_rows &= doubtful_rows - 1u) {
        let place = place_of(tile, firstTrailingBit(doubtful_rows));
        store_at(tile, place, exact_sums(tile.z, place));
    }
}
