// The emulation's element access: threads show each other their words in shared memory.

var<workgroup> offered: array<vec4<u32>, THREADS>;

fn offer(words: vec4<u32>) {
    workgroupBarrier();
    offered[own.index] = words;
    workgroupBarrier();
}

fn left_fragment(words: vec4<u32>) -> LeftFragment {
    offer(words);
    let quad = own.index / 4u * 4u;
    return LeftFragment(array(offered_line(quad, 0u), offered_line(quad, 2u)));
}

fn right_fragment(words: vec4<u32>) -> RightFragment {
    offer(words);
    var fragment: RightFragment;
    for (var which = 0u; which < 4u; which++) {
        let quad = own.subgroup * 32u + own_col(which) % 8u * 4u;
        fragment.lines[which] = offered_line(quad, own_col(which) / 8u * 2u);
    }
    return fragment;
}

fn by_line(words: vec4<u32>) -> vec4<u32> {
    return vec4((words.xz & vec2(0xffffu)) | (words.yw << vec2(16u)), (words.xz >> vec2(16u)) | (words.yw & vec2(0xffff0000u)));
}

fn transposed_left_fragment(words: vec4<u32>) -> LeftFragment { return left_fragment(by_line(words)); }
fn transposed_right_fragment(words: vec4<u32>) -> RightFragment { return right_fragment(by_line(words)); }

fn truncated_left_fragment(floats: Values) -> LeftFragment {
    let evens = bitcast<vec4<u32>>(vec4(floats[0].xz, floats[1].xz));
    let odds = bitcast<vec4<u32>>(vec4(floats[0].yw, floats[1].yw));
    return left_fragment((evens >> vec4(16u)) | (odds & vec4(0xffff0000u)));
}

#if is_packed and IS_BF16
fn truncated_fragment(floats: Values) -> RightFragment { return right_fragment(pack_weights(floats)); }

#endif
fn offered_line(quad: u32, word: u32) -> Line { return Line(unpack(offered_by_quad(quad, word)), unpack(offered_by_quad(quad, word + 1u))); }

fn offered_by_quad(first: u32, word: u32) -> vec4<u32> {
    return vec4(offered[first][word], offered[first + 1u][word], offered[first + 2u][word], offered[first + 3u][word]);
}

fn pinned(value: u32, thread: Thread) -> u32 { return value; }
fn acc_fragment(elements: Values) -> AccFragment { return elements; }
fn acc_elements(sums: AccFragment) -> Values { return sums; }

fn from_lane(words: vec4<u32>, lane: u32) -> vec4<u32> {
    offer(words);
    return offered[own.subgroup * 32u + lane];
}

fn from_next_lane(values: vec4<f32>) -> vec4<f32> {
    offer(bitcast<vec4<u32>>(values));
    return bitcast<vec4<f32>>(offered[own.index ^ 1u]);
}
