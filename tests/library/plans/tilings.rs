//! Which tilings the products get.

use wgsparse::dense::{self, Dense};
use wgsparse::ffn::{SparseFfn, SparseFfnConfig};
use wgsparse::grouped_gemm::{self, GroupedGemm, Layout};
use wgsparse::{Context, DType, Plan, Tier, blocksparse, linear, moe};
use wgsparse_gpu::with;

use crate::support::hopper;

/// Of the kernel for the largest call.
fn tile_of(plan: &Plan, kernel: &str) -> String {
    plan.kernels.iter().rfind(|planned| planned.name == kernel).unwrap().tile.clone()
}

fn dense_plan(context: &Context, dtype: DType, [m, n, k]: [usize; 3], trans_b: bool) -> Plan {
    Dense::inspect(context, &with!(dense::Config::new(dtype, m, n, k), trans_b)).unwrap()
}

#[test]
fn the_cost_model_picks_what_was_fastest_on_hopper() {
    let context = hopper();
    for (dtype, size, trans_b, fastest) in [
        (DType::Bf16, 128, true, "32x32x128 by 2x2 subgroups"),
        (DType::Bf16, 1024, true, "64x128x64 by 1x4 subgroups direct"),
        (DType::Bf16, 8192, true, "128x256x64 by 1x8 subgroups direct"),
        (DType::F16, 1024, false, "64x64x64 by 2x2 subgroups"),
        (DType::F16, 4096, false, "128x256x64 by 1x8 subgroups direct"),
        (DType::F32, 512, true, "32x32x32 by 16x4 threads"),
        (DType::F32, 4096, true, "64x64x32 by 16x8 threads"),
    ] {
        assert_eq!(tile_of(&dense_plan(&context, dtype, [size; 3], trans_b), "product"), fastest);
    }
    for (rows, groups) in [(4096, 128), (4096, 256), (32768, 128), (32768, 256)] {
        let plan =
            GroupedGemm::inspect(&context, &grouped_gemm::Config::new(DType::Bf16, rows, groups, 4096, 7168));
        assert!(tile_of(&plan.unwrap(), "product").contains("direct down to 16 rows"));
    }
    for (layout, groups) in [(Layout::Nn, 128), (Layout::Tn, 128), (Layout::Tn, 256)] {
        let config = with!(grouped_gemm::Config::new(DType::Bf16, 32768, groups, 4096, 7168), layout);
        assert!(
            tile_of(&GroupedGemm::inspect(&context, &config).unwrap(), "product")
                .starts_with("128x256x64 by 1x8")
        );
    }
    for (tokens, fastest) in
        [(32, "4x32x128 by 2x2 subgroups skinny"), (512, "64x128x128 by 1x8"), (4096, "128x128x64 by 1x8")]
    {
        let formats = moe::Formats::all(wgsparse_gpu::WeightFormat::Q4K);
        let config = with!(moe::Config::new(DType::Bf16, tokens, 128, 2048, 768), formats);
        assert!(tile_of(&moe::Moe::inspect(&context, &config).unwrap(), "gate and up").starts_with(fastest));
    }
}

#[test]
fn a_linear_layer_takes_the_skinny_loop_while_it_is_faster() {
    use wgsparse::WeightFormat::{Plain, Q4K, Q6K};
    for (format, tokens, n, fastest) in [
        (Q4K, 1, 4096, "4x64 threads"),
        (Q4K, 1, 151_936, "2x64x128 by 2x2 subgroups skinny"),
        (Q4K, 8, 4096, "8x16x128 by 8x1 subgroups skinny, 16 weights"),
        (Q6K, 8, 2048, "8x16x128 by 16x1 subgroups skinny, 8 weights"),
        (Q4K, 32, 151_936, "32x32x128 by 4x1 subgroups skinny"),
        (Q4K, 512, 4096, "direct"),
        (Plain, 32, 151_936, "direct"),
    ] {
        let config = with!(linear::Config::new(DType::Bf16, tokens, n, 2048), format);
        let plan = linear::Linear::inspect(&hopper(), &config).unwrap();
        assert!(plan.kernels.last().unwrap().tile.contains(fastest), "{plan}");
    }
}

#[test]
fn an_unknown_layout_takes_shared_memory() {
    let context = hopper().with_capabilities(|c| c.has_quad_layout = false);
    let plan = dense_plan(&context, DType::Bf16, [8192; 3], true);
    assert_eq!(tile_of(&plan, "product"), "128x192x64 by 2x4 subgroups");
    assert!(plan.decisions[0].candidates.iter().all(|candidate| !candidate.contains("direct")));
    assert!(!plan.kernels[0].wgsl().contains("make_right("));
}

/// `check` runs what is reachable from its small cases.
#[test]
fn no_size_gets_a_tiling_that_a_small_one_cannot_reach() {
    let hopper = hopper();
    let assert_reached = |small: &Plan, large: &Plan| {
        for decision in large.decisions.iter().filter(|decision| decision.chosen.contains(" by ")) {
            let kernel = |class: &str| class.split(char::is_numeric).next().map(String::from);
            let kin = small.decisions.iter().filter(|small| kernel(&small.class) == kernel(&decision.class));
            let mut reached = kin.flat_map(|small| &small.reachable.choices);
            assert!(
                reached.any(|choice| *choice == decision.chosen),
                "{}: {}",
                decision.class,
                decision.chosen
            );
        }
    };
    for context in [hopper.with_tier(Tier::Portable).unwrap(), hopper] {
        let moe = |tokens, size| {
            moe::Moe::inspect(&context, &moe::Config::new(DType::Bf16, tokens, 8, size, size)).unwrap()
        };
        let sparse = |mode, block, size: usize| {
            let layout = blocksparse::Layout::random(block, [size.div_ceil(block); 2], 0.2, 1).unwrap();
            let config = blocksparse::MatmulConfig::new(DType::Bf16, mode, &layout, size);
            let first = blocksparse::Matmul::inspect(&context, &config).unwrap().decisions.remove(0);
            blocksparse::Matmul::inspect(
                &context.with_choice(&first.class, wgsparse_ops::parts::THROUGH_SMEM),
                &config,
            )
            .unwrap()
        };
        let ffn = |size, group_size| {
            let config = SparseFfnConfig::new(DType::Bf16, size, size, 8 * group_size);
            SparseFfn::inspect(&context, &with!(config, group_size, backward = true)).unwrap()
        };
        for group_size in [8, 64, 72] {
            assert_reached(&ffn(100, 24), &ffn(1000, group_size));
        }
        assert_reached(&ffn(100, 24), &ffn(4000, 32));
        for size in [1, 30, 200, 1000, 4000] {
            assert_reached(&moe(100, 100), &moe(9 * size, size));
            for mode in [blocksparse::Mode::Sdd, blocksparse::Mode::Dsd, blocksparse::Mode::Dds] {
                [16, 128]
                    .into_iter()
                    .for_each(|block| assert_reached(&sparse(mode, block, 384), &sparse(mode, block, size)));
            }
        }
    }
}

#[test]
fn sums_too_long_for_matrix_units_take_the_fma_loop() {
    let context = hopper();
    assert_eq!(dense_plan(&context, DType::F16, [4, 4, 32_768], true).tier, Tier::Matrix);
    let plan = dense_plan(&context, DType::F16, [4, 4, 2_000_000], true);
    assert!(plan.tier < Tier::Matrix && plan.notes[0].contains("2000000 terms"), "{plan}");
}

#[test]
fn every_device_has_a_tiling() {
    let small = hopper().with_capabilities(|capabilities| {
        capabilities.workgroup_bytes = 4096;
        capabilities.workgroup_threads = 64;
    });
    for dtype in DType::FLOATS {
        assert_eq!(dense_plan(&small, dtype, [5000; 3], false).kernels.len(), 1);
    }
}
