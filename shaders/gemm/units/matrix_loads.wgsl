// The shared memory that cooperative matrices are loaded from and stored to. Places and pitches there count chunks.

#if AMENDED
// Operands pose as f32, so sums can leave through shared memory, which saves room for more workgroups.
const SMEM_PER_CHUNK = 1u;
var<workgroup> smem: array<vec4<f32>, max(SMEM_CHUNKS, {{ epilogue.chunks }}u)>;

fn set_smem_chunk(at: u32, chunk: vec4<u32>) { smem[at] = bitcast<vec4<f32>>(chunk); }
fn smem_chunk(at: u32) -> vec4<u32> { return bitcast<vec4<u32>>(smem[at]); }
fn set_smem_word(at: u32, word: u32, value: u32) { smem[at][word] = bitcast<f32>(value); }
fn store_acc(sums: AccFragment, at: u32, pitch: u32) { coopStoreT(sums, &smem[at], pitch); }
fn smem_floats(at: u32) -> vec4<f32> { return smem[at]; }
#elif not LOADS_SCALARS
// naga takes a fragment's scalar from the pointer, so operands and sums each need an array of their own.
const SMEM_PER_CHUNK = 2u;
var<workgroup> smem: array<vec4<f16>, SMEM_CHUNKS * SMEM_PER_CHUNK>;
var<workgroup> epilogue: array<vec4<f32>, {{ epilogue.chunks }}u>;

fn set_smem_chunk(at: u32, chunk: vec4<u32>) {
    smem[2u * at] = bitcast<vec4<f16>>(chunk.xy);
    smem[2u * at + 1u] = bitcast<vec4<f16>>(chunk.zw);
}

fn smem_chunk(at: u32) -> vec4<u32> { return vec4(bitcast<vec2<u32>>(smem[2u * at]), bitcast<vec2<u32>>(smem[2u * at + 1u])); }
fn store_acc(sums: AccFragment, at: u32, pitch: u32) { coopStoreT(sums, &epilogue[at], pitch); }
fn smem_floats(at: u32) -> vec4<f32> { return epilogue[at]; }
#else
// The same two arrays, of scalars: on Metal, a pointer to a vector does not compile.
const SMEM_PER_CHUNK = 8u;
var<workgroup> smem: array<f16, SMEM_CHUNKS * SMEM_PER_CHUNK>;
var<workgroup> epilogue: array<f32, {{ 4 * epilogue.chunks }}u>;

fn set_smem_chunk(at: u32, chunk: vec4<u32>) {
    let halves = array(bitcast<vec4<f16>>(chunk.xy), bitcast<vec4<f16>>(chunk.zw));
    #for i in range(8)
    smem[8u * at + {{ i }}u] = halves[{{ i // 4 }}][{{ i % 4 }}];
    #endfor
}

fn staged_pairs(at: u32) -> vec2<u32> { return bitcast<vec2<u32>>(vec4(smem[at], smem[at + 1u], smem[at + 2u], smem[at + 3u])); }
fn smem_chunk(at: u32) -> vec4<u32> { return vec4(staged_pairs(8u * at), staged_pairs(8u * at + 4u)); }

fn store_acc(sums: AccFragment, at: u32, pitch: u32) {
    // naga evaluates the arguments of a store only after it.
    let start = 4u * at;
    let stride = 4u * pitch;
    coopStoreT(sums, &epilogue[start], stride);
}

fn smem_floats(at: u32) -> vec4<f32> { return vec4({% for i in range(4) %}epilogue[4u * at + {{ i }}u], {% endfor %}); }
#endif

fn load_left_fragment(at: u32, pitch: u32) -> LeftFragment {
    return {{ "coopLoad" if operands.left_transposed else "coopLoadT" }}<LeftFragment>(&smem[at * SMEM_PER_CHUNK], pitch * SMEM_PER_CHUNK);
}

fn load_right_fragment(at: u32, pitch: u32) -> RightFragment {
    return {{ "coopLoadT" if operands.right_transposed else "coopLoad" }}<RightFragment>(&smem[at * SMEM_PER_CHUNK], pitch * SMEM_PER_CHUNK);
}
#if operands.right_both_ways

fn load_transposed_right_fragment(at: u32, pitch: u32) -> RightFragment {
    return coopLoadT<RightFragment>(&smem[at * SMEM_PER_CHUNK], pitch * SMEM_PER_CHUNK);
}
#endif
