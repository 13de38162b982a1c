// The kernel's `params`: a uniform, or constants if the planner has fixed them (crates/gpu/src/kernel/fixed.rs).
#if FIXED is defined
const params = Params({% for literal in FIXED.params %}{{ literal }}, {% endfor %});
#else
@group(0) @binding(0) var<uniform> params: Params;
#endif
