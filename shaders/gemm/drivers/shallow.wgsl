// The driver of a product whose whole sum is one step, and whose time goes to storing the result. It needs the
// quad layout, and has no stage and no barrier.
//
// A subgroup owns 64 columns of the tile. It holds their right fragments, and walks down the rows 16 at a time.
// The units get the product transposed, so that each lane's sums are eight neighbours in each of four rows.
#set slices = tiling.depth // 32
#set fetches = range(slices * (2 if operands.two_depths else 1))
// Blocks of 16 rows whose loads are in flight. Only the shortest sum leaves registers for two.
#set blocks = range(2 if fetches | length == 1 else 1)

const_assert MMA_SIZE == 16u && PER_CHUNK == 8u && DOWN == 1u && BLOCK_N == 64u * ACROSS;

// Each fetch gives the lanes of a quad 32 of k. Those of a sum's second part come last.
fn own_k(thread: Thread, fetch: u32) -> u32 { return fetch % {{ slices }}u * 32u + thread.lane % 4u * PER_CHUNK; }
fn own_terms(tile: Tile, thread: Thread, fetch: u32) -> u32 { return terms_from(tile, own_k(thread, fetch)); }
fn first_col(thread: Thread) -> u32 { return thread.subgroup * 64u + thread.lane / 4u * 8u; }

fn tile_for(tile: Tile, fetch: u32) -> Tile {
    var known = tile;
    #if operands.two_depths
    known.piece = fetch / {{ slices }}u;
    #endif
    return known;
}

// One of a lane's eight chunks: `index` counts its columns, or in a transposed operand its k.
fn right_chunk(whole: Tile, thread: Thread, fetch: u32, index: u32) -> vec4<u32> {
    let tile = tile_for(whole, fetch);
    #if operands.right_transposed
    let line = right_mn_offset(tile, chunk_within(first_col(thread), tile.cols));
    let chunk = fetch_right(tile, line + right_k_offset(tile, min(own_k(thread, fetch) + index, tile.depth - 1u)));
    return select(vec4(0u), chunk, index < own_terms(tile, thread, fetch));
    #else
    let line = right_mn_offset(tile, min(first_col(thread) + index, tile.cols - 1u));
    let chunk = fetch_right(tile, line + right_k_offset(tile, chunk_within(own_k(thread, fetch), tile.depth)));
    return mask_chunk(chunk, own_terms(tile, thread, fetch));
    #endif
}

// The chunks of a quad's two rows.
struct RowPair { upper: vec4<u32>, lower: vec4<u32> }

fn fetch_rows(whole: Tile, thread: Thread, fetch: u32, first_row: u32) -> RowPair {
    let tile = tile_for(whole, fetch);
    let k = left_k_offset(tile, chunk_within(own_k(thread, fetch), tile.depth));
    let rows = min(first_row + thread.lane / 4u + vec2(0u, 8u), vec2(tile.rows - 1u));
    return RowPair(fetch_left(tile, left_mn_offset(tile, rows.x) + k), fetch_left(tile, left_mn_offset(tile, rows.y) + k));
}

fn multiply_{{ tiling.rows }}_rows(tile: Tile, thread: Thread) {
    #for fetch in fetches
    #for block in blocks
    var rows{{ fetch }}_{{ block }}_ = fetch_rows(tile, thread, {{ fetch }}u, {{ 16 * block }}u);
    #endfor
    let kept{{ fetch }} = mask_chunk(vec4(0xffffffffu), own_terms(tile, thread, {{ fetch }}u));
    #for index in range(8)
    let chunk{{ fetch }}_{{ index }}_ = right_chunk(tile, thread, {{ fetch }}u, {{ index }}u);
    #endfor
    #endfor
    #for fetch in fetches
    #for half in range(2)
    #for col in range(4)
    #if operands.right_transposed
    let held{{ fetch }}_{{ half }}_{{ col }}_ = transposed_left_fragment(vec4({% for k in range(4) %}chunk{{ fetch }}_{{ 4 * half + k }}_[{{ col }}], {% endfor %}));
    #else
    let held{{ fetch }}_{{ half }}_{{ col }}_ = left_fragment(vec4({% for line in range(2) %}chunk{{ fetch }}_{{ 2 * col + line }}_.{{ ["xy", "zw"][half] }}, {% endfor %}));
    #endif
    #endfor
    #endfor
    #endfor

    const ROUND_ROWS = {{ blocks | length }}u * MMA_SIZE;
    for (var top = 0u; top < tile.rows; top += ROUND_ROWS) {
        #for block in blocks
        {
            let first_row = top + {{ 16 * block }}u;
            #for col in range(4)
            var sums{{ col }} = AccFragment();
            #endfor
            #for fetch in fetches
            #for half in range(2)
            {
                #set words = ["xy", "zw"][half]
                let factor = right_fragment(vec4(rows{{ fetch }}_{{ block }}_.upper.{{ words }}, rows{{ fetch }}_{{ block }}_.lower.{{ words }}) & kept{{ fetch }}.{{ words * 2 }});
                #for col in range(4)
                sums{{ col }} = mma(held{{ fetch }}_{{ half }}_{{ col }}_, factor, sums{{ col }});
                #endfor
            }
            #endfor
            rows{{ fetch }}_{{ block }}_ = fetch_rows(tile, thread, {{ fetch }}u, first_row + ROUND_ROWS);
            #endfor
            let own = array({% for col in range(4) %}acc_elements(sums{{ col }}), {% endfor %});
            #for turn in range(4)
            {
                let row = first_row + thread.lane % 4u * 2u + {{ turn % 2 + turn // 2 * 8 }}u;
                let values = Values({% for col in range(8) %}own[{{ col // 2 }}][{{ col % 2 }}][{{ turn }}], {% endfor %});
                if row < tile.rows && first_col(thread) < tile.cols { store_result(tile, row, first_col(thread), values); }
            }
            #endfor
        }
        #endfor
    }
}
