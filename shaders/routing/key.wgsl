// Scores as integers that sort as top-k wants: larger is better, both zeros tie, and NaN ranks last.

// Zero is left free to mean "no group".
fn key_of(score: f32) -> u32 {
    let bits = bitcast<u32>(score);
    let size = bits & 0x7fffffffu;
    return select(select(0x80000000u + size, 0x80000000u - size, bits != size), 1u, size > 0x7f800000u);
}

fn score_of(key: u32) -> f32 { return bitcast<f32>(select(0u - key, key - 0x80000000u, key >= 0x80000000u)); }

// Which of the four keys of the groups from `first` beat `key` of `group`. A tie goes to the lower group.
fn beating(keys: vec4<u32>, first: u32, key: u32, group: u32) -> vec4<u32> {
    let is_lower = first + vec4(0u, 1u, 2u, 3u) < vec4(group);
    return vec4<u32>(keys > vec4(key) - vec4<u32>(is_lower));
}
