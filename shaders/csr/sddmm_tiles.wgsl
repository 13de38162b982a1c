// values[z, e] = a[z, row of e] · b[z, column of e], from the dense product of the tiles that hold an entry.
//
// a is [Z, m, k], b is [Z, n, k] and values is [Z, nnz]. A workgroup owns one tile. In each round it puts GATHERED_ROWS
// of the tile's rows into shared memory, and keeps their entries. crates/ops/src/csr/tiles/rounds.rs makes the tables.

#include "lib/gemm.wgsl"

struct Params { tiles: u32, m: u32, n: u32, k: u32 }
@group(0) @binding(0) var<uniform> params: Params;
// (first row, first column, rows)
{{ input("tiles") }}
// The first item of each of a tile's ROUNDS. Three more follow the last tile's.
{{ input("starts", "u32") }}
// (an entry, the places in shared memory of that entry and the next). If the two places are the same, there is no next.
{{ input("items", "vec2<u32>") }}
{{ input("a") }}
{{ input("b") }}
// It is only moved, so bf16 may pose as f16.
{{ output("values", "f16") }}

const ROUNDS = BLOCK_M / GATHERED_ROWS;
const PITCH = BLOCK_N / PER_CHUNK + 1u;

struct Tile { rows: u32, cols: u32, k: u32, z: u32, row: u32, col: u32 }

fn left_row_offset(tile: Tile, row: u32) -> u32 { return a_row(tile.z * params.m + tile.row + row); }
fn right_col_offset(tile: Tile, col: u32) -> u32 { return b_row(tile.z * params.n + tile.col + col); }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
fn load_left(tile: Tile, address: u32) -> vec4<u32> { return load_a(address); }
fn load_right(tile: Tile, address: u32) -> vec4<u32> { return load_b(address); }

fn store_result(tile: Tile, row: u32, col: u32, values: Values) { set_smem_chunk(row % GATHERED_ROWS * PITCH + col / PER_CHUNK, pack(values)); }

alias Items = array<vec2<u32>, THREAD_ITEMS>;

// A round's items are loaded a round ahead, and so their end two ahead.
struct Round { number: u32, first: u32, end: u32, next_end: u32, items: Items }
var<private> coming: Round;

// Past `end` they repeat the last one.
fn items_from(first: u32, end: u32) -> Items {
    var items: Items;
    @unroll for (var i = 0u; i < THREAD_ITEMS; i++) { items[i] = load_items(min(first + i * THREADS + thread.index, max(end, 1u) - 1u)); }
    return items;
}

fn load_round(number: u32, first: u32, end: u32) -> Round { return Round(number, first, end, load_starts(number + 2u), items_from(first, end)); }

fn entry_at(place: u32) -> u32 { return smem_word(place / PER_CHUNK, place / 2u % 4u) >> (place % 2u * 16u); }

// Zero, once all these words have arrived. NVIDIA's compiler would else issue one load after another, each just before its use.
fn awaiting(items: Items) -> u32 {
    var witness = 0u;
    @unroll for (var i = 0u; i < THREAD_ITEMS; i++) { witness |= items[i].x | items[i].y; }
    return witness & hidden_zero();
}

fn keep(z: u32, items: Items) {
    var pairs: Items;
    @unroll for (var i = 0u; i < THREAD_ITEMS; i++) { pairs[i] = vec2(entry_at(items[i].y & 0xffffu), entry_at(items[i].y >> 16u)); }
    let row = values_row(z) + awaiting(pairs);
    @unroll for (var i = 0u; i < THREAD_ITEMS; i++) {
        store_values(row + items[i].x, bitcast<vec2<f16>>(pairs[i].x).x);
        store_values(row + items[i].x + u32((items[i].y & 0xffffu) != items[i].y >> 16u), bitcast<vec2<f16>>(pairs[i].y).x);
    }
}

fn store_tile(tile: Tile, corner: vec2<u32>, acc: ptr<function, Accumulators>) {
    // A lane has a row in every eight in the direct loop, and four in every sixteen in the stationary one.
    const OWN_IN_ROUND = min(OWN_ROWS, max(GATHERED_ROWS / 8u, 4u));
    @unroll for (var first = 0u; first < OWN_ROWS; first += OWN_IN_ROUND) {
        let own = coming;
        coming = load_round(own.number + 1u, own.end, own.next_end);
        // What this round replaces has been read.
        workgroupBarrier();
        @unroll for (var i = 0u; i < OWN_IN_ROUND; i++) {
            let place = own_place(first + i) + vec2(select(0u, awaiting(own.items), i == OWN_IN_ROUND - 1u), 0u);
            store_result(tile, place.x, corner.y + place.y, own_values(acc, 0u, first + i));
        }
        workgroupBarrier();
        if own.first < own.end { keep(tile.z, own.items); }
        for (var item = own.first + THREAD_ITEMS * THREADS; item < own.end; item += THREAD_ITEMS * THREADS) { keep(tile.z, items_from(item, own.end)); }
    }
}

fn compute_tile(workgroup: vec3<u32>) {
    let index = workgroup_index(workgroup) % params.tiles;
    let listed = load_tiles(index);
    coming = load_round(index * ROUNDS, load_starts(index * ROUNDS), load_starts(index * ROUNDS + 1u));
    // As a constant, it spares the stationary loop its clamps.
    let k = select(params.k, BLOCK_K, HAS_WHOLE_STEPS && {{ "true" if MAIN_LOOP == "stationary" else "false" }});
    multiply(Tile(listed.z, min(BLOCK_N, params.n - listed.y), k, workgroup_index(workgroup) / params.tiles, listed.x, listed.y));
}
