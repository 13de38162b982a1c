// The matrix-vector products of a few tokens. A team of LANES threads walks ROWS rows of each of a product's
// matrices together, so that it loads the vector once for all of them. A thread takes a part of a row at a time:
// a chunk, or with quantized weights a run.
//
// For each of `products`, the kernel supplies NAME_vector(walk, col, end) -> Values, which are zero from `end` on,
// and gets NAME_sums(walk, lane). It sets `is_brief` if fetching its instructions takes longer than running them.

#include "lib/weights.wgsl"
#if PROMOTION_TRIPS
#include "lib/promote.wgsl"
#endif

const LANES = {{ split.lanes }}u;
const TEAMS = {{ split.teams }}u;
const ROWS = {{ split.rows }}u;

// One lane's share of each row's sum, matrix after matrix.
alias RowSums = array<f32, {{ products[0].matrices | length }}u * ROWS>;

// The columns start..end of ROWS rows from `first_row`, in one group's matrices of `rows` by `cols`.
struct RowRange { group: u32, first_row: u32, rows: u32, cols: u32, start: u32, end: u32, vector_at: u32 }

fn sum_values(values: Values) -> f32 {
    let four = values[0] + values[1];
    return (four.x + four.y) + (four.z + four.w);
}

// Adds to the sum of the even pairs, and to that of the odd ones.
fn add_four(sums: vec2<f32>, left: vec4<f32>, right: vec4<f32>) -> vec2<f32> { return fma(left.yw, right.yw, fma(left.xz, right.xz, sums)); }
fn add_eight(sums: vec2<f32>, left: Values, right: Values) -> vec2<f32> { return add_four(add_four(sums, left[0], right[0]), left[1], right[1]); }
#for matrix in WEIGHTS
#set name = matrix.name

fn {{ name }}_line(range: RowRange, row: u32) -> u32 {
    return {{ name }}_start(range.group).base + {{ name }}_offset(min(range.first_row + row, range.rows - 1u));
}

#if matrix.packing
// The codes are summed before they are scaled, so an offset needs only the sums of the vector's halves.
fn {{ name }}_run(raw: Packed, v0: Values, v1: Values, v2: Values, v3: Values, totals: vec2<f32>, zero: f32) -> f32 {
    let first = add_eight(add_eight(vec2(zero), {{ name }}_codes(raw, 0u), v0), {{ name }}_codes(raw, 1u), v1);
    #if matrix.packing.scales == "nested_signed"
    let second = add_eight(add_eight(vec2(zero), {{ name }}_codes(raw, 2u), v2), {{ name }}_codes(raw, 3u), v3);
    return dot({{ name }}_scale(raw, 0u, 0), vec2(first.x + first.y, totals.x)) + dot({{ name }}_scale(raw, 2u, 0), vec2(second.x + second.y, totals.y));
    #else
    let both = add_eight(add_eight(first, {{ name }}_codes(raw, 2u), v2), {{ name }}_codes(raw, 3u), v3);
    let all_codes = fma(both.y, {{ name }}_ODD_UNIT, both.x);
    #if matrix.packing.codes == "integer"
    return dot({{ name }}_scale(raw, 0u, 0), vec2(all_codes, totals.x + totals.y));
    #else
    return {{ name }}_scale(raw, 0u, 0).x * all_codes;
    #endif
    #endif
}
#else
// Eight weights from `col`; those from `end` on are zero.
fn {{ name }}_eight(piece: u32, line: u32, col: u32, end: u32) -> Values {
    var values = unpack(fetch_{{ name }}(piece, line + col / PER_CHUNK));
    #if IS_F32
    values[1] = unpack(fetch_{{ name }}(piece, line + col / 4u + u32(end - col > 4u)))[0];
    #endif
    if end - col < 8u { values = keep_first(values, end - col); }
    return values;
}
#endif
#endfor

// Adds `turns` parts, LANES parts apart. Where they are whole, no branch is left between the loads.
#macro add_parts(product, turns, is_whole)
        #if product.part > 8
        var loaded = 0u;
        #endif
        #for turn in range(turns)
        let col{{ turn }} = (col + {{ turn }}u * STRIDE) / PART * PART;
        #for matrix in product.matrices if matrix.packing
        #for row in range(split.rows)
        let {{ matrix.name }}_raw{{ row }}_{{ turn }} = fetch_packed_{{ matrix.name }}(piece, {{ matrix.name }}_at{{ row }}, range.cols, col{{ turn }} / 8u, 4u);
        loaded |= any_word({{ matrix.name }}_raw{{ row }}_{{ turn }});
        #endfor
        #endfor
        #endfor
        #if product.part > 8
        // The sums start from a zero that needs every load. NVIDIA's compiler would else issue them one after another.
        let zero = bitcast<f32>(loaded & hidden_zero());
        #endif
        #for turn in range(turns)
        {
            #for chunk in range(product.part // 8)
            let from{{ chunk }} = {{ "col" ~ turn ~ " + " ~ 8 * chunk ~ "u" if is_whole or loop.first else "min(col" ~ turn ~ " + " ~ 8 * chunk ~ "u, (range.end - 1u) / 8u * 8u)" }};
            let end{{ chunk }} = {{ "from" ~ chunk ~ " + 8u" if is_whole else "select(from" ~ chunk ~ ", range.end, col" ~ turn ~ " + " ~ 8 * chunk ~ "u < range.end)" }};
            let vector{{ chunk }} = {{ product.name }}_vector(range, from{{ chunk }}, end{{ chunk }});
            #endfor
            #if product.part > 8
            let totals = vec2(sum_values(vector0 + vector1), sum_values(vector2 + vector3));
            #endif
            #for matrix in product.matrices
            #set first = loop.index0 * split.rows
            #for row in range(split.rows)
            #if matrix.packing
            sums[{{ first + row }}] += {{ matrix.name }}_run({{ matrix.name }}_raw{{ row }}_{{ turn }}, vector0, vector1, vector2, vector3, totals, zero);
            #else
            #for chunk in range(product.part // 8)
            sums[{{ first + row }}] += dot_values(vector{{ chunk }}, {{ matrix.name }}_eight(piece, {{ matrix.name }}_at{{ row }}, from{{ chunk }}, end{{ chunk }}));
            #endfor
            #endif
            #endfor
            #endfor
        }
        #endfor
#endmacro
#for product in products

// `piece` is a constant where this is called.
fn {{ product.name }}_sums_in(piece: u32, range: RowRange, lane: u32) -> RowSums {
    const PART = {{ product.part }}u;
    const STRIDE = PART * LANES;
    #for matrix in product.matrices
    #for row in range(split.rows)
    let {{ matrix.name }}_at{{ row }} = {{ matrix.name }}_line(range, {{ row }}u);
    #endfor
    #endfor
    // A stride that the compiler cannot know keeps the loops rolled.
    let rolled = {{ "hidden_zero()" if is_brief else "0u" }};
    var sums = RowSums();
    #if PROMOTION_TRIPS
    var totals = RowSums();
    #endif
    var col = range.start + lane * PART;
    #set of_any_size = product.matrices | selectattr("packing") | rejectattr("packing.codes", "eq", "integer") | list
    #if of_any_size
    // Near the ends of f32, the codes cannot be summed before they are scaled.
    for (; ({% for matrix in of_any_size %}{{ matrix.name }}_wide_gain() | {% endfor %}0) != 0 && col < range.end; col += {{ split.unroll }}u * STRIDE) {
        for (var chunk = 0u; chunk < {{ 4 * split.unroll }}u; chunk++) {
            let at = col + chunk / 4u * STRIDE + chunk % 4u * 8u;
            if at >= range.end { break; }
            let vector = {{ product.name }}_vector(range, at, range.end);
            #for matrix in product.matrices
            #set name, first = matrix.name, loop.index0 * split.rows
            #for row in range(split.rows)
            #if matrix.packing
            let {{ name }}_raw{{ row }} = fetch_packed_{{ name }}(piece, {{ name }}_at{{ row }}, range.cols, at / 8u, 1u);
            sums[{{ first + row }}] += two_to(-{{ name }}_wide_gain()) * dot_values(vector, {{ name }}_values({{ name }}_raw{{ row }}, 0u, {{ name }}_wide_gain()));
            #else
            sums[{{ first + row }}] += dot_values(vector, {{ name }}_eight(piece, {{ name }}_at{{ row }}, at, range.end));
            #endif
            #endfor
            #endfor
        }
    }
    #endif
    for (; col + {{ split.unroll - 1 }}u * STRIDE + PART <= range.end; col += {{ split.unroll }}u * STRIDE + rolled) {
        #if PROMOTION_TRIPS
        if col / ({{ split.unroll }}u * STRIDE) % {{ PROMOTION_TRIPS }}u == 0u {
            #for index in range(product.matrices | length * split.rows)
            let carried{{ index }} = promote(vec4(totals[{{ index }}]), vec4(sums[{{ index }}]));
            totals[{{ index }}] = carried{{ index }}.total.x;
            sums[{{ index }}] = carried{{ index }}.rest.x;
            #endfor
        }
        #endif
{{ add_parts(product, split.unroll, true) }}
    }
    #if split.unroll > 1 or product.is_ragged
    for (; col < range.end; col += STRIDE + rolled) {
{{ add_parts(product, 1, not product.is_ragged) }}
    }
    #endif
    #for index in range(product.matrices | length * split.rows) if PROMOTION_TRIPS
    sums[{{ index }}] += totals[{{ index }}];
    #endfor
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
