// With element access, each thread stores the sums that it holds, with no barrier and no shared memory.
// The direct loader has made them neighbours: four in each of a fragment's two rows.

#if sums[0].right.fragments == 2
// Two fragments give a thread eight neighbours in each row.
fn own_place(thread: Thread, fragment_row: u32, line: u32) -> vec2<u32> {
    return vec2(fragment_row * MMA_SIZE + line * 8u + thread.lane / 4u, thread.subgroup * 2u * MMA_SIZE + thread.lane % 4u * 8u);
}

fn own_eight(first: AccFragment, second: AccFragment, line: u32) -> Values {
    return Values(acc_elements(first)[line], acc_elements(second)[line]);
}
#else
// One fragment gives only four, so two lanes trade: the even one takes the upper row, the odd one the lower.
fn own_place(thread: Thread, fragment_row: u32) -> vec2<u32> {
    return vec2(fragment_row * MMA_SIZE + thread.lane % 2u * 8u + thread.lane / 4u, thread.subgroup * MMA_SIZE + (thread.lane & 2u) * 4u);
}

fn own_eight(thread: Thread, sums: AccFragment) -> Values {
    let own = acc_elements(sums);
    let is_odd = thread.lane % 2u == 1u;
    let traded = from_next_lane(select(own[1], own[0], is_odd));
    return Values(select(own[0], traded, is_odd), select(traded, own[1], is_odd));
}
#endif
#for block_m in block_ms

fn store_{{ block_m.rows }}_rows(tile: Tile, thread: Thread, results: Results{{ block_m.rows }}) {
    #for row in range(block_m.sums.left.fragments)
    #if block_m.sums.right.fragments == 2
    #for line in range(2)
    store_if_in_tile(tile, own_place(thread, {{ row }}u, {{ line }}u), Eight(
        #for operand in rights
        own_eight(results.{{ operand }}.f{{ row }}_0, results.{{ operand }}.f{{ row }}_1, {{ line }}u),
        #endfor
    ));
    #endfor
    #else
    store_if_in_tile(tile, own_place(thread, {{ row }}u), Eight(
        #for operand in rights
        own_eight(thread, results.{{ operand }}.f{{ row }}_0),
        #endfor
    ));
    #endif
    #endfor
}
#endfor
