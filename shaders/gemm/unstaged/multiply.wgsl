// The unstaged loop: c = a·b in whole tiles, from memory straight into registers. A worker, which is a subgroup
// on matrix units and a few threads otherwise, owns one tile. Several may each take a slice of its sum.
//
// This file is the kernel's entry point, and declares a, b and c. The kernel supplies:
//
//   fn find_tile(workgroup, worker, slice) -> Tile
//   fn first_step(tile, slice) -> Step           a step is BLOCK_K terms of the sum
//   fn next_step(step) -> Step
//   fn is_step(step) -> bool                     past the end, a step must still have addresses within a and b
//   fn left_mn_offset(tile, line) -> u32              the load that starts at a step's first k on a line is at the
//   fn left_k_offset(step) -> u32                    address left_mn_offset(tile, line) + left_k_offset(step)
//   the same two for `right`
//   fn has_result(tile, row) -> bool             if row 0 has none, no row has
//   fn is_own(tile, row, col) -> bool            only with `overlaps`: false where another tile stores that run
//   fn result_at(tile, row, col) -> u32
//
// Addresses count loads of LEFT_RUN and RIGHT_RUN elements, and stores of RESULT_RUN.

const BLOCK_M = {{ teams.rows }}u;
const BLOCK_N = {{ teams.cols }}u;
const BLOCK_K = {{ teams.depth }}u;
const SLICES = {{ teams.slices }}u;
// The tiles of a workgroup.
const DOWN = {{ teams.grid[0] }}u;
const ACROSS = {{ teams.grid[1] }}u;
const LANES = {{ lanes }}u;
const THREADS = LANES * SLICES * DOWN * ACROSS;

const LEFT_RUN = {{ left.run }}u;
const RIGHT_RUN = {{ right.run }}u;
const RESULT_RUN = {{ result.run }}u;
{{ input("a", left.words) }}
{{ input("b", right.words) }}
{{ output("c", result.words) }}

// What a lane loads in one step.
#for operand in [left, right]
struct {{ operand.name | title }} { {% for load in range(operand.loads) %}load{{ load }}: {{ operand.words }}, {% endfor %}}
#endfor

#for part in parts
#include "gemm/" ~ part ~ ".wgsl"

#endfor
struct Thread { index: u32, subgroup: u32, lane: u32 }
#if emulated

// The emulation's subgroups meet at barriers, so all go on until the last is done.
var<workgroup> busy: array<bool, THREADS>;

fn goes_on(has_step: bool) -> bool {
    workgroupBarrier();
    busy[own.index] = has_step;
    workgroupBarrier();
    var is_any = false;
    for (var thread = 0u; thread < THREADS; thread += LANES) { is_any |= busy[thread]; }
    return is_any;
}

fn counts(has_step: bool) -> bool { return has_step; }
#else
fn goes_on(has_step: bool) -> bool { return has_step; }
// The test is needless. With it, NVIDIA's compiler makes a faster FMA loop and a slower matrix loop.
fn counts(has_step: bool) -> bool { return {{ "true" if fragment is defined else "has_step" }}; }
#endif

fn sum_slice(tile: Tile, slice: u32, lane: u32) -> Sums {
    var sums = Sums();
    var step = first_step(tile, slice);
    #if left.is_ahead or right.is_ahead
    #for operand in [left, right]
    var {{ operand.name }} = {{ operand.name | title }}();
    #if operand.is_ahead
    var next_{{ operand.name }} = fetch_{{ operand.name }}(tile, step, lane);
    #endif
    #endfor
    var next = next_step(step);
    var has_operands = false;
    // The loads end the loop's body, or NVIDIA's compiler would move them down to their use.
    loop {
        if goes_on(has_operands) {
            let added = add(sums{% for operand in [left, right] %}, {{ operand.name if operand.is_ahead else "own_" ~ operand.name ~ "(" ~ operand.name ~ ", lane)" }}{% endfor %});
            if counts(has_operands) { sums = added; }
        }
        has_operands = is_step(step);
        if !goes_on(has_operands) { break; }
        #for operand in [left, right] if not operand.is_ahead
        {{ operand.name }} = fetch_{{ operand.name }}(tile, step, lane);
        #endfor
        step = next;
        next = next_step(step);
        #for operand in [left, right] if operand.is_ahead
        {{ operand.name }} = own_{{ operand.name }}(next_{{ operand.name }}, lane);
        next_{{ operand.name }} = fetch_{{ operand.name }}(tile, step, lane);
        #endfor
    }
    #else
    while goes_on(is_step(step)) {
        let next = next_step(step);
        let left = fetch_left(tile, step, lane);
        let right = fetch_right(tile, step, lane);
        let added = add(sums, own_left(left, lane), own_right(right, lane));
        if counts(is_step(step)) { sums = added; }
        step = next;
    }
    #endif
    return sums;
}

// A lane has one run of the result in each of its rows. Each four of them lie in one block, and share an address.
fn store_run(tile: Tile, lane: u32, index: u32, values: Values) {
    let first = run_place(lane, index / 4u * 4u);
    let address = result_at(tile, first.x, first.y) + run_place(0u, index % 4u).x * c_pitch();
    #if overlaps
    if !is_own(tile, first.x + run_place(0u, index % 4u).x, first.y) { return; }
    #endif
    if has_result(tile, first.x) { store_c(address, pack(values){{ result.swizzle }}); }
}
#if teams.slices > 1

// Slices meet in shared memory, a few runs a round, and each then adds up some of those.
const ROUND_RUNS = {{ round_runs }}u;
const RUN_QUADS = (RESULT_RUN + 3u) / 4u;
var<workgroup> offered_runs: array<vec4<f32>, ROUND_RUNS * RUN_QUADS * THREADS>;

fn offer_run(thread: u32, index: u32, values: Values) {
    offered_runs[index * RUN_QUADS * THREADS + thread] = values[0];
    if RUN_QUADS == 2u { offered_runs[(index * RUN_QUADS + RUN_QUADS - 1u) * THREADS + thread] = values[1]; }
}

fn offered_run(thread: u32, index: u32) -> Values {
    return Values(
        offered_runs[index * RUN_QUADS * THREADS + thread],
        offered_runs[(index * RUN_QUADS + RUN_QUADS - 1u) * THREADS + thread],
    );
}

fn join_round(tile: Tile, thread: u32, first_run: u32) {
    workgroupBarrier();
    let slice = thread / LANES % SLICES;
    for (var index = slice; index < ROUND_RUNS; index += SLICES) {
        var sums = Values();
        for (var other = 0u; other < SLICES; other++) { sums += offered_run(thread + (other - slice) * LANES, index); }
        store_run(tile, thread % LANES, first_run + index, sums);
    }
}
#endif

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) workgroup: vec3<u32>,
    #if fragment is defined
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
    #else
    @builtin(local_invocation_index) thread: u32,
    #endif
) {
    #if fragment is defined
    let thread = subgroup * LANES + lane;
    #else
    let subgroup = thread / LANES;
    let lane = thread % LANES;
    #endif
    #if emulated
    emulated_thread(thread);
    #endif
    let slice = subgroup % SLICES;
    let tile = find_tile(workgroup, subgroup / SLICES, slice);
    let sums = sum_slice(tile, slice, lane);
    #if teams.slices == 1
    if !has_result(tile, 0u) { return; }
    #endif
    #for index in range(runs)
    #if teams.slices == 1
    store_run(tile, lane, {{ index }}u, run_{{ index }}(sums));
    #else
    #if index > 0 and index % round_runs == 0
    // The last round has been read.
    workgroupBarrier();
    #endif
    offer_run(thread, {{ index % round_runs }}u, run_{{ index }}(sums));
    #if (index + 1) % round_runs == 0
    join_round(tile, thread, {{ index + 1 - round_runs }}u);
    #endif
    #endif
    #endfor
}
