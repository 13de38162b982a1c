// The counter-based generator of crates/gpu/src/host/random.rs, bit for bit.

fn mix_bits(value: u32) -> u32 {
    var x = (value ^ (value >> 16u)) * 0x7feb352du;
    x = (x ^ (x >> 15u)) * 0x846ca68bu;
    return x ^ (x >> 16u);
}

fn random_bits(seed: u32, row: u32, col: u32) -> u32 { return mix_bits(mix_bits(mix_bits(seed) ^ row) + col * 0x9e3779b9u); }

fn random_normal(seed: u32, row: u32, col: u32, unit: f32, origin: i32) -> f32 {
    let flips = random_bits(seed, row, col);
    let steps = (countOneBits(flips) << 16u) + ((flips * 0x2c1b3c6du) >> 16u);
    return f32(i32(steps) - origin) * unit;
}
