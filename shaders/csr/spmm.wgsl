// c[z, i] = Σ values[z, e] · b[z, index of e], over the entries e of line i: a row, or when transposed a column.
//
// values is [Z, nnz], b is [Z, N, K] and c is [Z, lines, K]. A team owns one segment of a line, and one tile of columns.
// The segments of a longer line go to `partials`, [Z, slots, K] in f32. All segments of one tile come before the next
// tile, so that its part of b stays in the cache.
//
// TILE_LANES neighbouring lanes cover the tile, with LANE_CHUNKS chunks each. A team has SPLITS such sets of lanes, and
// each takes STEP_ENTRIES of the segment's entries in every trip.
const_assert TEAM_SIZE == TILE_LANES * SPLITS;
const_assert !IS_ALIGNED || (STEP_ENTRIES % 4u == 0u && !IS_TRANSPOSED);

struct Params { teams: u32, segments: u32, tiles: u32, lines: u32, slots: u32, n: u32, k: u32 }
@group(0) @binding(0) var<uniform> params: Params;
// (first entry, entries, line or slot)
{{ input("segments") }}
{{ input("indices", "vec4<u32>" if IS_ALIGNED else "u32") }}
#if IS_TRANSPOSED
{{ input("entries", "u32") }}
#else
fn load_entries(place: u32) -> u32 { return place; }
#endif
{{ input("values", "vec2<u32>" if IS_ALIGNED and not IS_F32 else "vec4<u32>") }}
{{ input("b") }}
{{ output("c") }}
#if HAS_PARTIALS
{{ output("partials", "vec4<f32>") }}
#endif

#include "lib/team.wgsl"
#include "lib/promote.wgsl"
{{ team_reduction("sum_over_splits", "vec4<f32>", stride=TILE_LANES) }}

struct Entry { index: u32, value: f32 }

// Places past `last` repeat an earlier entry, or one of the next line.
fn fetch_entries(z: u32, first: u32, last: u32) -> array<Entry, STEP_ENTRIES> {
    var fetched: array<Entry, STEP_ENTRIES>;
    #if IS_ALIGNED
    @unroll for (var i = 0u; i < STEP_ENTRIES; i += 4u) {
        let address = min(first / 4u + i / 4u, last / 4u);
        let four_indices = load_indices(address);
        let words = load_values(values_row(z) + address);
        // Four 16-bit values are only two words.
        let four_values = unpack(vec4(words.xy, words[select(0u, 2u, IS_F32)], words[select(0u, 3u, IS_F32)]))[0];
        @unroll for (var j = 0u; j < 4u; j++) { fetched[i + j] = Entry(four_indices[j], four_values[j]); }
    }
    #else
    @unroll for (var i = 0u; i < STEP_ENTRIES; i++) {
        let place = min(first + i, last);
        fetched[i] = Entry(load_indices(place), values_element(values_row(z), load_entries(place)));
    }
    #endif
    return fetched;
}

fn store_chunk(z: u32, line: u32, chunk: u32, own: Values, stores: bool) {
    var sums = Values(sum_over_splits(own[0]), vec4(0.0));
    if !IS_F32 { sums[1] = sum_over_splits(own[1]); }
    let col = chunk * PER_CHUNK;
    if !stores || col >= params.k { return; }
    if IS_RAGGED { sums = keep_first(sums, params.k - col); }
    #if HAS_PARTIALS
    if line >= params.lines {
        let slot = partials_row(z * params.slots + line - params.lines);
        write_partials(slot + col / 4u, 0u, min(params.k - col, PER_CHUNK), sums);
        return;
    }
    #endif
    store_c(c_row(z * params.lines + line) + chunk, pack(sums));
}

fn compute(team: u32, lane: u32) {
    let clamped = min(team, params.teams - 1u);
    let tile = clamped / params.segments;
    let z = select(0u, tile / params.tiles, IS_BATCHED);
    let first_chunk = (tile - z * params.tiles) * TILE_LANES * LANE_CHUNKS + lane % TILE_LANES;
    let segment = load_segments(clamped - tile * params.segments);
    let end = segment.x + segment.y;
    var columns: array<u32, LANE_CHUNKS>;
    @unroll for (var j = 0u; j < LANE_CHUNKS; j++) {
        columns[j] = b_row(z * params.n) + min(first_chunk + j * TILE_LANES, (params.k - 1u) / PER_CHUNK);
    }

    const STRIDE = STEP_ENTRIES * SPLITS;
    var sums: array<Values, LANE_CHUNKS>;
    var totals: array<Values, LANE_CHUNKS>;
    let start = select(segment.x, segment.x / 4u * 4u, IS_ALIGNED);
    for (var first = start + lane / TILE_LANES * STEP_ENTRIES; first < end; first += STRIDE) {
        @unroll for (var j = 0u; j < LANE_CHUNKS; j++) {
            var promoted = totals[j];
            if is_promotion_due((end - first) / STRIDE) { sums[j] = promote_values(&promoted, sums[j]); }
            totals[j] = promoted;
        }
        let fetched = fetch_entries(z, first, end - 1u);
        if (IS_ALIGNED || STEP_ENTRIES == 1u) && first >= segment.x && first + STEP_ENTRIES <= end {
            @unroll for (var i = 0u; i < STEP_ENTRIES * LANE_CHUNKS; i++) {
                let entry = fetched[i / LANE_CHUNKS];
                sums[i % LANE_CHUNKS] += entry.value * unpack(load_b(columns[i % LANE_CHUNKS] + entry.index * b_pitch()));
            }
            continue;
        }
        if STEP_ENTRIES == 1u { continue; }
        // All the loads come first, so that they are in flight together.
        var words = array<array<vec4<u32>, LANE_CHUNKS>, STEP_ENTRIES>();
        @unroll for (var i = 0u; i < STEP_ENTRIES; i++) {
            @unroll for (var j = 0u; j < LANE_CHUNKS; j++) {
                if first + i - segment.x < segment.y { words[i][j] = load_b(columns[j] + fetched[i].index * b_pitch()); }
            }
        }
        @unroll for (var i = 0u; i < STEP_ENTRIES; i++) {
            let value = select(0.0, fetched[i].value, first + i - segment.x < segment.y);
            @unroll for (var j = 0u; j < LANE_CHUNKS; j++) { sums[j] += value * unpack(words[i][j]); }
        }
    }
    @unroll for (var j = 0u; j < LANE_CHUNKS; j++) {
        if PROMOTION_TRIPS > 0u { sums[j] += totals[j]; }
        store_chunk(z, segment.z, first_chunk + j * TILE_LANES, sums[j], team < params.teams && lane < TILE_LANES);
    }
}
