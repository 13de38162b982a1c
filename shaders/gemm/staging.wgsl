// How both main loops bring a step's operands from memory into registers, a step before they are needed.
//
// A panel is one operand's share of a step: `outer` runs of `chunks` chunks. A thread holds one chunk of
// every `outer_step`-th run, each in a variable of its own, since drivers keep indexed arrays in memory.
// The main loop defines `<panel>_chunk` and `<panel>_run`, which say where the thread starts.
// Where a panel has several `owners`, its runs hold the first line of each, then the second, and so on.

// The k at which a step starts. With two parts in depth, the parts take turns.
#macro step_start(step)
{{- "(" ~ step ~ ") / 2u" if operands.two_depths else "(" ~ step ~ ")" }} * STEP_DEPTH
#endmacro

#macro declare(height)
    #set panels = height.panels
    const STEP_DEPTH = {{ height.depth }}u;
    let steps = div_ceil(tile.depth, STEP_DEPTH){{ " * 2u" if operands.two_depths else "" }};
    // Lines and k past the tile's end are clamped, not branched around.
    let last_k = tile.depth - 1u;
    #for p in panels
    #set last_line = "tile.rows - 1u" if p.side == "left" else "tile.cols - 1u"
    #if p.transposed
    let {{ p.name }}_at = {{ p.name }}_line(tile, min({{ p.name }}_chunk * PER_CHUNK, ({{ last_line }}) / PER_CHUNK * PER_CHUNK));
    #endif
    #for i in range(p.loads)
    #if not p.transposed
    #set run = p.name ~ "_run + " ~ i * p.outer_step ~ "u"
    #set line = "(" ~ run ~ ") % " ~ p.owners ~ "u * " ~ p.lines // p.owners ~ "u + (" ~ run ~ ") / " ~ p.owners ~ "u" if p.owners > 1 else run
    let {{ p.name }}_at{{ i }} = {{ p.name }}_line(tile, min({{ line }}, {{ last_line }}));
    #endif
    #if p.transposed or i == 0
    var {{ p.name }}_k{{ i }} = 0u;
    #endif
    var {{ p.name }}{{ i }} = vec4(0u);
    #endfor
    #endfor
#endmacro

#macro locate(panels, step, depth_part)
    #for p in panels
    #set depth = "second_depth" if depth_part and p.side == "right" else p.side ~ "_depth"
    #if p.transposed
    #for i in range(p.loads)
    {{ p.name }}_k{{ i }} = {{ depth }}(tile, min({{ step_start(step) }} + {{ p.name }}_run + {{ i * p.outer_step }}u, last_k));
    #endfor
    #else
    {{ p.name }}_k0 = {{ depth }}(tile, min({{ step_start(step) }} + {{ p.name }}_chunk * PER_CHUNK, last_k / PER_CHUNK * PER_CHUNK));
    #endif
    #endfor
#endmacro

#macro load(panels, side, depth_part, piece)
    #for p in panels if p.side == side
    #for i in range(p.loads)
    #set address = p.name ~ "_at + " ~ p.name ~ "_k" ~ i if p.transposed else p.name ~ "_at" ~ i ~ " + " ~ p.name ~ "_k0"
    #set fetched = "fetch_" ~ side ~ "(" ~ (p.part + depth_part) ~ "u, " ~ (piece ~ "u, " if side == "right" else "") ~ address ~ ")"
    #if (i + 1) * p.outer_step > p.outer
    if {{ p.name }}_run < {{ p.outer - i * p.outer_step }}u { {{ p.name }}{{ i }} = {{ fetched }}; }
    #else
    {{ p.name }}{{ i }} = {{ fetched }};
    #endif
    #endfor
    #endfor
#endmacro

#macro load_part(panels, depth_part)
    #if operands.right_pieces > 1
    switch tile.piece {
        #for piece in range(operands.right_pieces)
        {{ "case " ~ piece ~ "u" if piece else "default" }}: {
            {{ load(panels, "right", depth_part, piece) }}
        }
        #endfor
    }
    #else
    {{ load(panels, "right", depth_part, 0) }}
    #endif
    {{ load(panels, "left", depth_part, 0) }}
#endmacro

// Starts the loads of `step`; past the last step they repeat its last k.
// Addresses that come from a table are looked up one step earlier still.
#macro fetch(panels, step)
    #if operands.two_depths
    if ({{ step }}) % 2u == 0u {
        {{ locate(panels, step, 0) }}
        {{ load_part(panels, 0) }}
    } else {
        {{ locate(panels, step, 1) }}
        {{ load_part(panels, 1) }}
    }
    #else
    #if step == "0u" or not operands.looked_up
    {{ locate(panels, step, 0) }}
    #endif
    {{ load_part(panels, 0) }}
    #if operands.looked_up
    {{ locate(panels, step ~ " + 1u", 0) }}
    #endif
    #endif
#endmacro
