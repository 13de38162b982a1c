// A thread's own eight elements of a fragment. WGSL cannot say this, so src/gpu/spirv/elements.rs finds these
// functions by name and writes their bodies.
//
// Which elements a thread holds is the driver's choice, and src/gpu/layout.rs finds it out. Kernels assume the
// quad layout: lane 4 * g + t holds the lines g and g + 8, and of each the places 2t, 2t + 1, 2t + 8 and 2t + 9.
// A line is a row, or a column of a right fragment.

// Each word holds two elements, the earlier in its low half.
fn left_fragment(words: vec4<u32>) -> LeftFragment { return LeftFragment(); }
fn right_fragment(words: vec4<u32>) -> RightFragment { return RightFragment(); }

// Each word holds one place of both lines.
fn transposed_left_fragment(words: vec4<u32>) -> LeftFragment { return LeftFragment(); }
fn transposed_right_fragment(words: vec4<u32>) -> RightFragment { return RightFragment(); }

// In the quad layout, each column of the `Values` is one line. A bf16 is the upper half of a float.
fn truncated_fragment(floats: Values) -> RightFragment { return RightFragment(); }
fn truncated_left_fragment(floats: Values) -> LeftFragment { return LeftFragment(); }
fn acc_fragment(elements: Values) -> AccFragment { return AccFragment(); }
fn acc_elements(sums: AccFragment) -> Values { return Values(); }
