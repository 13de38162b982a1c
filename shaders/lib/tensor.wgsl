// The tensor `{{ name }}`. An address counts {{ element }} from the start of its first piece.
// The default, vec4<u32>, is a chunk of the element type.
#if is_array
struct {{ name }}_piece { contents: array<{{ element }}> }
@group(1) @binding({{ first_binding }}) var<storage, read> {{ name }}: binding_array<{{ name }}_piece, {{ pieces }}>;
#endif
#for piece in range(pieces) if not is_array
@group(0) @binding({{ first_binding + piece }}) var<storage, {{ access }}> {{ variables[piece] }}: array<{{ element }}>;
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
fn {{ name }}_piece_size() -> u32 { return placements[{{ index }}].z; }

#if is_array
// `piece` must be the same in the whole workgroup.
fn load_{{ name }}_from(piece: u32, address_in_piece: u32) -> {{ element }} { return {{ name }}[piece].contents[address_in_piece]; }
#elif "atomic" not in element
fn load_{{ name }}(address: u32) -> {{ element }} {
    #for piece in range(pieces - 1, 0, -1)
    if address >= {{ piece }}u * {{ name }}_piece_size() { return {{ name }}_{{ piece }}[address - {{ piece }}u * {{ name }}_piece_size()]; }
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

#if access == "read_write"
fn store_{{ name }}(address: u32, value: {{ element }}) {
    #for piece in range(pieces - 1, 0, -1)
    if address >= {{ piece }}u * {{ name }}_piece_size() { {{ name }}_{{ piece }}[address - {{ piece }}u * {{ name }}_piece_size()] = value; return; }
    #endfor
    {{ name }}[address] = value;
}
#endif
#endif

#if element == "atomic<u32>"
fn store_{{ name }}(address: u32, bits: u32) {
    #for piece in range(pieces - 1, -1, -1)
    if address >= {{ piece }}u * {{ name }}_piece_size() { atomicStore(&{{ variables[piece] }}[address - {{ piece }}u * {{ name }}_piece_size()], bits); return; }
    #endfor
}

// Replaces only the bits of `mask`.
fn store_bits_{{ name }}(address: u32, mask: u32, bits: u32) {
    #for piece in range(pieces - 1, -1, -1)
    if address >= {{ piece }}u * {{ name }}_piece_size() {
        let word = &{{ variables[piece] }}[address - {{ piece }}u * {{ name }}_piece_size()];
        atomicAnd(word, ~mask);
        atomicOr(word, bits & mask);
        return;
    }
    #endfor
}
#endif
#if element in ["vec4<u32>", "vec4<f32>"] and not is_array
#set halves = element == "vec4<u32>" and not IS_F32
// One element of the row at address `row`.
fn {{ name }}_element(row: u32, col: u32) -> f32 {
    let address = row + col / {{ 8 if halves else 4 }}u;
    let index = col / {{ 2 if halves else 1 }}u % 4u;
    #if pieces > 1
    let word = load_{{ name }}(address)[index];
    #else
    let word = {{ name }}[address][index];
    #endif
    #if halves
    let pair = unpack_pair(word);
    return select(pair.x, pair.y, col % 2u == 1u);
    #else
    return bitcast<f32>(word);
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

#if access == "read_write"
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
