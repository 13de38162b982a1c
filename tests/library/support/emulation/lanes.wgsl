// Threads show each other their words in shared memory.
var<workgroup> offered: array<vec4<u32>, REAL_THREADS>;

fn offer_words(words: vec4<u32>) {
    workgroupBarrier();
    offered[thread.index] = words;
    workgroupBarrier();
}

fn offered_by_quad(first: u32, word: u32) -> vec4<u32> {
    return vec4(offered[first][word], offered[first + 1u][word], offered[first + 2u][word], offered[first + 3u][word]);
}

fn offered_line(quad: u32, word: u32) -> Line { return Line(unpack(offered_by_quad(quad, word)), unpack(offered_by_quad(quad, word + 1u))); }

fn make_left(words: vec4<u32>) -> LeftFragment {
    offer_words(words);
    let quad = thread.index / 4u * 4u;
    return LeftFragment(array(offered_line(quad, 0u), offered_line(quad, 2u)));
}

fn make_right(words: vec4<u32>) -> RightFragment {
    offer_words(words);
    var fragment: RightFragment;
    for (var which = 0u; which < 4u; which++) {
        let quad = thread.subgroup * 32u + emulated_col(which) % 8u * 4u;
        fragment.lines[which] = offered_line(quad, emulated_col(which) / 8u * 2u);
    }
    return fragment;
}

fn by_line(words: vec4<u32>) -> vec4<u32> {
    return vec4((words.xz & vec2(0xffffu)) | (words.yw << vec2(16u)), (words.xz >> vec2(16u)) | (words.yw & vec2(0xffff0000u)));
}

fn upper_halves(floats: Values) -> vec4<u32> {
    let evens = bitcast<vec4<u32>>(vec4(floats[0].xz, floats[1].xz));
    let odds = bitcast<vec4<u32>>(vec4(floats[0].yw, floats[1].yw));
    return (evens >> vec4(16u)) | (odds & vec4(0xffff0000u));
}

fn make_left_transposed(words: vec4<u32>) -> LeftFragment { return make_left(by_line(words)); }
fn make_right_transposed(words: vec4<u32>) -> RightFragment { return make_right(by_line(words)); }
fn truncate_to_left(floats: Values) -> LeftFragment { return make_left(upper_halves(floats)); }
fn truncate_to_right(floats: Values) -> RightFragment { return make_right(upper_halves(floats)); }
fn make_acc(elements: Values) -> AccFragment { return elements; }
fn acc_elements(acc: AccFragment) -> Values { return acc; }
fn pinned(value: u32) -> u32 { return value; }

fn shuffle(words: vec4<u32>, lane: u32) -> vec4<u32> {
    offer_words(words);
    return offered[thread.subgroup * 32u + lane];
}

fn shuffle_xor(values: vec4<f32>, mask: u32) -> vec4<f32> { return bitcast<vec4<f32>>(shuffle(bitcast<vec4<u32>>(values), thread.lane ^ mask)); }

// What follows a vote may hold a barrier, so the whole workgroup takes part.
fn any_lane(flag: bool) -> bool {
    workgroupBarrier();
    if thread.index == 0u { offered[0].x = 0u; }
    workgroupBarrier();
    if flag { offered[0].x = 1u; }
    return workgroupUniformLoad(&offered[0]).x != 0u;
}

fn goes_on(has_step: bool) -> bool {
    is_idle = !has_step;
    return any_lane(has_step);
}
