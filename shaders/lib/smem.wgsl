// The shared memory of a kernel on matrix units: SMEM_CHUNKS chunks of operands, and ACC_CHUNKS of accumulators.
// Addresses and pitches count chunks.
#if AMENDED

// Operands pose as f32, so accumulators can take their place, which leaves room for more workgroups.
const SMEM_PER_CHUNK = 1u;
var<workgroup> smem: array<vec4<f32>, max(SMEM_CHUNKS, ACC_CHUNKS)>;

fn smem_chunk(at: u32) -> vec4<u32> { return bitcast<vec4<u32>>(smem[at]); }
fn set_smem_chunk(at: u32, chunk: vec4<u32>) { smem[at] = bitcast<vec4<f32>>(chunk); }
fn smem_word(at: u32, word: u32) -> u32 { return bitcast<u32>(smem[at][word]); }
fn set_smem_word(at: u32, word: u32, value: u32) { smem[at][word] = bitcast<f32>(value); }
#elif not LOADS_SCALARS

// naga takes a fragment's scalar from the pointer, so operands and accumulators each need an array of their own.
const SMEM_PER_CHUNK = 2u;
var<workgroup> smem: array<vec4<f16>, SMEM_CHUNKS * SMEM_PER_CHUNK>;
var<workgroup> acc_smem: array<vec4<f32>, ACC_CHUNKS>;

fn smem_chunk(at: u32) -> vec4<u32> { return vec4(bitcast<vec2<u32>>(smem[2u * at]), bitcast<vec2<u32>>(smem[2u * at + 1u])); }

fn set_smem_chunk(at: u32, chunk: vec4<u32>) {
    smem[2u * at] = bitcast<vec4<f16>>(chunk.xy);
    smem[2u * at + 1u] = bitcast<vec4<f16>>(chunk.zw);
}
#else

// The same two arrays, of scalars: on Metal, a pointer to a vector does not compile.
const SMEM_PER_CHUNK = 8u;
var<workgroup> smem: array<f16, SMEM_CHUNKS * SMEM_PER_CHUNK>;
var<workgroup> acc_smem: array<f32, 4u * ACC_CHUNKS>;

fn smem_words(at: u32) -> vec2<u32> { return bitcast<vec2<u32>>(vec4(smem[at], smem[at + 1u], smem[at + 2u], smem[at + 3u])); }
fn smem_chunk(at: u32) -> vec4<u32> { return vec4(smem_words(8u * at), smem_words(8u * at + 4u)); }

fn set_smem_chunk(at: u32, chunk: vec4<u32>) {
    let halves = array(bitcast<vec4<f16>>(chunk.xy), bitcast<vec4<f16>>(chunk.zw));
    @unroll for (var i = 0u; i < 8u; i++) { smem[8u * at + i] = halves[i / 4u][i % 4u]; }
}
#endif

#set floats = "smem" if AMENDED else "acc_smem"
#if LOADS_SCALARS
const ACC_PER_CHUNK = 4u;
fn smem_floats(at: u32) -> vec4<f32> { return vec4(acc_smem[4u * at], acc_smem[4u * at + 1u], acc_smem[4u * at + 2u], acc_smem[4u * at + 3u]); }
fn set_smem_floats(at: u32, four: vec4<f32>) { @unroll for (var i = 0u; i < 4u; i++) { acc_smem[4u * at + i] = four[i]; } }
#else
const ACC_PER_CHUNK = 1u;
fn smem_floats(at: u32) -> vec4<f32> { return {{ floats }}[at]; }
fn set_smem_floats(at: u32, four: vec4<f32>) { {{ floats }}[at] = four; }
#endif

fn load_acc(at: u32, pitch: u32) -> AccFragment { return coopLoadT<AccFragment>(&{{ floats }}[at * ACC_PER_CHUNK], pitch * ACC_PER_CHUNK); }

fn store_acc(acc: AccFragment, at: u32, pitch: u32) {
    // naga evaluates the arguments of a store only after it.
    let start = at * ACC_PER_CHUNK;
    let stride = pitch * ACC_PER_CHUNK;
    coopStoreT(acc, &{{ floats }}[start], stride);
}

// The rows of shared memory run along k, unless the operand is MN-major.
fn load_left_fragment(at: u32, pitch: u32, is_mn_major: bool) -> LeftFragment {
    if is_mn_major { return coopLoad<LeftFragment>(&smem[at * SMEM_PER_CHUNK], pitch * SMEM_PER_CHUNK); }
    return coopLoadT<LeftFragment>(&smem[at * SMEM_PER_CHUNK], pitch * SMEM_PER_CHUNK);
}

fn load_right_fragment(at: u32, pitch: u32, is_mn_major: bool) -> RightFragment {
    if is_mn_major { return coopLoadT<RightFragment>(&smem[at * SMEM_PER_CHUNK], pitch * SMEM_PER_CHUNK); }
    return coopLoad<RightFragment>(&smem[at * SMEM_PER_CHUNK], pitch * SMEM_PER_CHUNK);
}
