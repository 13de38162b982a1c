var<workgroup> smem: array<vec4<u32>, max(SMEM_CHUNKS, ACC_CHUNKS)>;

fn set_smem_chunk(at: u32, chunk: vec4<u32>) { smem[at] = chunk; }
fn smem_chunk(at: u32) -> vec4<u32> { return smem[at]; }
fn smem_word(at: u32, word: u32) -> u32 { return smem[at][word]; }
fn set_smem_word(at: u32, word: u32, value: u32) { smem[at][word] = value; }
fn smem_floats(at: u32) -> vec4<f32> { return bitcast<vec4<f32>>(smem[at]); }

fn store_acc(acc: AccFragment, at: u32, pitch: u32) {
    for (var element = 0u; element < 8u; element++) {
        let col = emulated_col(element % 4u);
        set_smem_word(at + emulated_row(element / 4u) * pitch + col / 4u, col % 4u, bitcast<u32>(acc[element / 4u][element % 4u]));
    }
}

fn load_line(at: u32, pitch: u32, line: u32, is_mn_major: bool) -> Line {
    if !is_mn_major { return Line(unpack(smem[at + line * pitch]), unpack(smem[at + line * pitch + 1u])); }
    var halves: array<Values, 2>;
    for (var k = 0u; k < MMA_SIZE; k++) {
        halves[k / 8u][k / 4u % 2u][k % 4u] = unpack_pair(smem[at + k * pitch + line / 8u][line / 2u % 4u])[line % 2u];
    }
    return Line(halves[0], halves[1]);
}

fn load_left_fragment(at: u32, pitch: u32, is_mn_major: bool) -> LeftFragment {
    return LeftFragment(array(load_line(at, pitch, emulated_row(0u), is_mn_major), load_line(at, pitch, emulated_row(1u), is_mn_major)));
}

fn load_right_fragment(at: u32, pitch: u32, is_mn_major: bool) -> RightFragment {
    var fragment: RightFragment;
    for (var which = 0u; which < 4u; which++) { fragment.lines[which] = load_line(at, pitch, emulated_col(which), is_mn_major); }
    return fragment;
}
