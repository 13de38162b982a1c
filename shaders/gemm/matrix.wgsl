// The main loop on cooperative matrices.
//
// The subgroups form a grid and take the tile's fragments in turn along both sides, so that a short tile
// still occupies them all. The workgroup is sized for the largest subgroup; if the driver picks a smaller
// one, the extra subgroups help to stage and store but do not multiply.
#from "gemm/staging.wgsl" import declare, fetch, mask
#set side = tiling.fragment
#set down, across = tiling.grid
#set fragment_cols = tiling.cols // (across * side)
#set if_multiplying = "if invocation.subgroup < " ~ down * across ~ "u" if subgroup_min < subgroup_max else ""

struct Invocation {
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
}

alias LeftFragment = coop_mat{{ side }}x{{ side }}<f16, A>;
alias RightFragment = coop_mat{{ side }}x{{ side }}<f16, B>;
alias Sums = coop_mat{{ side }}x{{ side }}<f32, C>;

// Typed f16 because naga takes a fragment's scalar from the pointer. Two elements make a chunk, and each
// run is padded by one chunk so that a fragment's rows fall in different banks.
var<workgroup> stage: array<vec4<f16>, {{ 2 * stage_chunks * tiling.buffers }}>;
// Fragments have no element access, so results leave through here, a block of the tile at a time.
var<workgroup> handover: array<vec4<f32>, {{ handover.chunks }}>;

fn stage_chunk(index: u32, chunk: vec4<u32>) {
    stage[2u * index] = bitcast<vec4<f16>>(chunk.xy);
    stage[2u * index + 1u] = bitcast<vec4<f16>>(chunk.zw);
}

#macro put(panels, step, buffer)
    {{ mask(panels, step) }}
    #for p in panels
    #for i in range(p.loads)
    #set store = "stage_chunk(" ~ buffer ~ " + " ~ p.name ~ "_to + " ~ i * p.outer_step * (p.chunks + 1) ~ "u, " ~ p.name ~ i ~ ");"
    #if (i + 1) * p.outer_step > p.outer
    if {{ p.name }}_run < {{ p.outer - i * p.outer_step }}u { {{ store }} }
    #else
    {{ store }}
    #endif
    #endfor
    #endfor
#endmacro

// The fragment whose lines start `line` after the subgroup's first, at `k` within the step.
#macro fragment(p, line, k, buffer)
    #set pitch = 2 * (p.chunks + 1)
    #set offset = k * pitch + line // 4 if p.transposed else line * pitch + k // 4
    #set row_major = p.transposed == (p.side == "right")
{{- "coopLoadT" if row_major else "coopLoad" }}<{{ p.side | title }}Fragment>(&stage[2u * {{ buffer }} + {{ p.name }}_from + {{ offset }}u], {{ pitch }}u)
#endmacro

#macro accumulate(panels, fragment_rows, buffer)
    #for k in range(0, tiling.depth, side)
    {{ if_multiplying }} {
        #for i in range(fragment_rows)
        let a{{ i }} = {{ fragment(panels[0], i * down * side, k, buffer) }};
        #endfor
        #for p in panels[1:]
        #for j in range(fragment_cols)
        let b{{ p.part }}_{{ j }} = {{ fragment(p, j * across * side, k, buffer) }};
        #for i in range(fragment_rows)
        sum{{ p.part }}_{{ i }}_{{ j }} = coopMultiplyAdd(a{{ i }}, b{{ p.part }}_{{ j }}, sum{{ p.part }}_{{ i }}_{{ j }});
        #endfor
        #endfor
        #endfor
    }
    #endfor
#endmacro

// Gives store_result the block in `handover`, whose corner is at `first_row` and `first_col` of the tile.
fn store_handover(tile: Tile, thread: u32, first_row: u32, first_col: u32) {
    #set eights = handover.cols // 8
    #for first in range(0, down * side * eights, threads)
    {
        let row = (thread + {{ first }}u) / {{ eights }}u;
        let col = (thread + {{ first }}u) % {{ eights }}u * 8u;
        if row < {{ down * side }}u && first_row + row < tile.rows && first_col + col < tile.cols {
            let at = row * {{ handover.pitch }}u + col / 4u;
            store_result(
                tile, first_row + row, first_col + col, Values(handover[at], handover[at + 1u]),
                #if operands.two_results
                Values(handover[at + {{ handover.cols // 4 }}u], handover[at + {{ handover.cols // 4 + 1 }}u]),
                #endif
            );
        }
    }
    #endfor
}

#for height in heights
#set panels = height.panels
#set fragment_rows = height.rows // (down * side)
fn multiply_{{ height.rows }}_rows(tile: Tile, invocation: Invocation) {
    let thread = invocation.thread;
    let left_first = invocation.subgroup / {{ across }}u * {{ side }}u;
    let right_first = invocation.subgroup % {{ across }}u * {{ side }}u;
    #for p in panels
    let {{ p.name }}_chunk = thread % {{ p.chunks }}u;
    #if p.chunks == 4 and threads % 32 == 0
    // Eight threads store at once. They take runs that are four apart, which do not share a bank.
    let {{ p.name }}_run = thread / 32u * 8u + (thread & 4u) + thread / 8u % 4u;
    #else
    let {{ p.name }}_run = thread / {{ p.chunks }}u;
    #endif
    let {{ p.name }}_to = {{ p.offset }}u + {{ p.name }}_run * {{ p.chunks + 1 }}u + {{ p.name }}_chunk;
    let {{ p.name }}_from = {{ 2 * p.offset }}u + {{ p.side }}_first {{ "/ 4u" if p.transposed else "* " ~ 2 * (p.chunks + 1) ~ "u" }};
    #endfor
    {{ declare(panels) }}
    #for p in panels[1:]
    #for i in range(fragment_rows)
    #for j in range(fragment_cols)
    var sum{{ p.part }}_{{ i }}_{{ j }} = Sums();
    #endfor
    #endfor
    #endfor

    {{ fetch(panels, "0u", true) }}
    #if tiling.buffers == 1
    for (var step = 0u; step < steps; step++) {
        // The last step's fragments have been read.
        workgroupBarrier();
        {{ put(panels, "step", "0u") }}
        #if tiling.early_fetch
        {{ fetch(panels, "step + 1u", false) }}
        #endif
        // This step is staged. The next one's loads are in flight while it is multiplied.
        workgroupBarrier();
        #if not tiling.early_fetch
        {{ fetch(panels, "step + 1u", false) }}
        #endif
        {{ accumulate(panels, fragment_rows, "0u") }}
    }
    #else
    for (var step = 0u; step < steps; step++) {
        let buffer = step % 2u * {{ stage_chunks }}u;
        {{ put(panels, "step", "buffer") }}
        {{ fetch(panels, "step + 1u", false) }}
        // This step is staged, and the buffer of the one before it is free for the next.
        workgroupBarrier();
        {{ accumulate(panels, fragment_rows, "buffer") }}
    }
    #endif

    let corner = left_first * {{ handover.pitch }}u + right_first / 4u;
    #set round_fragments = handover.cols // (across * side)
    #for i in range(fragment_rows)
    #for first in range(0, fragment_cols, round_fragments)
    #if not (i == 0 and first == 0)
    // The last block has been read.
    workgroupBarrier();
    #endif
    {{ if_multiplying }} {
        #for p in panels[1:]
        #for j in range(round_fragments)
        let done{{ p.part }}_{{ j }} = sum{{ p.part }}_{{ i }}_{{ first + j }};
        let to{{ p.part }}_{{ j }} = corner + {{ (p.part * handover.cols + j * across * side) // 4 }}u;
        coopStoreT(done{{ p.part }}_{{ j }}, &handover[to{{ p.part }}_{{ j }}], {{ handover.pitch }}u);
        #endfor
        #endfor
    }
    workgroupBarrier();
    store_handover(tile, thread, {{ i * down * side }}u, {{ first * across * side }}u);
    #endfor
    #endfor
}
#endfor
