// tensor_list(list, names) declares tensors of the element type, and functions that pick one of them by its index. That
// index must be a constant at each call, so that no branch is left. Plain WGSL can then treat several tensors alike.
#macro tensor_list(list, names, are_outputs=false)
#for name in names
{{ output(name) if are_outputs else input(name) }}
#endfor

fn load_{{ list }}(index: u32, row: u32, chunk: u32) -> vec4<u32> {
    #for name in names[1:]
    if index == {{ loop.index }}u { return load_{{ name }}({{ name }}_row(row) + chunk); }
    #endfor
    return load_{{ names[0] }}({{ names[0] }}_row(row) + chunk);
}

// Eight elements, from that chunk on.
fn read_{{ list }}(index: u32, row: u32, chunk: u32) -> Values {
    #for name in names[1:]
    if index == {{ loop.index }}u { return read_{{ name }}({{ name }}_row(row) + chunk, 0u, 8u); }
    #endfor
    return read_{{ names[0] }}({{ names[0] }}_row(row) + chunk, 0u, 8u);
}
#if are_outputs

fn store_{{ list }}(index: u32, row: u32, chunk: u32, value: vec4<u32>) {
    #for name in names
    if index == {{ loop.index0 }}u { store_{{ name }}({{ name }}_row(row) + chunk, value); }
    #endfor
}

fn write_{{ list }}(index: u32, row: u32, col: u32, cols: u32, values: Values) {
    #for name in names
    if index == {{ loop.index0 }}u { write_{{ name }}({{ name }}_row(row), col, cols, values); }
    #endfor
}
#endif
#endmacro
