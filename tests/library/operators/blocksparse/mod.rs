mod in_registers;
mod layout;
mod matmul;
mod softmax;

use wgsparse::blocksparse::Layout;
use wgsparse::{Context, Plan, Result};
use wgsparse_gpu::host::random::bits;

/// About `percent` of the blocks, different in each head.
fn scattered(block: usize, shape: [usize; 3], percent: u32, seed: u32) -> Layout {
    let places = 0..shape.iter().product::<usize>() as u32;
    let mask: Vec<bool> = places.map(|place| bits(seed, place, 0) % 100 < percent).collect();
    Layout::from_mask(block, shape, &mask).unwrap()
}

/// The layouts of the benchmark at a size of 4096.
fn workload_layouts() -> impl Iterator<Item = Layout> {
    let both =
        |block| [Layout::diagonal(block, 4096 / block), Layout::random(block, [4096 / block; 2], 0.1, 0)];
    [16, 32, 64].into_iter().flat_map(both).map(Result::unwrap)
}

/// A context for each candidate of each of the plan's decisions.
fn each_candidate(context: &Context, plan: &Plan) -> Vec<Context> {
    let forced = plan.decisions.iter().flat_map(|decision| {
        assert!(decision.candidates.len() <= 15, "{decision:?}");
        decision.candidates.iter().map(|candidate| context.with_choice(&decision.class, candidate))
    });
    forced.collect()
}
