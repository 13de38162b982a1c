// Matrix-vector products, for a few tokens. A workgroup owns TILE_ROWS rows of each of a product's MATRICES. A team of
// TEAM_SIZE threads reads ROWS rows of each together, so that it loads the vector once for all of them. A lane takes a row
// a part at a time: eight weights, or a sub-block if any of the matrices is quantized.
//
// The kernel supplies `fn vector_values(range: RowRange, col: u32, end: u32, by_sub_blocks: bool) -> Values`, which are zero
// from `end` on. For each of PRODUCTS it gets NAME_sums(range, lane). It adds the lanes' sums by share_sums and row_total.

#include "lib/weights.wgsl"
#include "lib/promote.wgsl"

const TILE_ROWS = TEAMS * ROWS;
const THREADS_PER_ROW = TEAMS_PER_ROW * TEAM_SIZE;
const THREADS = TEAMS * THREADS_PER_ROW;
const_assert THREADS_PER_ROW % 4u == 0u && TILE_ROWS <= THREADS;

// One lane's partial sum of each row, matrix after matrix.
const SUMS = MATRICES * ROWS;
alias RowSums = array<f32, SUMS>;

// The columns start..end of ROWS rows from `first_row`, in one group's matrices of `rows` by `cols`.
struct RowRange { group: u32, first_row: u32, rows: u32, cols: u32, start: u32, end: u32, vector_at: u32 }

// Adds to the sum of the even pairs, and to that of the odd ones.
fn add_four(sums: vec2<f32>, a: vec4<f32>, b: vec4<f32>) -> vec2<f32> { return fma(a.yw, b.yw, fma(a.xz, b.xz, sums)); }
fn add_eight(sums: vec2<f32>, a: Values, b: Values) -> vec2<f32> { return add_four(add_four(sums, a[0], b[0]), a[1], b[1]); }
fn sum_values(values: Values) -> f32 { return sum_of_four(values[0] + values[1]); }
#for matrix in WEIGHTS
#set name = matrix.name

// The dot product with eight weights from `col`, in the row at address `row`. Those from `end` on count as zero.
fn {{ name }}_dot_eight(vector: Values, piece: u32, row: u32, cols: u32, col: u32, end: u32) -> f32 {
    #if matrix.packing
    let gain = {{ name }}_wide_gain();
    return two_to(-gain) * dot_values(vector, {{ name }}_values(fetch_packed_{{ name }}(piece, row, cols, col / 8u, 1u), 0u, gain));
    #else
    var values = unpack(fetch_{{ name }}(piece, row + col / PER_CHUNK));
    if IS_F32 { values[1] = unpack(fetch_{{ name }}(piece, row + col / 4u + u32(end - col > 4u)))[0]; }
    if end - col < 8u { values = keep_first(values, end - col); }
    return dot_values(vector, values);
    #endif
}
#if matrix.packing

// In a chain the codes are summed before they are scaled, so an offset needs only the sums of the vector's two `halves`.
// That would break a single product's bound where a large element of the vector meets a weight near zero.
fn {{ name }}_dot_sub_block(vector: array<Values, 4>, halves: vec2<f32>, raw: Packed, zero: f32) -> f32 {
    const HAS_TWO_SCALES = {{ matrix.packing.has_two_scales | lower }};
    const HAS_OFFSET = {{ (matrix.packing.codes == "integer") | lower }};
    if HAS_OFFSET && !IS_IN_CHAIN {
        var sums = vec2(zero);
        @unroll for (var i = 0u; i < 4u; i++) { sums = add_eight(sums, {{ name }}_values(raw, i, 0), vector[i]); }
        return sums.x + sums.y;
    }
    let low = add_eight(add_eight(vec2(zero), {{ name }}_codes(raw, 0u), vector[0]), {{ name }}_codes(raw, 1u), vector[1]);
    let start = select(low, vec2(zero), HAS_TWO_SCALES);
    let high = add_eight(add_eight(start, {{ name }}_codes(raw, 2u), vector[2]), {{ name }}_codes(raw, 3u), vector[3]);
    let scale = {{ name }}_scale(raw, 0u, 0);
    if HAS_TWO_SCALES {
        return dot(scale, vec2(low.x + low.y, halves.x)) + dot({{ name }}_scale(raw, 2u, 0), vec2(high.x + high.y, halves.y));
    }
    let codes = fma(high.y, {{ name }}_ODD_UNIT, high.x);
    return select(scale.x * codes, dot(scale, vec2(codes, halves.x + halves.y)), HAS_OFFSET);
}
#endif
#endfor

// Adds `parts` parts from `col`, STRIDE columns apart. Where they are whole, no branch is left between the loads.
#macro add_parts(product, parts, is_whole)
        const PARTS = {{ parts }}u;
        const IS_WHOLE = {{ is_whole | lower }};
        #if product.is_packed
        var raw: array<array<Packed, SUMS>, PARTS>;
        var loaded = 0u;
        @unroll for (var part = 0u; part < PARTS; part++) {
            let first = (col + part * STRIDE) / PART * PART;
            #for matrix in product.matrices
            #if matrix.packing
            @unroll for (var row = 0u; row < ROWS; row++) {
                let i = {{ loop.index0 }}u * ROWS + row;
                raw[part][i] = fetch_packed_{{ matrix.name }}(piece, rows[i], range.cols, first / 8u, 4u);
                loaded |= any_word(raw[part][i]);
            }
            #endif
            #endfor
        }
        // The sums start from a zero that needs every load. NVIDIA's compiler would else issue them one after another.
        let zero = bitcast<f32>(loaded & hidden_zero());
        #endif
        @unroll for (var part = 0u; part < PARTS; part++) {
            var vector: array<Values, 4>;
            var starts: array<u32, 4>;
            var ends: array<u32, 4>;
            @unroll for (var eight = 0u; eight < PART / 8u; eight++) {
                let at = (col + part * STRIDE) / PART * PART + 8u * eight;
                starts[eight] = select(min(at, (range.end - 1u) / 8u * 8u), at, IS_WHOLE || eight == 0u);
                ends[eight] = select(select(starts[eight], range.end, at < range.end), at + 8u, IS_WHOLE);
                vector[eight] = vector_values(range, starts[eight], ends[eight], PART > 8u);
            }
            let halves = vec2(sum_values(vector[0] + vector[1]), sum_values(vector[2] + vector[3]));
            #for matrix in product.matrices
            @unroll for (var row = 0u; row < ROWS; row++) {
                let i = {{ loop.index0 }}u * ROWS + row;
                #if matrix.packing
                sums[i] += {{ matrix.name }}_dot_sub_block(vector, halves, raw[part][i], zero);
                #else
                @unroll for (var eight = 0u; eight < PART / 8u; eight++) {
                    sums[i] += {{ matrix.name }}_dot_eight(vector[eight], piece, rows[i], range.cols, starts[eight], ends[eight]);
                }
                #endif
            }
            #endfor
        }
#endmacro
#for product in PRODUCTS

// `piece` is a constant where this is called.
fn {{ product.name }}_sums_in(piece: u32, range: RowRange, lane: u32) -> RowSums {
    const PART = {{ product.part }}u;
    const STRIDE = PART * TEAM_SIZE;
    var rows: array<u32, SUMS>;
    #for matrix in product.matrices
    @unroll for (var row = 0u; row < ROWS; row++) {
        let offset = {{ matrix.name }}_offset(min(range.first_row + row, range.rows - 1u));
        rows[{{ loop.index0 }}u * ROWS + row] = {{ matrix.name }}_start(range.group).base + offset;
    }
    #endfor
    // A stride that the compiler cannot know keeps the loops rolled.
    let rolled = select(0u, hidden_zero(), STAYS_ROLLED);
    var sums = RowSums();
    var totals = RowSums();
    var col = range.start + lane * PART;
    #set float_coded = product.matrices | selectattr("packing") | selectattr("packing.codes", "in", ["fp4", "fp8"]) | list
    #if float_coded
    // Near the ends of f32, the codes cannot be summed before they are scaled.
    let gains = 0{% for matrix in float_coded %} | {{ matrix.name }}_wide_gain(){% endfor %};
    for (; gains != 0 && col < range.end; col += UNROLL * STRIDE) {
        for (var eight = 0u; eight < 4u * UNROLL; eight++) {
            let at = col + eight / 4u * STRIDE + eight % 4u * 8u;
            if at >= range.end { break; }
            let vector = vector_values(range, at, range.end, true);
            #for matrix in product.matrices
            @unroll for (var row = 0u; row < ROWS; row++) {
                let i = {{ loop.index0 }}u * ROWS + row;
                sums[i] += {{ matrix.name }}_dot_eight(vector, piece, rows[i], range.cols, at, range.end);
            }
            #endfor
        }
    }
    #endif
    for (; col + (UNROLL - 1u) * STRIDE + PART <= range.end; col += UNROLL * STRIDE + rolled) {
        if is_promotion_due(col / (UNROLL * STRIDE)) {
            @unroll for (var i = 0u; i < SUMS; i++) {
                let promoted = promote(vec4(totals[i]), vec4(sums[i]));
                totals[i] = promoted.total.x;
                sums[i] = promoted.rest.x;
            }
        }
{{ add_parts(product, UNROLL, true) }}
    }
    #if UNROLL > 1 or product.is_ragged
    for (; col < range.end; col += STRIDE + rolled) {
{{ add_parts(product, 1, not product.is_ragged) }}
    }
    #endif
    if PROMOTION_TRIPS > 0u { @unroll for (var i = 0u; i < SUMS; i++) { sums[i] += totals[i]; } }
    return sums;
}

fn {{ product.name }}_sums(range: RowRange, lane: u32) -> RowSums {
    #set matrix = product.matrices[0]
    #for piece in range(1, matrix.pieces if matrix.picks_piece else 0)
    if {{ matrix.name }}_start(range.group).piece == {{ piece }}u { return {{ product.name }}_sums_in({{ piece }}u, range, lane); }
    #endfor
    return {{ product.name }}_sums_in(0u, range, lane);
}
#endfor

// A spare vec4 a row keeps the threads that add the rows up in different banks, and lets them load a vec4 at a time.
var<workgroup> partial_sums: array<f32, MATRICES * TILE_ROWS * (THREADS_PER_ROW + 4u)>;
fn partial_sums_at(matrix: u32, row: u32) -> u32 { return (matrix * TILE_ROWS + row) * (THREADS_PER_ROW + 4u); }

// Every thread must call it. `place` is its number among the THREADS_PER_ROW threads that share these rows.
fn share_sums(sums: RowSums, team: u32, place: u32) {
    @unroll for (var i = 0u; i < SUMS; i++) { partial_sums[partial_sums_at(i / ROWS, team * ROWS + i % ROWS) + place] = sums[i]; }
    workgroupBarrier();
}

// The sum of one of the workgroup's rows, in a fixed order.
fn row_total(matrix: u32, row: u32) -> f32 {
    var four = vec4(0.0);
    for (var place = 0u; place < THREADS_PER_ROW; place += 4u) {
        let at = partial_sums_at(matrix, row) + place;
        four += vec4(partial_sums[at], partial_sums[at + 1u], partial_sums[at + 2u], partial_sums[at + 3u]);
    }
    return sum_of_four(four);
}
