//! The tiles that a GPU with wide subgroups gets.

use std::collections::BTreeSet;
use wgsparse_gpu::Decision;

use super::*;
use crate::support::Vendor;

/// Those that the rules choose on an RDNA3 at any size. How often they fill the GPU does not change their kernels.
fn tiles_of_an_rdna3(dtype: DType) -> BTreeSet<String> {
    let context = Vendor::amd_rdna3().planning_context();
    let decisions = [64, 128, 256].into_iter().flat_map(|head_size| {
        let config = with!(AttentionConfig::new(dtype, [1, 1, 1, head_size], [1, 1]), backward = true);
        Attention::inspect(&context, &config).unwrap().decisions
    });
    decisions
        .flat_map(|decision| decision.reachable.choices)
        .map(|tile| tile.replace(", fill 1", ""))
        .collect()
}

/// The gradients' kernels share the forward one's loop and are far slower to compile, so only `with_gradients` has them.
fn check_every_tile(dtype: DType, with_gradients: &str) {
    let unit = Unit { context: support::with_wide_subgroups(&context()), dtype };
    let case = unit.case(1, 70, 131).with(|case| case.config.causal = true);
    let decisions = Attention::inspect(&unit.context, &case.config).unwrap().decisions;
    let tiles = tiles_of_an_rdna3(dtype);
    assert!(tiles.len() >= 4 && tiles.iter().all(|tile| tile.ends_with("saving registers")), "{tiles:?}");
    assert!(tiles.contains(with_gradients), "{tiles:?}");
    for tile in tiles {
        let case = case.clone().with(|case| case.config.backward = tile == with_gradients);
        let force = |context: Context, Decision { class, candidates, reachable, .. }: &Decision| {
            let choice = candidates.iter().chain(&reachable.choices).find(|choice| choice.starts_with(&tile));
            context.with_choice(class, choice.unwrap_or_else(|| panic!("{class} cannot take {tile}")))
        };
        let plan = check(&decisions.iter().fold(unit.context.clone(), force), &case).plan;
        assert!(plan.decisions.iter().all(|decision| decision.chosen.starts_with(&tile)), "{plan}");
    }
}

#[test]
#[ignore = "needs time and subgroups"]
fn needs_time_needs_subgroups_the_fma_loop_is_right_in_every_tile() {
    check_every_tile(DType::F32, "fma 16x64, saving registers");
}

#[test]
#[ignore = "needs time and matrix units"]
fn needs_time_needs_matrices_rows_in_shared_memory_are_right_in_every_tile() {
    check_every_tile(DType::F16, "smem scores 16x16, saving registers");
}

/// The forward kernel then stores its rows a second time.
#[test]
#[ignore = "needs time and matrix units"]
fn needs_time_needs_matrices_rows_in_shared_memory_serve_a_second_pass() {
    let context = support::with_wide_subgroups(&context());
    nan_in_a_block_reaches_only_the_rows_that_see_it(Unit { context, dtype: DType::F16 });
}
