// The unit of standard WGSL. A thread has four own lines, and four of the step's others. Weights go through
// shared memory to the threads that have the same lines, which share the result's columns and then the others.

#set lanes = tiling.step // 4
#set column_lanes = [column_units, lanes] | min
#set turns = (head_size // 8 + column_lanes - 1) // column_lanes
#set is_staged = tiling.rows > 8
// Few rows wait for memory, so a turn of their loops fetches for two. More would cost too many registers.
#set batch = 2 if not is_staged and not IS_F32 and head_size % 16 == 0 else 1
const LINE_LANES = BLOCK_N / 4u;
const OWNERS = THREADS;
const COLUMN_LANES = {{ column_lanes }}u;
const SHARERS = LINE_LANES / COLUMN_LANES;
const QUAD_PLACES = vec4(0u, 1u, 2u, 3u);
#if is_staged
// The operands of the scores pass through shared memory, BLOCK_D columns at a time.
const BLOCK_D = {{ 16 if head_size % 16 == 0 else 8 }}u;
const SLAB_LINES = BLOCK_M + BLOCK_N;
// Spreads the threads that store one line over the banks.
const SLAB_PITCH = SLAB_LINES + 2u;

var<workgroup> exchange: array<vec4<f32>, max(4u * THREADS, BLOCK_D / 4u * SLAB_PITCH)>;
#else
var<workgroup> exchange: array<vec4<f32>, 4u * THREADS>;
#endif

fn exchanged(at: u32) -> vec4<f32> { return exchange[at]; }
fn put_in_exchange(at: u32, values: vec4<f32>) { exchange[at] = values; }

// Nothing is kept from one step to the next.
alias Held = u32;
struct Loaded { is_guarded: bool }

fn first_feed(work: Work, step: Step) -> Loaded { return Loaded(); }
fn feed_before_walk(loaded: Loaded) {}
fn feed_before_step(work: Work, step: Step, next: Step) -> Loaded { return Loaded(); }
fn feed_after_step(loaded: Loaded) {}
fn guarded(loaded: Loaded) -> Loaded { return Loaded(true); }
fn restore_replaced(work: Work) {}
#if by_keys
fn fed_statistics(loaded: Loaded, work: Work, step: Step, offset: u32) -> vec4<f32> { return fetch_statistics(work, step, offset); }
#endif

fn thread_row(line: u32) -> u32 { return thread.index / LINE_LANES * 4u + line; }
fn quad_offset(quad: u32) -> u32 { return thread.index % LINE_LANES * 4u; }

#if is_staged
// A thread's four lines lie apart, so that neighbouring threads read neighbouring quads.
fn staged_quads(first: u32, apart: u32) -> mat4x4<f32> {
    return mat4x4(exchange[first], exchange[first + apart], exchange[first + 2u * apart], exchange[first + 3u * apart]);
}

fn stage_values(index: u32, first_line: u32, values: Values) {
    let at = index % (BLOCK_D / 8u) * 2u * SLAB_PITCH + first_line + index / (BLOCK_D / 8u);
    exchange[at] = values[0];
    exchange[at + SLAB_PITCH] = values[1];
}

fn staged_line(index: u32, lines: u32) -> u32 {
    let place = index / (BLOCK_D / 8u);
    return place % (lines / 4u) * 4u + place / (lines / 4u);
}
#endif

#for scoring in scorings
#set own, other = scoring.own, scoring.other
fn hold_{{ own }}(work: Work) -> Held { return 0u; }

fn score_{{ own }}(held: Held, loaded: Loaded, work: Work, step: Step) -> Scores {
    var sums = AccFragment();
    #if is_staged
    #set block_d_units = 2 if head_size % 16 == 0 else 1
    #set loads = [[own, tiling.rows, 0, "tensor_row(work, "], [other, tiling.step, tiling.rows, "col_tensor_row(work, step, "]]
    #for name, count, first_line, row in loads
    #for turn in range((count * block_d_units + threads - 1) // threads)
    let {{ name }}_index{{ turn }} = thread.index + {{ turn * threads }}u;
    let {{ name }}_row{{ turn }} = {{ name }}_row({{ row }}staged_line({{ name }}_index{{ turn }}, {{ count }}u)));
    #endfor
    #endfor
    for (var first_col = 0u; first_col < HEAD_SIZE; first_col += BLOCK_D) {
        let col = first_col + thread.index % (BLOCK_D / 8u) * 8u;
        workgroupBarrier();
        #for name, count, first_line, row in loads
        #for turn in range((count * block_d_units + threads - 1) // threads)
        if {{ name }}_index{{ turn }} < {{ count * block_d_units }}u || {{ ((turn + 1) * threads <= count * block_d_units) | lower }} {
            stage_values({{ name }}_index{{ turn }}, {{ first_line }}u, read_{{ name }}({{ name }}_row{{ turn }} + col / PER_CHUNK, 0u, 8u));
        }
        #endfor
        #endfor
        workgroupBarrier();
        #for quad in range(2 * block_d_units)
        sums = mma(
            staged_quads({{ quad }}u * SLAB_PITCH + thread.index / LINE_LANES, BLOCK_M / 4u),
            transpose(staged_quads({{ quad }}u * SLAB_PITCH + BLOCK_M + thread.index % LINE_LANES, LINE_LANES)),
            sums,
        );
        #endfor
    }
    #else
    #for line in range(4)
    let own_row{{ line }} = {{ own }}_row(tensor_row(work, thread_row({{ line }}u)));
    let other_row{{ line }} = {{ other }}_row(col_tensor_row(work, step, quad_offset(0u) + {{ line }}u));
    #endfor
    for (var chunk = 0u; chunk < ROW_CHUNKS; chunk += {{ 8 * batch }}u / PER_CHUNK) {
        #for line in range(4)
        #for part in range(batch)
        let other{{ part }}_{{ line }}_ = read_{{ other }}(other_row{{ line }} + chunk + {{ part }}u, 0u, 8u);
        #endfor
        #endfor
        #for part in range(batch)
        #for line in range(4)
        let own{{ part }}_{{ line }}_ = read_{{ own }}(own_row{{ line }} + chunk + {{ part }}u, 0u, 8u);
        #endfor
        #for half in range(2)
        sums = mma(
            mat4x4({% for line in range(4) %}own{{ part }}_{{ line }}_[{{ half }}], {% endfor %}),
            transpose(mat4x4({% for line in range(4) %}other{{ part }}_{{ line }}_[{{ half }}], {% endfor %})),
            sums,
        );
        #endfor
        #endfor
    }
    #endif
    return Scores(array(sums[0]), array(sums[1]), array(sums[2]), array(sums[3]));
}

#endfor
// Two fragments for each eight columns.
alias Sums = array<AccFragment, {{ 2 * turns }}>;

fn own_col(turn: u32) -> u32 { return (turn * COLUMN_LANES + thread.index % COLUMN_LANES) * 8u; }
fn sharer() -> u32 { return thread.index % LINE_LANES / COLUMN_LANES; }

fn scale_sums(sums: Sums, factors: PerRow) -> Sums {
    return Sums(
        #for index in range(2 * turns)
        AccFragment({% for line in range(4) %}sums[{{ index }}][{{ line }}] * factors[{{ line }}], {% endfor %}),
        #endfor
    );
}

fn has_overflowed(sums: Sums) -> bool {
    let total = {% for index in range(2 * turns) %}sums[{{ index }}]{{ "" if loop.last else " + " }}{% endfor %};
    return !all(are_finite(total[0] + total[1] + total[2] + total[3]));
}

// Like add_row, without the others that the line does not see: a weight of zero would not hide a NaN.
fn add_seen(left: vec4<f32>, right: RightFragment, sums: vec4<f32>, seen: vec4<bool>) -> vec4<f32> {
    return add_row(left, RightFragment({% for other in range(4) %}select(vec4(0.0), right[{{ other }}], seen[{{ other }}]), {% endfor %}), sums);
}

fn offer(quads: mat4x4<f32>) {
    workgroupBarrier();
    #for line in range(4)
    exchange[{{ line }}u * THREADS + thread.index] = quads[{{ line }}];
    #endfor
    workgroupBarrier();
}

fn offered_by(owner: u32) -> mat4x4<f32> {
    return mat4x4(exchange[owner], exchange[THREADS + owner], exchange[2u * THREADS + owner], exchange[3u * THREADS + owner]);
}

// Complete in the first sharer.
fn total_of_sharers(sums: AccFragment) -> AccFragment {
    if SHARERS == 1u { return sums; }
    offer(sums);
    var total = sums;
    for (var next = sharer() + 1u; next < SHARERS; next++) { total += offered_by(thread.index + (next - sharer()) * COLUMN_LANES); }
    return total;
}

#for result in results
#set other = result.other
#for is_guarded in [false, true]
fn add_{{ "seen" if is_guarded else "all" }}_to_{{ result.name }}(before: Sums, work: Work, step: Step) -> Sums {
    var sums = before;
    const_assert COLUMN_LANES % {{ batch }}u == 0u;
    for (var first = 0u; first < COLUMN_LANES; first += {{ batch }}u) {
        #for part in range(batch)
        let lane{{ part }} = (first + {{ part }}u) * SHARERS + sharer();
        #for line in range(4)
        let row{{ part }}_{{ line }}_ = {{ other }}_row(col_tensor_row(work, step, 4u * lane{{ part }} + {{ line }}u));
        #endfor
        #endfor
        #for turn in range(turns)
        {
            let chunk = min(own_col({{ turn }}u), HEAD_SIZE - 8u) / PER_CHUNK;
            #for part in range(batch)
            #for line in range(4)
            let other{{ part }}_{{ line }}_ = read_{{ other }}(row{{ part }}_{{ line }}_ + chunk, 0u, 8u);
            #endfor
            #endfor
            #for part in range(batch)
            let left{{ part }} = offered_by(thread.index / LINE_LANES * LINE_LANES + lane{{ part }});
            #for half in range(2)
            #set right, total = "right" ~ part ~ "_" ~ half ~ "_", "sums[" ~ (2 * turn + half) ~ "]"
            let {{ right }} = mat4x4({% for line in range(4) %}other{{ part }}_{{ line }}_[{{ half }}], {% endfor %});
            #for line in range(4 if is_guarded else 0)
            {{ total }}[{{ line }}] = add_seen(left{{ part }}[{{ line }}], {{ right }}, {{ total }}[{{ line }}], sees({{ line }}u, 4u * lane{{ part }}, work, step));
            #else
            {{ total }} = mma(left{{ part }}, {{ right }}, {{ total }});
            #endfor
            #endfor
            #endfor
        }
        #endfor
    }
    return sums;
}

#endfor
fn add_to_{{ result.name }}(sums: Sums, weights: Scores, loaded: Loaded, work: Work, step: Step) -> Sums {
    offer(mat4x4(weights[0][0], weights[1][0], weights[2][0], weights[3][0]));
    if loaded.is_guarded { return add_seen_to_{{ result.name }}(sums, work, step); }
    return add_all_to_{{ result.name }}(sums, work, step);
}

fn finish_{{ result.name }}(work: Work, sums: Sums, factors: PerRow) {
    #for turn in range(turns)
    {
        let low = total_of_sharers(sums[{{ 2 * turn }}]);
        let high = total_of_sharers(sums[{{ 2 * turn + 1 }}]);
        if sharer() == 0u {
            #for line in range(4)
            store_{{ result.name }}_values(work, thread_row({{ line }}u), own_col({{ turn }}u), Values(low[{{ line }}], high[{{ line }}]) * factors[{{ line }}]);
            #endfor
        }
    }
    #endfor
}
#endfor
