// The entry point and the reductions of a kernel that gives a short serial task to one team: the first subgroup, or
// without subgroups all THREADS threads. The kernel supplies `fn compute(index: u32, thread: u32)` for workgroup `index`.
//
// Such a task runs from a cold instruction cache. So the compiler cannot know `me.team_size`, which keeps loops rolled.

struct Thread { index: u32, team: u32, lane: u32, team_size: u32 }
var<private> me: Thread;

#if SUBGROUP_MIN
@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) team: u32, @builtin(subgroup_invocation_id) lane: u32, @builtin(subgroup_size) team_size: u32,
) {
    me = Thread(thread, team, lane, team_size + hidden_zero());
    compute(workgroup_index(id), thread);
}

fn in_first_team() -> bool { return me.team == 0u; }
fn team_sum(own: f32) -> f32 { return subgroupAdd(own); }
fn team_max(own: u32) -> u32 { return subgroupMax(own); }
#else
const_assert THREADS == 8u * 16u;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    me = Thread(thread, 0u, thread, THREADS + hidden_zero());
    compute(workgroup_index(id), thread);
}

fn in_first_team() -> bool { return true; }
fn sum_of_two(a: f32, b: f32) -> f32 { return a + b; }
#for name, type, combine in [["team_sum", "f32", "sum_of_two"], ["team_max", "u32", "max"]]
var<workgroup> {{ name }}_terms: array<{{ type }}, THREADS>;

// Reduces eight terms, and then sixteen of those results.
fn {{ name }}(own: {{ type }}) -> {{ type }} {
    let terms = &{{ name }}_terms;
    // The last call's terms have been read.
    workgroupBarrier();
    (*terms)[me.lane] = own;
    workgroupBarrier();
    var value = (*terms)[me.lane % 16u];
    @unroll for (var i = 0u; i < 7u; i++) { value = {{ combine }}(value, (*terms)[me.lane % 16u + 16u * (i + 1u)]); }
    workgroupBarrier();
    (*terms)[me.lane] = value;
    workgroupBarrier();
    var four = vec4((*terms)[0], (*terms)[1], (*terms)[2], (*terms)[3]);
    @unroll for (var i = 0u; i < 12u; i++) { four[i % 4u] = {{ combine }}(four[i % 4u], (*terms)[i + 4u]); }
    return {{ combine }}({{ combine }}(four.x, four.z), {{ combine }}(four.y, four.w));
}
#endfor
#endif
