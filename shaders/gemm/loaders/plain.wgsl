// The plain format, in which memory holds the elements themselves. A format says what a loader keeps in
// registers for one turn, and how to zero all but some of its elements.

alias PlainRaw = vec4<u32>;

fn keep_plain(raw: PlainRaw, kept: vec2<u32>) -> PlainRaw { return mask_chunk(raw, kept.y) ^ mask_chunk(raw, kept.x); }
