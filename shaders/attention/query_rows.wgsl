// For the kernels whose teams own query rows, and know `params.sharing` and `params.queries`.

#include "attention/order.wgsl"

// `head` counts over the batch.
fn query_row(head: u32, position: u32) -> u32 {
    if !BY_TOKENS { return head * params.queries + position; }
    return tensor_row(head / params.sharing, params.sharing, head % params.sharing, params.queries, position);
}
