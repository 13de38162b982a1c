// Matrix units with the quad layout, in plain WGSL, so that the tests run a large GPU's kernels on any device.
// It stands for matrix.wgsl, elements.wgsl and lanes.wgsl. Every 32 threads are a subgroup.

const SIDE = 16u;

// All 16 of k, for each row and each column in which the thread has sums.
struct Line { low: Values, high: Values }
struct LeftFragment { lines: array<Line, 2> }
struct RightFragment { lines: array<Line, 4> }
alias SumFragment = Values;

var<workgroup> stage: array<vec4<u32>, max(STAGE_CHUNKS, {{ handover.chunks }}u)>;
var<private> own: Thread;

fn emulated_thread(index: u32) -> Thread {
    own = Thread(index, index / 32u, index % 32u);
    return own;
}

fn own_row(which: u32) -> u32 { return own.lane / 4u + 8u * which; }
fn own_col(which: u32) -> u32 { return own.lane % 4u * 2u + which % 2u + which / 2u * 8u; }

fn stage_chunk(at: u32, chunk: vec4<u32>) { stage[at] = chunk; }
fn staged_chunk(at: u32) -> vec4<u32> { return stage[at]; }
fn stage_word(at: u32, word: u32, value: u32) { stage[at][word] = value; }
fn take_sums(at: u32) -> vec4<f32> { return bitcast<vec4<f32>>(stage[at]); }

fn put_sums(sums: SumFragment, at: u32, pitch: u32) {
    for (var element = 0u; element < 8u; element++) {
        let col = own_col(element % 4u);
        stage_word(at + own_row(element / 4u) * pitch + col / 4u, col % 4u, bitcast<u32>(sums[element / 4u][element % 4u]));
    }
}

fn load_line(at: u32, pitch: u32, line: u32, is_transposed: bool) -> Line {
    if !is_transposed { return Line(unpack(stage[at + line * pitch]), unpack(stage[at + line * pitch + 1u])); }
    var halves: array<Values, 2>;
    for (var k = 0u; k < SIDE; k++) {
        halves[k / 8u][k / 4u % 2u][k % 4u] = unpack_pair(stage[at + k * pitch + line / 8u][line / 2u % 4u])[line % 2u];
    }
    return Line(halves[0], halves[1]);
}

fn load_left_fragment(at: u32, pitch: u32) -> LeftFragment {
    const IS_TRANSPOSED = {{ operands.left_transposed | lower }};
    return LeftFragment(array(load_line(at, pitch, own_row(0u), IS_TRANSPOSED), load_line(at, pitch, own_row(1u), IS_TRANSPOSED)));
}

fn load_right_fragment(at: u32, pitch: u32) -> RightFragment {
    var fragment: RightFragment;
    for (var which = 0u; which < 4u; which++) {
        fragment.lines[which] = load_line(at, pitch, own_col(which), {{ operands.right_transposed | lower }});
    }
    return fragment;
}

fn multiply_add(left: LeftFragment, right: RightFragment, sums: SumFragment) -> SumFragment {
    var result = sums;
    for (var element = 0u; element < 8u; element++) {
        let row = left.lines[element / 4u];
        let col = right.lines[element % 4u];
        result[element / 4u][element % 4u] += dot_values(row.low, col.low) + dot_values(row.high, col.high);
    }
    return result;
}
#if tiling.staging == "direct"

var<workgroup> offered: array<vec4<u32>, THREADS>;

fn offer(words: vec4<u32>) {
    workgroupBarrier();
    offered[own.index] = words;
    workgroupBarrier();
}

fn right_fragment(words: vec4<u32>) -> RightFragment {
    offer(words);
    var fragment: RightFragment;
    for (var which = 0u; which < 4u; which++) {
        let quad = own.subgroup * 32u + own_col(which) % 8u * 4u;
        let word = own_col(which) / 8u * 2u;
        fragment.lines[which] = Line(unpack(offered_by_quad(quad, word)), unpack(offered_by_quad(quad, word + 1u)));
    }
    return fragment;
}

#if is_packed and dtype == "bf16"
fn truncated_fragment(floats: Values) -> RightFragment { return right_fragment(pack_weights(floats)); }

#endif
fn offered_by_quad(first: u32, word: u32) -> vec4<u32> {
    return vec4(offered[first][word], offered[first + 1u][word], offered[first + 2u][word], offered[first + 3u][word]);
}

fn pinned(value: u32, thread: Thread) -> u32 { return value; }
fn sum_elements(sums: SumFragment) -> Values { return sums; }

fn from_next_lane(values: vec4<f32>) -> vec4<f32> {
    offer(bitcast<vec4<u32>>(values));
    return bitcast<vec4<f32>>(offered[own.index ^ 1u]);
}
#endif
