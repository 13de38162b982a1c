// A lane's own sums where both operands, LEFT and RIGHT, take the direct path. The matrix units then get the product
// transposed, so that the columns of a quad are neighbours in a row of the result.

const FRAGMENTS_M = RIGHT.mn / MMA_SIZE;
const FRAGMENTS_N = LEFT.mn / MMA_SIZE;
const OWN_ROWS = LEFT.mn / 4u;
const OWN_COLS = RIGHT.mn / 8u;
const_assert RIGHT.order == BY_QUAD || RIGHT.order == SHUFFLED;

fn own_place_of(lane: u32, i: u32) -> vec2<u32> { return vec2(quad_mn(LEFT, lane % 4u * 2u + i % 2u, i / 2u), quad_mn(RIGHT, lane / 4u, 0u)); }

fn own_values(acc: ptr<function, Accumulators>, right: u32, i: u32) -> Values {
    var values = Values();
    @unroll for (var col = 0u; col < OWN_COLS; col++) { values[col / 4u][col % 4u] = acc_elements(acc[i / 4u][col / 2u])[col % 2u][i % 4u]; }
    return values;
}
