// The main loop on cooperative matrices.
//
// The subgroups form a grid and take the tile's fragments in turn along both sides, so that a short tile
// still occupies them all. The workgroup is sized for the largest subgroup; if the driver picks a smaller
// one, the extra subgroups help to stage and store but do not multiply.
#from "gemm/staging.wgsl" import declare, fetch, step_start
#set side, staging = tiling.fragment, tiling.staging
#set down, across = tiling.grid
#set fragment_cols = tiling.cols // (across * side)
#set if_multiplying = "if invocation.subgroup < " ~ down * across ~ "u" if subgroup_min < subgroup_max else ""

struct Invocation {
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
}

#if amended
// Operands only pose as f32: src/gpu/spirv.rs gives their fragments the element type. Results then leave
// through the stage, which saves room for more workgroups.
#set operand, outlet = "f32", "stage"
const PER_STAGED = 1u;
var<workgroup> stage: array<vec4<f32>, {{ [stage_chunks, handover.chunks] | max }}>;

fn stage_chunk(index: u32, chunk: vec4<u32>) { stage[index] = bitcast<vec4<f32>>(chunk); }
fn staged_chunk(index: u32) -> vec4<u32> { return bitcast<vec4<u32>>(stage[index]); }
#else
// naga takes a fragment's scalar from the pointer, so operands and results each need an array of their own.
#set operand, outlet = "f16", "handover"
const PER_STAGED = 2u;
var<workgroup> stage: array<vec4<f16>, {{ 2 * stage_chunks }}>;
var<workgroup> handover: array<vec4<f32>, {{ handover.chunks }}>;

fn stage_chunk(index: u32, chunk: vec4<u32>) {
    stage[2u * index] = bitcast<vec4<f16>>(chunk.xy);
    stage[2u * index + 1u] = bitcast<vec4<f16>>(chunk.zw);
}

fn staged_chunk(index: u32) -> vec4<u32> {
    return vec4(bitcast<vec2<u32>>(stage[2u * index]), bitcast<vec2<u32>>(stage[2u * index + 1u]));
}
#endif

alias LeftFragment = coop_mat{{ side }}x{{ side }}<{{ operand }}, A>;
alias RightFragment = coop_mat{{ side }}x{{ side }}<{{ operand }}, B>;
alias Sums = coop_mat{{ side }}x{{ side }}<f32, C>;

#macro put(panels)
    #for p in panels
    #for i in range(p.loads)
    #set store = "stage_chunk(" ~ p.name ~ "_to + " ~ i * p.outer_step * (p.chunks + 1) ~ "u, " ~ p.name ~ i ~ ");"
    #if (i + 1) * p.outer_step > p.outer
    if {{ p.name }}_run < {{ p.outer - i * p.outer_step }}u { {{ store }} }
    #else
    {{ store }}
    #endif
    #endfor
    #endfor
#endmacro

// Zeroes what the thread has staged from outside the sum, in both operands, since either may hold NaN.
#macro mask_stage(panels, step)
    let remaining = tile.depth - {{ step_start(step) }};
    let skipped = {{ "select(0u, tile.skipped, " ~ step ~ " == 0u)" if operands.skips else "0u" }};
    if remaining < STEP_DEPTH || skipped > 0u {
        #for p in panels
        for (var run = {{ p.name }}_run; run < {{ p.outer }}u; run += {{ p.outer_step }}u) {
            let at = {{ p.name }}_to + (run - {{ p.name }}_run) * {{ p.chunks + 1 }}u;
            #if p.transposed
            if run >= remaining || run < skipped { stage_chunk(at, vec4(0u)); }
            #else
            let kept = mask_chunk(staged_chunk(at), remaining - min(remaining, {{ p.name }}_chunk * PER_CHUNK));
            stage_chunk(at, kept ^ mask_chunk(kept, select(0u, skipped, {{ p.name }}_chunk == 0u)));
            #endif
        }
        #endfor
    }
#endmacro

// The fragment whose lines start `line` after the subgroup's first, at `k` within the step.
#macro fragment(p, line, k)
    #set offset = k * (p.chunks + 1) + line // 8 if p.transposed else line * (p.chunks + 1) + k // 8
    #set row_major = p.transposed == (p.side == "right")
{{- "coopLoadT" if row_major else "coopLoad" }}<{{ p.side | title }}Fragment>(&stage[({{ p.name }}_from + {{ offset }}u) * PER_STAGED], {{ p.chunks + 1 }}u * PER_STAGED)
#endmacro

// Reads the subgroup's fragments at `k` into new names, or into the variables that are held over a step.
#macro read(height, k, prefix="")
    #set keyword = "" if prefix else "let"
    #for i in range(height.rows // (down * side))
    {{ keyword }} {{ prefix }}a{{ i }} = {{ fragment(height.panels[0], i * down * side, k) }};
    #endfor
    #for p in height.panels[1:]
    #for j in range(fragment_cols)
    {{ keyword }} {{ prefix }}b{{ p.part }}_{{ j }} = {{ fragment(p, j * across * side, k) }};
    #endfor
    #endfor
#endmacro

#macro add(height, prefix="")
    #for p in height.panels[1:]
    #for j in range(fragment_cols)
    #for i in range(height.rows // (down * side))
    #set sum = "sum%d_%d_%d" | format(p.part, i, j)
    {{ sum }} = coopMultiplyAdd({{ prefix }}a{{ i }}, {{ prefix }}b{{ p.part }}_{{ j }}, {{ sum }});
    #endfor
    #endfor
    #endfor
#endmacro

#macro multiply_step(height)
    #for k in range(0, height.depth, side)
    {{ if_multiplying }} {
        #set is_held = staging.holds_fragments and loop.last
        {{ "" if is_held else read(height, k) }}
        {{ add(height, "held_") if staging.holds_fragments and loop.first else "" }}
        {{ read(height, k, "held_") if is_held else add(height) }}
    }
    #endfor
#endmacro

#set eights = handover.cols // 8
#set turns = range(0, down * side * eights, threads)

// The row and column, within a block, of the eight results that a thread takes in one turn.
fn place_in_block(taker: u32) -> vec2<u32> { return vec2(taker / {{ eights }}u, taker % {{ eights }}u * 8u); }

#if operands.result_inputs
alias BlockInputs = array<ResultInput, {{ turns | length }}>;

fn fetch_block_inputs(tile: Tile, thread: u32, corner: vec2<u32>) -> BlockInputs {
    let last = vec2(tile.rows - 1u, (tile.cols - 1u) / 8u * 8u);
    #for first in turns
    let place{{ first }} = min(corner + place_in_block(thread + {{ first }}u), last);
    #endfor
    return BlockInputs({% for first in turns %}result_input(tile, place{{ first }}.x, place{{ first }}.y), {% endfor %});
}
#endif

// Gives store_result the block in `handover`, which starts at the row and column `corner` of the tile.
fn store_block(tile: Tile, thread: u32, corner: vec2<u32>{{ ", inputs: BlockInputs" if operands.result_inputs else "" }}) {
    #for first in turns
    {
        let place = place_in_block(thread + {{ first }}u);
        if place.x < {{ down * side }}u && all(corner + place < vec2(tile.rows, tile.cols)) {
            let at = place.x * {{ handover.pitch }}u + place.y / 4u;
            store_result(
                tile, corner.x + place.x, corner.y + place.y, Values({{ outlet }}[at], {{ outlet }}[at + 1u]),
                #if operands.two_results
                Values({{ outlet }}[at + {{ handover.cols // 4 }}u], {{ outlet }}[at + {{ handover.cols // 4 + 1 }}u]),
                #endif
                #if operands.result_inputs
                inputs[{{ loop.index0 }}],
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
    let {{ p.name }}_from = {{ p.offset }}u + {{ p.side }}_first {{ "/ 8u" if p.transposed else "* " ~ (p.chunks + 1) ~ "u" }};
    #endfor
    {{ declare(height) }}
    #for p in panels[1:]
    #for i in range(fragment_rows)
    #for j in range(fragment_cols)
    var sum{{ p.part }}_{{ i }}_{{ j }} = Sums();
    #endfor
    #endfor
    #endfor

    #if staging.holds_fragments
    // A step's last fragments are multiplied while the next step's first are read.
    #for i in range(fragment_rows)
    var held_a{{ i }} = LeftFragment();
    #endfor
    #for p in panels[1:]
    #for j in range(fragment_cols)
    var held_b{{ p.part }}_{{ j }} = RightFragment();
    #endfor
    #endfor
    #endif

    // The fetch ends the loop's body, under no branch, and nothing else writes its registers. Otherwise
    // NVIDIA's compiler moves the loads down to their use, or copies their results and so waits for them.
    if steps > 0u {
        {{ fetch(panels, "0u") }}
        {{ put(panels) }}
        {{ mask_stage(panels, "0u") }}
        {{ fetch(panels, "1u") }}
        for (var step = 1u; ; step++) {
            // The step before is staged, and this one's loads are in flight while that is multiplied.
            workgroupBarrier();
            {{ multiply_step(height) }}
            if step == steps { break; }
            // Its fragments have been read.
            workgroupBarrier();
            {{ put(panels) }}
            {{ mask_stage(panels, "step") }}
            {{ fetch(panels, "step + 1u") }}
        }
    }
    #if staging.holds_fragments
    {{ add(height, "held_") }}
    #endif

    let own_corner = left_first * {{ handover.pitch }}u + right_first / 4u;
    #set blocks_across = tiling.cols // handover.cols
    #set block_fragments = fragment_cols // blocks_across
    #macro corner(block)
    {{- "vec2(%du, %du)" | format(block // blocks_across * down * side, block % blocks_across * handover.cols) -}}
    #endmacro
    #if operands.result_inputs
    let inputs0 = fetch_block_inputs(tile, thread, {{ corner(0) }});
    #endif
    #for block in range(fragment_rows * blocks_across)
    #if operands.result_inputs and not loop.last
    let inputs{{ block + 1 }} = fetch_block_inputs(tile, thread, {{ corner(block + 1) }});
    #endif
    #if block > 0 or amended
    // What this block replaces has been read.
    workgroupBarrier();
    #endif
    {{ if_multiplying }} {
        #for p in panels[1:]
        #for j in range(block_fragments)
        let done{{ p.part }}_{{ j }} = sum{{ p.part }}_{{ block // blocks_across }}_{{ block % blocks_across * block_fragments + j }};
        let to{{ p.part }}_{{ j }} = own_corner + {{ (p.part * handover.cols + j * across * side) // 4 }}u;
        coopStoreT(done{{ p.part }}_{{ j }}, &{{ outlet }}[to{{ p.part }}_{{ j }}], {{ handover.pitch }}u);
        #endfor
        #endfor
    }
    workgroupBarrier();
    store_block(tile, thread, {{ corner(block) }}{{ ", inputs" ~ block if operands.result_inputs else "" }});
    #endfor
}
#endfor
