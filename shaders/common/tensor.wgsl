// The tensor `{{ name }}`. An address counts {{ element }} from the start of its first piece.
// The default, vec4<u32>, is a chunk of the element type.
#set access = "read_write" if writable else "read"
#if is_array
struct {{ name }}_piece { contents: array<{{ element }}> }
@group(1) @binding({{ first_binding }}) var<storage, read> {{ name }}: binding_array<{{ name }}_piece, {{ pieces }}>;
#endif
#for piece in range(pieces) if not is_array
@group(0) @binding({{ first_binding + piece }}) var<storage, {{ access }}> {{ name }}{{ "_" ~ piece if piece else "" }}: array<{{ element }}>;
#endfor

#if pitch
fn {{ name }}_pitch() -> u32 { return {{ pitch }}u; }
fn {{ name }}_row(row: u32) -> u32 { return row * {{ pitch }}u; }
#else
fn {{ name }}_pitch() -> u32 { return placements[{{ index }}].y; }
fn {{ name }}_row(row: u32) -> u32 { return placements[{{ index }}].x + row * {{ name }}_pitch(); }
#endif
fn {{ name }}_rows() -> u32 { return placements[{{ index }}].w; }
// The addresses in one piece.
fn {{ name }}_span() -> u32 { return placements[{{ index }}].z; }

#if is_array
// `piece` must be the same in the whole workgroup.
fn load_{{ name }}_from(piece: u32, address_in_piece: u32) -> {{ element }} { return {{ name }}[piece].contents[address_in_piece]; }
#elif "atomic" not in element
fn load_{{ name }}(address: u32) -> {{ element }} {
    #for piece in range(pieces - 1, 0, -1)
    if address >= {{ piece }}u * {{ name }}_span() { return {{ name }}_{{ piece }}[address - {{ piece }}u * {{ name }}_span()]; }
    #endfor
    return {{ name }}[address];
}

// For a `piece` that is constant where this is called, so that no branch is left.
fn load_{{ name }}_from(piece: u32, address_in_piece: u32) -> {{ element }} {
    #for piece in range(1, pieces)
    if piece == {{ piece }}u { return {{ name }}_{{ piece }}[address_in_piece]; }
    #endfor
    return {{ name }}[address_in_piece];
}

#if writable
fn store_{{ name }}(address: u32, value: {{ element }}) {
    #for piece in range(pieces - 1, 0, -1)
    if address >= {{ piece }}u * {{ name }}_span() { {{ name }}_{{ piece }}[address - {{ piece }}u * {{ name }}_span()] = value; return; }
    #endfor
    {{ name }}[address] = value;
}
#endif
#endif

#if element == "atomic<u32>"
#for function, parameters, steps in [
    ["store_", "", ["atomicStore(word, bits)"]],
    ["store_bits_", "mask: u32, ", ["atomicAnd(word, ~mask)", "atomicOr(word, bits & mask)"]],
]
fn {{ function }}{{ name }}(address: u32, {{ parameters }}bits: u32) {
    #for piece in range(pieces - 1, -1, -1)
    {{ "if address >= " ~ piece ~ "u * " ~ name ~ "_span() " if piece else "" }}{
        let word = &{{ name }}{{ "_" ~ piece if piece else "" }}[address - {{ piece }}u * {{ name }}_span()];
        {{ steps | join("; ") }};
        return;
    }
    #endfor
}
#endfor
#endif
#if element in ["vec4<u32>", "vec4<f32>"] and not is_array
#set halves = element == "vec4<u32>" and dtype in ["f16", "bf16"]
// One element of the row at address `row`.
fn {{ name }}_element(row: u32, col: u32) -> f32 {
    #set chunk = "load_" ~ name ~ "(address)" if pieces > 1 else name ~ "[address]"
    let address = row + col / {{ 8 if halves else 4 }}u;
    #if halves
    let pair = unpack_pair({{ chunk }}[col / 2u % 4u]);
    return select(pair.x, pair.y, col % 2u == 1u);
    #else
    return bitcast<f32>({{ chunk }}[col % 4u]);
    #endif
}

// Eight elements from `col`, a multiple of 8 below `cols`; those from `cols` on are zero.
fn read_{{ name }}(row: u32, col: u32, cols: u32) -> Values {
    #if halves
    var values = unpack(load_{{ name }}(row + col / 8u));
    #else
    let second = row + col / 4u + u32(cols - col > 4u);
    var values = Values(bitcast<vec4<f32>>(load_{{ name }}(row + col / 4u)), bitcast<vec4<f32>>(load_{{ name }}(second)));
    #endif
    if cols - col < 8u { values = keep_first(values, cols - col); }
    return values;
}

#if writable
// Stores eight elements at `col`, a multiple of 8 below `cols`, and nothing past the row's last chunk.
fn write_{{ name }}(row: u32, col: u32, cols: u32, values: Values) {
    #if halves
    store_{{ name }}(row + col / 8u, pack(values));
    #else
    store_{{ name }}(row + col / 4u, bitcast<{{ element }}>(values[0]));
    if col + 4u < cols { store_{{ name }}(row + col / 4u + 1u, bitcast<{{ element }}>(values[1])); }
    #endif
}
#endif
#endif
