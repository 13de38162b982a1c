// What the CSR softmax kernels share. A team owns one segment of a row, and each lane holds LANE_WORDS 32-bit words of it.
//
// Most segments are whole rows. A longer row takes three passes: the first STORES_STATISTICS of each of its segments,
// softmax_reduce.wgsl combines those, and the last LOADS_STATISTICS of the row and stores the results.
const_assert !(STORES_STATISTICS && LOADS_STATISTICS);

struct Params { teams: u32, first_segment: u32, segments: u32 }
@group(0) @binding(0) var<uniform> params: Params;
// (start, count), and in a long row the place of the row's statistics.
{{ input("segments", "vec4<u32>" if STORES_STATISTICS or LOADS_STATISTICS else "vec2<u32>") }}

// `word` is the lane's first. In f32 a word has one entry, and the second of each pair below folds away.
struct Segment { z: u32, number: u32, start: u32, count: u32, word: u32, last_word: u32 }
alias Entries = array<vec2<f32>, LANE_WORDS>;

fn find_segment(team: u32, lane: u32) -> Segment {
    const PER_WORD = PER_CHUNK / 4u;
    let clamped = min(team, params.teams - 1u);
    let z = select(0u, clamped / params.segments, IS_BATCHED);
    let number = clamped - z * params.segments;
    let span = load_segments(params.first_segment + number);
    return Segment(z, number, span.x, span.y, span.x / PER_WORD + lane, (span.x + span.y - 1u) / PER_WORD);
}

// Which entries of the lane's `i`th word belong to the segment.
fn are_own(segment: Segment, i: u32) -> vec2<bool> {
    let word = segment.word + i * TEAM_SIZE;
    return select(word * 2u + vec2(0u, 1u) - segment.start < vec2(segment.count), vec2(word <= segment.last_word), IS_F32);
}

fn clamped_word(segment: Segment, i: u32) -> u32 { return min(segment.word + i * TEAM_SIZE, segment.last_word); }
fn unpack_word(word: u32) -> vec2<f32> { return unpack(vec4(word))[0].xy; }
fn sum_of_word(pair: vec2<f32>) -> f32 { return select(pair.x + pair.y, pair.x, IS_F32); }

#if LOADS_STATISTICS
{{ input("statistics", "vec2<f32>") }}
fn known_statistics(segment: Segment) -> vec2<f32> {
    return load_statistics(statistics_row(segment.z) + load_segments(params.first_segment + segment.number).z);
}
#else
fn known_statistics(segment: Segment) -> vec2<f32> { return vec2(0.0); }
#endif

#if STORES_STATISTICS
{{ output("statistics", "vec2<f32>") }}
fn store_segment(segment: Segment, lane: u32, found: vec2<f32>, results: Entries) {
    if lane == 0u { store_statistics(statistics_row(segment.z) + segment.number, found); }
}
#else
// In 16 bits, two rows can meet within a word. Each then replaces its own half.
{{ output(RESULT, "u32" if IS_F32 else "atomic<u32>") }}
fn store_segment(segment: Segment, lane: u32, found: vec2<f32>, results: Entries) {
    var words: array<u32, LANE_WORDS>;
    var last_half = vec2(0u);
    @unroll for (var i = 0u; i < LANE_WORDS; i++) {
        let own = are_own(segment, i);
        words[i] = pack(Values(results[i].xyxy, vec4(0.0))).x;
        if all(own) { store_{{ RESULT }}({{ RESULT }}_row(segment.z) + (segment.word + i * TEAM_SIZE), words[i]); }
        if !IS_F32 && own.x && !own.y { last_half = vec2(0xffffu, words[i]); }
    }
    #if not IS_F32
    let first = are_own(segment, 0u);
    if first.y && !first.x { store_bits_{{ RESULT }}({{ RESULT }}_row(segment.z) + segment.word, 0xffff0000u, words[0]); }
    if last_half.x != 0u { store_bits_{{ RESULT }}({{ RESULT }}_row(segment.z) + segment.last_word, last_half.x, last_half.y); }
    #endif
}
#endif
