// Where a row lies in q, k, v and the tensors like them: [B, heads, count, d], or with BY_TOKENS [B, count, heads, d].
// Key heads count over the batch, and `head` among the `group` heads of one. `params.key_heads` are those of a sequence.

fn tensor_row(key_head: u32, group: u32, head: u32, count: u32, position: u32) -> u32 {
    if !BY_TOKENS { return (key_head * group + head) * count + position; }
    return ((key_head / params.key_heads * count + position) * params.key_heads + key_head % params.key_heads) * group + head;
}
