use proptest::prelude::*;
use wgsparse::dense::{Config, Dense, DenseKernels};
use wgsparse::reference::{Allocator, Guards, Sources};
use wgsparse_gpu::{Call, Context, DType, Plan, Planner, Shader, Tier, with};
use wgsparse_ops::parts::gemm::{MainLoop, Operands, Product, Tiling};
use wgsparse_reference as reference;

use crate::support::{self, Run, assert_error, assert_matches, guarded, random, unguarded};

fn check_by(run: Run<Config>, context: &Context, config: &Config, m: usize) -> Plan {
    let specs = config.tensors(m);
    let [a, b] = &[0, 1].map(|place| random(config.dtype, &specs[place].shape, 1 + place as u32));
    run(context, config, &Sources::new().with("a", a).with("b", b))
        .matching([&reference::dense::product(a, b, config.trans_a, config.trans_b)])
        .plan
}

fn check(context: &Context, config: &Config, m: usize) -> Plan {
    check_by(guarded::<DenseKernels>, context, config, m)
}

proptest! {
    #![proptest_config(support::seeded(40))]

    #[test]
    fn ragged_products_match(
        dtype in prop::sample::select(&DType::FLOATS[..]),
        (m, n, k) in (0..70usize, 0..70usize, 0..70usize),
        batch in prop::collection::vec(1..3usize, 0..3),
        (trans_a, trans_b) in any::<(bool, bool)>(),
    ) {
        for context in support::contexts() {
            check(&context, &with!(Config::new(dtype, 70, n, k), batch = batch.clone(), trans_a, trans_b), m);
        }
    }
}

#[test]
#[ignore = "needs time"]
fn needs_time_the_tiles_of_real_gpus_are_right() {
    for context in support::contexts() {
        let context = support::as_a_gpu(&context);
        for (dtype, transposed) in [(DType::F32, false), (DType::F16, true)] {
            let config =
                with!(Config::new(dtype, 1 << 15, 150, 75), trans_a = transposed, trans_b = !transposed);
            check(&context, &config, 131);
        }
    }
}

#[test]
#[ignore = "needs matrix units"]
fn needs_matrices_a_driver_may_pick_smaller_subgroups_than_the_largest() {
    let context = support::context().with_capabilities(|capabilities| {
        capabilities.subgroup_sizes =
            capabilities.subgroup_sizes.take().map(|sizes| *sizes.start()..=2 * sizes.end());
    });
    assert_eq!(check(&context, &Config::new(DType::F16, 45, 50, 70), 45).tier, Tier::Matrix);
}

#[test]
#[ignore = "needs matrix units"]
fn needs_matrices_matrices_run_without_amended_spirv_too() {
    let context = support::context().with_capabilities(|capabilities| capabilities.takes_spirv = false);
    assert_eq!(check(&context, &Config::new(DType::F16, 45, 50, 70), 45).tier, Tier::Matrix);
}

#[test]
fn every_tensor_may_span_bindings_and_the_grid_may_fold() {
    let context =
        support::with_binding_limit(&support::context(), 8192).with_capabilities(|c| c.grid_width = 7);
    check_by(unguarded::<DenseKernels>, &context, &Config::new(DType::F16, 130, 75, 70), 130);
}

#[test]
fn a_long_sum_is_right_or_refused() {
    let context = support::context();
    check(&context, &with!(Config::new(DType::F32, 1, 2, 70_000), trans_b = true), 1);
    let old_mesa = context.with_capabilities(|capabilities| capabilities.loop_budget = Some(65_535));
    assert_error(
        Dense::inspect(&old_mesa, &Config::new(DType::F32, 1, 1, 1 << 22)),
        &["4194304 terms", "Mesa"],
    );
}

/// Runs a·bᵀ, or with `transposed` aᵀ·b, on one tiling.
fn check_tiling(context: &Context, tiling: Tiling, transposed: bool, [m, n, k]: [usize; 3]) {
    let operands = Operands {
        left_mn_major: transposed,
        right_mn_major: transposed,
        most_k: Some(k),
        ..Operands::default()
    };
    let (mut planner, shader) =
        (Planner::new(context, DType::F16), Shader::new("product", "dense/product.wgsl"));
    let product = Product::with_tiling(&mut planner, (shader, ()), operands, tiling, k).unwrap();
    planner.build().unwrap();
    let operand = |mn, seed| random(DType::F16, &if transposed { [k, mn] } else { [mn, k] }, seed);
    let (a, b, guards) = (operand(m, 1), operand(n, 2), Guards::new(context));
    let [left, right, c] =
        [guards.input(&a), guards.input(&b), guards.output(DType::F16, &[m, n])].map(Result::unwrap);
    let mut call = Call::new(context);
    let launch =
        call.launch(&product.kernel, product.tiles(m, n)).bind("a", &left).bind("b", &right).bind("c", &c);
    launch.param("m", m).param("n", n).param("k", k).add().unwrap();
    context.submit(|encoder| call.record(encoder)).unwrap();
    assert_matches(context, &c, &reference::dense::product(&a, &b, transposed, !transposed));
    pollster::block_on(guards.check()).unwrap();
}

#[test]
fn each_loop_is_right_on_fragments_of_16() {
    let context = support::quad_layout_context();
    for (tile, subgroups, main_loop, transposed) in [
        ([32, 96, 32], [2, 2], MainLoop::Smem, false),
        ([32, 64, 32], [1, 2], MainLoop::Smem, true),
        ([32, 256, 64], [1, 8], MainLoop::Direct, false),
        ([32, 16, 64], [2, 1], MainLoop::DirectLeft, false),
        ([32, 128, 64], [1, 2], MainLoop::Stationary, false),
    ] {
        let sums = if main_loop == MainLoop::Stationary { &[7, 64][..] } else { &[0, 7, 64, 203] };
        for &k in sums {
            check_tiling(
                &context,
                Tiling::matrix(16, tile, subgroups).with_loop(main_loop),
                transposed,
                [45, 275, k],
            );
        }
    }
}
