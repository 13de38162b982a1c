// The workgroup memory that cooperative matrices are loaded from and stored to. Places and pitches there count chunks.

#if amended
// Operands pose as f32, so sums can leave through the stage, which saves room for more workgroups.
const PER_STAGED = 1u;
var<workgroup> stage: array<vec4<f32>, max(STAGE_CHUNKS, {{ handover.chunks }}u)>;

fn stage_chunk(at: u32, chunk: vec4<u32>) { stage[at] = bitcast<vec4<f32>>(chunk); }
fn staged_chunk(at: u32) -> vec4<u32> { return bitcast<vec4<u32>>(stage[at]); }
fn stage_word(at: u32, word: u32, value: u32) { stage[at][word] = bitcast<f32>(value); }
fn put_sums(sums: SumFragment, at: u32, pitch: u32) { coopStoreT(sums, &stage[at], pitch); }
fn take_sums(at: u32) -> vec4<f32> { return stage[at]; }
#elif not loads_scalars
// naga takes a fragment's scalar from the pointer, so operands and sums each need an array of their own.
const PER_STAGED = 2u;
var<workgroup> stage: array<vec4<f16>, STAGE_CHUNKS * PER_STAGED>;
var<workgroup> handover: array<vec4<f32>, {{ handover.chunks }}u>;

fn stage_chunk(at: u32, chunk: vec4<u32>) {
    stage[2u * at] = bitcast<vec4<f16>>(chunk.xy);
    stage[2u * at + 1u] = bitcast<vec4<f16>>(chunk.zw);
}

fn staged_chunk(at: u32) -> vec4<u32> { return vec4(bitcast<vec2<u32>>(stage[2u * at]), bitcast<vec2<u32>>(stage[2u * at + 1u])); }
fn put_sums(sums: SumFragment, at: u32, pitch: u32) { coopStoreT(sums, &handover[at], pitch); }
fn take_sums(at: u32) -> vec4<f32> { return handover[at]; }
#else
// The same two arrays, of scalars: on Metal, a pointer to a vector does not compile.
const PER_STAGED = 8u;
var<workgroup> stage: array<f16, STAGE_CHUNKS * PER_STAGED>;
var<workgroup> handover: array<f32, {{ 4 * handover.chunks }}u>;

fn stage_chunk(at: u32, chunk: vec4<u32>) {
    let halves = array(bitcast<vec4<f16>>(chunk.xy), bitcast<vec4<f16>>(chunk.zw));
    #for i in range(8)
    stage[8u * at + {{ i }}u] = halves[{{ i // 4 }}][{{ i % 4 }}];
    #endfor
}

fn staged_pairs(at: u32) -> vec2<u32> { return bitcast<vec2<u32>>(vec4(stage[at], stage[at + 1u], stage[at + 2u], stage[at + 3u])); }
fn staged_chunk(at: u32) -> vec4<u32> { return vec4(staged_pairs(8u * at), staged_pairs(8u * at + 4u)); }

fn put_sums(sums: SumFragment, at: u32, pitch: u32) {
    // naga evaluates the arguments of a store only after it.
    let start = 4u * at;
    let stride = 4u * pitch;
    coopStoreT(sums, &handover[start], stride);
}

fn take_sums(at: u32) -> vec4<f32> { return vec4({% for i in range(4) %}handover[4u * at + {{ i }}u], {% endfor %}); }
#endif

fn load_left_fragment(at: u32, pitch: u32) -> LeftFragment {
    return {{ "coopLoad" if operands.left_transposed else "coopLoadT" }}<LeftFragment>(&stage[at * PER_STAGED], pitch * PER_STAGED);
}

fn load_right_fragment(at: u32, pitch: u32) -> RightFragment {
    return {{ "coopLoadT" if operands.right_transposed else "coopLoad" }}<RightFragment>(&stage[at * PER_STAGED], pitch * PER_STAGED);
}
#if operands.right_both_ways

fn load_transposed_right_fragment(at: u32, pitch: u32) -> RightFragment {
    return coopLoadT<RightFragment>(&stage[at * PER_STAGED], pitch * PER_STAGED);
}
#endif
