// The end of a row in the forward pass: its sink, and its lse, which a call may leave out.

{{ output("lse", "u32") }}
#if HAS_SINKS
{{ input("sinks", "f32") }}
fn sink_of(head: u32) -> f32 { return load_sinks(sinks_row(0u) + head % (params.key_heads * params.row_heads)); }
#else
fn sink_of(head: u32) -> f32 { return 0.0; }
#endif

// `row_sum` is as `final_sum` gives it. Gives the share of the row's weight that its keys have.
fn finish_row(rows: Rows, row: u32, row_max: f32, row_sum: f32, stores: bool) -> f32 {
    var bits = select(bitcast<u32>(row_max * params.magnitude + log(row_sum)), MINUS_INFINITY_BITS, is_empty(row_sum));
    var share = 1.0;
    if HAS_SINKS {
        // The weights count from the larger of the sink and the row max.
        let sink = sink_of(head_of(rows, row));
        let excess = fma(-row_max, params.magnitude, sink);
        let lesser = exp(-abs(excess));
        let of_keys = row_sum * select(1.0, lesser, excess > 0.0);
        let total = of_keys + select(lesser, 1.0, excess > 0.0);
        bits = bitcast<u32>(select(select(row_max * params.magnitude, sink, excess > 0.0) + log(total), sink, is_empty(row_sum)));
        share = select(of_keys / total, 1.0, is_empty(row_sum));
    }
    if stores && params.has_lse != 0u { store_lse(lse_row(head_of(rows, row)) + position_of(rows, row), bits); }
    return share;
}
