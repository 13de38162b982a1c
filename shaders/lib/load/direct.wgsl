// The loader's direct path: a thread's loads become its own elements of the fragments, without shared memory.
//
// On matrix units (lanes.wgsl) each quad of lanes holds an eighth of the operand's mn, and each lane of a quad a quarter
// of k. Lanes load whole vectors, which permutes k. That does no harm if both operands are permuted alike.

struct DirectOperand {
    // A subgroup's share of the tile in one step, or in the FMA loop a thread's.
    mn: u32,
    k: u32,
    is_mn_major: bool,
    order: u32,
    // The k of one slice, for which a thread has one load at each mn. In an MN-major operand, it is MMA_SIZE.
    slice_k: u32,
    // The neighbouring k that one lane takes.
    lane_k: u32,
}

// The `order` says which mn a quad loads. Of 32, quad 0 loads 0, 8, 16 and 24, which is the fragments' own order.
const IN_TURN = 0u;
// Quad 0 loads 0, 1, 2 and 3.
const BY_QUAD = 1u;
// Quad 0 loads the columns 0, 2, 4 and 6, and quad 1 the odd ones. Lane t of each quad then sums the columns 8t to 8t + 7.
const BY_LANE = 2u;
// As BY_QUAD. In an MN-major operand neighbouring quads want neighbouring vectors, but the cache serves eight
// neighbouring lanes at a time. So those eight load one vector for each quad, and then pass the words on.
const SHUFFLED = 3u;
// Of an MN-major operand, each quad loads two whole rows of 32, and the lanes then trade words until they hold those of BY_QUAD.
const BY_ROW = 4u;

fn direct_load_chunks(operand: DirectOperand) -> u32 { return operand.slice_k / 32u; }
fn direct_has_load(operand: DirectOperand, i: u32) -> bool { return true; }
#if USES_MATRICES

#include "lib/lanes.wgsl"

const_assert MMA_SIZE == 16u && PER_CHUNK == 8u;

// A quad's `i`th mn.
fn quad_mn(operand: DirectOperand, quad: u32, i: u32) -> u32 {
    if operand.order == IN_TURN { return 8u * i + quad; }
    if operand.order == BY_LANE { return quad / 2u * (operand.mn / 4u) + quad % 2u + 2u * i; }
    return quad * (operand.mn / 8u) + i;
}

// How far a lane's `own`th k lies after its first.
fn own_k(lane_k: u32, own: u32) -> u32 { return own / lane_k * 4u * lane_k + own % lane_k; }
fn direct_slice_start(operand: DirectOperand, slice: u32) -> u32 { return own_k(operand.lane_k, slice * operand.slice_k / 4u); }

fn direct_place(operand: DirectOperand, i: u32) -> Place {
    if operand.order == BY_ROW { return Place(thread.lane % 4u * 8u, thread.lane / 4u * 2u + i); }
    let lane = select(thread.lane, thread.lane % 8u * 4u + thread.lane / 8u % 4u, operand.order == SHUFFLED);
    let k = lane % 4u * operand.lane_k + own_k(operand.lane_k, select(0u, i, operand.is_mn_major));
    return Place(quad_mn(operand, lane / 4u % 8u, select(i, 0u, operand.is_mn_major)), k);
}

fn unshuffle(words: vec4<u32>) -> vec4<u32> { return shuffle(words, thread.lane % 4u * 8u + thread.lane / 4u % 8u); }

// A lane gets four columns of four rows from two other lanes. Each lane sends one half of its chunks in either shuffle.
fn fragments_by_row(rows: array<vec4<u32>, 2>) -> array<RightFragment, 2> {
    let halves = array(vec4(rows[0].xy, rows[1].xy), vec4(rows[0].zw, rows[1].zw));
    let is_odd_quad = thread.lane / 4u % 2u == 1u;
    let source = thread.lane % 8u * 4u + thread.lane / 8u;
    let one = shuffle(select(halves[0], halves[1], thread.lane >= 16u), source);
    let other = shuffle(select(halves[1], halves[0], thread.lane >= 16u), source ^ 16u);
    let early = select(one, other, is_odd_quad);
    let late = select(other, one, is_odd_quad);
    return array(make_right_transposed(vec4(early.xz, late.xz)), make_right_transposed(vec4(early.yw, late.yw)));
}

// A chunk along k serves two fragments.
fn fragment_words(upper: vec4<u32>, lower: vec4<u32>, k: u32) -> vec4<u32> {
    return select(vec4(upper.xy, lower.xy), vec4(upper.zw, lower.zw), k / MMA_SIZE % 2u == 1u);
}
#for role in ["left", "right"]

fn direct_{{ role }}(operand: DirectOperand, loads: array<vec4<u32>, 4>, index: u32, k: u32) -> {{ role | title }}Fragment {
    if operand.is_mn_major { return make_{{ role }}_transposed(vec4(loads[0][index % 4u], loads[1][index % 4u], loads[2][index % 4u], loads[3][index % 4u])); }
    return make_{{ role }}(fragment_words(loads[0], loads[1], k));
}
#endfor
#else

// In the FMA loop a thread loads whole fragments of f32.
const_assert IS_F32;

fn direct_slice_start(operand: DirectOperand, slice: u32) -> u32 { return 4u * slice; }

fn direct_place(operand: DirectOperand, i: u32) -> Place {
    if operand.is_mn_major { return Place(i / 4u * 4u, i % 4u); }
    return Place(i, 0u);
}

fn as_fragment(loads: array<vec4<u32>, 4>, transposes: bool) -> mat4x4<f32> {
    let vectors = mat4x4(unpack(loads[0])[0], unpack(loads[1])[0], unpack(loads[2])[0], unpack(loads[3])[0]);
    if transposes { return transpose(vectors); }
    return vectors;
}

fn direct_left(operand: DirectOperand, loads: array<vec4<u32>, 4>, index: u32, k: u32) -> LeftFragment { return as_fragment(loads, operand.is_mn_major); }
fn direct_right(operand: DirectOperand, loads: array<vec4<u32>, 4>, index: u32, k: u32) -> RightFragment { return as_fragment(loads, !operand.is_mn_major); }
#endif
