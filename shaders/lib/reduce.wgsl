// Reductions over a team (team.wgsl), in a fixed order: by shuffles within a subgroup, and then through shared memory.
//
// team_reduction(name, type) declares `fn name(own: type) -> type`, which gives every lane the team's sum. It takes:
//
//   combine     the name of a function to use in place of addition, such as "max"
//   stride      only lanes that are a multiple of this apart are reduced together
//   is_struct   no shuffle takes a struct
//   once        the kernel calls it only once, which saves a barrier
#macro team_reduction(name, type, combine=none, stride=1, is_struct=false, once=false)
#set shuffled = 1 if is_struct else [TEAM_SIZE, SUBGROUP_MIN or 1] | min
#set first_stride = [shuffled, stride] | max
#if combine
fn {{ name }}_pair(a: {{ type }}, b: {{ type }}) -> {{ type }} { return {{ combine }}(a, b); }
#else
fn {{ name }}_pair(a: {{ type }}, b: {{ type }}) -> {{ type }} { return a + b; }
#endif
#if TEAM_SIZE > first_stride
var<workgroup> {{ name }}_terms: array<{{ type }}, THREADS>;
#endif

fn {{ name }}(own: {{ type }}) -> {{ type }} {
    var value = own;
    #for distance in [1, 2, 4, 8, 16, 32, 64] if stride <= distance < shuffled
    value = {{ name }}_pair(value, subgroupShuffleXor(value, {{ distance }}u));
    #endfor
    #for apart in [first_stride, first_stride * 8, first_stride * 64] if apart < TEAM_SIZE
    {
        const APART = {{ apart }}u;
        const TERMS = min(8u, TEAM_SIZE / APART);
        #if not (loop.first and once)
        workgroupBarrier();
        #endif
        {{ name }}_terms[thread_index] = value;
        workgroupBarrier();
        let first = thread_index - thread_index % (APART * TERMS) + thread_index % {{ stride }}u;
        value = {{ name }}_terms[first];
        @unroll for (var i = 0u; i < TERMS - 1u; i++) { value = {{ name }}_pair(value, {{ name }}_terms[first + (i + 1u) * APART]); }
    }
    #endfor
    return value;
}
#endmacro
