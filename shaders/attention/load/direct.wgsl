// A subgroup loads the keys and values straight into its fragments, for a tile too small to repay shared memory. A lane
// takes whole chunks, which permutes the head's elements. Nothing is prefetched: more subgroups hide the wait better.

#include "lib/load/direct.wgsl"

const_assert IS_FORWARD && SUBGROUPS_M == 1u && PADDED_HEAD % 64u == 0u;
const KEYS = DirectOperand(BLOCK_N, SCORED_HEAD, false, IN_TURN, 32u, 8u);
// One loader takes 64 elements of a head. Its keys have the order that they have in a lane's scores.
const VALUES = DirectOperand(64u, BLOCK_N, true, SHUFFLED, MMA_SIZE, 2u);
const VALUE_LOADERS = PADDED_HEAD / VALUES.mn;
{{ loader("keys", "direct", ["key"], "right", clamps=false, fills_tile=false) }}
{{ loader("values", "direct", ["value"], "right", clamps=false, fills_tile=false) }}

struct Loaded { keys: KeysLoader, values: array<ValuesLoader, VALUE_LOADERS> }

fn load_keys(tensor: u32, tile: Tile, step: Step, place: Place) -> vec4<u32> {
    return load_col_tensor(tensor, col_in_tensor(tile, step, place.mn), min(place.k / PER_CHUNK, HEAD_CHUNKS - 1u));
}

fn load_values(tensor: u32, tile: Tile, step: Step, place: Place) -> vec4<u32> {
    return load_col_tensor(tensor, col_in_tensor(tile, step, place.k), min(place.mn / PER_CHUNK, HEAD_CHUNKS - 1u));
}

fn load_first(tile: Tile, step: Step) -> Loaded { return Loaded(); }
fn before_loop(loaded: Loaded) {}
fn after_step(loaded: Loaded) {}
fn multiplies() -> bool { return true; }

fn before_step(tile: Tile, step: Step, next: Step) -> Loaded {
    var loaded: Loaded;
    loaded.keys = keys_load(Q_OR_K, tile, step, Place());
    @unroll for (var i = 0u; i < VALUE_LOADERS; i++) { loaded.values[i] = values_load(DO_OR_V, tile, step, Place(i * VALUES.mn, 0u)); }
    return loaded;
}

fn guarded(unguarded: Loaded) -> Loaded {
    var loaded = unguarded;
    var signs = vec4(0u);
    @unroll for (var i = 0u; i < VALUE_LOADERS; i++) {
        @unroll for (var load = 0u; load < VALUES_SLICES * VALUES_LOADS; load++) {
            let chunk = &loaded.values[i].value[load / VALUES_LOADS][load % VALUES_LOADS];
            signs |= non_finite_signs(*chunk);
            *chunk = finite_chunk(*chunk);
        }
    }
    has_replaced |= has_any_sign(signs);
    return loaded;
}

fn ready_to_sum(shuffled: Loaded) -> Loaded {
    var loaded = shuffled;
    @unroll for (var i = 0u; i < VALUE_LOADERS; i++) { loaded.values[i] = values_unshuffled(loaded.values[i]); }
    return loaded;
}

fn scored_fragment(loaded: Loaded, tensor: u32, n: u32, k: u32) -> RightFragment { return keys_fragments(loaded.keys, k * MMA_SIZE)[n]; }

fn summed_fragment(loaded: Loaded, tensor: u32, n: u32, k: u32) -> RightFragment {
    return values_fragments(loaded.values[n / VALUES_FRAGMENTS], k * MMA_SIZE)[n % VALUES_FRAGMENTS];
}

// A lane's sums in four fragments are two neighbouring chunks.
const STORED_FRAGMENTS = 4u;

fn row_words(chunk: vec4<u32>) -> vec4<u32> { return chunk; }
fn result_col(eight: u32) -> u32 { return thread.lane % 4u * 16u + eight * 8u; }
fn result_values(sums: mat4x4<f32>, eight: u32) -> Values { return interleaved(transpose(sums)[eight], transpose(sums)[eight + 2u]); }
fn result_chunk(sums: mat4x4<f32>, eight: u32) -> vec4<u32> { return pack(result_values(sums, eight)); }
