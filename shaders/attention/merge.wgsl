// For a tile whose columns the SUBGROUP_SPLITS subgroups of one workgroup share out, so that a short cache takes one
// dispatch. Each leaves its partial sums in shared memory, in the slot of its number, and then all of them add those up.

const_assert IS_FORWARD && SUBGROUPS_M == 1u;
var<workgroup> subgroup_partials: array<vec4<f32>, SUBGROUP_SPLITS * TILE_ROWS * PARTIAL_CHUNKS>;

fn put_partial(address: u32, four: vec4<f32>) { subgroup_partials[address] = four; }
fn get_partial(address: u32) -> vec4<f32> { return subgroup_partials[address]; }

// A subgroup's share of the tile.
fn split_of(whole: Tile, subgroup: u32) -> Tile {
    let segments = max(whole.segments.end, whole.segments.first) - whole.segments.first;
    let share = div_ceil(segments, STEP_SEGMENTS * SUBGROUP_SPLITS) * STEP_SEGMENTS;
    var tile = whole;
    // The compiler then sees that it is not NO_SLOT.
    tile.slot = subgroup % SUBGROUP_SPLITS;
    tile.segments.first += subgroup * share;
    tile.segments.end = min(tile.segments.first + share, whole.segments.end);
    return tile;
}

// For eight columns of a row. Each split has a weighted mean, and weighs as much as its row sum.
fn merge_eight(tile: Tile, row: u32, col: u32) {
    var lasts: array<vec2<f32>, SUBGROUP_SPLITS>;
    var row_max = NO_MAX;
    @unroll for (var split = 0u; split < SUBGROUP_SPLITS; split++) {
        lasts[split] = get_partial(partial_address(split, row) + PARTIAL_CHUNKS - 1u).xy;
        row_max = max(row_max, lasts[split].x);
    }
    var row_sum = 0.0;
    @unroll for (var split = 0u; split < SUBGROUP_SPLITS; split++) {
        lasts[split].y *= exp2((lasts[split].x - row_max) * params.rate);
        row_sum += lasts[split].y;
    }
    var mean = Values();
    @unroll for (var split = 0u; split < SUBGROUP_SPLITS; split++) {
        let at = partial_address(split, row) + col / 4u;
        mean += Values(get_partial(at), get_partial(at + 1u)) * (lasts[split].y * inverse_or_zero(row_sum));
    }
    if tile.slot == NO_SLOT {
        row_sum = final_sum(row_max, row_sum);
        let share = finish_row(tile.rows, row, row_max, row_sum, col == 0u);
        write_result(0u, result_row(tile.rows, row), col, HEAD_SIZE, mean * select(share, row_sum, is_nan(row_sum)));
        return;
    }
    let start = partial_address(tile.slot, row);
    store_partials(start + col / 4u, mean[0]);
    store_partials(start + col / 4u + 1u, mean[1]);
    if col == 0u { store_partials(start + PARTIAL_CHUNKS - 1u, vec4(row_max, row_sum, 0.0, 0.0)); }
}

fn attend_together(tile: Tile) {
    let own = thread;
    thread = Thread(own.lane, 0u, own.lane);
    attend(split_of(tile, own.subgroup));
    workgroupBarrier();
    const EIGHTS = HEAD_SIZE / 8u;
    @unroll for (var first = 0u; first < TILE_ROWS * EIGHTS; first += THREADS) {
        let item = first + own.index;
        if item < TILE_ROWS * EIGHTS && has_row(tile.rows, item / EIGHTS) { merge_eight(tile, item / EIGHTS, item % EIGHTS * 8u); }
    }
}
