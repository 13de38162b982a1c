// From a row to its token, for the SwiGLU kernels that gather.

#include "swiglu/params.wgsl"

const CHOICES = {{ [choices, 1] | max }}u;
#if choices
{{ input("order", "u32") }}
#endif

fn pair_at(row: u32) -> u32 { return {{ "load_order(row)" if choices else "row" }}; }
fn token_at(row: u32) -> u32 { return pair_at(row) / CHOICES; }
