// The soft cap, s = C · tanh(s / C), and its slope.

struct Capped { scores: vec4<f32>, slopes: vec4<f32> }

fn capped(scores: vec4<f32>) -> Capped {
    let ratios = scores * params.inverse_cap;
    let powers = exp2(abs(ratios) * (-2.0 * LOG2_E));
    let inverses = 1.0 / (1.0 + powers);
    let sizes = (1.0 - powers) * inverses * params.cap;
    // Near zero that difference cancels, and a large cap would magnify its error. So there a Taylor series serves.
    let squares = ratios * ratios;
    var series = fma(squares, vec4(62.0 / 2835.0), vec4(-17.0 / 315.0));
    series = fma(fma(fma(series, squares, vec4(2.0 / 15.0)), squares, vec4(-1.0 / 3.0)), squares, vec4(1.0));
    let values = select(select(sizes, -sizes, scores < vec4(0.0)), scores * series, squares < vec4(0.09));
    return Capped(values, 4.0 * powers * inverses * inverses);
}
