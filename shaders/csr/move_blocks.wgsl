// Moves the entries of a pattern of whole blocks between `values`, [Z, nnz] in the order of rows, and `blocks`,
// [Z, stored, BLOCK, BLOCK]. A thread owns one chunk.

struct Params { stored: u32, chunks: u32 }
@group(0) @binding(0) var<uniform> params: Params;
// For each block: (its first entry, the length of the pattern's rows there).
{{ input("places", "vec2<u32>") }}
{{ input("values") if FILLS_BLOCKS else output("values") }}
{{ output("blocks") if FILLS_BLOCKS else input("blocks") }}

const ROW_CHUNKS = BLOCK / PER_CHUNK;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(id) * THREADS + thread;
    if index >= params.chunks { return; }
    let row = index / ROW_CHUNKS;
    let place = load_places(row / BLOCK % params.stored);
    let in_values = values_row(row / BLOCK / params.stored) + (place.x + row % BLOCK * place.y) / PER_CHUNK + index % ROW_CHUNKS;
    let in_blocks = blocks_row(row) + index % ROW_CHUNKS;
    #if FILLS_BLOCKS
    store_blocks(in_blocks, load_values(in_values));
    #else
    store_values(in_values, load_blocks(in_blocks));
    #endif
}
