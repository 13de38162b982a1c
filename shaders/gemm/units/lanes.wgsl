// What the direct path and the unstaged loop need of subgroups.

fn from_lane(words: vec4<u32>, lane: u32) -> vec4<u32> { return subgroupShuffle(words, lane); }
fn from_next_lane(values: vec4<f32>) -> vec4<f32> { return subgroupShuffleXor(values, 1u); }

// The same value, which the compiler must now keep in a register: it would compute it anew in every step.
fn pinned(value: u32, thread: Thread) -> u32 { return subgroupShuffle(value, thread.lane); }
