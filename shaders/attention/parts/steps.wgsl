// The loop over a walk's steps. The kernel supplies `Own` from `hold(work)`, and a `State` that `add_step` advances.
//
// With `has_whole_loop`, a stretch of whole steps takes a loop of its own, which has no branch: where branches meet,
// NVIDIA's compiler copies every score and sum to another register.

// When that loop may be entered.
const AT_ONCE = 0u;
const AFTER_A_WHOLE_STEP = 1u;
const NEVER = 2u;

struct LoopState { entry: u32, in_whole_loop: bool }

// Whether some line does not see some other of the step.
fn is_ragged(work: Work, step: Step, loop_state: LoopState) -> bool { return !loop_state.in_whole_loop && !is_whole(work, step); }

// Gives the next step.
fn take_step(state: ptr<function, State>, own: Own, work: Work, step: Step, loop_state: LoopState) -> Step {
    let next = step_from(work, step.first_run + STEP_RUNS);
    let loaded = feed_before_step(work, step, next);
    add_step(state, loaded, own, work, step, loop_state);
    feed_after_step(loaded);
    return next;
}

fn take_steps(state: ptr<function, State>, work: Work, entry: u32) {
    var step = step_from(work, work.runs.first);
    let loaded = first_feed(work, step);
    let own = hold(work);
    feed_before_walk(loaded);
    var may_enter = entry == AT_ONCE;
    loop {
        #if has_whole_loop
        if entry != NEVER && may_enter && is_whole(work, step) {
            loop {
                step = take_step(state, own, work, step, LoopState(entry, true));
                if !is_whole(work, step) { break; }
            }
            if step.first_run >= work.runs.end { break; }
        }
        may_enter |= is_whole(work, step);
        #endif
        step = take_step(state, own, work, step, LoopState(entry, false));
        if step.first_run >= work.runs.end { break; }
    }
}
