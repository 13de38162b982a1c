// Matrix units whose elements a thread cannot reach. A strip of all own lines by BLOCK_N columns goes through workgroup
// memory, from sums to the threads and from the threads to operands. Two threads share a line, half a strip each.

#set tall, across, strips = tiling.rows // tiling.subgroups // fragment, tiling.step // fragment, width // tiling.step
const SUBGROUPS = {{ tiling.subgroups }}u;
const LINE_LANES = 2u;
// Any further threads repeat the work of these, and store nothing.
const OWNERS = BLOCK_M / THREAD_ROWS * LINE_LANES;
const QUAD_PLACES = vec4(0u, 1u, 2u, 3u);
const SUMS_PITCH = BLOCK_N / 4u + 1u;
// The operand strip follows the feed's part of shared memory.
const STRIP_PITCH = BLOCK_N / 8u + 1u;

// All places in it but `sums_at` count quads.
const PER_QUAD = {{ 4 if LOADS_SCALARS else 1 }}u;
var<workgroup> exchange: array<{{ "f32" if LOADS_SCALARS else "vec4<f32>" }}, PER_QUAD * BLOCK_M * SUMS_PITCH>;

#if LOADS_SCALARS
fn exchanged(at: u32) -> vec4<f32> { return vec4({% for i in range(4) %}exchange[4u * at + {{ i }}u], {% endfor %}); }

fn put_in_exchange(at: u32, values: vec4<f32>) {
    #for i in range(4)
    exchange[4u * at + {{ i }}u] = values[{{ i }}];
    #endfor
}
#else
fn exchanged(at: u32) -> vec4<f32> { return exchange[at]; }
fn put_in_exchange(at: u32, values: vec4<f32>) { exchange[at] = values; }
#endif

fn thread_row(line: u32) -> u32 { return thread.index % OWNERS / LINE_LANES * THREAD_ROWS + line; }
fn quad_offset(quad: u32) -> u32 { return thread.index % LINE_LANES * (BLOCK_N / 2u) + 4u * quad; }

// The workgroup is sized for the largest subgroup. If the driver picks a smaller one, the extra subgroups do not multiply.
fn multiplies() -> bool { return {{ "thread.subgroup < SUBGROUPS" if SUBGROUP_MIN < SUBGROUP_MAX else "true" }}; }
fn fragment_row(row: u32) -> u32 { return thread.subgroup % SUBGROUPS * (BLOCK_M / SUBGROUPS) + row * MMA_SIZE; }
fn sums_at(row: u32, col: u32) -> u32 { return PER_QUAD * (fragment_row(row) * SUMS_PITCH + col * MMA_SIZE / 4u); }
fn elements_at(line: u32, quad: u32) -> u32 { return thread_row(line) * SUMS_PITCH + quad_offset(quad) / 4u; }

#for name, type in [["LeftStrip", "LeftFragment"], ["SumStrip", "AccFragment"]]
struct {{ name }} {
    #for row in range(tall)
    #for col in range(across)
    at{{ row }}_{{ col }}: {{ type }},
    #endfor
    #endfor
}

#endfor
#for name, type in [["Held", "LeftStrip"], ["Sums", "SumStrip"]]
struct {{ name }} {
    #for strip in range(strips)
    strip{{ strip }}: {{ type }},
    #endfor
}

#endfor
// A thread's part of a strip of operands.
alias Chunks = array<array<vec4<u32>, QUADS / 2u>, THREAD_ROWS>;

fn left_strip(chunks: Chunks) -> LeftStrip {
    workgroupBarrier();
    if thread.index < OWNERS {
        #for line in range(lines)
        #for chunk in range(quads // 2)
        set_smem_chunk(FEED_CHUNKS + thread_row({{ line }}u) * STRIP_PITCH + quad_offset({{ 2 * chunk }}u) / 8u, chunks[{{ line }}][{{ chunk }}]);
        #endfor
        #endfor
    }
    workgroupBarrier();
    return LeftStrip(
        #for row in range(tall)
        #for col in range(across)
        load_left_fragment(FEED_CHUNKS + fragment_row({{ row }}u) * STRIP_PITCH + {{ col }}u * MMA_SIZE / 8u, STRIP_PITCH),
        #endfor
        #endfor
    );
}

fn elements_of(sums: SumStrip) -> Scores {
    workgroupBarrier();
    if multiplies() {
        #for row in range(tall)
        #for col in range(across)
        coopStoreT(sums.at{{ row }}_{{ col }}, &exchange[sums_at({{ row }}u, {{ col }}u)], PER_QUAD * SUMS_PITCH);
        #endfor
        #endfor
    }
    workgroupBarrier();
    return Scores(
        #for line in range(lines)
        array({% for quad in range(quads) %}exchanged(elements_at({{ line }}u, {{ quad }}u)), {% endfor %}),
        #endfor
    );
}

fn scaled(sums: SumStrip, factors: PerRow) -> SumStrip {
    let elements = elements_of(sums);
    workgroupBarrier();
    if thread.index < OWNERS {
        #for line in range(lines)
        #for quad in range(quads)
        put_in_exchange(elements_at({{ line }}u, {{ quad }}u), elements[{{ line }}][{{ quad }}] * factors[{{ line }}]);
        #endfor
        #endfor
    }
    workgroupBarrier();
    return SumStrip(
        #for row in range(tall)
        #for col in range(across)
        coopLoadT<AccFragment>(&exchange[sums_at({{ row }}u, {{ col }}u)], PER_QUAD * SUMS_PITCH),
        #endfor
        #endfor
    );
}

fn scale_sums(sums: Sums, factors: PerRow) -> Sums {
    return Sums({% for strip in range(strips) %}scaled(sums.strip{{ strip }}, factors), {% endfor %});
}

fn has_overflowed(sums: Sums) -> bool {
    var total = vec4(0.0);
    #for strip in range(strips)
    let elements{{ strip }} = elements_of(sums.strip{{ strip }});
    #for line in range(lines)
    total += {% for quad in range(quads) %}elements{{ strip }}[{{ line }}][{{ quad }}]{{ "" if loop.last else " + " }}{% endfor %};
    #endfor
    #endfor
    return !all(are_finite(total));
}

// The line and the column of each eight values that the thread stores of a result.
const STORED_EIGHTS = THREAD_ROWS * {{ strips }}u * QUADS / 2u;

fn stored_place(index: u32) -> vec2<u32> {
    let quad = index / THREAD_ROWS * 2u;
    return vec2(thread_row(index % THREAD_ROWS), select(HEAD_SIZE, quad / QUADS * BLOCK_N + quad_offset(quad % QUADS), thread.index < OWNERS));
}

#macro add_product(name, right)
fn {{ name }}(before: SumStrip, left: LeftStrip, loaded: Loaded, strip: u32) -> SumStrip {
    var sums = before;
    if multiplies() {
        #for k in range(across)
        #for col in range(across)
        #set other, column = [col, k] if "score" in right else [k, col]
        {
            let right = {{ right }}(loaded, {{ other }}u * MMA_SIZE, strip * {{ across }}u + {{ column }}u);
            #for row in range(tall)
            sums.at{{ row }}_{{ col }} = mma(left.at{{ row }}_{{ k }}, right, sums.at{{ row }}_{{ col }});
            #endfor
        }
        #endfor
        #endfor
    }
    return sums;
}
#endmacro
#for scoring in scorings
#set own = scoring.own
fn {{ own }}_strip(work: Work, strip: u32) -> LeftStrip {
    var chunks: Chunks;
    #for line in range(lines)
    #for chunk in range(quads // 2)
    {
        let chunk = (strip * BLOCK_N + quad_offset({{ 2 * chunk }}u)) / 8u;
        let loaded = load_{{ own }}({{ own }}_row(tensor_row(work, thread_row({{ line }}u))) + min(chunk, ROW_CHUNKS - 1u));
        chunks[{{ line }}][{{ chunk }}] = select(vec4(0u), loaded, chunk < ROW_CHUNKS);
    }
    #endfor
    #endfor
    return left_strip(chunks);
}

fn hold_{{ own }}(work: Work) -> Held { return Held({% for strip in range(strips) %}{{ own }}_strip(work, {{ strip }}u), {% endfor %}); }

{{ add_product("score_" ~ own ~ "_strip", scoring.other ~ "_to_score") }}
fn score_{{ own }}(held: Held, loaded: Loaded, work: Work, step: Step) -> Scores {
    var sums = SumStrip();
    #for strip in range(strips)
    sums = score_{{ own }}_strip(sums, held.strip{{ strip }}, loaded, {{ strip }}u);
    #endfor
    return elements_of(sums);
}

#endfor
#for result in results
#set name = result.name
{{ add_product("add_to_" ~ name ~ "_strip", result.other ~ "_to_weigh") }}
fn add_to_{{ name }}(sums: Sums, weights: Scores, loaded: Loaded, work: Work, step: Step) -> Sums {
    let left = left_strip(Chunks(
        #for line in range(lines)
        array({% for quad in range(0, quads, 2) %}pack(Values(weights[{{ line }}][{{ quad }}], weights[{{ line }}][{{ quad + 1 }}])), {% endfor %}),
        #endfor
    ));
    return Sums({% for strip in range(strips) %}add_to_{{ name }}_strip(sums.strip{{ strip }}, left, loaded, {{ strip }}u), {% endfor %});
}

fn finish_{{ name }}(work: Work, sums: Sums, factors: PerRow) {
    #for strip in range(strips)
    {
        let elements = elements_of(sums.strip{{ strip }});
        if thread.index < OWNERS {
            #for line in range(lines)
            #for quad in range(0, quads, 2)
            store_{{ name }}_values(
                work,
                thread_row({{ line }}u),
                {{ strip }}u * BLOCK_N + quad_offset({{ quad }}u),
                Values(elements[{{ line }}][{{ quad }}], elements[{{ line }}][{{ quad + 1 }}]) * factors[{{ line }}],
            );
            #endfor
            #endfor
        }
    }
    #endfor
}
#endfor
