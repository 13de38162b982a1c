// The mean μ and the deviation σ of one gate, by a whole workgroup. Every thread gets the same bits.
// The kernel supplies x, workgroup_sum and width(), which is d. `row` is the address of a row of x.

// The gate's elements from chunk `index` on.
fn gate_count(index: u32) -> u32 { return width() - min(width(), index * PER_CHUNK); }

// One thread's Σv and Σv², each as four independent sums.
struct Moments { sums: vec4<f32>, squares: vec4<f32> }

fn with_values(moments: Moments, values: Values) -> Moments {
    let half = Moments(moments.sums + values[0], moments.squares + values[0] * values[0]);
    if IS_F32 { return half; }
    return Moments(half.sums + values[1], half.squares + values[1] * values[1]);
}

// The means of v and of v² over the gate.
fn means(thread: u32, moments: Moments) -> vec2<f32> {
    let pairs = vec4(moments.sums.xy + moments.sums.zw, moments.squares.xy + moments.squares.zw);
    return workgroup_sum(thread, pairs.xz + pairs.yw) / f32(width());
}

// The same for v = g·scale − centre, with g read from memory.
fn means_about(thread: u32, row: u32, scale: f32, centre: f32) -> vec2<f32> {
    var moments = Moments();
    for (var index = thread; index < div_ceil(width(), PER_CHUNK); index += THREADS) {
        let gate = unpack(load_x(row + index));
        let values = Values(gate[0] * scale - centre, gate[1] * scale - centre);
        moments = with_values(moments, keep_first(values, gate_count(index)));
    }
    return means(thread, moments);
}

// In f32 it takes a Newton step, since sqrt may be off by as much as the cutoff is allowed to be.
fn square_root(value: f32) -> f32 {
    let root = sqrt(value);
    return select(root, root + 0.5 * fma(-root, root, value) / root, IS_F32 && value > 1e-30);
}

// (μ, σ), from the means of g and of g². μ is NaN when the gate holds a NaN or an infinity.
fn statistics_from(thread: u32, row: u32, raw: vec2<f32>) -> vec2<f32> {
    let variance = raw.y - raw.x * raw.x;
    // The subtraction may cancel one bit in f32, or three where σ is then rounded to 16 bits.
    if is_finite(raw.y) && raw.y <= select(8.0, 2.0, IS_F32) * variance { return vec2(raw.x, square_root(variance)); }

    // The mean is large or a square overflowed: two more passes, from the cache. The first is taken
    // about an element, which makes the mean of a constant gate exact. All threads branch alike.
    let scale = select(0x1p-80f, 1.0, is_finite(raw.y));
    let unscale = select(0x1p80f, 1.0, is_finite(raw.y));
    let first = x_element(row, 0u) * scale;
    workgroupBarrier();
    let mean = first + means_about(thread, row, scale, first).x;
    workgroupBarrier();
    let deviation = square_root(means_about(thread, row, scale, mean).y);
    let nan_bits = select(0x7fc00000u, 0u, is_finite(mean));
    return vec2(bitcast<f32>(bitcast<u32>(mean * unscale) | nan_bits), deviation * unscale);
}
