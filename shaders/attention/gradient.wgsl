// What dq.wgsl and dk_dv.wgsl share. They compute the weights again, from each query row's statistics.

#include "attention/loop.wgsl"
#include "attention/statistics.wgsl"
// It is apart from `partials`, since a barrier waits for loads from a writable buffer.
{{ input("statistics", "vec4<i32>") }}

fn stated_length(key_head: u32) -> i32 { return load_statistics(key_head).x; }
fn statistics_at(address: u32) -> vec4<f32> { return bitcast<vec4<f32>>(load_statistics(address)); }

// The power of two that brings the largest ds of the tile's key head to the top of f16.
fn ds_exponent(tile: Tile) -> i32 {
    if !HAS_F16_WEIGHTS || MEASURES { return 0; }
    return clamp(14 - exponent_of(statistics_at(tile.rows.key_head).z), -100, 100);
}

// Most rows have their max in their offset. A tile with one that has not never enters the unmasked loop.
fn subtracts_max(mode: Mode) -> bool { return !mode.in_unmasked_loop && mode.entry == NEVER; }

fn less_max(scores: vec4<f32>, row_max: vec4<f32>) -> vec4<f32> {
    return select(scores - row_max, scores, bitcast<vec4<u32>>(scores) == vec4(HIDDEN_BITS));
}

// A hidden row's statistics or a hidden value may be NaN, so a weight of zero is not enough to hide it.
fn are_hidden(scores: vec4<f32>, mode: Mode) -> vec4<bool> { return (bitcast<vec4<u32>>(scores) == vec4(HIDDEN_BITS)) & vec4(!mode.in_unmasked_loop); }
