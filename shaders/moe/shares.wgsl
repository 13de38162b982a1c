// Adds up the shares of each of a workgroup's TEAMS * ROWS rows, in a fixed order.

const SHARES = LANES * {{ split_teams }}u;
// A spare quad a row keeps the threads that add the rows up in different banks, and lets them load whole quads.
var<workgroup> shares: array<f32, {{ products[0].matrices | length }}u * TEAMS * ROWS * (SHARES + 4u)>;

fn share_at(matrix: u32, row: u32) -> u32 { return (matrix * TEAMS * ROWS + row) * (SHARES + 4u); }

// Every thread must call it.
fn put_shares(sums: RowSums, team: u32, share: u32) {
    #for index in range(products[0].matrices | length * split.rows)
    shares[share_at({{ index // split.rows }}u, team * ROWS + {{ index % split.rows }}u) + share] = sums[{{ index }}];
    #endfor
    workgroupBarrier();
}

const_assert SHARES % 4u == 0u;

fn row_total(matrix: u32, row: u32) -> f32 {
    var four = vec4(0.0);
    for (var share = 0u; share < SHARES; share += 4u) {
        let at = share_at(matrix, row) + share;
        four += vec4(shares[at], shares[at + 1u], shares[at + 2u], shares[at + 3u]);
    }
    return (four.x + four.y) + (four.z + four.w);
}
