// The block loader. It brings a thread's share of one operand from global memory into registers, well before its use.
//
// `mn` is a row of a left operand, or a column of a right one. A chunk runs along k, or in an MN-major operand along mn.
// An operand is described by a constant, so all that depends on it folds away. The loader's `path` decides which chunks
// are a thread's own:
//
//   "smem"     load/smem.wgsl: chunks on their way to shared memory, from where all threads read fragments
//   "direct"   load/direct.wgsl: the thread's own elements of the fragments, one slice of k at a time
//
// loader("name", …) is for the operand that the constant NAME describes. It declares `NameLoader`, `NamePointer` and:
//
//   name_loader                    finds the thread's addresses
//   name_load, name_load_slice     start the loads of a step, or of one slice of it
//   name_mask                      zeroes what lies outside the sum
//   name_store                     puts what was loaded into shared memory, on that path
//   name_fragments                 gives the fragments at one k
//
// Each of `sources` is a matrix of the operand's shape. The other arguments are:
//
//   side       "left" or "right": the side of the product that the operand is on
//   role       its side in `mma`, if that is the other one
//   clamps     the loader keeps its loads within the tile, and takes their addresses from the functions that gemm.wgsl
//              lists. Otherwise the kernel has `load_NAME(source, tile, step, place)`, which must stay in bounds by itself.
//   pins       the addresses must stay in registers
//   packed     the sources that are quantized
//   pieces     the bindings that the loads branch among
//   looks_up   the addresses come from a table
//   fills_tile its fragments are one side of the accumulator tile, as `mma_tile` takes them
//   by_row     its order is BY_ROW

// Where a load starts within the operand's tile.
struct Place { mn: u32, k: u32 }

// A place past the end is clamped, not branched around. `unit` is the extent of a chunk in that direction.
fn clamp_to(place: u32, extent: u32, unit: u32) -> u32 { return min(place, (extent - 1u) / unit * unit); }

// Zeroes all but the elements `kept.x` to `kept.y` of a chunk.
fn keep_elements(chunk: vec4<u32>, kept: vec2<u32>) -> vec4<u32> { return mask_chunk(chunk, kept.y) ^ mask_chunk(chunk, kept.x); }
#macro loader(name, path, sources, side, role=none, clamps=true, pins=false, packed=[], pieces=1, looks_up=false, fills_tile=true, by_row=false)
#set NAME, Loader, role = name | upper, name | title, role or side
#set Argument = Loader ~ ("Pointer" if clamps else "Loader")
#set axis = {"left": "row", "right": "col"}[side]

#if path == "smem"
const {{ NAME }}_LOADS = ({{ NAME }}.mn * {{ NAME }}.k / PER_CHUNK + THREADS - 1u) / THREADS;
const {{ NAME }}_SLICES = 1u;
#else
const {{ NAME }}_LOADS = select({{ NAME }}.mn, select({{ NAME }}.mn / 8u, select(4u, 2u, {{ NAME }}.order == BY_ROW), {{ NAME }}.is_mn_major), USES_MATRICES);
const {{ NAME }}_SLICES = {{ NAME }}.k / {{ NAME }}.slice_k;
#endif

struct {{ Loader }}Loader {
    #if clamps
    // Each load's k within a slice.
    ks: array<u32, {{ NAME }}_LOADS>,
    #endif
    #for source in sources
    #if clamps
    // The two parts of each load's address.
    {{ source }}_mn_offsets: array<u32, {{ NAME }}_LOADS>,
    {{ source }}_k_offsets: array<u32, {{ NAME }}_LOADS>,
    #endif
    #if source in packed
    {{ source }}: array<array<Packed, {{ NAME }}_LOADS>, {{ NAME }}_SLICES>,
    #else
    {{ source }}: array<array<vec4<u32>, {{ NAME }}_LOADS>, {{ NAME }}_SLICES>,
    #endif
    #endfor
}
alias {{ Loader }}Pointer = ptr<function, {{ Loader }}Loader>;
#if clamps

// For the part of the tile that starts at `first_mn`.
fn {{ name }}_loader(tile: Tile, first_mn: u32) -> {{ Loader }}Loader {
    var loader: {{ Loader }}Loader;
    @unroll for (var i = 0u; i < {{ NAME }}_LOADS; i++) {
        let place = {{ path }}_place({{ NAME }}, i);
        loader.ks[i] = place.k;
        let mn = clamp_to(first_mn + place.mn, tile.{{ axis }}s, select(1u, PER_CHUNK, {{ NAME }}.is_mn_major));
        #for source in sources
        #if pins
        loader.{{ source }}_mn_offsets[i] = pinned({{ source }}_{{ axis }}_offset(tile, mn));
        #else
        loader.{{ source }}_mn_offsets[i] = {{ source }}_{{ axis }}_offset(tile, mn);
        #endif
        #endfor
    }
    #if looks_up
    {{ name }}_locate(&loader, tile, 0u, 0u);
    #endif
    return loader;
}

fn {{ name }}_locate(loader: {{ Loader }}Pointer, tile: Tile, step: Step, slice: u32) {
    let start = {{ path }}_slice_start({{ NAME }}, slice);
    @unroll for (var i = 0u; i < {{ NAME }}_LOADS; i++) {
        let k = clamp_to(step + (loader.ks[i] + start), tile.k, select(PER_CHUNK, 1u, {{ NAME }}.is_mn_major));
        #for source in sources
        loader.{{ source }}_k_offsets[i] = {{ source }}_k_offset(tile, k);
        #endfor
    }
}

fn {{ name }}_fetch(loader: {{ Loader }}Pointer, tile: Tile, slice: u32) {
    #for source in sources
    @unroll for (var i = 0u; i < {{ NAME }}_LOADS; i++) {
        let offsets = vec2(loader.{{ source }}_mn_offsets[i], loader.{{ source }}_k_offsets[i]);
        #if source in packed
        if {{ path }}_has_load({{ NAME }}, i) { loader.{{ source }}[slice][i] = load_packed_{{ source }}(tile, offsets, {{ path }}_load_chunks({{ NAME }})); }
        #else
        if {{ path }}_has_load({{ NAME }}, i) { loader.{{ source }}[slice][i] = load_{{ source }}(tile, offsets.x + offsets.y); }
        #endif
    }
    #endfor
}

// Starts the loads of one slice of a step.
fn {{ name }}_load_slice(loader: {{ Loader }}Pointer, tile: Tile, step: Step, slice: u32) {
    #if looks_up
    // Addresses from a table are looked up one step earlier still.
    {{ name }}_fetch(loader, tile, slice);
    {{ name }}_locate(loader, tile, step + {{ NAME }}.k, slice);
    #elif pieces > 1
    {{ name }}_locate(loader, tile, step, slice);
    // One branch serves all loads, since within it the piece is a constant.
    switch tile.piece {
        default: { {{ name }}_fetch(loader, in_piece(tile, 0u), slice); }
        #for piece in range(1, pieces)
        case {{ piece }}u: { {{ name }}_fetch(loader, in_piece(tile, {{ piece }}u), slice); }
        #endfor
    }
    #else
    {{ name }}_locate(loader, tile, step, slice);
    {{ name }}_fetch(loader, tile, slice);
    #endif
}

fn {{ name }}_load(loader: {{ Loader }}Pointer, tile: Tile, step: Step) {
    @unroll for (var slice = 0u; slice < {{ NAME }}_SLICES; slice++) { {{ name }}_load_slice(loader, tile, step, slice); }
}

// Zeroes what was loaded from outside the sum. Quantized weights need no mask: a clamped load repeats that row's own
// weights, and the left operand is zero there.
fn {{ name }}_mask(loader: {{ Loader }}Pointer, tile: Tile, step: Step) {
    #for source in sources if source not in packed
    @unroll for (var slice = 0u; slice < {{ NAME }}_SLICES; slice++) {
        @unroll for (var i = 0u; i < {{ NAME }}_LOADS; i++) {
            let kept = within_sum(tile, step + (loader.ks[i] + {{ path }}_slice_start({{ NAME }}, slice)), {{ NAME }}.is_mn_major);
            loader.{{ source }}[slice][i] = keep_elements(loader.{{ source }}[slice][i], kept);
        }
    }
    #endfor
}
#else

// Starts the loads of a step, for the part of the tile that starts at `corner`. The sources are numbered from `first_source`.
fn {{ name }}_load(first_source: u32, tile: Tile, step: Step, corner: Place) -> {{ Loader }}Loader {
    var loader: {{ Loader }}Loader;
    #for source in sources
    @unroll for (var i = 0u; i < {{ NAME }}_LOADS; i++) {
        let own = {{ path }}_place({{ NAME }}, i);
        @unroll for (var slice = 0u; slice < {{ NAME }}_SLICES; slice++) {
            let place = Place(corner.mn + own.mn, corner.k + (own.k + {{ path }}_slice_start({{ NAME }}, slice)));
            if {{ path }}_has_load({{ NAME }}, i) { loader.{{ source }}[slice][i] = load_{{ name }}(first_source + {{ loop.index0 }}u, tile, step, place); }
        }
    }
    #endfor
    return loader;
}
#endif

#if path == "smem"
// Puts what was loaded into shared memory at `start`, one source after another.
fn {{ name }}_store(loader: {{ Argument }}, start: u32) {
    #for source in sources
    let {{ source }}_start = start + smem_start({{ NAME }}, {{ loop.index0 }}u);
    @unroll for (var i = 0u; i < {{ NAME }}_LOADS; i++) {
        #if source in packed
        if smem_has_load({{ NAME }}, i) { put_packed_{{ source }}({{ NAME }}, {{ source }}_start, smem_slot({{ NAME }}, i), loader.{{ source }}[0][i]); }
        #elif source == "left" and WIDENS_LEFT
        if smem_has_load({{ NAME }}, i) { put_chunk({{ NAME }}, left_start, smem_slot({{ NAME }}, i), widen_left(loader.left[0][i])); }
        #else
        if smem_has_load({{ NAME }}, i) { put_chunk({{ NAME }}, {{ source }}_start, smem_slot({{ NAME }}, i), loader.{{ source }}[0][i]); }
        #endif
    }
    #endfor
}
#if clamps
#set COUNT = {"left": "FRAGMENTS_M", "right": "FRAGMENTS_N"}[side]

// A subgroup's fragments at `k` within the step that was stored at `start`, one source's after another's.
fn {{ name }}_fragments(start: u32, k: u32) -> {{ side | title }}Fragments {
    const EACH = {{ COUNT }} / {{ sources | length }}u;
    let first = start + subgroup_offset({{ NAME }});
    var fragments: {{ side | title }}Fragments;
    @unroll for (var i = 0u; i < {{ COUNT }}; i++) { fragments[i] = read_{{ side }}({{ NAME }}, first + smem_start({{ NAME }}, i / EACH), i % EACH, k); }
    return fragments;
}
#endif
#else
const {{ NAME }}_FRAGMENTS = {{ NAME }}.mn / MMA_SIZE;
// The loads from one fragment's first to the next one's. On matrix units, those of an MN-major operand serve all.
const {{ NAME }}_STRIDE = select(4u, select(2u, 0u, {{ NAME }}.is_mn_major), USES_MATRICES);
#if not clamps

// Hands the words of a SHUFFLED operand to the lanes that they were loaded for.
fn {{ name }}_unshuffled(loaded: {{ Loader }}Loader) -> {{ Loader }}Loader {
    var loader = loaded;
    #for source in sources if USES_MATRICES
    @unroll for (var slice = 0u; slice < {{ NAME }}_SLICES; slice++) {
        @unroll for (var i = 0u; i < {{ NAME }}_LOADS; i++) {
            if {{ NAME }}.order == SHUFFLED { loader.{{ source }}[slice][i] = unshuffle(loader.{{ source }}[slice][i]); }
        }
    }
    #endfor
    return loader;
}
#endif

// The fragments that start at `k` within the step, one source's after another's.
#if fills_tile
alias {{ Loader }}LoaderFragments = {{ role | title }}Fragments;
#else
alias {{ Loader }}LoaderFragments = array<{{ role | title }}Fragment, {{ sources | length }}u * {{ NAME }}_FRAGMENTS>;
#endif

fn {{ name }}_fragments(loader: {{ Argument }}, k: u32) -> {{ Loader }}LoaderFragments {
    #if by_row
    // In naga's SPIR-V, an alias of an array is a type of its own.
    let both = fragments_by_row(loader.{{ sources[0] }}[k / MMA_SIZE]);
    return {{ Loader }}LoaderFragments(both[0], both[1]);
    #else
    var fragments: {{ Loader }}LoaderFragments;
    #for source in sources
    let {{ source }} = loader.{{ source }}[k / {{ NAME }}.slice_k];
    @unroll for (var index = 0u; index < {{ NAME }}_FRAGMENTS; index++) {
        #if source in packed
        let fragment = dequantized_{{ source }}({{ source }}[2u * index], {{ source }}[2u * index + 1u], k % {{ NAME }}.slice_k);
        #else
        let loads = array({% for i in range(4) %}{{ source }}[({{ NAME }}_STRIDE * index + {{ i }}u) % {{ NAME }}_LOADS], {% endfor %});
        let fragment = direct_{{ role }}({{ NAME }}, loads, index, k);
        #endif
        fragments[{{ loop.index0 }}u * {{ NAME }}_FRAGMENTS + index] = fragment;
    }
    #endfor
    return fragments;
    #endif
}
#endif
#endmacro
