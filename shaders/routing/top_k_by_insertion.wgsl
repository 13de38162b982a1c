// indices[token] = the k best groups, best first; a tie goes to the lower group. For small k, and many tokens.
// A thread owns one token, and keeps the best so far in order, in registers.

#include "routing/keys.wgsl"

@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let token = group_index(id) * 128u + thread;
    if token >= params.tokens { return; }
    #for place in range(kept)
    var key{{ place }} = 0u;
    var group{{ place }} = 0u;
    #endfor

    var ahead = four_keys(token, 0u);
    for (var first = 0u; first < params.groups; first += 4u) {
        let keys = ahead;
        // The next keys load while these are inserted.
        if first + 4u < params.groups { ahead = four_keys(token, first + 4u); }
        #for lane in range(4)
        {
            let key = keys[{{ lane }}];
            let group = first + {{ lane }}u;
            #for place in range(kept)
            let beats{{ place }} = key > key{{ place }};
            #endfor
            #for place in range(kept - 1, 0, -1)
            key{{ place }} = min(key{{ place - 1 }}, max(key, key{{ place }}));
            group{{ place }} = select(select(group{{ place }}, group, beats{{ place }}), group{{ place - 1 }}, beats{{ place - 1 }});
            #endfor
            key0 = max(key, key0);
            group0 = select(group0, group, beats0);
        }
        #endfor
    }
    #for place in range(kept)
    store_indices(indices_row(token) + {{ place }}u, i32(group{{ place }}));
    #endfor
}
