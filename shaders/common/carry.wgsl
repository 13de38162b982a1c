// Two-level summation, for long sums. When terms are alike, the rounding errors of one running sum all have the same
// sign. So a thread keeps its running sum short, and every so often carries it over into a total.

struct Promoted { total: vec4<f32>, rest: vec4<f32> }

#if promotion.is_compensated
// A compiler may regroup sums, which would cancel `rest` to zero.
fn opaque(values: vec4<f32>) -> vec4<f32> { return bitcast<vec4<f32>>(bitcast<vec4<u32>>(values) ^ vec4(hidden_zero())); }

// `rest` is what rounding kept out of the new total. The running sum goes on from it.
fn promote(total: vec4<f32>, running: vec4<f32>) -> Promoted {
    let sum = opaque(total + running);
    let is_finite = (bitcast<vec4<u32>>(sum) & vec4(0x7f800000u)) != vec4(0x7f800000u);
    return Promoted(sum, select(vec4(0.0), running - opaque(sum - total), is_finite));
}
#else
fn promote(total: vec4<f32>, running: vec4<f32>) -> Promoted { return Promoted(total + running, vec4(0.0)); }
#endif

fn promote_values(totals: ptr<function, Values>, running: Values) -> Values {
    let low = promote((*totals)[0], running[0]);
    let high = promote((*totals)[1], running[1]);
    *totals = Values(low.total, high.total);
    return Values(low.rest, high.rest);
}
