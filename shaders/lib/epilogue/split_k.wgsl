// The epilogue of teams that share a tile's sum. Their sums meet in shared memory, ROUND_ROWS of each lane's rows at a
// time, and each team then adds up and stores some of those rows. The includer has that memory, ROUND_CHUNKS for each
// thread, with `put_partial_sums(at, sums)` and `partial_sums_at(at)`.

const ROW_CHUNKS = (RESULT_VECTOR + 3u) / 4u;
const ROUND_ROWS = min(OWN_ROWS, ROUND_CHUNKS / ROW_CHUNKS);

fn partial_at(owner: u32, row: u32, half: u32) -> u32 { return (row * ROW_CHUNKS + half % ROW_CHUNKS) * THREADS + owner; }

fn store_tile(tile: Tile, acc: ptr<function, Accumulators>) {
    let own = team() * TEAM_SIZE + team_lane();
    let split = team() % SPLIT_K;
    @unroll for (var first = 0u; first < OWN_ROWS; first += ROUND_ROWS) {
        // The last round has been read.
        if first > 0u { workgroupBarrier(); }
        @unroll for (var row = 0u; row < ROUND_ROWS; row++) {
            let values = own_values(acc, 0u, first + row);
            @unroll for (var half = 0u; half < ROW_CHUNKS; half++) { put_partial_sums(partial_at(own, row, half), values[half]); }
        }
        workgroupBarrier();
        for (var row = split; row < ROUND_ROWS; row += SPLIT_K) {
            var sums = Values();
            for (var other = 0u; other < SPLIT_K; other++) {
                let owner = own + (other - split) * TEAM_SIZE;
                sums += Values(partial_sums_at(partial_at(owner, row, 0u)), partial_sums_at(partial_at(owner, row, 1u)));
            }
            store_row(tile, first + row, sums);
        }
    }
}
