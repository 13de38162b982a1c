// Two-level summation, for long sums. When terms are alike, the rounding errors of one running sum all have the same
// sign. So a thread keeps its running sum short, and every so often carries it over into a total.

struct Carried { total: vec4<f32>, rest: vec4<f32> }

#if carries.is_compensated
// A compiler may regroup sums, which would cancel `rest` to zero.
fn opaque(values: vec4<f32>) -> vec4<f32> { return bitcast<vec4<f32>>(bitcast<vec4<u32>>(values) ^ vec4(hidden_zero())); }

// `rest` is what rounding kept out of the new total. The running sum goes on from it.
fn carry(total: vec4<f32>, running: vec4<f32>) -> Carried {
    let sum = opaque(total + running);
    let is_finite = (bitcast<vec4<u32>>(sum) & vec4(0x7f800000u)) != vec4(0x7f800000u);
    return Carried(sum, select(vec4(0.0), running - opaque(sum - total), is_finite));
}
#else
fn carry(total: vec4<f32>, running: vec4<f32>) -> Carried { return Carried(total + running, vec4(0.0)); }
#endif

fn carry_values(totals: ptr<function, Values>, running: Values) -> Values {
    let low = carry((*totals)[0], running[0]);
    let high = carry((*totals)[1], running[1]);
    *totals = Values(low.total, high.total);
    return Values(low.rest, high.rest);
}
