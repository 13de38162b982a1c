// The angles of RoPE. WGSL's sin and cos are good to 2⁻¹¹ only, and only within a turn. So a phase is an integer, in
// which 2³² is a turn and whole turns drop out, and the functions are polynomials.
//
// `rates` is [2, HEAD_SIZE]: each element's phase at position 1, and then the fraction that this leaves, as f32.
// The first element of a pair turns backwards, which gives its sine the sign that it needs.

{{ input("rates") }}

fn phases_at(position: u32, col: u32) -> vec4<u32> {
    let fractions = bitcast<vec4<f32>>(load_rates(rates_row(1u) + col / 4u));
    return position * load_rates(rates_row(0u) + col / 4u) + vec4<u32>(f32(position) * fractions);
}

fn cosines_and_sines(phases: vec4<u32>) -> Values {
    let quadrants = (phases + (1u << 29u)) >> vec4(30u);
    // Within ±π/4.
    let angle = vec4<f32>(bitcast<vec4<i32>>(phases - (quadrants << vec4(30u)))) * (1.5707963267948966 * 0x1p-30);
    let square = angle * angle;
    let cosine = 1.0 + square * (-0.5 + square * (1.0 / 24.0 + square * (-1.0 / 720.0 + square * (1.0 / 40320.0))));
    let sine = angle + angle * square * (-1.0 / 6.0 + square * (1.0 / 120.0 + square * (-1.0 / 5040.0 + square * (1.0 / 362880.0))));
    let is_odd = (quadrants & vec4(1u)) != vec4(0u);
    let signs = select(vec4(1.0), vec4(-1.0), quadrants >= vec4(2u));
    return Values(select(cosine, -sine, is_odd) * signs, select(sine, cosine, is_odd) * signs);
}
