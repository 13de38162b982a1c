// In the FMA loop, each thread stores the sums that it holds.
#for block_m in block_ms

fn store_{{ block_m.rows }}_rows(tile: Tile, thread: Thread, results: Results{{ block_m.rows }}) {
    let corner = vec2(left_owner(thread) * ({{ block_m.rows }}u / DOWN), right_owner(thread) * 8u);
    #for row in range(block_m.rows // tiling.grid[0])
    store_if_in_tile(tile, corner + vec2({{ row }}u, 0u), Eight(
        #for operand in rights
        Values(results.{{ operand }}.f{{ row // 4 }}_0[{{ row % 4 }}], results.{{ operand }}.f{{ row // 4 }}_1[{{ row % 4 }}]),
        #endfor
    ));
    #endfor
}
#endfor
