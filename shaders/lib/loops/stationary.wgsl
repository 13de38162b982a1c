// The loop for a product whose whole sum is one step, and whose time goes to storing the result. A subgroup owns 64
// columns of the tile. Their right fragments stay in its registers while it moves down the rows, a fragment at a time.
// There is no shared memory and no barrier. On an H200, the sparse FFN's input gradient takes 17% longer if they are loaded
// again for each 32 rows, as the registers loop would.

const LEFT = DirectOperand(MMA_SIZE, BLOCK_K, false, IN_TURN, 32u, 8u);
const RIGHT = DirectOperand(64u, BLOCK_K, RIGHT_MN_MAJOR, BY_QUAD, select(32u, MMA_SIZE, RIGHT_MN_MAJOR), 8u);
const_assert SUBGROUPS_M == 1u && BLOCK_N == RIGHT.mn * SUBGROUPS_N && BLOCK_K % 32u == 0u;
const_assert !(LEFT_MN_MAJOR || TWO_RIGHTS || LOOKS_UP || SKIPS || IS_PACKED);
{{ loader("left", "direct", ["left"], "left", role="right") }}
{{ loader("right", "direct", ["right"], "right", role="left") }}
#include "lib/epilogue/transposed.wgsl"
#if GATHERED_ROWS
#include "lib/smem.wgsl"
#else
#include "lib/epilogue/registers.wgsl"
#endif

// The blocks of rows whose loads are in flight. Only the shortest sum leaves registers for two.
const BLOCKS = select(1u, 2u, BLOCK_K * SUM_PARTS == 32u);

fn own_place(i: u32) -> vec2<u32> { return own_place_of(thread.lane, i); }

fn load_rows(tile: Tile, first_row: u32) -> LeftLoader {
    var left = left_loader(tile, first_row);
    left_load(&left, tile, 0u);
    return left;
}

fn multiply_tile(tile: Tile) {
    let first_col = thread.subgroup * RIGHT.mn;
    var rows: array<array<LeftLoader, SUM_PARTS>, BLOCKS>;
    var cols: array<array<LeftFragments, BLOCK_K / MMA_SIZE>, SUM_PARTS>;
    @unroll for (var part = 0u; part < SUM_PARTS; part++) {
        @unroll for (var block = 0u; block < BLOCKS; block++) { rows[block][part] = load_rows(in_part(tile, part), block * MMA_SIZE); }
        var right = right_loader(tile, first_col);
        right_load(&right, in_part(tile, part), 0u);
        if !HAS_WHOLE_STEPS { right_mask(&right, tile, 0u); }
        @unroll for (var k = 0u; k < BLOCK_K; k += MMA_SIZE) { cols[part][k / MMA_SIZE] = right_fragments(&right, k); }
    }
    for (var top = 0u; top < tile.rows; top += BLOCKS * MMA_SIZE) {
        @unroll for (var block = 0u; block < BLOCKS; block++) {
            let first_row = top + block * MMA_SIZE;
            var acc = Accumulators();
            @unroll for (var part = 0u; part < SUM_PARTS; part++) {
                var left = rows[block][part];
                if !HAS_WHOLE_STEPS { left_mask(&left, tile, 0u); }
                @unroll for (var k = 0u; k < BLOCK_K; k += MMA_SIZE) { mma_tile(&acc, cols[part][k / MMA_SIZE], left_fragments(&left, k)); }
                rows[block][part] = load_rows(in_part(tile, part), first_row + BLOCKS * MMA_SIZE);
            }
            store_tile(tile, vec2(first_row, first_col), &acc);
        }
    }
}
