// The mean μ and the deviation σ of one gate, by a whole workgroup. Every thread gets the same bits.

const THREADS = {{ threads }}u;

// Without the workgroup's id, which a browser's compiler would then take as non-uniform like the rest.
struct Place {
    @builtin(local_invocation_index) thread: u32,
    #if SUBGROUP_MIN > 0
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
    @builtin(subgroup_invocation_id) lane: u32,
    #endif
}

// naga's HLSL has subgroup built-ins only if one of them is an argument by itself.
#set place_arguments = "place: Place" ~ (", @builtin(subgroup_size) unused: u32" if SUBGROUP_MIN > 0 else "")

#macro tree_sum(name, first, count)
{%- if count == 1 -%}
{{ name }}[{{ first }}]
{%- else -%}
({{ tree_sum(name, first, count // 2) }} + {{ tree_sum(name, first + count // 2, count - count // 2) }})
{%- endif -%}
{% endmacro %}

// workgroup_sum adds two numbers over all threads. A barrier must come between two calls.
#if SUBGROUP_MIN > 0
#set most_subgroups = (threads + SUBGROUP_MIN - 1) // SUBGROUP_MIN
var<workgroup> partial_sums: array<vec2<f32>, {{ most_subgroups }}>;

fn workgroup_sum(place: Place, terms: vec2<f32>) -> vec2<f32> {
    let partial = subgroupAdd(terms);
    if place.lane == 0u { partial_sums[place.subgroup] = partial; }
    workgroupBarrier();
    #if SUBGROUP_MIN == SUBGROUP_MAX and 2 * most_subgroups <= SUBGROUP_MIN
    // These loads overlap, where each step of a second subgroupAdd would wait for the one before.
    return {{ tree_sum("partial_sums", 0, most_subgroups) }};
    #elif SUBGROUP_MIN == SUBGROUP_MAX and most_subgroups <= SUBGROUP_MIN
    return subgroupAdd(select(vec2(0.0), partial_sums[min(place.lane, {{ most_subgroups - 1 }}u)], place.lane < {{ most_subgroups }}u));
    #else
    let lanes = subgroupAdd(1u);
    var sum = vec2(0.0);
    for (var index = place.lane; index < place.subgroups; index += lanes) { sum += partial_sums[index]; }
    return subgroupAdd(sum);
    #endif
}
#else
var<workgroup> thread_sums: array<vec2<f32>, THREADS>;
var<workgroup> partial_sums: array<vec2<f32>, 16>;

fn workgroup_sum(place: Place, terms: vec2<f32>) -> vec2<f32> {
    thread_sums[place.thread] = terms;
    workgroupBarrier();
    if place.thread < 16u {
        let column = array(
            #for line in range(threads // 16)
            thread_sums[{{ 16 * line }}u + place.thread],
            #endfor
        );
        partial_sums[place.thread] = {{ tree_sum("column", 0, threads // 16) }};
    }
    // Barriers follow a branch on the result, so the compiler must know that all threads have the same.
    let partials = workgroupUniformLoad(&partial_sums);
    return {{ tree_sum("partials", 0, 16) }};
}
#endif

// One thread's Σv and Σv², in four independent lanes each.
struct Moments { sums: vec4<f32>, squares: vec4<f32> }

fn with_values(moments: Moments, values: Values) -> Moments {
    let half = Moments(moments.sums + values[0], moments.squares + values[0] * values[0]);
    #if IS_F32
    return half;
    #else
    return Moments(half.sums + values[1], half.squares + values[1] * values[1]);
    #endif
}

// The means of v and of v² over the gate.
fn means(place: Place, moments: Moments) -> vec2<f32> {
    let pairs = vec4(moments.sums.xy + moments.sums.zw, moments.squares.xy + moments.squares.zw);
    return workgroup_sum(place, pairs.xz + pairs.yw) / f32(width());
}

// The same for v = g·scale − centre, with g read from memory.
fn means_about(place: Place, row: u32, scale: f32, centre: f32) -> vec2<f32> {
    var moments = Moments();
    for (var index = place.thread; index < chunks(); index += THREADS) {
        let gate = unpack(load_x(row + index));
        let values = Values(gate[0] * scale - centre, gate[1] * scale - centre);
        moments = with_values(moments, keep_first(values, gate_count(index)));
    }
    return means(place, moments);
}


fn square_root(value: f32) -> f32 {
    let root = sqrt(value);
    #if IS_F32
    // A Newton step: sqrt may be off by as much as the cutoff is allowed to be.
    return select(root, root + 0.5 * fma(-root, root, value) / root, value > 1e-30);
    #else
    return root;
    #endif
}

// (μ, σ), from the means of g and of g². μ is NaN when the gate holds a NaN or an infinity.
fn statistics_from(place: Place, row: u32, raw: vec2<f32>) -> vec2<f32> {
    let variance = raw.y - raw.x * raw.x;
    // The subtraction may cancel one bit in f32, or three where σ is then rounded to 16 bits.
    if is_finite(raw.y) && raw.y <= {{ "2.0" if IS_F32 else "8.0" }} * variance {
        return vec2(raw.x, square_root(variance));
    }

    // The mean is large or a square overflowed: two more passes, from the cache. The first is taken
    // about an element, which makes the mean of a constant gate exact. All threads branch alike.
    let scale = select(0x1p-80f, 1.0, is_finite(raw.y));
    let unscale = select(0x1p80f, 1.0, is_finite(raw.y));
    let first = x_element(row, 0u) * scale;
    workgroupBarrier();
    let mean = first + means_about(place, row, scale, first).x;
    workgroupBarrier();
    let deviation = square_root(means_about(place, row, scale, mean).y);
    let nan_bits = select(0x7fc00000u, 0u, is_finite(mean));
    return vec2(bitcast<f32>(bitcast<u32>(mean * unscale) | nan_bits), deviation * unscale);
}
