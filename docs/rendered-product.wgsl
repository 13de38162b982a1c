// Comes before every shader.
enable wgpu_cooperative_matrix;
// naga cannot see that a branch on a tile, or on a subgroup's number, is uniform within a subgroup.
diagnostic(off, derivative_uniformity);

// Entry 0 describes the grid, and each later one a tensor.
@group(0) @binding(1) var<uniform> placements: array<vec4<u32>, 4>;

// A workgroup's number in a grid that may be folded. Folding adds a few past group_count().
fn group_index(id: vec3<u32>) -> u32 { return id.y * placements[0].x + id.x; }
fn group_count() -> u32 { return placements[0].y; }
// Zero, which no compiler can know.
fn hidden_zero() -> u32 { return placements[0].z; }

fn div_ceil(value: u32, divisor: u32) -> u32 { return (value + divisor - 1u) / divisor; }

// The element type. Memory moves in chunks of 16 bytes, and arithmetic is f32.

const PER_CHUNK = 8u;

// Eight neighbours in a row, four to a column of the matrix.
alias Values = mat2x4<f32>;

fn dot_values(left: Values, right: Values) -> f32 { return dot(left[0], right[0]) + dot(left[1], right[1]); }

// By the bits, since some drivers compile as if there were no NaN.
fn is_nan(value: f32) -> bool { return (bitcast<u32>(value) & 0x7fffffffu) > 0x7f800000u; }

// Replaces all but the first `count` values with zero.
fn keep_first(values: Values, count: u32) -> Values {
    let place = vec4(0u, 1u, 2u, 3u);
    return Values(
        select(vec4(0.0), values[0], place < vec4(count)),
        select(vec4(0.0), values[1], place + 4u < vec4(count)),
    );
}

fn unpack_pair(word: u32) -> vec2<f32> { return bitcast<vec2<f32>>(vec2(word << 16u, word & 0xffff0000u)); }

// The upper halves are the values, rounded to nearest even. A NaN needs `as_is`, or it may carry into its sign.
fn round_bits(pair: vec2<f32>, as_is: vec2<bool>) -> vec2<u32> {
    let bits = bitcast<vec2<u32>>(pair);
    let ties_down = (bits & vec2(0x1ffffu)) == vec2(0x8000u);
    return select(bits + 0x8000u, bits, ties_down | as_is);
}

// Arithmetic gives only quiet NaNs, which show in their upper half.
fn pack_pair(pair: vec2<f32>) -> u32 {
    let rounded = round_bits(pair, bitcast<vec2<u32>>(pair) * 2u > vec2(0xff000000u));
    return (rounded.x >> 16u) | (rounded.y & 0xffff0000u);
}

// round_to_element, in fewer steps, for values that are not NaN.
fn round_numbers(values: vec4<f32>) -> vec4<f32> {
    let rounded = vec4(round_bits(values.xy, vec2(false)), round_bits(values.zw, vec2(false)));
    return bitcast<vec4<f32>>(rounded & vec4(0xffff0000u));
}

fn unpack(chunk: vec4<u32>) -> Values {
    return Values(
        vec4(unpack_pair(chunk.x), unpack_pair(chunk.y)),
        vec4(unpack_pair(chunk.z), unpack_pair(chunk.w)),
    );
}

fn pack(values: Values) -> vec4<u32> {
    return vec4(pack_pair(values[0].xy), pack_pair(values[0].zw), pack_pair(values[1].xy), pack_pair(values[1].zw));
}

// The values that the element type would store.
fn round_to_element(values: vec4<f32>) -> vec4<f32> {
    return vec4(unpack_pair(pack_pair(values.xy)), unpack_pair(pack_pair(values.zw)));
}

// Zeroes all but a chunk's first `count` elements.
fn mask_chunk(chunk: vec4<u32>, count: u32) -> vec4<u32> {
    let place = vec4(0u, 2u, 4u, 6u);
    let low = select(vec4(0u), vec4(0xffffu), place < vec4(count));
    return chunk & select(low, vec4(0xffffffffu), place + 1u < vec4(count));
}

// c[z] = op(a[z]) * op(b[z]), where op(a) is [m, k] and op(b) is [k, n]. A workgroup owns one tile of c.

struct Params { m: u32, n: u32, k: u32 }
@group(0) @binding(0) var<uniform> params: Params;
// The tensor `a`. An address counts vec4<u32> from the start of its first piece.
// The default, vec4<u32>, is a chunk of the element type.
@group(0) @binding(2) var<storage, read> a: array<vec4<u32>>;

fn a_pitch() -> u32 { return placements[1].y; }
fn a_row(row: u32) -> u32 { return placements[1].x + row * a_pitch(); }
fn a_rows() -> u32 { return placements[1].w; }
// The addresses in one piece.
fn a_span() -> u32 { return placements[1].z; }

fn load_a(address: u32) -> vec4<u32> {
    return a[address];
}

// For a `piece` that is constant where this is called, so that no branch is left.
fn load_a_from(piece: u32, address_in_piece: u32) -> vec4<u32> {
    return a[address_in_piece];
}


// One element of the row at address `row`.
fn a_element(row: u32, col: u32) -> f32 {
    let address = row + col / 8u;
    let pair = unpack_pair(a[address][col / 2u % 4u]);
    return select(pair.x, pair.y, col % 2u == 1u);
}

// Eight elements from `col`, a multiple of 8 below `cols`; those from `cols` on are zero.
fn read_a(row: u32, col: u32, cols: u32) -> Values {
    var values = unpack(load_a(row + col / 8u));
    if cols - col < 8u { values = keep_first(values, cols - col); }
    return values;
}


// The tensor `b`. An address counts vec4<u32> from the start of its first piece.
// The default, vec4<u32>, is a chunk of the element type.
@group(0) @binding(3) var<storage, read> b: array<vec4<u32>>;

fn b_pitch() -> u32 { return placements[2].y; }
fn b_row(row: u32) -> u32 { return placements[2].x + row * b_pitch(); }
fn b_rows() -> u32 { return placements[2].w; }
// The addresses in one piece.
fn b_span() -> u32 { return placements[2].z; }

fn load_b(address: u32) -> vec4<u32> {
    return b[address];
}

// For a `piece` that is constant where this is called, so that no branch is left.
fn load_b_from(piece: u32, address_in_piece: u32) -> vec4<u32> {
    return b[address_in_piece];
}


// One element of the row at address `row`.
fn b_element(row: u32, col: u32) -> f32 {
    let address = row + col / 8u;
    let pair = unpack_pair(b[address][col / 2u % 4u]);
    return select(pair.x, pair.y, col % 2u == 1u);
}

// Eight elements from `col`, a multiple of 8 below `cols`; those from `cols` on are zero.
fn read_b(row: u32, col: u32, cols: u32) -> Values {
    var values = unpack(load_b(row + col / 8u));
    if cols - col < 8u { values = keep_first(values, cols - col); }
    return values;
}


// The tensor `c`. An address counts vec4<u32> from the start of its first piece.
// The default, vec4<u32>, is a chunk of the element type.
@group(0) @binding(4) var<storage, read_write> c: array<vec4<u32>>;

fn c_pitch() -> u32 { return placements[3].y; }
fn c_row(row: u32) -> u32 { return placements[3].x + row * c_pitch(); }
fn c_rows() -> u32 { return placements[3].w; }
// The addresses in one piece.
fn c_span() -> u32 { return placements[3].z; }

fn load_c(address: u32) -> vec4<u32> {
    return c[address];
}

// For a `piece` that is constant where this is called, so that no branch is left.
fn load_c_from(piece: u32, address_in_piece: u32) -> vec4<u32> {
    return c[address_in_piece];
}

fn store_c(address: u32, value: vec4<u32>) {
    c[address] = value;
}

// One element of the row at address `row`.
fn c_element(row: u32, col: u32) -> f32 {
    let address = row + col / 8u;
    let pair = unpack_pair(c[address][col / 2u % 4u]);
    return select(pair.x, pair.y, col % 2u == 1u);
}

// Eight elements from `col`, a multiple of 8 below `cols`; those from `cols` on are zero.
fn read_c(row: u32, col: u32, cols: u32) -> Values {
    var values = unpack(load_c(row + col / 8u));
    if cols - col < 8u { values = keep_first(values, cols - col); }
    return values;
}

// Stores eight elements at `col`, a multiple of 8 below `cols`, and nothing past the row's last chunk.
fn write_c(row: u32, col: u32, cols: u32, values: Values) {
    store_c(row + col / 8u, pack(values));
}


struct Tile { rows: u32, cols: u32, depth: u32, z: u32, row: u32, col: u32 }

fn left_line(tile: Tile, line: u32) -> u32 { return a_row(tile.z * params.m + tile.row + line); }
fn left_depth(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }

fn right_line(tile: Tile, line: u32) -> u32 { return b_row(tile.z * params.n + tile.col + line); }
fn right_depth(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }

fn fetch_left(tile: Tile, address: u32) -> vec4<u32> { return load_a(address); }
fn fetch_right(tile: Tile, address: u32) -> vec4<u32> { return load_b(address); }

fn store_result(tile: Tile, row: u32, col: u32, values: Values) {
    write_c(c_row(tile.z * params.m + tile.row + row), tile.col + col, params.n, values);
}

// The product that every operator shares: result[row, col] = sum over k of left[row, k] * right[k, col], for
// the one tile that a workgroup owns. A line is a row of `left` or a column of `right`.
//
// This file is the kernel's entry point. The kernel supplies:
//
//   fn run(workgroup, thread)                 calls multiply(tile, thread), with a barrier between two calls
//   struct Tile { rows, cols, depth, ... }    1 <= rows <= TILE_ROWS, 1 <= cols <= TILE_COLS, depth >= 0
//   fn left_line(tile, line) -> u32           the chunk that holds element (line, k) is at the address
//   fn left_depth(tile, k) -> u32             left_line(tile, line) + left_depth(tile, k)
//   fn fetch_left(tile, address) -> vec4<u32>
//   the same three for `right`
//   fn store_result(tile, row, col, values)   eight columns from `col`; those past tile.cols hold garbage
//
// Lines and k count from the tile's start and are always within it. A chunk runs along k, or along the
// lines of a transposed operand; in that direction the argument is a multiple of PER_CHUNK.
// src/ops/gemm/operands.rs describes the options, and docs/main-loop.md the parts.

const TILE_ROWS = 64u;
const TILE_COLS = 128u;
const THREADS = 128u;
// The subgroups, or in the FMA loop the threads, down and across the tile.
const DOWN = 1u;
const ACROSS = 4u;
const STAGE_CHUNKS = 1152u;

// `subgroup` and `lane` are zero in the FMA loop.
struct Thread { index: u32, subgroup: u32, lane: u32 }

// Fragments as cooperative matrices.

const SIDE = 16u;

alias SumFragment = coop_mat16x16<f32, C>;
// Operands only pose as f32: src/gpu/spirv gives their fragments the element type.
alias LeftFragment = coop_mat16x16<f32, A>;
alias RightFragment = coop_mat16x16<f32, B>;

fn multiply_add(left: LeftFragment, right: RightFragment, sums: SumFragment) -> SumFragment {
    return coopMultiplyAdd(left, right, sums);
}

// The workgroup memory that cooperative matrices are loaded from and stored to. Places and pitches there count chunks.

// Operands pose as f32, so sums can leave through the stage, which saves room for more workgroups.
const PER_STAGED = 1u;
var<workgroup> stage: array<vec4<f32>, max(STAGE_CHUNKS, 0u)>;

fn stage_chunk(at: u32, chunk: vec4<u32>) { stage[at] = bitcast<vec4<f32>>(chunk); }
fn staged_chunk(at: u32) -> vec4<u32> { return bitcast<vec4<u32>>(stage[at]); }
fn stage_word(at: u32, word: u32, value: u32) { stage[at][word] = bitcast<f32>(value); }
fn put_sums(sums: SumFragment, at: u32, pitch: u32) { coopStoreT(sums, &stage[at], pitch); }
fn take_sums(at: u32) -> vec4<f32> { return stage[at]; }

fn load_left_fragment(at: u32, pitch: u32) -> LeftFragment {
    return coopLoadT<LeftFragment>(&stage[at * PER_STAGED], pitch * PER_STAGED);
}

fn load_right_fragment(at: u32, pitch: u32) -> RightFragment {
    return coopLoad<RightFragment>(&stage[at * PER_STAGED], pitch * PER_STAGED);
}

// A thread's own eight elements of a fragment. WGSL cannot say this, so src/gpu/spirv/elements.rs finds these
// functions by name and writes their bodies.
//
// Which elements a thread holds is the driver's choice, and src/gpu/layout.rs finds it out. Kernels assume the
// quad layout: lane 4 * g + t holds the lines g and g + 8, and of each the places 2t, 2t + 1, 2t + 8 and 2t + 9.
// A line is a row, or a column of a right fragment.

// Each word holds two elements, the earlier in its low half.
fn left_fragment(words: vec4<u32>) -> LeftFragment { return LeftFragment(); }
fn right_fragment(words: vec4<u32>) -> RightFragment { return RightFragment(); }

// Each word holds one place of both lines.
fn transposed_left_fragment(words: vec4<u32>) -> LeftFragment { return LeftFragment(); }
fn transposed_right_fragment(words: vec4<u32>) -> RightFragment { return RightFragment(); }

// In the quad layout, each column of the `Values` is one line. A bf16 is the upper half of a float.
fn truncated_fragment(floats: Values) -> RightFragment { return RightFragment(); }
fn truncated_left_fragment(floats: Values) -> LeftFragment { return LeftFragment(); }
fn sum_fragment(elements: Values) -> SumFragment { return SumFragment(); }
fn sum_elements(sums: SumFragment) -> Values { return Values(); }

// What the direct path and the unstaged loop need of subgroups.

fn from_lane(words: vec4<u32>, lane: u32) -> vec4<u32> { return subgroupShuffle(words, lane); }
fn from_next_lane(values: vec4<f32>) -> vec4<f32> { return subgroupShuffleXor(values, 1u); }

// The same value, which the compiler must now keep in a register: it would compute it anew in every step.
fn pinned(value: u32, thread: Thread) -> u32 { return subgroupShuffle(value, thread.lane); }

// How panels lie in the stage for matrix units: as in memory, with a spare chunk after each run, which keeps
// a fragment's lines in different banks.
//
// The subgroups take the tile's fragments in turn along both sides, so that a short tile occupies them all.

const_assert TILE_COLS % (ACROSS * SIDE) == 0u;

// The workgroup is sized for the largest subgroup. If the driver picks a smaller one, the extra subgroups help
// to stage and to store, but do not multiply.
fn multiplies(thread: Thread) -> bool { return true; }

fn fragment_row(thread: Thread, index: u32) -> u32 { return (index * DOWN + thread.subgroup / ACROSS % DOWN) * SIDE; }
fn fragment_col(thread: Thread, index: u32) -> u32 { return (index * ACROSS + thread.subgroup % ACROSS) * SIDE; }

fn run_pitch(panel: Panel) -> u32 { return panel.chunks + 1u; }
fn line_in_run(panel: Panel, run: u32) -> u32 { return run; }

fn first_run(panel: Panel, thread: Thread) -> u32 {
    if panel.chunks == 4u && THREADS % 32u == 0u {
        // Eight threads store at once. They take runs that are four apart, which do not share a bank.
        return thread.index / 32u * 8u + (thread.index & 4u) + thread.index / 8u % 4u;
    }
    return thread.index / panel.chunks;
}

// The neighbouring chunks that one lane of a direct loader takes.
fn lane_chunks(panel: Panel) -> u32 { return 2u; }

// Gives k the order that it has in the direct loader's fragments. This chunk's counterpart there belongs to
// one lane of a quad, and that lane holds one word of each of four staged chunks.
fn put_chunk(panel: Panel, buffer: u32, run: u32, place: u32, chunk: vec4<u32>) {
    let taken = lane_chunks(panel);
    let lane = place / taken % 4u;
    let at = buffer + panel.start + run * run_pitch(panel) + (place / (4u * taken) * taken + place % taken) * 4u;
    stage_word(at, lane, chunk.x);
    stage_word(at + 1u, lane, chunk.y);
    stage_word(at + 2u, lane, chunk.z);
    stage_word(at + 3u, lane, chunk.w);
}

// From the panel's start.
fn fragment_offset(panel: Panel, line: u32, k: u32) -> u32 {
    if panel.is_transposed { return k * run_pitch(panel) + line / PER_CHUNK; }
    return line * run_pitch(panel) + k / PER_CHUNK;
}

// The subgroup's first fragment is found apart, so that the others lie at constant distances from it.
fn read_left(panel: Panel, thread: Thread, buffer: u32, index: u32, k: u32) -> LeftFragment {
    let first = buffer + panel.start + fragment_offset(panel, fragment_row(thread, 0u), 0u);
    return load_left_fragment(first + fragment_offset(panel, index * DOWN * SIDE, k), run_pitch(panel));
}

fn read_right(panel: Panel, thread: Thread, buffer: u32, index: u32, k: u32) -> RightFragment {
    let first = buffer + panel.start + fragment_offset(panel, fragment_col(thread, 0u), 0u);
    return load_right_fragment(first + fragment_offset(panel, index * ACROSS * SIDE, k), run_pitch(panel));
}

// A step is the share of the sum that is fetched at once. Where a sum has two parts, their steps take turns.

const SUM_PARTS = 1u;

struct Step { start: u32, part: u32 }

fn step_count(tile: Tile, depth: u32) -> u32 { return div_ceil(tile.depth, depth) * SUM_PARTS; }
fn step_at(index: u32, depth: u32) -> Step { return Step(index / SUM_PARTS * depth, index % SUM_PARTS); }

// How many of the places from `k` on come before the sum's start.
fn skipped_from(tile: Tile, k: u32) -> u32 { return 0u; }

// Whether the step reaches outside the sum. Both operands are then masked, since either may hold NaN there.
fn is_ragged(tile: Tile, step: Step, depth: u32) -> bool {
    return tile.depth - step.start < depth || skipped_from(tile, step.start) > 0u;
}

// A panel is one operand's share of a step. In memory it is `runs` runs of `chunks` chunks: a run is a line,
// or in a transposed operand one k of all lines. Panels are constants, so these functions fold away.

struct Panel {
    // Its place in the stage, in chunks.
    start: u32,
    lines: u32,
    depth: u32,
    runs: u32,
    chunks: u32,
    is_left: bool,
    is_transposed: bool,
}

// Where a chunk starts within its panel.
struct Place { line: u32, k: u32 }

// A place past the tile's end is clamped, not branched around.
fn clamp_line(panel: Panel, place: Place, lines: u32) -> u32 {
    let unit = select(1u, PER_CHUNK, panel.is_transposed);
    return min(place.line, (lines - 1u) / unit * unit);
}

fn clamp_k(panel: Panel, place: Place, tile: Tile, step: Step) -> u32 {
    let unit = select(PER_CHUNK, 1u, panel.is_transposed);
    return min(step.start + place.k, (tile.depth - 1u) / unit * unit);
}

// The elements x..y of the chunk at `place` lie within the sum.
fn within_sum(panel: Panel, place: Place, tile: Tile, step: Step) -> vec2<u32> {
    let k = step.start + place.k;
    if panel.is_transposed { return vec2(0u, select(0u, PER_CHUNK, skipped_from(tile, k) == 0u && k < tile.depth)); }
    return vec2(skipped_from(tile, k), tile.depth - min(tile.depth, k));
}

// The plain format, in which memory holds the elements themselves. A format says what a loader keeps in
// registers for one turn, and how to zero all but some of its elements.

alias PlainRaw = vec4<u32>;

fn keep_plain(raw: PlainRaw, kept: vec2<u32>) -> PlainRaw { return mask_chunk(raw, kept.y) ^ mask_chunk(raw, kept.x); }

// A loader brings a thread's chunks of one operand from memory into registers, a step before they are needed.
// Each chunk, or in a quantized direct loader a few, is one turn. It has a member of its own, since drivers keep indexed arrays in memory.

const RIGHT_128X32 = Panel(0u, 128u, 32u, 128u, 4u, false, false);

struct Right_128x32 {
    thread: Thread,
    line0: u32,
    line1: u32,
    line2: u32,
    line3: u32,
    k0: u32,
    raw0: PlainRaw,
    raw1: PlainRaw,
    raw2: PlainRaw,
    raw3: PlainRaw,
}

fn right_128x32_place(loader: Right_128x32, turn: u32) -> Place { return direct_place(RIGHT_128X32, loader.thread, turn); }

fn right_128x32_begin(tile: Tile, thread: Thread) -> Right_128x32 {
    var loader: Right_128x32;
    loader.thread = thread;
    loader.line0 = right_line(tile, clamp_line(RIGHT_128X32, right_128x32_place(loader, 0u), tile.cols));
    loader.line0 = pinned(loader.line0, thread);
    loader.line1 = right_line(tile, clamp_line(RIGHT_128X32, right_128x32_place(loader, 1u), tile.cols));
    loader.line1 = pinned(loader.line1, thread);
    loader.line2 = right_line(tile, clamp_line(RIGHT_128X32, right_128x32_place(loader, 2u), tile.cols));
    loader.line2 = pinned(loader.line2, thread);
    loader.line3 = right_line(tile, clamp_line(RIGHT_128X32, right_128x32_place(loader, 3u), tile.cols));
    loader.line3 = pinned(loader.line3, thread);
    return loader;
}

fn right_128x32_locate(before: Right_128x32, tile: Tile, step: Step) -> Right_128x32 {
    var loader = before;
    loader.k0 = right_depth(tile, clamp_k(RIGHT_128X32, right_128x32_place(before, 0u), tile, step));
    return loader;
}

fn right_128x32_load(before: Right_128x32, tile: Tile) -> Right_128x32 {
    var loader = before;
    loader.raw0 = fetch_right(tile, before.line0 + before.k0);
    loader.raw1 = fetch_right(tile, before.line1 + before.k0);
    loader.raw2 = fetch_right(tile, before.line2 + before.k0);
    loader.raw3 = fetch_right(tile, before.line3 + before.k0);
    return loader;
}

fn right_128x32_fetch(before: Right_128x32, tile: Tile, step: Step) -> Right_128x32 {
    return right_128x32_load(right_128x32_locate(before, tile, step), tile);
}

fn right_128x32_mask(before: Right_128x32, tile: Tile, step: Step) -> Right_128x32 {
    var loader = before;
    loader.raw0 = keep_plain(before.raw0, within_sum(RIGHT_128X32, right_128x32_place(before, 0u), tile, step));
    loader.raw1 = keep_plain(before.raw1, within_sum(RIGHT_128X32, right_128x32_place(before, 1u), tile, step));
    loader.raw2 = keep_plain(before.raw2, within_sum(RIGHT_128X32, right_128x32_place(before, 2u), tile, step));
    loader.raw3 = keep_plain(before.raw3, within_sum(RIGHT_128X32, right_128x32_place(before, 3u), tile, step));
    return loader;
}

const LEFT_64X64 = Panel(0u, 64u, 64u, 64u, 8u, true, false);

struct Left_64x64 {
    thread: Thread,
    line0: u32,
    line1: u32,
    line2: u32,
    line3: u32,
    k0: u32,
    raw0: PlainRaw,
    raw1: PlainRaw,
    raw2: PlainRaw,
    raw3: PlainRaw,
}

fn left_64x64_place(loader: Left_64x64, turn: u32) -> Place { return staged_place(LEFT_64X64, loader.thread, turn); }

fn left_64x64_begin(tile: Tile, thread: Thread) -> Left_64x64 {
    var loader: Left_64x64;
    loader.thread = thread;
    loader.line0 = left_line(tile, clamp_line(LEFT_64X64, left_64x64_place(loader, 0u), tile.rows));
    loader.line0 = pinned(loader.line0, thread);
    loader.line1 = left_line(tile, clamp_line(LEFT_64X64, left_64x64_place(loader, 1u), tile.rows));
    loader.line1 = pinned(loader.line1, thread);
    loader.line2 = left_line(tile, clamp_line(LEFT_64X64, left_64x64_place(loader, 2u), tile.rows));
    loader.line2 = pinned(loader.line2, thread);
    loader.line3 = left_line(tile, clamp_line(LEFT_64X64, left_64x64_place(loader, 3u), tile.rows));
    loader.line3 = pinned(loader.line3, thread);
    return loader;
}

fn left_64x64_locate(before: Left_64x64, tile: Tile, step: Step) -> Left_64x64 {
    var loader = before;
    loader.k0 = left_depth(tile, clamp_k(LEFT_64X64, left_64x64_place(before, 0u), tile, step));
    return loader;
}

fn left_64x64_load(before: Left_64x64, tile: Tile) -> Left_64x64 {
    var loader = before;
    loader.raw0 = fetch_left(tile, before.line0 + before.k0);
    loader.raw1 = fetch_left(tile, before.line1 + before.k0);
    loader.raw2 = fetch_left(tile, before.line2 + before.k0);
    loader.raw3 = fetch_left(tile, before.line3 + before.k0);
    return loader;
}

fn left_64x64_fetch(before: Left_64x64, tile: Tile, step: Step) -> Left_64x64 {
    return left_64x64_load(left_64x64_locate(before, tile, step), tile);
}

fn left_64x64_mask(before: Left_64x64, tile: Tile, step: Step) -> Left_64x64 {
    var loader = before;
    loader.raw0 = keep_plain(before.raw0, within_sum(LEFT_64X64, left_64x64_place(before, 0u), tile, step));
    loader.raw1 = keep_plain(before.raw1, within_sum(LEFT_64X64, left_64x64_place(before, 1u), tile, step));
    loader.raw2 = keep_plain(before.raw2, within_sum(LEFT_64X64, left_64x64_place(before, 2u), tile, step));
    loader.raw3 = keep_plain(before.raw3, within_sum(LEFT_64X64, left_64x64_place(before, 3u), tile, step));
    return loader;
}

// A staged loader puts its chunks into the stage, in workgroup memory, from where all threads read fragments.
// Neighbouring threads take neighbouring chunks of a run, and each turn moves on by as many runs as they cover.

fn own_chunk(panel: Panel, thread: Thread) -> u32 { return thread.index % panel.chunks; }
fn own_run(panel: Panel, thread: Thread, turn: u32) -> u32 { return first_run(panel, thread) + turn * (THREADS / panel.chunks); }

fn turn_count(panel: Panel) -> u32 { return div_ceil(panel.runs, THREADS / panel.chunks); }

fn has_turn(panel: Panel, thread: Thread, turn: u32) -> bool {
    return (turn + 1u) * (THREADS / panel.chunks) <= panel.runs || own_run(panel, thread, turn) < panel.runs;
}

fn staged_place(panel: Panel, thread: Thread, turn: u32) -> Place {
    let along = own_chunk(panel, thread) * PER_CHUNK;
    if panel.is_transposed { return Place(along, own_run(panel, thread, turn)); }
    return Place(line_in_run(panel, own_run(panel, thread, turn)), along);
}

// `buffer` is where the step's panels start in the stage.
fn put_turn(panel: Panel, thread: Thread, turn: u32, buffer: u32, chunk: vec4<u32>) {
    if has_turn(panel, thread, turn) {
        put_chunk(panel, buffer, own_run(panel, thread, turn), own_chunk(panel, thread), chunk);
    }
}

const_assert THREADS % LEFT_64X64.chunks == 0u;

fn left_64x64_put(loader: Left_64x64, buffer: u32) {
    put_turn(LEFT_64X64, loader.thread, 0u, buffer, loader.raw0);
    put_turn(LEFT_64X64, loader.thread, 1u, buffer, loader.raw1);
    put_turn(LEFT_64X64, loader.thread, 2u, buffer, loader.raw2);
    put_turn(LEFT_64X64, loader.thread, 3u, buffer, loader.raw3);
}

// The fragments that start at `k` within the step.
fn left_64x64_read(thread: Thread, buffer: u32, k: u32) -> LeftStrip4 {
    return LeftStrip4(
        read_left(LEFT_64X64, thread, buffer, 0u, k),
        read_left(LEFT_64X64, thread, buffer, 1u, k),
        read_left(LEFT_64X64, thread, buffer, 2u, k),
        read_left(LEFT_64X64, thread, buffer, 3u, k),
    );
}

// A crew is the loaders that fetch at the same point of the loop.

struct Direct {
    right: Right_128x32,
}

fn direct_begin(tile: Tile, thread: Thread) -> Direct {
    return Direct(
        right_128x32_begin(tile, thread),
    );
}

fn direct_fetch(crew: Direct, tile: Tile, step: Step) -> Direct {
    return Direct(
        right_128x32_fetch(crew.right, tile, step),
    );
}

fn direct_mask(crew: Direct, tile: Tile, step: Step) -> Direct {
    return Direct(
        right_128x32_mask(crew.right, tile, step),
    );
}

struct Staged_64 {
    left: Left_64x64,
}

fn staged_64_begin(tile: Tile, thread: Thread) -> Staged_64 {
    return Staged_64(
        left_64x64_begin(tile, thread),
    );
}

fn staged_64_fetch(crew: Staged_64, tile: Tile, step: Step) -> Staged_64 {
    return Staged_64(
        left_64x64_fetch(crew.left, tile, step),
    );
}

fn staged_64_mask(crew: Staged_64, tile: Tile, step: Step) -> Staged_64 {
    return Staged_64(
        left_64x64_mask(crew.left, tile, step),
    );
}

fn staged_64_put(crew: Staged_64, buffer: u32) {
    left_64x64_put(crew.left, buffer);
}

// A strip is one operand's fragments at one k. Sums have a fragment for each pair from a left and a right strip.
// Each fragment is a member of its own: as arrays they run at a ninth of the speed.

struct LeftStrip4 {
    f0: LeftFragment,
    f1: LeftFragment,
    f2: LeftFragment,
    f3: LeftFragment,
}

struct RightStrip2 {
    f0: RightFragment,
    f1: RightFragment,
}

struct Sums_4x2 {
    f0_0: SumFragment,
    f0_1: SumFragment,
    f1_0: SumFragment,
    f1_1: SumFragment,
    f2_0: SumFragment,
    f2_1: SumFragment,
    f3_0: SumFragment,
    f3_1: SumFragment,
}

fn sums_4x2_add(sums: Sums_4x2, left: LeftStrip4, right: RightStrip2) -> Sums_4x2 {
    return Sums_4x2(
        multiply_add(left.f0, right.f0, sums.f0_0),
        multiply_add(left.f0, right.f1, sums.f0_1),
        multiply_add(left.f1, right.f0, sums.f1_0),
        multiply_add(left.f1, right.f1, sums.f1_1),
        multiply_add(left.f2, right.f0, sums.f2_0),
        multiply_add(left.f2, right.f1, sums.f2_1),
        multiply_add(left.f3, right.f0, sums.f3_0),
        multiply_add(left.f3, right.f1, sums.f3_1),
    );
}

// A product's factors at one k, and its results: sums for each right operand.

struct Factors64 {
    left: LeftStrip4,
    right: RightStrip2,
}

struct Results64 {
    right: Sums_4x2,
}

fn add_64_rows(results: Results64, factors: Factors64) -> Results64 {
    return Results64(
        sums_4x2_add(results.right, factors.left, factors.right),
    );
}

// The results of one or two right operands, for eight neighbours in a row.
struct Eight {
    right: Values,
}

// This kernel's results need no input.
alias ResultInput = bool;
fn result_input(tile: Tile, row: u32, col: u32) -> ResultInput { return false; }

fn is_in_tile(tile: Tile, place: vec2<u32>) -> bool { return all(place < vec2(tile.rows, tile.cols)); }

fn store_eight(tile: Tile, place: vec2<u32>, eight: Eight, input: ResultInput) {
    store_result(
        tile, place.x, place.y,
        eight.right,
    );
}

fn store_if_in_tile(tile: Tile, place: vec2<u32>, eight: Eight) {
    if is_in_tile(tile, place) { store_eight(tile, place, eight, result_input(tile, place.x, place.y)); }
}

// A direct loader makes its chunks the thread's own elements of the right fragments, without the stage.
//
// The four lanes of a quad share a line. One fetch, a leg, gives each of them a chunk: 32 of k together, for
// two products. That permutes k, and put_chunk permutes the left operand alike. The lanes take every other
// chunk, so that one leg asks for a whole 128-byte cache line, and the next finds it in the core's cache.
// Quantized chunks are smaller, so a leg gives each lane two or four neighbours, which share their scale.

// The k of a chunk in each lane of a quad.
const QUAD_DEPTH = 32u;
// A subgroup's fragments across the tile.
const OWN_FRAGMENTS = TILE_COLS / (ACROSS * SIDE);

const_assert SIDE == 16u && PER_CHUNK == 8u && DOWN == 1u;

fn leg_of(step: Step, leg: u32) -> Step { return Step(step.start + leg / 2u * 2u * QUAD_DEPTH + leg % 2u * PER_CHUNK, 0u); }

// Two turns fill one fragment. The lines are dealt out so that each thread's sums are neighbours in a row.
fn direct_place(panel: Panel, thread: Thread, turn: u32) -> Place {
    let quad = thread.lane / 4u;
    let line = (thread.subgroup * SIDE + quad / 2u * 4u) * OWN_FRAGMENTS + quad % 2u + 2u * turn;
    return Place(line, thread.lane % 4u * lane_chunks(panel) * PER_CHUNK);
}

// The fragment of a chunk's first or second product, from the chunks of the quad's two lines.
fn direct_fragment(upper: vec4<u32>, lower: vec4<u32>, is_second: bool) -> RightFragment {
    return right_fragment(select(vec4(upper.xy, lower.xy), vec4(upper.zw, lower.zw), is_second));
}

fn right_128x32_read(loader: Right_128x32, chunk: u32, is_second: bool) -> RightStrip2 {
    return RightStrip2(
        direct_fragment(loader.raw0, loader.raw1, is_second),
        direct_fragment(loader.raw2, loader.raw3, is_second),
    );
}

// Adds the products of one leg of the direct loaders: from the fetched chunks, or from fragments held since.

fn add_leg_64_rows(before: Results64, crew: Direct, thread: Thread, buffer: u32, leg: u32) -> Results64 {
    var results = before;
    results = add_64_rows(results, Factors64(
        left_64x64_read(thread, buffer, leg * 1u * QUAD_DEPTH + 0u * SIDE),
        right_128x32_read(crew.right, 0u, false),
    ));
    results = add_64_rows(results, Factors64(
        left_64x64_read(thread, buffer, leg * 1u * QUAD_DEPTH + 1u * SIDE),
        right_128x32_read(crew.right, 0u, true),
    ));
    return results;
}

// With element access, each thread stores the sums that it holds, with no barrier and no workgroup memory.
// The direct loader has made them neighbours: four in each of a fragment's two rows.

// Two fragments give a thread eight neighbours in each row.
fn own_place(thread: Thread, fragment_row: u32, line: u32) -> vec2<u32> {
    return vec2(fragment_row * SIDE + line * 8u + thread.lane / 4u, thread.subgroup * 2u * SIDE + thread.lane % 4u * 8u);
}

fn own_eight(first: SumFragment, second: SumFragment, line: u32) -> Values {
    return Values(sum_elements(first)[line], sum_elements(second)[line]);
}

fn store_64_rows(tile: Tile, thread: Thread, results: Results64) {
    store_if_in_tile(tile, own_place(thread, 0u, 0u), Eight(
        own_eight(results.right.f0_0, results.right.f0_1, 0u),
    ));
    store_if_in_tile(tile, own_place(thread, 0u, 1u), Eight(
        own_eight(results.right.f0_0, results.right.f0_1, 1u),
    ));
    store_if_in_tile(tile, own_place(thread, 1u, 0u), Eight(
        own_eight(results.right.f1_0, results.right.f1_1, 0u),
    ));
    store_if_in_tile(tile, own_place(thread, 1u, 1u), Eight(
        own_eight(results.right.f1_0, results.right.f1_1, 1u),
    ));
    store_if_in_tile(tile, own_place(thread, 2u, 0u), Eight(
        own_eight(results.right.f2_0, results.right.f2_1, 0u),
    ));
    store_if_in_tile(tile, own_place(thread, 2u, 1u), Eight(
        own_eight(results.right.f2_0, results.right.f2_1, 1u),
    ));
    store_if_in_tile(tile, own_place(thread, 3u, 0u), Eight(
        own_eight(results.right.f3_0, results.right.f3_1, 0u),
    ));
    store_if_in_tile(tile, own_place(thread, 3u, 1u), Eight(
        own_eight(results.right.f3_0, results.right.f3_1, 1u),
    ));
}

// The driver of a product whose right operand is loaded directly. The left one is staged in two buffers, one
// being filled while the other is read, so a step has one barrier.
//
// The last step is taken first. Only it can be ragged, so the loop has no mask and no branch.

const BUFFER_CHUNKS = STAGE_CHUNKS / 2u;

fn last_step(steps: u32, depth: u32) -> Step { return step_at(steps - 1u, depth); }

// The step that is taken after `taken` others. Past the end it repeats the one before, which is in the cache.
fn later_step(taken: u32, steps: u32, depth: u32) -> Step {
    return step_at(min(taken, max(steps - 1u, 1u)) - 1u, depth);
}

fn sum_64_rows(tile: Tile, thread: Thread) -> Results64 {
    const DEPTH = 64u;
    const_assert DEPTH % (2u * QUAD_DEPTH) == 0u;
    var results = Results64();
    let steps = step_count(tile, DEPTH);
    if steps == 0u { return results; }

    let first = last_step(steps, DEPTH);
    var left = staged_64_fetch(staged_64_begin(tile, thread), tile, first);
    let right = direct_begin(tile, thread);
    var leg0 = direct_fetch(right, tile, leg_of(first, 0u));
    var leg1 = direct_fetch(right, tile, leg_of(first, 1u));
    if is_ragged(tile, first, DEPTH) {
        left = staged_64_mask(left, tile, first);
        leg0 = direct_mask(leg0, tile, leg_of(first, 0u));
        leg1 = direct_mask(leg1, tile, leg_of(first, 1u));
    }
    staged_64_put(left, 0u);
    left = staged_64_fetch(left, tile, later_step(1u, steps, DEPTH));

    var buffer = 0u;
    for (var taken = 1u; taken <= steps; taken++) {
        // This buffer has been filled, and the other one has been read.
        workgroupBarrier();
        staged_64_put(left, BUFFER_CHUNKS - buffer);
        left = staged_64_fetch(left, tile, later_step(taken + 1u, steps, DEPTH));
        let next = later_step(taken, steps, DEPTH);
        results = add_leg_64_rows(results, leg0, thread, buffer, 0u);
        leg0 = direct_fetch(leg0, tile, leg_of(next, 0u));
        results = add_leg_64_rows(results, leg1, thread, buffer, 1u);
        leg1 = direct_fetch(leg1, tile, leg_of(next, 1u));
        buffer = BUFFER_CHUNKS - buffer;
    }
    return results;
}

fn multiply_64_rows(tile: Tile, thread: Thread) {
    store_64_rows(tile, thread, sum_64_rows(tile, thread));
}

fn multiply(tile: Tile, thread: Thread) {
    multiply_64_rows(tile, thread);
}

// The builtins stay apart: in one struct, a browser's compiler would take them all as non-uniform.
@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(local_invocation_index) index: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
) {
    if group_index(id) >= group_count() { return; }
    run(group_index(id), Thread(index, subgroup, lane));
}
// The order of tiles: down a band of row tiles, then across. Workgroups that run together then share
// both operands in the cache.

const BAND = 16u;

struct Corner { row: u32, col: u32 }

// Tile `index` of a band whose first row has `rows_left` rows from there on, in its band or later ones.
fn corner_in_band(index: u32, rows_left: u32) -> Corner {
    let height = clamp(div_ceil(rows_left, TILE_ROWS), 1u, BAND);
    return Corner(index % height * TILE_ROWS, index / height * TILE_COLS);
}

// Tile `index` of a whole matrix.
fn corner_in_matrix(index: u32, rows: u32, cols: u32) -> Corner {
    let band_tiles = BAND * div_ceil(cols, TILE_COLS);
    let first_row = index / band_tiles * BAND * TILE_ROWS;
    let corner = corner_in_band(index % band_tiles, rows - first_row);
    return Corner(first_row + corner.row, corner.col);
}

// A tile among the rows of one group.
struct RowTile { group: u32, row: u32, rows: u32, col: u32, cols: u32 }

fn row_tile_at(group: u32, corner: Corner, end_row: u32, cols: u32) -> RowTile {
    return RowTile(group, corner.row, min(TILE_ROWS, end_row - corner.row), corner.col, min(TILE_COLS, cols - corner.col));
}

fn run(index: u32, thread: Thread) {
    let tiles = div_ceil(params.m, TILE_ROWS) * div_ceil(params.n, TILE_COLS);
    let corner = corner_in_matrix(index % tiles, params.m, params.n);
    let rows = min(TILE_ROWS, params.m - corner.row);
    let cols = min(TILE_COLS, params.n - corner.col);
    multiply(Tile(rows, cols, params.k, index / tiles, corner.row, corner.col), thread);
}
