// The columns pass through shared memory, and wait in registers during the step before. Both tensors lie there as they do
// in global memory. Elements past the head size repeat its last chunk.

#include "lib/load/smem.wgsl"

// As the right operand of `add_weighted`, whose sum runs over the columns.
const COLS = SmemOperand(PADDED_HEAD, BLOCK_N, false, true, 0u);
{{ loader("cols", "smem", ["q_or_k", "do_or_v"], "right", clamps=false) }}

fn load_cols(tensor: u32, tile: Tile, step: Step, place: Place) -> vec4<u32> {
    return load_col_tensor(tensor, col_in_tensor(tile, step, place.k), min(place.mn / PER_CHUNK, HEAD_CHUNKS - 1u));
}

#if BY_KEYS
// The columns are query rows, and their statistics come with them, two in a vector.
const OFFSET_LOADS = (BLOCK_N / 2u + THREADS - 1u) / THREADS;
var<workgroup> smem_offsets: array<vec4<f32>, BLOCK_N / 2u>;

struct Loaded { cols: ColsLoader, offsets: array<vec4<f32>, OFFSET_LOADS> }

fn load_first(tile: Tile, step: Step) -> Loaded {
    var loaded: Loaded;
    loaded.cols = cols_load(Q_OR_K, tile, step, Place());
    @unroll for (var i = 0u; i < OFFSET_LOADS; i++) { loaded.offsets[i] = load_offsets(tile, step, 2u * (thread.index + i * THREADS) % BLOCK_N); }
    return loaded;
}

fn before_loop(loaded: Loaded) {
    cols_store(loaded.cols, 0u);
    @unroll for (var i = 0u; i < OFFSET_LOADS; i++) { smem_offsets[(thread.index + i * THREADS) % (BLOCK_N / 2u)] = loaded.offsets[i]; }
}

fn loaded_offsets(tile: Tile, step: Step, col: u32) -> vec4<f32> { return smem_offsets[col / 2u]; }
#else
alias Loaded = ColsLoader;

fn load_first(tile: Tile, step: Step) -> Loaded { return cols_load(Q_OR_K, tile, step, Place()); }
fn before_loop(loaded: Loaded) { cols_store(loaded, 0u); }
#endif

// Loads that were carried into the loop's next trip would be awaited at its first barrier.
fn before_step(tile: Tile, step: Step, next: Step) -> Loaded {
    workgroupBarrier();
    return load_first(tile, next);
}

fn after_step(loaded: Loaded) {
    workgroupBarrier();
    before_loop(loaded);
}

fn guarded(loaded: Loaded) -> Loaded {
    // The gradients' kernels have just scored these columns as they are.
    if !IS_FORWARD { workgroupBarrier(); }
    const ROW_CHUNKS = PADDED_HEAD / PER_CHUNK;
    for (var index = thread.index; index < BLOCK_N * ROW_CHUNKS; index += THREADS) {
        @unroll for (var result = 0u; result < RESULT_COUNT; result++) {
            let at = smem_start(COLS, source_of(result)) + index / ROW_CHUNKS * row_pitch(COLS) + index % ROW_CHUNKS;
            if has_any_sign(non_finite_signs(smem_chunk(at))) {
                has_replaced = true;
                set_smem_chunk(at, finite_chunk(smem_chunk(at)));
            }
        }
    }
    workgroupBarrier();
    return loaded;
}

// The fragment at these fragments of the step and of the head. A score sums along the head, and a result along the step.
fn col_fragment(tensor: u32, in_step: u32, in_head: u32, is_mn_major: bool) -> RightFragment {
    let at = smem_start(COLS, tensor) + fragment_offset(COLS, in_head * MMA_SIZE, in_step * MMA_SIZE);
    return load_right_fragment(at, row_pitch(COLS), is_mn_major);
}

fn scored_fragment(loaded: Loaded, tensor: u32, n: u32, k: u32) -> RightFragment { return col_fragment(tensor, n, k, false); }
fn summed_fragment(loaded: Loaded, tensor: u32, n: u32, k: u32) -> RightFragment { return col_fragment(tensor, k, n, true); }
fn ready_to_sum(loaded: Loaded) -> Loaded { return loaded; }
#if MAIN_LOOP == "smem"

// These fragments keep the order of a head's elements. So a lane has one word of each of four chunks in a fragment, and a
// whole chunk in global memory.
const STORED_FRAGMENTS = 2u;

fn transposed_in_quad(words: vec4<u32>) -> vec4<u32> {
    let is_odd = (thread.lane & 1u) != 0u;
    let near = shuffle(select(words.ywyw, words.xzxz, is_odd), thread.lane ^ 1u);
    let pairs = select(vec4(words.x, near.x, words.z, near.y), vec4(near.x, words.y, near.y, words.w), is_odd);
    let is_upper = (thread.lane & 2u) != 0u;
    let far = shuffle(select(pairs.zwzw, pairs.xyxy, is_upper), thread.lane ^ 2u);
    return select(vec4(pairs.xy, far.xy), vec4(far.xy, pairs.zw), is_upper);
}

fn row_words(chunk: vec4<u32>) -> vec4<u32> { return transposed_in_quad(chunk); }
fn result_col(eight: u32) -> u32 { return thread.lane % 4u * 8u; }
fn result_chunk(sums: mat4x4<f32>, eight: u32) -> vec4<u32> { return transposed_in_quad(pack(Values(sums[0], sums[1]))); }

fn result_values(sums: mat4x4<f32>, eight: u32) -> Values {
    let evens = transposed_in_quad(bitcast<vec4<u32>>(vec4(sums[0].xz, sums[1].xz)));
    let odds = transposed_in_quad(bitcast<vec4<u32>>(vec4(sums[0].yw, sums[1].yw)));
    return interleaved(bitcast<vec4<f32>>(evens), bitcast<vec4<f32>>(odds));
}
#endif
