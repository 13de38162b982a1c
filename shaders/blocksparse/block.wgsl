// The side of a block is a power of two, and a parameter, so that blocks of any size share a pipeline.

fn block_side() -> u32 { return params.block; }
fn block_start(block: u32) -> u32 { return block * params.block; }
fn block_of(index: u32) -> u32 { return index >> firstLeadingBit(params.block); }
fn within_block(index: u32) -> u32 { return index & (block_side() - 1u); }
