// σᵢ = s·bᵢ / (1 + s₁·bᵢ) over a grid b from 1 down to 0, and which σ differ from the one before.
// A workgroup owns a tile of the grid, and a thread four neighbours. Floats are kept as their bits.

#include "sigma_schedule/exact.wgsl"

// `capacity` is the length of `sigmas`, which is at least `steps`. `spacing` is the distance between two points of the grid.
struct Params { steps: u32, capacity: u32, spacing: u32, shift: u32, shift_minus_one: u32 }
@group(0) @binding(0) var<uniform> params: Params;

// Past the grid's end its last value repeats.
fn sigma(index: u32) -> u32 {
    let i = min(index, params.steps - 1u);
    var base: u32;
    // Each half is counted from its own end, as torch.linspace does.
    if i < params.steps / 2u {
        base = one_minus_product(params.spacing, bitcast<u32>(f32(i)));
    } else {
        base = multiply(params.spacing, bitcast<u32>(f32(params.steps - 1u - i)));
    }
    return divide(multiply(params.shift, base), add(ONE, multiply(params.shift_minus_one, base)));
}

struct Four { values: vec4<u32>, kept: vec4<bool>, count: u32 }

fn four_from(first: u32) -> Four {
    let values = vec4(sigma(first), sigma(first + 1u), sigma(first + 2u), sigma(first + 3u));
    let before = select(sigma(max(first, 1u) - 1u), ~values.x, first == 0u);
    let kept = values != vec4(before, values.xyz);
    return Four(values, kept, dot(vec4<u32>(kept), vec4(1u)));
}

// Sixteen threads each scan one segment of the workgroup's terms.
const_assert THREADS % 16u == 0u;
const SEGMENT = THREADS / 16u;
var<workgroup> thread_sums: array<vec2<u32>, THREADS>;
var<workgroup> segment_sums: array<vec2<u32>, 16>;

struct Sums { before: vec2<u32>, all: vec2<u32> }

// The sums of `terms` over the threads before this one, and over all.
fn scan(thread: u32, terms: vec2<u32>) -> Sums {
    thread_sums[thread] = terms;
    workgroupBarrier();
    if thread < 16u {
        var sum = vec2(0u);
        for (var index = thread * SEGMENT; index < (thread + 1u) * SEGMENT; index++) {
            let term = thread_sums[index];
            thread_sums[index] = sum;
            sum += term;
        }
        segment_sums[thread] = sum;
    }
    workgroupBarrier();
    var sums = Sums(thread_sums[thread], vec2(0u));
    for (var segment = 0u; segment < 16u; segment++) {
        sums.before += select(vec2(0u), segment_sums[segment], segment < thread / SEGMENT);
        sums.all += segment_sums[segment];
    }
    return sums;
}
