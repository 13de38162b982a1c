// Joins a value over the LINE_LANES neighbouring threads that share their lines, through the unit's `exchanged` and
// `put_in_exchange`.

fn leads_lines() -> bool { return thread.index % LINE_LANES == 0u && thread.index < OWNERS; }

#for name, join in [["largest", "max(joined, next)"], ["total", "joined + next"]]
fn {{ name }}_in_lines(values: PerRow) -> PerRow {
    workgroupBarrier();
    if thread.index < OWNERS {
        put_in_exchange(thread.index, vec4({% for line in range(4) %}values[{{ line % lines }}], {% endfor %}));
    }
    workgroupBarrier();
    let first = thread.index % OWNERS / LINE_LANES * LINE_LANES;
    var joined = exchanged(first);
    for (var lane = 1u; lane < LINE_LANES; lane++) {
        let next = exchanged(first + lane);
        joined = {{ join }};
    }
    return PerRow({% for line in range(lines) %}joined[{{ line }}], {% endfor %});
}
#endfor
