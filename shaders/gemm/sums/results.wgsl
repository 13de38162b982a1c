// A product's factors at one k, and its results: sums for each right operand.
#for height in heights

struct Factors{{ height.rows }} {
    left: {{ height.sums.left.name }},
    #for operand in rights
    {{ operand }}: {{ height.sums.right.name }},
    #endfor
}

struct Results{{ height.rows }} {
    #for operand in rights
    {{ operand }}: {{ height.sums.name | title }},
    #endfor
}

fn add_{{ height.rows }}_rows(results: Results{{ height.rows }}, factors: Factors{{ height.rows }}) -> Results{{ height.rows }} {
    return Results{{ height.rows }}(
        #for operand in rights
        {{ height.sums.name }}_add(results.{{ operand }}, factors.left, factors.{{ operand }}),
        #endfor
    );
}
#if tiling.staging != "direct"

fn read_{{ height.rows }}_rows(thread: Thread, k: u32) -> Factors{{ height.rows }} {
    return Factors{{ height.rows }}(
        #for loader in height.staged.loaders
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
        eight.{{ operand }}{{ " * gain_factor(-" ~ operand ~ "_gain())" if operands.packings[loop.index0] else "" }},
        #endfor
        #if operands.result_inputs
        input,
        #endif
    );
}

fn store_if_in_tile(tile: Tile, place: vec2<u32>, eight: Eight) {
    if is_in_tile(tile, place) { store_eight(tile, place, eight, result_input(tile, place.x, place.y)); }
}
