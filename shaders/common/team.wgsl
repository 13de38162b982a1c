// A team is LANES neighbouring threads that share one piece of work.
//
// For each (name, type) of `reductions`, the kernel defines join_NAME(a, b) and gets team_NAME(value, thread),
// which joins the values of a team in a fixed order. Every thread of the workgroup must call it.
// A kernel that sets `apart` joins only the lanes that are a multiple of it apart. One that joins structs, which no
// shuffle takes, sets `joins_structs`.

const LANES = {{ team.team_size }}u;
const THREADS = {{ team.threads }}u;
#set shuffled = 1 if joins_structs is defined else [team.team_size, SUBGROUP_MIN or 1] | min
#set nearest = apart | default(1)
#set least_stride = [shuffled, nearest] | max

struct Invocation {
    @builtin(workgroup_id) group: vec3<u32>,
    #if shuffled > 1
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) width: u32,
    @builtin(subgroup_invocation_id) place: u32,
    #else
    @builtin(local_invocation_index) thread: u32,
    #endif
}

// naga's HLSL has subgroup built-ins only if one of them is an argument by itself.
#set team_arguments = "invocation: Invocation" ~ (", @builtin(num_subgroups) unused: u32" if shuffled > 1 else "")

// Numbered by subgroup where lanes are shuffled, so that neighbours share one whatever its size.
fn thread_index(invocation: Invocation) -> u32 {
    return {{ "invocation.subgroup * invocation.width + invocation.place" if shuffled > 1 else "invocation.thread" }};
}

// The team's number in the grid.
fn team_index(invocation: Invocation) -> u32 {
    return group_index(invocation.group) * (THREADS / LANES) + thread_index(invocation) / LANES;
}

#for name, type in reductions
#if team.team_size > least_stride
var<workgroup> shared_{{ name }}: array<{{ type }}, THREADS>;
#endif

fn team_{{ name }}(own: {{ type }}, thread: u32) -> {{ type }} {
    var value = own;
    #for distance in [1, 2, 4, 8, 16, 32, 64] if distance >= nearest and distance < shuffled
    value = join_{{ name }}(value, subgroupShuffleXor(value, {{ distance }}u));
    #endfor
    #for stride in [least_stride, least_stride * 8, least_stride * 64] if stride < team.team_size
    #set parts = [8, team.team_size // stride] | min
    {
        #if not loop.first or apart is defined
        workgroupBarrier();
        #endif
        shared_{{ name }}[thread] = value;
        workgroupBarrier();
        let first = thread - thread % {{ stride * parts }}u + thread % {{ nearest }}u;
        value = shared_{{ name }}[first];
        #for part in range(1, parts)
        value = join_{{ name }}(value, shared_{{ name }}[first + {{ part * stride }}u]);
        #endfor
    }
    #endfor
    return value;
}
#endfor
