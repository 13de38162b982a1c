#if fixed is defined
const params = Params({{ fixed.params | join(", ") }});
#else
@group(0) @binding(0) var<uniform> params: Params;
#endif
