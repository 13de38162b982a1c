// The buffer `statistics`, in which the backward pass keeps what it knows of each query row. A score s has the weight
// exp2((s − row max)·rate + offset), and `mean` is the weighted mean of do·v, which is do·o. It holds these chunks:
//
//   for each key head      its length, whether dk needs its rows' maxes and extras, a bound on |ds|, and one on scale·‖k‖
//   for each two rows      (offset, mean) of both
//   for each two rows      (row max, extra) of both. Most have their max in their offset, and zero here.
//   for each ROW_BLOCK     the relative error of those rows' dq, for each unit of scale·‖k‖, and their part of dsinks
//
// estimate.wgsl estimates them from `o` and `lse`, and `extra` is then log2 of a factor that brings ds into the range
// of f16. correction.wgsl makes them exact. `offset` then includes LOG2_LIFT and LOG2_TOP, and `extra` is what `mean`
// has lost by its rounding.

const ROW_BLOCK = 64u;
// The relative error beyond which dq is computed again: most of what a chain is allowed.
const DQ_TOLERANCE = select(select(9e-3, 1.4e-3, IS_F16), 2.5e-5, IS_F32);

fn pair_index(head: u32, position: u32) -> u32 { return head * div_ceil(params.queries, 2u) + position / 2u; }
fn offsets_at(head: u32, position: u32) -> u32 { return params.first_offset + pair_index(head, position); }
fn maxes_at(head: u32, position: u32) -> u32 { return params.first_max + pair_index(head, position); }
fn error_at(head: u32, position: u32) -> u32 { return params.first_error + head * div_ceil(params.queries, ROW_BLOCK) + position / ROW_BLOCK; }
#if IS_CAREFUL

fn needs_care(key_head: u32, head: u32, position: u32) -> bool {
    return bitcast<f32>(load_statistics(error_at(head, position)).x) * bitcast<f32>(load_statistics(key_head).w) > DQ_TOLERANCE;
}
#endif
