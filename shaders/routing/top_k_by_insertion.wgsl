// indices[token] = the k best groups, best first; a tie goes to the lower group. For small k, and many tokens.
// A thread owns one token, and keeps the K best so far in order, in registers.

#include "routing/key.wgsl"
#include "routing/keys.wgsl"

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let token = workgroup_index(id) * THREADS + thread;
    if token >= params.tokens { return; }
    var best: array<u32, K>;
    var groups: array<u32, K>;
    var ahead = four_keys(token, 0u);
    for (var first = 0u; first < params.groups; first += 4u) {
        let keys = ahead;
        // The next keys load while these are inserted.
        if first + 4u < params.groups { ahead = four_keys(token, first + 4u); }
        @unroll for (var i = 0u; i < 4u; i++) {
            @unroll for (var from_last = 0u; from_last < K - 1u; from_last++) {
                let at = K - 1u - from_last;
                groups[at] = select(select(groups[at], first + i, keys[i] > best[at]), groups[at - 1u], keys[i] > best[at - 1u]);
                best[at] = min(best[at - 1u], max(keys[i], best[at]));
            }
            groups[0] = select(groups[0], first + i, keys[i] > best[0]);
            best[0] = max(keys[i], best[0]);
        }
    }
    @unroll for (var i = 0u; i < K; i++) { store_indices(indices_row(token) + i, i32(groups[i])); }
}
