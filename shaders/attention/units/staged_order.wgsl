// For `in_registers` beside the staged feed, whose fragments keep the order of the columns. A lane has one word of
// each of four chunks there, and a whole chunk in memory.

fn transposed_in_quad(words: vec4<u32>) -> vec4<u32> {
    let is_odd = (thread.lane & 1u) != 0u;
    let near = from_lane(select(words.ywyw, words.xzxz, is_odd), thread.lane ^ 1u);
    let pairs = select(vec4(words.x, near.x, words.z, near.y), vec4(near.x, words.y, near.y, words.w), is_odd);
    let is_upper = (thread.lane & 2u) != 0u;
    let far = from_lane(select(pairs.zwzw, pairs.xyxy, is_upper), thread.lane ^ 2u);
    return select(vec4(pairs.xy, far.xy), vec4(far.xy, pairs.zw), is_upper);
}

fn held_words(chunk: vec4<u32>) -> vec4<u32> { return transposed_in_quad(chunk); }

fn result_col(which: u32) -> u32 { return thread.lane % 4u * 8u; }

fn result_values(first: vec4<f32>, second: vec4<f32>, which: u32) -> Values {
    let evens = transposed_in_quad(bitcast<vec4<u32>>(vec4(first.xz, second.xz)));
    let odds = transposed_in_quad(bitcast<vec4<u32>>(vec4(first.yw, second.yw)));
    return interleaved(bitcast<vec4<f32>>(evens), bitcast<vec4<f32>>(odds));
}

fn result_chunk(first: vec4<f32>, second: vec4<f32>, which: u32) -> vec4<u32> { return transposed_in_quad(pack(Values(first, second))); }
