// What the forward and gradient kernels share. A kernel supplies `fn compute_tile(work)`, and what steps.wgsl asks for.
//
// In each step a thread has the scores of THREAD_ROWS own lines with QUADS times four others. The unit (see ../units)
// decides which those are, and supplies:
//
//   thread_row(line)                                  the line's number in the tile
//   quad_offset(quad) + QUAD_PLACES                 the four others' offsets in the step
//   hold_NAME(walk) -> Held                         for each own operand of `scorings`
//   score_NAME(held, feed, walk, step)              its products with the others
//   add_to_NAME(sums, weights, feed, walk, step)    adds weighted others to the sums of one of the `results`
//   guarded(feed) -> Feed, restore_replaced(walk)   keep a hidden NaN out of those sums: in a ragged step, and at the end
//   scale_sums(sums, factors), has_overflowed(sums), finish_NAME(walk, sums, factors)
//   any_thread(flag), largest_in_lines(values), total_in_lines(values), leads_lines()
//
// Its feed (see ../feeds) brings the others: first_feed, feed_before_walk, feed_before_step and feed_after_step.

const THREADS = {{ threads }}u;
const BLOCK_M = {{ tiling.rows }}u;
// The tiles of a workgroup. If there are several, each has one subgroup.
const WORKGROUP_TILES = {{ workgroup_tiles }}u;
const THREAD_ROWS = {{ lines }}u;
const QUADS = {{ quads }}u;
const ROW_CHUNKS = HEAD_SIZE / PER_CHUNK;

// `subgroup` and `lane` are zero in the FMA loop.
struct Thread { index: u32, subgroup: u32, lane: u32 }
var<private> thread: Thread;

alias PerRow = array<f32, THREAD_ROWS>;
alias Scores = array<array<vec4<f32>, QUADS>, THREAD_ROWS>;

#include "attention/parts/tile.wgsl"
#include "attention/parts/weights.wgsl"
#include "attention/parts/walk.wgsl"
#for scoring in scorings
{{ input(scoring.own) }}
#endfor
#for other in others
{{ input(other) }}
#endfor
{{ output("partials", "vec4<f32>") }}
#for part in parts
#include part ~ ".wgsl"

#endfor
#for result in results
{{ output(result.name) }}

fn partial_{{ result.name }}_address(work: Work, line: u32, col: u32) -> u32 {
    return partial_address(work.slot, line) + ({{ loop.index0 }}u * HEAD_SIZE + col) / 4u;
}

fn store_partial_{{ result.name }}(work: Work, line: u32, col: u32, values: Values) {
    store_partials(partial_{{ result.name }}_address(work, line, col), values[0]);
    store_partials(partial_{{ result.name }}_address(work, line, col) + 1u, values[1]);
}

fn store_{{ result.name }}_values(work: Work, line: u32, col: u32, values: Values) {
    if !has_line(work.tile, line) || col >= HEAD_SIZE { return; }
    if work.slot == NO_SLOT {
        write_{{ result.name }}({{ result.name }}_row(row_of(work.tile, line)), col, HEAD_SIZE, values);
    } else {
        store_partial_{{ result.name }}(work, line, col, values);
    }
}
#endfor

fn in_every_line(value: f32) -> PerRow { return PerRow({{ (["value"] * lines) | join(", ") }}); }

// Gives q·k the scale's factor.
fn with_factor(products: Scores) -> Scores {
    var scores = products;
    #for line in range(lines) if has_factor
    #for quad in range(quads)
    scores[{{ line }}][{{ quad }}] *= params.factor;
    #endfor
    #endfor
    return scores;
}

// Which of the others at `offset` plus QUAD_PLACES a line sees.
fn sees(line: u32, offset: u32, work: Work, step: Step) -> vec4<bool> {
    let seen = seen_from(place_of(work.tile, thread_row(line)), work.length);
    let others = select(0x80000000u, other_place(step, offset), is_in_walk(work, step, offset)) + QUAD_PLACES;
    return others - seen.first < vec4(seen.end - seen.first);
}

// With HIDDEN in place of those that the rules hide.
fn masked(all_scores: Scores, work: Work, step: Step) -> Scores {
    var scores = all_scores;
    #for quad in range(quads)
    #for line in range(lines)
    #set score = "scores[" ~ line ~ "][" ~ quad ~ "]"
    {{ score }} = select(vec4(HIDDEN), {{ score }}, sees({{ line }}u, quad_offset({{ quad }}u), work, step));
    #endfor
    #endfor
    return scores;
}

fn largest(four: vec4<f32>) -> f32 { return max(max(four.x, four.y), max(four.z, four.w)); }

// The largest of this thread's scores in each line.
fn tops_of(scores: Scores) -> PerRow {
    var tops: PerRow;
    #for line in range(lines)
    #for quad in range(quads)
    #set top = "largest(scores[" ~ line ~ "][" ~ quad ~ "])"
    tops[{{ line }}] = {{ top if loop.first else "max(tops[" ~ line ~ "], " ~ top ~ ")" }};
    #endfor
    #endfor
    return tops;
}

#include "attention/parts/steps.wgsl"

// The builtins stay apart: in one struct, a browser's compiler would take them all as non-uniform.
@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(local_invocation_index) index: u32,
    #if fragment is defined
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
    #endif
) {
    if group_index(id) >= group_count() { return; }
    #if fragment is defined
    thread = Thread(index, subgroup, lane);
    #elif emulated
    thread = emulated_thread(index);
    #else
    thread = Thread(index, 0u, 0u);
    #endif
    let share = share_of(group_index(id));
    #if workgroup_tiles > 1
    thread = Thread(lane, 0u, lane);
    if share.y + subgroup < params.items { compute_tile(work_of(share.x, share.y + subgroup)); }
    #else
    compute_tile(work_of(share.x, share.y));
    #endif
}
