// Reductions through shared memory, from EXCHANGE_START on, over the ROW_THREADS neighbouring threads that share their rows.

#include "lib/vote.wgsl"

fn leads_rows() -> bool { return thread.index % ROW_THREADS == 0u && thread.index < OWNERS; }

fn reduce_rows(values: vec4<f32>, takes_max: bool) -> vec4<f32> {
    workgroupBarrier();
    if thread.index < OWNERS { set_smem_floats(EXCHANGE_START + thread.index, values); }
    workgroupBarrier();
    let first = EXCHANGE_START + thread.index % OWNERS / ROW_THREADS * ROW_THREADS;
    var reduced = smem_floats(first);
    for (var other = 1u; other < ROW_THREADS; other++) { reduced = combined(reduced, smem_floats(first + other), takes_max); }
    return reduced;
}
