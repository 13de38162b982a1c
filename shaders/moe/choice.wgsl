// A token's best experts, found in shared memory.

// Keys past the last expert are zero, as are those outside the best groups.
var<workgroup> keys: array<u32, {{ router.room }}>;
var<workgroup> chosen: array<u32, {{ router.room }}>;

fn chosen_expert(token: u32, slot: u32) -> u32 { return chosen[slot]; }

#set by_scores = router.has_selection_bias or router.groups
#if by_scores and router.routing == "softmax"
var<workgroup> shared_normalizer: vec2<f32>;

#endif
fn put_keys(token: u32, me: RoutingThread) {
    #if by_scores and router.routing == "softmax"
    if leads(me) {
        let found = normalizer(token, me);
        if me.lane == 0u { shared_normalizer = found; }
    }
    workgroupBarrier();
    let by = shared_normalizer;
    #else
    let by = vec2(0.0);
    #endif
    for (var expert = me.thread; expert < {{ router.room }}u; expert += ROUTING_THREADS) {
        let known = min(expert, params.experts - 1u);
        var standing = {{ "score(token, known, by)" if by_scores else "logit(token, known)" }};
        #if router.has_selection_bias
        standing += load_selection_bias(selection_bias_row(0u) + known);
        #endif
        keys[expert] = select(0u, key_of(standing), expert == known);
    }
    workgroupBarrier();
}
#if router.groups

const GROUPS = {{ router.groups.count }}u;
const GROUP_SIZE = {{ router.groups.size }}u;
var<workgroup> group_keys: array<u32, GROUPS>;

fn limit_groups(thread: u32) {
    for (var group = thread; group < GROUPS; group += ROUTING_THREADS) {
        var best = vec2(0u);
        for (var member = 0u; member < GROUP_SIZE; member++) {
            // Each group starts elsewhere, and so in another bank.
            let key = keys[group * GROUP_SIZE + (member + group) % GROUP_SIZE];
            best = vec2(max(best.x, key), max(best.y, min(best.x, key)));
        }
        group_keys[group] = key_of(score_of(best.x) + score_of(best.y));
    }
    workgroupBarrier();
    for (var expert = thread; expert < params.experts; expert += ROUTING_THREADS) {
        let group = expert / GROUP_SIZE;
        var better = 0u;
        for (var other = 0u; other < GROUPS; other++) { better += u32(group_keys[other] > group_keys[group] - u32(other < group)); }
        if better >= {{ router.groups.kept }}u { keys[expert] = 0u; }
    }
    workgroupBarrier();
}
#endif

// Finds the `count` best. Every thread must call it.
fn choose(token: u32, me: RoutingThread, count: u32) {
    put_keys(token, me);
    #if router.groups
    limit_groups(me.thread);
    #endif
    #if SUBGROUP_MIN
    // Each round takes the best key that is left, and of its holders the lowest.
    for (var slot = 0u; slot < count && leads(me); slot++) {
        var best = vec2(0u);
        for (var first = 4u * me.lane; first < params.experts; first += 4u * me.lanes) {
            #for turn in range(4)
            best = select(best, vec2(keys[first + {{ turn }}u], first + {{ turn }}u), keys[first + {{ turn }}u] > best.x);
            #endfor
        }
        let key = leaders_max(me, best.x);
        let expert = ~leaders_max(me, select(0u, ~best.y, best.x == key));
        if best.x == key && best.y == expert {
            keys[expert] = 0u;
            chosen[slot] = expert;
        }
    }
    #else
    // An expert's place is the number of those that beat it.
    for (var expert = me.thread; expert < params.experts; expert += ROUTING_THREADS) {
        var better = vec4(0u);
        for (var first = 0u; first < params.experts; first += 4u) {
            better += beating(vec4(keys[first], keys[first + 1u], keys[first + 2u], keys[first + 3u]), first, keys[expert], expert);
        }
        let rank = better.x + better.y + better.z + better.w;
        if rank < count && keys[expert] != 0u { chosen[rank] = expert; }
    }
    #endif
    workgroupBarrier();
}
