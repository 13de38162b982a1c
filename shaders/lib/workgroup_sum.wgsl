// The entry point of a kernel whose THREADS threads add up pairs of numbers. Unlike a team, they need not be a power of two.
//
// The kernel supplies `fn compute(id: vec3<u32>, thread: u32)`, where `id` is the workgroup's. `workgroup_sum` gives every
// thread the same bits. A barrier must come between two calls of it.
const_assert THREADS % 16u == 0u;

#macro tree_sum(name, first, count)
{%- if count == 1 -%}
{{ name }}[{{ first }}]
{%- else -%}
({{ tree_sum(name, first, count // 2) }} + {{ tree_sum(name, first + count // 2, count - count // 2) }})
{%- endif -%}
{% endmacro %}
#if SUBGROUP_MIN > 0
#set most_subgroups = (THREADS + SUBGROUP_MIN - 1) // SUBGROUP_MIN
const MOST_SUBGROUPS = {{ most_subgroups }}u;
var<workgroup> partial_sums: array<vec2<f32>, MOST_SUBGROUPS>;

struct Place { @builtin(subgroup_id) subgroup: u32, @builtin(num_subgroups) subgroups: u32 }
var<private> subgroup_place: Place;
var<private> subgroup_lane: u32;

#if IN_BROWSER
var<workgroup> total_sum: vec2<f32>;

// Barriers may follow a branch on the result, and to a browser's compiler a subgroup's sum is not uniform.
fn workgroup_sum(thread: u32, terms: vec2<f32>) -> vec2<f32> {
    let total = sum_over_subgroups(terms);
    if thread == 0u { total_sum = total; }
    return workgroupUniformLoad(&total_sum);
}

fn sum_over_subgroups(terms: vec2<f32>) -> vec2<f32> {
#else
fn workgroup_sum(thread: u32, terms: vec2<f32>) -> vec2<f32> {
#endif
    let lane = subgroup_lane;
    let partial = subgroupAdd(terms);
    if lane == 0u { partial_sums[subgroup_place.subgroup] = partial; }
    workgroupBarrier();
    #if SUBGROUP_MIN == SUBGROUP_MAX and 2 * most_subgroups <= SUBGROUP_MIN
    // These loads overlap, where each step of a second subgroupAdd would wait for the one before.
    return {{ tree_sum("partial_sums", 0, most_subgroups) }};
    #elif SUBGROUP_MIN == SUBGROUP_MAX and most_subgroups <= SUBGROUP_MIN
    return subgroupAdd(select(vec2(0.0), partial_sums[min(lane, MOST_SUBGROUPS - 1u)], lane < MOST_SUBGROUPS));
    #else
    let lanes = subgroupAdd(1u);
    var sum = vec2(0.0);
    for (var i = lane; i < subgroup_place.subgroups; i += lanes) { sum += partial_sums[i]; }
    return subgroupAdd(sum);
    #endif
}

// naga's HLSL has subgroup built-ins only if one of them is an argument by itself.
@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_invocation_id) lane: u32, place: Place,
) {
    subgroup_place = place;
    subgroup_lane = lane;
    compute(id, thread);
}
#else
var<workgroup> thread_sums: array<vec2<f32>, THREADS>;
var<workgroup> partial_sums: array<vec2<f32>, 16>;

fn workgroup_sum(thread: u32, terms: vec2<f32>) -> vec2<f32> {
    thread_sums[thread] = terms;
    workgroupBarrier();
    if thread < 16u {
        var column: array<vec2<f32>, THREADS / 16u>;
        @unroll for (var i = 0u; i < THREADS / 16u; i++) { column[i] = thread_sums[16u * i + thread]; }
        partial_sums[thread] = {{ tree_sum("column", 0, THREADS // 16) }};
    }
    // Barriers may follow a branch on the result, so the compiler must know that all threads have the same.
    let partials = workgroupUniformLoad(&partial_sums);
    return {{ tree_sum("partials", 0, 16) }};
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) { compute(id, thread); }
#endif
