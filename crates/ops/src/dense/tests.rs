use proptest::prelude::*;

use super::*;
use wgsparse_reference as reference;
use wgsparse_testing as testing;
use wgsparse_testing::{Guards, assert_error, assert_matches, random};

fn check(context: &Context, config: &Config, m: usize) {
    let specs = config.tensors(m);
    let [a, b] = [0, 1].map(|place| random(config.dtype, &specs[place].shape, 1 + place as u32));
    let mut guards = Guards::new(context);
    let c = guards.output(config.dtype, &specs[2].shape);
    let tensors = Tensors { a: &guards.input(&a), b: &guards.input(&b), c: &c };
    let dense = Dense::new(context, config).unwrap();
    context.submit(|encoder| dense.record(encoder, &tensors)).unwrap();
    assert_matches(context, &c, &reference::dense::product(&a, &b, config.trans_a, config.trans_b));
    guards.assert_intact();
}

proptest! {
    #![proptest_config(testing::seeded(40))]

    #[test]
    fn ragged_products_match(
        dtype in prop::sample::select(&DType::FLOATS[..]),
        (m, n, k) in (0..70usize, 0..70usize, 0..70usize),
        batch in prop::collection::vec(1..3usize, 0..3),
        (trans_a, trans_b) in any::<(bool, bool)>(),
    ) {
        for context in testing::contexts() {
            check(&context, &Config { batch: batch.clone(), trans_a, trans_b, ..Config::new(dtype, 70, n, k) }, m);
        }
    }
}

#[test]
fn the_tiles_of_real_gpus_are_right() {
    for context in testing::contexts() {
        let context = context.with_capabilities(|capabilities| capabilities.software = false);
        for (dtype, transposed) in [(DType::F32, false), (DType::F16, true)] {
            let config =
                Config { trans_a: transposed, trans_b: !transposed, ..Config::new(dtype, 1 << 15, 150, 75) };
            check(&context, &config, 131);
        }
    }
}

#[test]
fn a_driver_may_pick_smaller_subgroups_than_the_largest() {
    let context = testing::context().with_capabilities(|capabilities| {
        capabilities.subgroup_sizes =
            capabilities.subgroup_sizes.take().map(|sizes| *sizes.start()..=2 * sizes.end());
    });
    check(&context, &Config::new(DType::F16, 45, 50, 70), 45);
}

#[test]
fn matrices_run_without_amended_spirv_too() {
    let context = testing::context().with_capabilities(|capabilities| capabilities.takes_spirv = false);
    check(&context, &Config::new(DType::F16, 45, 50, 70), 45);
}

#[test]
fn every_tensor_may_span_bindings_and_the_grid_may_fold() {
    let context =
        testing::with_binding_limit(&testing::context(), 8192).with_capabilities(|c| c.grid_width = 7);
    let (a, b) = (random(DType::F16, &[130, 70], 1), random(DType::F16, &[70, 75], 2));
    let c = context.zeros(DType::F16, &[130, 75]).unwrap();
    let tensors = Tensors { a: &context.upload(&a).unwrap(), b: &context.upload(&b).unwrap(), c: &c };
    let dense = Dense::new(&context, &Config::new(DType::F16, 130, 75, 70)).unwrap();
    context.submit(|encoder| dense.record(encoder, &tensors)).unwrap();
    assert_matches(&context, &c, &reference::dense::product(&a, &b, false, false));
}

#[test]
fn a_long_sum_is_right_or_refused() {
    let context = testing::context();
    check(&context, &Config { trans_b: true, ..Config::new(DType::F32, 1, 2, 70_000) }, 1);
    let old_mesa = context.with_capabilities(|capabilities| capabilities.loop_budget = Some(65_535));
    assert_error(
        Dense::inspect(&old_mesa, &Config::new(DType::F32, 1, 1, 1 << 22)),
        &["4194304 terms", "Mesa"],
    );
}
