// Two-level summation, for long sums. When terms are alike, the rounding errors of one running sum all have the same
// sign. So a thread keeps its running sum short, and every PROMOTION_TRIPS trips promotes it into a total.

struct Promoted { total: vec4<f32>, rest: vec4<f32> }

// With compensation, `rest` is what rounding kept out of the new total. The running sum goes on from it.
fn promote(total: vec4<f32>, running: vec4<f32>) -> Promoted {
    if !IS_COMPENSATED { return Promoted(total + running, vec4(0.0)); }
    let sum = opaque(total + running);
    return Promoted(sum, select(vec4(0.0), running - opaque(sum - total), are_finite(sum)));
}

// Whether a loop promotes its sums in this trip. It never does where one level is enough.
fn is_promotion_due(trip: u32) -> bool { return PROMOTION_TRIPS > 0u && trip % max(PROMOTION_TRIPS, 1u) == 0u; }

// Gives the rest.
fn promote_values(totals: ptr<function, Values>, running: Values) -> Values {
    let low = promote((*totals)[0], running[0]);
    let high = promote((*totals)[1], running[1]);
    *totals = Values(low.total, high.total);
    return Values(low.rest, high.rest);
}
