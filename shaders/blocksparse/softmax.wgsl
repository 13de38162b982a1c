// y = softmax(scale·a + rel[z, h, m, L − 1 − m + n]) over the stored entries of each row m.
//
// a and y are [Z, nnz, BLOCK, BLOCK], and rel is [Z, H, rows, L]. A team owns one row. Each lane keeps
// `held` units in registers, so the row is read once; with none held, it is read three times.

#include "lib/softmax.wgsl"
#set read, written = ["a"], "y"
#include "blocksparse/softmax_row.wgsl"
{{ input("a") }}
#if relative
{{ input("rel") }}
#endif
{{ output("y") }}

// The two terms stay apart until the row's maximum is subtracted from each: the rounding of a logit
// near −20000 would cost three digits.
struct Logits {
    a: Values,
    #if relative
    rel: Values,
    #endif
}

#if relative
// (logit, a, rel) of the largest logit.
alias RowMax = vec3<f32>;

fn join_row_max(left: RowMax, right: RowMax) -> RowMax {
    let ahead = right > left;
    let level = right == left;
    return select(left, right, ahead.x || (level.x && (ahead.y || (level.y && ahead.z))));
}

fn row_max_of(logits: Logits) -> RowMax {
    let sums = logits.a * params.magnitude + logits.rel;
    var row_max = RowMax(minus_infinity());
    #for i in range(8)
    #set at = "[" ~ i // 4 ~ "][" ~ i % 4 ~ "]"
    row_max = join_row_max(row_max, RowMax(sums{{ at }}, logits.a{{ at }}, logits.rel{{ at }}));
    #endfor
    return row_max;
}

fn weigh(logits: Logits, row_max: RowMax) -> Values {
    return exponentials((logits.a - splat(pivot_of(row_max.y))) * params.magnitude + (logits.rel - splat(pivot_of(row_max.z))));
}

fn relative_term(row: Row, n: u32) -> f32 {
    // An index below zero wraps round to one past the width.
    let index = params.rel_width - 1u - row.m + n;
    return select(0.0, rel_element(rel_row(row.dense), min(index, params.rel_width - 1u)), index < params.rel_width);
}
#else
alias RowMax = f32;

fn join_row_max(left: RowMax, right: RowMax) -> RowMax { return max(left, right); }
fn row_max_of(logits: Logits) -> RowMax { return largest(logits.a); }
fn weigh(logits: Logits, row_max: RowMax) -> Values { return exponentials((logits.a - splat(pivot_of(row_max))) * params.magnitude); }
#endif

fn join_sum(left: f32, right: f32) -> f32 { return left + right; }
#set reductions = [["row_max", "RowMax"], ["sum", "f32"]]
#include "common/team.wgsl"

fn fetch(row: Row, unit: Unit) -> Logits {
    let stored = read_unit_a(unit){{ "" if positive else " * params.sign" }};
    return Logits(
        mask_unit(unit, stored, minus_infinity()),
        #if relative
        Values(
            #for i in range(8)
            relative_term(row, unit.n + {{ i // 4 }}u * APART + {{ i % 4 }}u),
            #endfor
        ),
        #endif
    );
}

fn emit(unit: Unit, values: Values) {
    write_unit(unit, {{ "mask_unit(unit, values, 0.0)" if causal else "values" }});
}

@compute @workgroup_size(THREADS)
fn main({{ team_arguments }}) {
    let thread = thread_index(invocation);
    let lane = thread % LANES;
    let row = find_row(team_index(invocation));
    var row_max = RowMax(minus_infinity());
    var sum = 0.0;
    #if held
    #for i in range(held)
    let unit_{{ i }} = find_unit(row, lane + {{ i }}u * LANES);
    let logits_{{ i }} = fetch(row, unit_{{ i }});
    #endfor
    #for i in range(held)
    row_max = join_row_max(row_max, row_max_of(logits_{{ i }}));
    #endfor
    row_max = team_row_max(row_max, thread);
    #for i in range(held)
    var weights_{{ i }} = Values();
    if lane + {{ i }}u * LANES < row.units {
        weights_{{ i }} = weigh(logits_{{ i }}, row_max);
        sum += total(weights_{{ i }});
    }
    #endfor
    let factor = inverse_or_zero(team_sum(sum, thread));
    #for i in range(held)
    if row.exists && lane + {{ i }}u * LANES < row.units { emit(unit_{{ i }}, weights_{{ i }} * factor); }
    #endfor
    #else
    for (var index = lane; index < row.units; index += LANES) {
        row_max = join_row_max(row_max, row_max_of(fetch(row, find_unit(row, index))));
    }
    row_max = team_row_max(row_max, thread);
    for (var index = lane; index < row.units; index += LANES) {
        sum += total(weigh(fetch(row, find_unit(row, index)), row_max));
    }
    let factor = inverse_or_zero(team_sum(sum, thread));
    for (var index = lane; row.exists && index < row.units; index += LANES) {
        let unit = find_unit(row, index);
        emit(unit, weigh(fetch(row, unit), row_max) * factor);
    }
    #endif
}
