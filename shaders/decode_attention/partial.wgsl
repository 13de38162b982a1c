// One new token: RoPE, its row of the cache, and its attention over one split of the cache. rope/elements.wgsl and
// splits.wgsl have the tensors.
//
// A workgroup owns one split for a pack of query heads that share a key head, and a team owns one of those heads. In each
// step a lane first scores one key, and then sums four elements of the values. Such a kernel runs from a cold
// instruction cache and for a few microseconds, so each thread does little, in loops that stay rolled.

struct Params { positions: u32, window: u32, scale: f32, epsilon: f32, magnitude: f32, clip: f32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ output("partials", "vec4<f32>") }}

#set WORKS_AS_ONE = true
#include "lib/team.wgsl"
#include "rope/elements.wgsl"
#include "decode_attention/splits.wgsl"
{{ team_reduction("team_max", "f32", combine="max") }}

const TEAMS = THREADS / TEAM_SIZE;
const SHARING = HEADS / KEY_HEADS;
const HEAD_FOURS = HEAD_SIZE / 4u;
const HEAD_CHUNKS = HEAD_SIZE / PER_CHUNK;
// An odd pitch keeps the lanes' keys in different banks.
const PITCH = HEAD_FOURS | 1u;
const LOADS = (STEP * HEAD_CHUNKS + THREADS - 1u) / THREADS;
// The fours of a key in one trip of the scoring loop.
const TRIP_FOURS = select(select(2u, 4u, HEAD_FOURS % 4u == 0u), 8u, HEAD_FOURS % 8u == 0u);
const_assert HEAD_FOURS <= TEAM_SIZE && STEP <= TEAM_SIZE && STEP % 8u == 0u && PACKS * TEAMS >= SHARING;

// A step's keys, and then its values, four elements to an address. Reading it is most of the time of a long split.
var<workgroup> tile: array<{{ "vec4" if IS_F32 else "vec2" }}<u32>, STEP * PITCH>;
var<workgroup> queries: array<vec4<f32>, TEAMS * HEAD_FOURS>;
var<workgroup> weights: array<f32, TEAMS * STEP>;

struct Sums { values: vec4<f32>, row_max: f32, row_sum: f32 }
struct Loaded { keys: array<vec4<u32>, LOADS>, values: array<vec4<u32>, LOADS> }

// Positions from `end` on repeat the last one, and get no weight.
fn load_step(key_head: u32, start: u32, end: u32) -> Loaded {
    var loaded: Loaded;
    @unroll for (var i = 0u; i < LOADS; i++) {
        let chunk = i * THREADS + thread_index;
        let row = min(start + chunk / HEAD_CHUNKS, end - 1u) * KEY_HEADS + key_head;
        loaded.keys[i] = load_keys(keys_row(row) + chunk % HEAD_CHUNKS);
        loaded.values[i] = load_values(values_row(row) + chunk % HEAD_CHUNKS);
    }
    return loaded;
}

fn fill_tile(chunks: array<vec4<u32>, LOADS>) {
    @unroll for (var i = 0u; i < LOADS; i++) {
        let chunk = i * THREADS + thread_index;
        let at = chunk / HEAD_CHUNKS * PITCH + chunk % HEAD_CHUNKS * (PER_CHUNK / 4u);
        if chunk < STEP * HEAD_CHUNKS {
            #if IS_F32
            tile[at] = chunks[i];
            #else
            tile[at] = chunks[i].xy;
            tile[at + 1u] = chunks[i].zw;
            #endif
        }
    }
}

fn tile_four(key: u32, four: u32) -> vec4<f32> { return four_of(tile[key * PITCH + four]{{ "" if IS_F32 else ".xyxy" }}, 0u); }

fn score_key(team: u32, key: u32) -> f32 {
    var sums = vec4(0.0);
    for (var first = 0u; first < HEAD_FOURS; first += TRIP_FOURS + hidden_zero()) {
        @unroll for (var i = 0u; i < TRIP_FOURS; i++) { sums = fma(tile_four(key, first + i), queries[team * HEAD_FOURS + first + i], sums); }
    }
    return sum_of_four(sums);
}

fn add_values(sums: ptr<function, Sums>, team: u32, col: u32) {
    for (var first = 0u; first < STEP; first += 8u + hidden_zero()) {
        @unroll for (var i = 0u; i < 8u; i++) {
            let weight = weights[team * STEP + first / 8u * 8u + i];
            sums.values = fma(tile_four(first + i, col / 4u), vec4(weight), sums.values);
            sums.row_sum += weight;
        }
    }
}

// Every thread must call these two.
fn attend_to_cache(first_step: Loaded, key_head: u32, range: vec2<u32>, lane: u32, col: u32, has_head: bool) -> Sums {
    let team = thread_index / TEAM_SIZE;
    var loaded = first_step;
    var sums = Sums(vec4(0.0), NO_MAX, 0.0);
    for (var start = range.x; start < range.y; start += STEP) {
        fill_tile(loaded.keys);
        let values = loaded.values;
        if start + STEP < range.y { loaded = load_step(key_head, start + STEP, range.y); }
        workgroupBarrier();
        let has_key = has_head && lane < min(STEP, range.y - start);
        var score = NO_MAX;
        if has_key { score = score_key(team, lane); }
        workgroupBarrier();
        fill_tile(values);
        let row_max = max(sums.row_max, team_max(score));
        let rescale = exp(sums.row_max - row_max);
        sums = Sums(sums.values * rescale, row_max, sums.row_sum * rescale);
        if lane < STEP { weights[team * STEP + lane] = select(0.0, exp(score - row_max), has_key); }
        workgroupBarrier();
        if has_head { add_values(&sums, team, col); }
        workgroupBarrier();
    }
    return sums;
}

fn attend_to_itself(query: vec4<f32>, key_head: u32, position: u32, lane: u32, col: u32, stores: bool) -> Sums {
    let unrotated = load_unrotated(0u, position, HEADS + key_head, col);
    let value = round_to_element(value_four(0u, key_head, col));
    let key = round_to_element(rotated(unrotated, inverse_rms(0u, HEADS + key_head, lane)));
    // The cache takes eight elements at a time.
    if thread_index < HEAD_FOURS { queries[lane] = key; }
    workgroupBarrier();
    if stores && thread_index < HEAD_FOURS / 2u { store_in_cache(0u, position, key_head, 8u * lane, Values(queries[2u * lane], queries[2u * lane + 1u])); }
    return Sums(value, team_sum(select(0.0, dot(query, key), lane < HEAD_FOURS)), 1.0);
}

fn compute(index: u32, team: u32, lane: u32) {
    let splits = find_splits();
    let split = index / (KEY_HEADS * PACKS);
    if split >= splits.count { return; }
    let key_head = index / PACKS % KEY_HEADS;
    let in_group = index % PACKS * TEAMS + team;
    let head = key_head * SHARING + min(in_group, SHARING - 1u);
    let col = 4u * min(lane, HEAD_FOURS - 1u);

    // The first step's loads are in flight while the query is rotated.
    let start = splits.first + (max(split, 1u) - 1u) * splits.length;
    let range = vec2(start, min(start + splits.length, splits.position));
    var first_step: Loaded;
    if split > 0u { first_step = load_step(key_head, range.x, range.y); }
    let unrotated = load_unrotated(0u, splits.position, head, col);
    let query = rotated(unrotated, inverse_rms(0u, head, lane)) * params.scale;

    var sums: Sums;
    if split == 0u {
        sums = attend_to_itself(query, key_head, splits.position, lane, col, index % PACKS == 0u);
    } else {
        if lane < HEAD_FOURS { queries[team * HEAD_FOURS + lane] = query; }
        sums = attend_to_cache(first_step, key_head, range, lane, col, in_group < SHARING);
    }
    if in_group >= SHARING { return; }
    let row = partials_row(head * SPLITS + split);
    if lane < HEAD_FOURS { store_partials(row + lane, sums.values); }
    if lane == 0u { store_partials(row + HEAD_FOURS, vec4(sums.row_max, sums.row_sum, 0.0, 0.0)); }
}
