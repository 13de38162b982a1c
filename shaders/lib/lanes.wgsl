// A lane's own eight elements of a 16 × 16 fragment, and the shuffles that go with them.
//
// WGSL cannot reach those elements, so crates/gpu/src/kernel/spirv/elements.rs finds the empty functions below by name
// and writes their bodies. Which elements a lane holds is the driver's choice, and a probe finds it out. Kernels assume
// the quad layout of NVIDIA's mma instruction: lane 4 * g + t holds the rows g and g + 8, and of each the columns 2t,
// 2t + 1, 2t + 8 and 2t + 9. For a right fragment, swap "rows" and "columns".

// Each word holds two elements, the earlier in its low half: x and y are of the first row, and z and w of the second.
fn make_left(words: vec4<u32>) -> LeftFragment { return LeftFragment(); }
fn make_right(words: vec4<u32>) -> RightFragment { return RightFragment(); }

// Each word holds one column of both rows.
fn make_left_transposed(words: vec4<u32>) -> LeftFragment { return LeftFragment(); }
fn make_right_transposed(words: vec4<u32>) -> RightFragment { return RightFragment(); }

// Each vec4 of the `Values` is one row. Truncating takes a float's upper half as a bf16.
fn truncate_to_left(floats: Values) -> LeftFragment { return LeftFragment(); }
fn truncate_to_right(floats: Values) -> RightFragment { return RightFragment(); }
fn make_acc(elements: Values) -> AccFragment { return AccFragment(); }
fn acc_elements(acc: AccFragment) -> Values { return Values(); }

fn shuffle(words: vec4<u32>, lane: u32) -> vec4<u32> { return subgroupShuffle(words, lane); }
fn shuffle_xor(values: vec4<f32>, mask: u32) -> vec4<f32> { return subgroupShuffleXor(values, mask); }
fn any_lane(flag: bool) -> bool { return subgroupAny(flag); }

// The same value, which NVIDIA's compiler must now keep in a register. It would else compute it anew in every step.
fn pinned(value: u32) -> u32 { return subgroupShuffle(value, thread.lane); }
