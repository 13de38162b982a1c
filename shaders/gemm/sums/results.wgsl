// A product's factors at one k, and its results: sums for each right operand.
#for block_m in block_ms

struct Factors{{ block_m.rows }} {
    left: {{ block_m.sums.left.name }},
    #for operand in rights
    {{ operand }}: {{ block_m.sums.right.name }},
    #endfor
}

struct Results{{ block_m.rows }} {
    #for operand in rights
    {{ operand }}: {{ block_m.sums.name | title }},
    #endfor
}

fn add_{{ block_m.rows }}_rows(results: Results{{ block_m.rows }}, factors: Factors{{ block_m.rows }}) -> Results{{ block_m.rows }} {
    return Results{{ block_m.rows }}(
        #for operand in rights
        {{ block_m.sums.name }}_add(results.{{ operand }}, factors.left, factors.{{ operand }}),
        #endfor
    );
}
#if tiling.staging != "direct"

fn read_{{ block_m.rows }}_rows(thread: Thread, k: u32) -> Factors{{ block_m.rows }} {
    return Factors{{ block_m.rows }}(
        #for loader in block_m.staged.loaders
        {{ loader.name }}_read(thread, 0u, k),
        #endfor
    );
}
#endif
#endfor

// The results of one or two right operands, for eight neighbours in a row.
struct Eight {
    #for operand in rights
    {{ operand }}: Values,
    #endfor
}

#if not operands.result_inputs
// This kernel's results need no input.
alias ResultInput = bool;
fn result_input(tile: Tile, row: u32, col: u32) -> ResultInput { return false; }

#endif
fn is_in_tile(tile: Tile, place: vec2<u32>) -> bool { return all(place < vec2(tile.rows, tile.cols)); }

fn store_eight(tile: Tile, place: vec2<u32>, eight: Eight, input: ResultInput) {
    store_result(
        tile, place.x, place.y,
        #for operand in rights
        eight.{{ operand }}{{ " * two_to(-" ~ operand ~ "_gain())" if operands.packings[loop.index0] else "" }},
        #endfor
        #if operands.result_inputs
        input,
        #endif
    );
}

fn store_if_in_tile(tile: Tile, place: vec2<u32>, eight: Eight) {
    if is_in_tile(tile, place) { store_eight(tile, place, eight, result_input(tile, place.x, place.y)); }
}
