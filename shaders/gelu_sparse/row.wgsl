// Reads x [rows, 2d], whose rows are a gate g and then u. `row` is a row's address.
// The including shader defines width(), which is d.

{{ input("x") }}

fn chunks() -> u32 { return div_ceil(width(), PER_CHUNK); }

// The gate's elements in chunk `index`: fewer in its last chunk, and none past it.
fn gate_count(index: u32) -> u32 { return width() - min(width(), index * PER_CHUNK); }

// Any chunk of g; what lies past its end is zero.
fn gate_or_zeros(row: u32, index: u32) -> vec4<u32> {
    return mask_chunk(load_x(row + min(index, chunks() - 1u)), gate_count(index));
}

#if skew is defined
// The chunk of u that lies beside chunk `index` of g. u starts {{ skew }} bytes into a chunk of x.
fn up_chunk(row: u32, index: u32) -> vec4<u32> {
    let first = width() / PER_CHUNK + index;
    let low = load_x(row + first);
    #if skew == 0
    return low;
    #else
    let high = load_x(row + min(first + 1u, (2u * width() - 1u) / PER_CHUNK));
    #set words = ["low.x", "low.y", "low.z", "low.w", "high.x", "high.y", "high.z", "high.w"][skew // 4:]
    #if skew % 4 == 0
    return vec4({{ words[:4] | join(", ") }});
    #else
    return (vec4({{ words[:4] | join(", ") }}) >> vec4(16u)) | (vec4({{ words[1:5] | join(", ") }}) << vec4(16u));
    #endif
    #endif
}
#endif
