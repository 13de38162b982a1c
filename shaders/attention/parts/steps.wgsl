// The loop over a walk's steps. The kernel supplies `Own` from `hold(walk)`, and a `State` that `add_step` advances.
//
// With `has_whole_loop`, a stretch of whole steps takes a loop of its own, which has no branch: where branches meet,
// NVIDIA's compiler copies every score and sum to another register.

// When that loop may be entered.
const AT_ONCE = 0u;
const AFTER_A_WHOLE_STEP = 1u;
const NEVER = 2u;

struct Manner { entry: u32, in_whole_loop: bool }

// Whether some line does not see some other of the step.
fn is_ragged(walk: Walk, step: Step, manner: Manner) -> bool { return !manner.in_whole_loop && !is_whole(walk, step); }

// Gives the next step.
fn take_step(state: ptr<function, State>, own: Own, walk: Walk, step: Step, manner: Manner) -> Step {
    let next = step_from(walk, step.first_run + STEP_RUNS);
    let feed = feed_before_step(walk, step, next);
    add_step(state, feed, own, walk, step, manner);
    feed_after_step(feed);
    return next;
}

fn take_steps(state: ptr<function, State>, walk: Walk, entry: u32) {
    var step = step_from(walk, walk.runs.first);
    let feed = first_feed(walk, step);
    let own = hold(walk);
    feed_before_walk(feed);
    var may_enter = entry == AT_ONCE;
    loop {
        #if has_whole_loop
        if entry != NEVER && may_enter && is_whole(walk, step) {
            loop {
                step = take_step(state, own, walk, step, Manner(entry, true));
                if !is_whole(walk, step) { break; }
            }
            if step.first_run >= walk.runs.end { break; }
        }
        may_enter |= is_whole(walk, step);
        #endif
        step = take_step(state, own, walk, step, Manner(entry, false));
        if step.first_run >= walk.runs.end { break; }
    }
}
