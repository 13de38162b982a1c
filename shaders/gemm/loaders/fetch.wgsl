// A loader brings a thread's chunks of one operand from memory into registers, a step before they are needed.
// Each chunk, or in a quantized direct loader a few, is one turn. It has a member of its own, since drivers keep indexed arrays in memory.
{% macro fetch(loader, turn) -%}
{% if loader.format == "packed" -%}
fetch_packed_{{ loader.operand }}(tile, before.line{{ turn.line }}, before.k{{ turn.k }}, {{ loader.turn_chunks }}u)
{%- else -%}
fetch_{{ loader.operand }}(tile, before.line{{ turn.line }} + before.k{{ turn.k }})
{%- endif %}
{%- endmacro -%}
#if operands.right_pieces > 1 or operands.two_depths

fn in_piece(tile: Tile, piece: u32) -> Tile {
    var known = tile;
    known.piece = piece;
    return known;
}
#endif
#for loader in loaders
#set name, Loader, PANEL, operand = loader.name, loader.name | title, loader.name | upper, loader.operand

const {{ PANEL }} = Operand({{ loader.start }}u, {{ loader.lines }}u, {{ loader.depth }}u, {{ loader.runs }}u, {{ loader.chunks }}u, {{ loader.is_left | lower }}, {{ loader.is_transposed | lower }});

struct {{ Loader }} {
    thread: Thread,
    #for turn in range(loader.line_count)
    line{{ turn }}: u32,
    #endfor
    #for turn in range(loader.k_count)
    k{{ turn }}: u32,
    #endfor
    #for turn in loader.turns
    raw{{ loop.index0 }}: {{ loader.format | title }}Raw,
    #endfor
}

fn {{ name }}_place(loader: {{ Loader }}, turn: u32) -> Place { return {{ loader.form }}_place({{ PANEL }}, loader.thread, turn); }

fn {{ name }}_begin(tile: Tile, thread: Thread) -> {{ Loader }} {
    var loader: {{ Loader }};
    loader.thread = thread;
    #for turn in range(loader.line_count)
    loader.line{{ turn }} = {{ operand }}_mn_offset(tile, clamp_line({{ PANEL }}, {{ name }}_place(loader, {{ turn }}u), tile.{{ loader.extent }}));
    #if tiling.staging == "direct"
    loader.line{{ turn }} = pinned(loader.line{{ turn }}, thread);
    #endif
    #endfor
    #if operands.looked_up
    return {{ name }}_locate(loader, tile, Step());
    #else
    return loader;
    #endif
}

fn {{ name }}_locate(before: {{ Loader }}, tile: Tile, step: Step) -> {{ Loader }} {
    var loader = before;
    #for turn in range(loader.k_count)
    loader.k{{ turn }} = {{ operand }}_k_offset(tile, clamp_k({{ PANEL }}, {{ name }}_place(before, {{ turn }}u), tile, step));
    #endfor
    return loader;
}

fn {{ name }}_load(before: {{ Loader }}, tile: Tile) -> {{ Loader }} {
    var loader = before;
    #for turn in loader.turns
    #if turn.is_for_all
    loader.raw{{ loop.index0 }} = {{ fetch(loader, turn) }};
    #else
    if has_turn({{ PANEL }}, before.thread, {{ loop.index0 }}u) {
        loader.raw{{ loop.index0 }} = {{ fetch(loader, turn) }};
    }
    #endif
    #endfor
    return loader;
}

fn {{ name }}_fetch(before: {{ Loader }}, tile: Tile, step: Step) -> {{ Loader }} {
    #if operands.looked_up
    // Addresses from a table are looked up one step earlier still.
    return {{ name }}_locate({{ name }}_load(before, tile), tile, Step(step.start + {{ PANEL }}.depth, 0u));
    #elif loader.pieces > 1
    // One branch for all loads: within it the piece is a constant.
    var loader = {{ name }}_locate(before, tile, step);
    switch tile.piece {
        default: { loader = {{ name }}_load(loader, in_piece(tile, 0u)); }
        #for piece in range(1, loader.pieces)
        case {{ piece }}u: { loader = {{ name }}_load(loader, in_piece(tile, {{ piece }}u)); }
        #endfor
    }
    return loader;
    #else
    return {{ name }}_load({{ name }}_locate(before, tile, step), tile);
    #endif
}
#if tiling.staging == "direct"

fn {{ name }}_mask(before: {{ Loader }}, tile: Tile, step: Step) -> {{ Loader }} {
    var loader = before;
    #for turn in range(loader.turns | length)
    loader.raw{{ turn }} = keep_{{ loader.format }}(before.raw{{ turn }}, within_sum({{ PANEL }}, {{ name }}_place(before, {{ turn }}u), tile, step));
    #endfor
    return loader;
}
#endif
#endfor
