//! The products whose operands stay in registers, which a software adapter never chooses by itself.

use wgsparse::blocksparse::{Matmul, MatmulConfig, Mode};
use wgsparse_gpu::{DType, HostTensor, with};
use wgsparse_ops::parts::THROUGH_SMEM;

use super::matmul::{Both, check, check_by, check_guarded, inputs, with_gradients};
use super::*;
use crate::support::{self, hopper, unguarded};

fn large_gpu(dtype: DType) -> Context {
    match dtype {
        DType::F32 => support::as_a_gpu(&support::context()),
        _ => support::quad_layout_context(),
    }
}

fn is_in_registers(context: &Context, config: &MatmulConfig) -> bool {
    Matmul::inspect(context, config)
        .unwrap()
        .kernels
        .iter()
        .all(|kernel| kernel.tile.starts_with("registers"))
}

/// The context that gives the product the first teams of the built-in rules that have all these words.
fn forcing(context: &Context, config: &MatmulConfig, words: &[&str]) -> Context {
    let decision = Matmul::inspect(context, config).unwrap().decisions.remove(0);
    let mut choices = decision.reachable.choices.iter();
    let choice = choices.find(|choice| words.iter().all(|word| choice.contains(word)));
    context.with_choice(&decision.class, choice.unwrap_or_else(|| panic!("no {words:?} in {decision:?}")))
}

/// A block row and a block column of each head are empty.
fn with_empty_lines(block: usize) -> Layout {
    let mask = [1, 0, 1, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 0];
    Layout::from_mask(block, [2, 3, 4], &mask.map(|stored| stored == 1)).unwrap()
}

#[test]
fn every_mode_and_orientation_is_right_on_matrix_units() {
    let (context, layout) = (large_gpu(DType::F16), with_empty_lines(16));
    // With their gradients, these six are the three modes in all four orientations.
    for (&mode, transposes) in Mode::ALL.iter().flat_map(|mode| [(mode, false), (mode, true)]) {
        let config = with_gradients(DType::F16, mode, &layout, 64);
        let config = with!(config, batch = 2, trans_a = transposes, trans_b = transposes);
        assert!(is_in_registers(&context, &config));
        check(&context, &config);
    }
}

#[test]
fn every_mode_is_right_in_f32() {
    let (context, layout) = (large_gpu(DType::F32), with_empty_lines(16));
    for (&mode, trans_a) in Mode::ALL.iter().flat_map(|mode| [(mode, false), (mode, true)]) {
        let config = with!(MatmulConfig::new(DType::F32, mode, &layout, 96), batch = 2, trans_a);
        assert!(is_in_registers(&context, &config));
        check(&context, &config);
    }
}

#[test]
fn the_teams_of_large_products_are_right() {
    for (dtype, mode, block, words) in [
        (DType::F16, Mode::Dsd, 16, &["16x64x16", "shuffling", "prefetching left", "prefetching right"][..]),
        (DType::Bf16, Mode::Dsd, 32, &["32x32x32", "prefetching right"]),
        (DType::F16, Mode::Dds, 32, &["64x32x32", "shuffling"]),
        (DType::F16, Mode::Sdd, 16, &["64x16x32", "prefetching left", "prefetching right"]),
        (DType::F16, Mode::Sdd, 64, &["32x32x64", "split-K"]),
        (DType::F32, Mode::Dsd, 32, &["16x128x4", "swizzle"]),
        (DType::F32, Mode::Dds, 32, &["16x32x4"]),
    ] {
        let config = MatmulConfig::new(dtype, mode, &with_empty_lines(block), 256);
        let context = forcing(&large_gpu(dtype), &config, words);
        assert!(is_in_registers(&context, &config));
        check(&context, &config);
    }
}

#[test]
fn the_last_strip_overlaps_where_the_free_dimension_is_not_whole_strips() {
    for (dtype, mode, block, words) in [
        (DType::F16, Mode::Dsd, 32, &["32x64x32", "shuffling"][..]),
        (DType::Bf16, Mode::Dds, 32, &["64x32x32", "shuffling"]),
        (DType::F16, Mode::Dds, 16, &["32x16x16", "split-K"]),
        (DType::F32, Mode::Dsd, 32, &["16x128x4"]),
        (DType::F32, Mode::Dds, 32, &["16x32x4"]),
    ] {
        for transposes in [false, true] {
            let config = MatmulConfig::new(dtype, mode, &with_empty_lines(block), 264);
            let config = with!(config, batch = 2, trans_a = transposes);
            let context = forcing(&large_gpu(dtype), &config, words);
            assert!(is_in_registers(&context, &config));
            check(&context, &config);
        }
    }
}

#[test]
fn loads_past_the_last_step_reach_no_result() {
    // They read the first rows of b, which no stored block meets.
    let layout = Layout::from_mask(16, [1, 3, 2], &[false, true, false, false, false, true]).unwrap();
    let config = MatmulConfig::new(DType::F16, Mode::Dsd, &layout, 64);
    let context = forcing(&large_gpu(DType::F16), &config, &["prefetching right"]);
    let [a, b, dc] = inputs(&config);
    let spoil =
        |row, values: &mut [f64]| if row < 16 { values.fill(f64::NAN) } else { b.read(row, 0, values) };
    let spoilt = HostTensor::from_rows(b.dtype(), b.shape(), spoil).unwrap();
    assert_eq!(check_guarded(&context, &config, &[a, spoilt, dc]), check(&context, &config));
}

#[test]
fn fixed_sizes_give_the_same_bits_as_tensors_that_are_placed_otherwise() {
    let (context, layout) = (large_gpu(DType::F32), scattered(16, [1, 4, 4], 50, 1));
    for (mode, words) in [(Mode::Sdd, "registers"), (Mode::Dsd, "registers"), (Mode::Dds, THROUGH_SMEM)] {
        let config = MatmulConfig::new(DType::F32, mode, &layout, 32);
        let class = Matmul::inspect(&context, &config).unwrap().decisions.remove(0).class;
        let context = context.with_choice(&class, words);
        let is_fixed =
            |config| Matmul::inspect(&context, config).unwrap().kernels[0].wgsl().contains("const params");
        let ragged = with!(config.clone(), size = 96);
        assert!(is_fixed(&config) && !is_fixed(&ragged));

        assert_eq!(
            check_by(unguarded::<Both>, &context, &config, &inputs(&config)).bits(),
            check(&context, &config)
        );
    }
}

#[test]
fn the_smem_loop_takes_ragged_sizes_and_large_clustered_layouts() {
    let context = hopper();
    let config =
        |mode, layout: Result<Layout>, size| MatmulConfig::new(DType::F16, mode, &layout.unwrap(), size);
    let random = || Layout::random(64, [64, 64], 0.1, 0);
    for &mode in Mode::ALL {
        assert!(is_in_registers(&context, &config(mode, random(), 4096)));
        assert!(!is_in_registers(&context, &config(mode, random(), 4100)));
    }
    assert!(!is_in_registers(&context, &config(Mode::Sdd, Layout::causal(64, 64), 4096)));
}
