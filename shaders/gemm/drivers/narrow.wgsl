// The driver of two results of at most 32 columns each, whose time goes to fetching the left operand. It mirrors
// the direct driver, and needs the quad layout too.
//
// A subgroup owns some rows of the tile, and loads them straight into fragments. The right operands are staged in two
// buffers. The last step is taken first: only it can be ragged.
#set strips = range(tiling.rows // tiling.grid[0] // 16)
#set slices = range(tiling.depth // 32)
#set turns = range(4 * tiling.depth // threads)
#set rights = ["right", "second"]

const BLOCK_K = {{ tiling.depth }}u;
const LINE_CHUNKS = BLOCK_K / PER_CHUNK;
const BUFFER_CHUNKS = 2u * BLOCK_N * LINE_CHUNKS;
const_assert MMA_SIZE == 16u && PER_CHUNK == 8u && ACROSS == 1u && BLOCK_N == 32u && BLOCK_K % 64u == 0u;
const_assert BLOCK_N * LINE_CHUNKS % THREADS == 0u;

var<workgroup> right_chunks: array<vec4<u32>, 2u * BUFFER_CHUNKS>;

// Odd lines swap their chunks in pairs, so that two neighbouring quads read from different banks.
fn stage_place(line: u32, chunk: u32) -> u32 { return line * LINE_CHUNKS + (chunk ^ (line % 2u)); }

fn staged_line(thread: Thread, turn: u32) -> u32 { return (turn * THREADS + thread.index) / LINE_CHUNKS; }
fn staged_k(thread: Thread) -> u32 { return thread.index % LINE_CHUNKS * PER_CHUNK; }

// The lanes of a quad take every other chunk, so that one leg asks for a whole cache line.
fn own_chunk(thread: Thread, slice: u32) -> u32 { return slice / 2u * 8u + thread.lane % 4u * 2u + slice % 2u; }
fn lane_row(thread: Thread, turn: u32) -> u32 { return thread.subgroup * (BLOCK_M / DOWN) + 8u * turn + thread.lane / 4u; }
// The lines are dealt out so that each lane's sums are eight neighbours in a row.
fn own_line(thread: Thread, turn: u32) -> u32 { return thread.lane / 8u * 8u + 2u * turn + thread.lane / 4u % 2u; }

// The start of the step that is taken after `taken` others. Past the end it repeats the one before.
fn later_start(taken: u32, steps: u32) -> u32 { return (min(taken, max(steps - 1u, 1u)) - 1u) * BLOCK_K; }

#macro fetch_staged(keyword, start)
#for name in rights
#for turn in turns
    {{ keyword }}{{ name }}{{ turn }} = fetch_{{ name }}(tile, {{ name }}_at{{ turn }} + {{ name }}_k_offset(tile, chunk_within({{ start }} + staged_k(thread), tile.depth)));
#endfor
#endfor
#endmacro
#macro put_staged(buffer)
#for name in rights
#set first_line = loop.index0 * 32
#for turn in turns
    right_chunks[{{ buffer }} + stage_place({{ first_line }}u + staged_line(thread, {{ turn }}u), staged_k(thread) / PER_CHUNK)] = {{ name }}{{ turn }};
#endfor
#endfor
#endmacro
#macro fetch_slice(keyword, slice, start)
#for turn in range(2 * strips | length)
    {{ keyword }}left{{ slice }}_{{ turn }}_ = fetch_left(tile, left_at{{ turn }} + left_k_offset(tile, chunk_within({{ start }} + own_chunk(thread, {{ slice }}u) * PER_CHUNK, tile.depth)));
#endfor
#endmacro

fn multiply_{{ tiling.rows }}_rows(tile: Tile, thread: Thread) {
    #for turn in range(2 * strips | length)
    let left_at{{ turn }} = pinned(left_mn_offset(tile, min(lane_row(thread, {{ turn }}u), tile.rows - 1u)), thread);
    #endfor
    #for name in rights
    #for turn in turns
    let {{ name }}_at{{ turn }} = pinned({{ name }}_mn_offset(tile, min(staged_line(thread, {{ turn }}u), tile.cols - 1u)), thread);
    #endfor
    #for strip in strips
    #for fragment in range(2)
    var {{ name }}_sums{{ strip }}_{{ fragment }}_ = AccFragment();
    #endfor
    #endfor
    #endfor

    let steps = div_ceil(tile.depth, BLOCK_K);
    let last = (steps - 1u) * BLOCK_K;
{{ fetch_staged("var ", "last") }}
    #for slice in slices
{{ fetch_slice("var ", slice, "last") }}
    #endfor
    if tile.depth % BLOCK_K != 0u {
        #for name in rights
        #for turn in turns
        {{ name }}{{ turn }} = mask_chunk({{ name }}{{ turn }}, terms_from(tile, last + staged_k(thread)));
        #endfor
        #endfor
        #for slice in slices
        #for turn in range(2 * strips | length)
        left{{ slice }}_{{ turn }}_ = mask_chunk(left{{ slice }}_{{ turn }}_, terms_from(tile, last + own_chunk(thread, {{ slice }}u) * PER_CHUNK));
        #endfor
        #endfor
    }
{{ put_staged("0u") }}
{{ fetch_staged("", "0u") }}

    var buffer = 0u;
    for (var taken = 1u; taken <= steps; taken++) {
        // This buffer has been filled, and the other one has been read.
        workgroupBarrier();
{{ put_staged("BUFFER_CHUNKS - buffer") }}
{{ fetch_staged("", "later_start(taken + 1u, steps)") }}
        #for slice in slices
        {
            #for strip in strips
            #for words in ["xy", "zw"]
            let rows{{ strip }}{{ words }} = left_fragment(vec4(left{{ slice }}_{{ 2 * strip }}_.{{ words }}, left{{ slice }}_{{ 2 * strip + 1 }}_.{{ words }}));
            #endfor
            #endfor
            #for name in rights
            #set first_line = loop.index0 * 32
            #for fragment in range(2)
            {
                #for half in range(2)
                let line{{ half }} = right_chunks[buffer + stage_place({{ first_line }}u + own_line(thread, {{ 2 * fragment + half }}u), own_chunk(thread, {{ slice }}u))];
                #endfor
                #for words in ["xy", "zw"]
                let cols{{ words }} = right_fragment(vec4(line0.{{ words }}, line1.{{ words }}));
                #for strip in strips
                {{ name }}_sums{{ strip }}_{{ fragment }}_ = mma(rows{{ strip }}{{ words }}, cols{{ words }}, {{ name }}_sums{{ strip }}_{{ fragment }}_);
                #endfor
                #endfor
            }
            #endfor
            #endfor
        }
        #endfor
        #for slice in slices
{{ fetch_slice("", slice, "later_start(taken, steps)") }}
        #endfor
        buffer = BUFFER_CHUNKS - buffer;
    }

    let col = thread.lane % 4u * 8u;
    #for turn in range(2 * strips | length if operands.result_inputs else 0)
    let input{{ turn }} = result_input(tile, min(lane_row(thread, {{ turn }}u), tile.rows - 1u), chunk_within(col, tile.cols));
    #endfor
    #for turn in range(2 * strips | length)
    if lane_row(thread, {{ turn }}u) < tile.rows && col < tile.cols {
        store_result(
            tile, lane_row(thread, {{ turn }}u), col,
            #for name in rights
            Values({% for fragment in range(2) %}acc_elements({{ name }}_sums{{ turn // 2 }}_{{ fragment }}_)[{{ turn % 2 }}], {% endfor %}),
            #endfor
            #if operands.result_inputs
            input{{ turn }},
            #endif
        );
    }
    #endfor
}
