// y = exp(values − maximum) / sum over each row, or for the gradient dvalues = y·(dy − Σ y·dy).
//
// All four are [Z, nnz]. A team owns one segment, whose words its lanes hold in registers. In the phase "whole" that
// is a row. A longer row has many segments: "parts" writes the sums of each, softmax_join.wgsl joins them, and
// "finish" takes them from there.
#set halves = not IS_F32
#set result = "dvalues" if backward else "y"

const PER_WORD = {{ 2 if halves else 1 }}u;
// A word's entries.
alias Entries = {{ "vec2<f32>" if halves else "f32" }};

struct Params { teams: u32, first_segment: u32, segments: u32 }
@group(0) @binding(0) var<uniform> params: Params;
// (start, count), and in a long row the place of the row's sums.
{{ input("segments", "vec2<u32>" if phase == "whole" else "vec4<u32>") }}
#for name in (["y", "dy"] if backward else ["values"])
{{ input(name, "u32") }}

fn fetch_{{ name }}(z: u32, word: u32) -> Entries {
    return {{ "unpack_pair" if halves else "bitcast<f32>" }}(load_{{ name }}({{ name }}_row(z) + word));
}
#endfor
#if phase == "parts"
{{ output("sums", "vec2<f32>") }}
#else
#if phase == "finish"
{{ input("sums", "vec2<f32>") }}
#endif
// Two rows can meet within a word.
{{ output(result, "atomic<u32>" if halves else "u32") }}
#endif

#include "lib/softmax.wgsl"
fn join_row_max(left: f32, right: f32) -> f32 { return max(left, right); }
fn join_sum(left: f32, right: f32) -> f32 { return left + right; }
fn join_sums(left: vec2<f32>, right: vec2<f32>) -> vec2<f32> { return left + right; }
#set reductions = [["sums", "vec2<f32>"]] if backward else [["row_max", "f32"], ["sum", "f32"]]
#include "common/team.wgsl"

@compute @workgroup_size(THREADS)
fn main({{ team_arguments }}) {
    let thread = thread_index(invocation);
    let team = min(team_index(invocation), params.teams - 1u);
    let z = {{ "team / params.segments" if is_batched else "0u" }};
    let number = team - z * params.segments;
    let segment = load_segments(params.first_segment + number);
    let last_word = (segment.x + segment.y - 1u) / PER_WORD;
    #for i in range(held)
    let word_{{ i }} = segment.x / PER_WORD + thread % LANES + {{ i }}u * LANES;
    let is_own_{{ i }} = {{ "word_" ~ i ~ " * 2u + vec2(0u, 1u) - segment.x < vec2(segment.y)" if halves else "word_" ~ i ~ " <= last_word" }};
    #if backward
    let y_{{ i }}_ = select(Entries(), fetch_y(z, min(word_{{ i }}, last_word)), is_own_{{ i }});
    let dy_{{ i }}_ = select(Entries(), fetch_dy(z, min(word_{{ i }}, last_word)), is_own_{{ i }});
    #else
    let logits_{{ i }} = select(Entries(minus_infinity()), fetch_values(z, min(word_{{ i }}, last_word)), is_own_{{ i }});
    #endif
    #endfor

    #if phase == "finish"
    let row_sums = load_sums(sums_row(z) + segment.z);
    #endif
    #if backward and phase != "finish"
    let products = Entries(){% for i in range(held) %} + y_{{ i }}_ * dy_{{ i }}_{% endfor %};
    let outputs = Entries(){% for i in range(held) %} + y_{{ i }}_{% endfor %};
    let row_sums = team_sums(vec2({{ "products.x + products.y, outputs.x + outputs.y" if halves else "products, outputs" }}), thread);
    #elif not backward
    #if phase == "finish"
    let row_max = row_sums.x;
    #else
    var maxes = logits_0;
    #for i in range(1, held)
    maxes = max(maxes, logits_{{ i }});
    #endfor
    let row_max = team_row_max({{ "max(maxes.x, maxes.y)" if halves else "maxes" }}, thread);
    #endif
    #for i in range(held)
    let weights_{{ i }} = exp(logits_{{ i }} - pivot_of(row_max));
    #endfor
    #if phase != "finish"
    let weights = weights_0{% for i in range(1, held) %} + weights_{{ i }}{% endfor %};
    let row_sums = vec2(row_max, team_sum({{ "weights.x + weights.y" if halves else "weights" }}, thread));
    #endif
    #endif

    if team_index(invocation) >= params.teams { return; }
    #if phase == "parts"
    if thread % LANES == 0u { store_sums(sums_row(z) + number, row_sums); }
    #else
    let shared_by_row = {{ "mean_gradient(row_sums)" if backward else "inverse_or_zero(row_sums.y)" }};
    #if halves
    // The last word that the lane shares with a neighbouring row.
    var edge = vec2(0u);
    #endif
    #for i in range(held)
    #set results = "y_" ~ i ~ "_ * (dy_" ~ i ~ "_ - shared_by_row)" if backward else "weights_" ~ i ~ " * shared_by_row"
    #if halves
    let bits_{{ i }} = pack_pair({{ results }});
    if all(is_own_{{ i }}) { store_{{ result }}({{ result }}_row(z) + word_{{ i }}, bits_{{ i }}); }
    if is_own_{{ i }}.x && !is_own_{{ i }}.y { edge = vec2(0xffffu, bits_{{ i }}); }
    #else
    if is_own_{{ i }} { store_{{ result }}({{ result }}_row(z) + word_{{ i }}, bitcast<u32>({{ results }})); }
    #endif
    #endfor
    #if halves
    if is_own_0.y && !is_own_0.x { store_bits_{{ result }}({{ result }}_row(z) + word_0, 0xffff0000u, bits_0); }
    if edge.x != 0u { store_bits_{{ result }}({{ result }}_row(z) + last_word, edge.x, edge.y); }
    #endif
    #endif
}
