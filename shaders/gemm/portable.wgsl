// The main loop in standard WGSL. The threads form a grid, and each owns a few rows by eight columns.
//
// Operands are staged as f32, in quads of four along the direction they have in memory. Quads are ordered
// so that neighbouring threads read neighbouring ones, which leaves no bank conflicts and needs no padding.
#from "gemm/staging.wgsl" import declare, fetch, step_start
#set down, across = tiling.grid
#set quads_per_chunk = 1 if dtype == "f32" else 2
#set depth_quads = tiling.depth // 4

struct Invocation {
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
}

var<workgroup> stage: array<vec4<f32>, {{ stage_chunks }}>;

// Spreads the threads that store one line's quads over the banks.
fn twist(quad: u32) -> u32 { return quad * {{ [8 // depth_quads, 1] | max }}u % 8u; }

// Zeroes what `step` loaded from outside the sum, in both operands, since either may hold NaN.
#macro mask(panels, step)
    let remaining = tile.depth - {{ step_start(step) }};
    if remaining < STEP_DEPTH {
        #for p in panels
        #for i in range(p.loads)
        #if p.transposed
        if {{ p.name }}_run + {{ i * p.outer_step }}u >= remaining { {{ p.name }}{{ i }} = vec4(0u); }
        #else
        {{ p.name }}{{ i }} = mask_chunk({{ p.name }}{{ i }}, remaining - min(remaining, {{ p.name }}_chunk * PER_CHUNK));
        #endif
        #endfor
        #endfor
    }
    #if operands.skips
    if {{ step }} == 0u {
        #for p in panels
        #for i in range(p.loads)
        #if p.transposed
        if {{ p.name }}_run + {{ i * p.outer_step }}u < tile.skipped { {{ p.name }}{{ i }} = vec4(0u); }
        #else
        if {{ p.name }}_chunk == 0u { {{ p.name }}{{ i }} ^= mask_chunk({{ p.name }}{{ i }}, tile.skipped); }
        #endif
        #endfor
        #endfor
    }
    #endif
#endmacro

#macro put(panels)
    #for p in panels
    #for i in range(p.loads)
    {{ "if " ~ p.name ~ "_run < " ~ (p.outer - i * p.outer_step) ~ "u" if (i + 1) * p.outer_step > p.outer else "" }} {
        let values = unpack({{ p.name }}{{ i }});
        let run = {{ p.name }}_run + {{ i * p.outer_step }}u;
        #for half in range(quads_per_chunk)
        #set quad = "(" ~ p.name ~ "_chunk * " ~ quads_per_chunk ~ "u + " ~ half ~ "u)"
        #if p.transposed
        #set owned = p.lines // p.owners // 4
        stage[{{ p.offset }}u + run * {{ p.lines // 4 }}u + {{ quad }} % {{ owned }}u * {{ p.owners }}u + {{ quad }} / {{ owned }}u] = values[{{ half }}];
        #else
        stage[{{ p.offset }}u + {{ quad }} * {{ p.lines }}u + (run ^ twist({{ quad }}))] = values[{{ half }}];
        #endif
        #endfor
    }
    #endfor
    #endfor
#endmacro

// Reads `count` of the thread's lines from `first`, four deep from k = 4 * quad.
#macro read(p, first, count, quad)
    #for i in range(first, first + count)
    #if p.transposed
    #set place = (4 * quad + i % 4) * p.lines // 4 + i // 4 * p.owners
    let {{ p.name }}_{{ i }} = stage[{{ p.offset + place }}u + {{ p.side }}_owner];
    #elif p.owners % 8 == 0
    let {{ p.name }}_{{ i }} = stage[{{ p.offset + quad * p.lines + i * p.owners }}u + ({{ p.side }}_owner ^ twist({{ quad }}u))];
    #else
    let {{ p.name }}_{{ i }} = stage[{{ p.offset + quad * p.lines }}u + (({{ p.side }}_owner + {{ i * p.owners }}u) ^ twist({{ quad }}u))];
    #endif
    #endfor
#endmacro

// The element of what `read` gave for one line and one k.
#macro element(p, line, k)
{{- p.name }}_{{ line // 4 * 4 + k if p.transposed else line }}.{{ "xyzw"[line % 4 if p.transposed else k] -}}
#endmacro

#for height in heights
#set panels = height.panels
#set owned_rows = height.rows // down
fn multiply_{{ height.rows }}_rows(tile: Tile, invocation: Invocation) {
    let thread = invocation.thread;
    // Neighbours in pairs read the same quad of either operand, which halves the time of a read.
    #set pair = 2 - down % 2
    let left_owner = thread / {{ pair * across }}u * {{ pair }}u + thread % {{ pair }}u;
    let right_owner = thread / {{ pair }}u % {{ across }}u;
    #for p in panels
    let {{ p.name }}_chunk = thread % {{ p.chunks }}u;
    let {{ p.name }}_run = thread / {{ p.chunks }}u;
    #endfor
    {{ declare(height) }}
    #for p in panels[1:]
    #for i in range(owned_rows)
    var sum{{ p.part }}_{{ i }}_0 = vec4(0.0);
    var sum{{ p.part }}_{{ i }}_1 = vec4(0.0);
    #endfor
    #endfor

    if steps > 0u {
        {{ fetch(panels, "0u") }}
    }
    for (var step = 0u; step < steps; step++) {
        {{ mask(panels, "step") }}
        // The last step has been read.
        workgroupBarrier();
        {{ put(panels) }}
        // This step is staged. With no branch around them, the next one's loads mix with its products.
        workgroupBarrier();
        {{ fetch(panels, "step + 1u") }}
        #for quad in range(depth_quads)
        {
            {{ read(panels[0], 0, owned_rows, quad) }}
            #for p in panels[1:]
            #for half in range(2)
            {{ read(p, 4 * half, 4, quad) }}
            #for k in range(4)
            let b{{ p.part }}_{{ half }}_{{ k }} = vec4({% for j in range(4) %}{{ element(p, 4 * half + j, k) }}, {% endfor %});
            #for i in range(owned_rows)
            sum{{ p.part }}_{{ i }}_{{ half }} = fma(vec4({{ element(panels[0], i, k) }}), b{{ p.part }}_{{ half }}_{{ k }}, sum{{ p.part }}_{{ i }}_{{ half }});
            #endfor
            #endfor
            #endfor
            #endfor
        }
        #endfor
    }

    let first_row = left_owner * {{ owned_rows }}u;
    let col = right_owner * 8u;
    #for i in range(owned_rows)
    if first_row + {{ i }}u < tile.rows && col < tile.cols {
        store_result(tile, first_row + {{ i }}u, col{% for p in panels[1:] %}, Values(sum{{ p.part }}_{{ i }}_0, sum{{ p.part }}_{{ i }}_1){% endfor %}
            {{- ", result_input(tile, first_row + %du, col)" | format(i) if operands.result_inputs else "" }});
    }
    #endfor
}
#endfor
