// From a row to its token, for the SwiGLU kernels that gather. A pair is one of a token's CHOICES. The dense block has
// none, and there a row is a token.

const TOKEN_ROWS = max(CHOICES, 1u);

#if CHOICES
{{ input("order", "u32") }}
fn pair_at(row: u32) -> u32 { return load_order(row); }
#else
fn pair_at(row: u32) -> u32 { return row; }
#endif

fn token_at(row: u32) -> u32 { return pair_at(row) / TOKEN_ROWS; }
