//! The products in dense tiles and in whole blocks, and which patterns take them.

use super::*;
use crate::support::{hopper, preferring, quad_layout_context};

/// The places that `keeps` accepts, with each row in order.
fn pattern_where([rows, cols]: [usize; 2], keeps: impl Fn(usize, usize) -> bool) -> Pattern {
    from_rows(cols, (0..rows).map(|row| (0..cols).filter(|&col| keeps(row, col)).collect()))
}

fn from_rows(cols: usize, rows: impl Iterator<Item = Vec<usize>>) -> Pattern {
    let (mut indptr, mut indices) = (vec![0], Vec::new());
    for row in rows {
        indices.extend(row.into_iter().map(|col| col as i32));
        indptr.push(indices.len() as i32);
    }
    Pattern::new(cols, &indptr, &indices).unwrap()
}

fn is_drawn(row: usize, col: usize, one_in: u32) -> bool {
    bits(2, row as u32, col as u32).is_multiple_of(one_in)
}

/// `context`, taking the first path that has these words in the products of this pattern and in their gradients.
fn on_path(context: &Context, config: &SpmmConfig, words: &str) -> Context {
    preferring(context, &Spmm::inspect(context, &with!(config.clone(), backward = true)).unwrap(), words)
}

/// Of `spmm` and of its two gradients.
fn paths(context: &Context, config: &SpmmConfig) -> Vec<String> {
    let plan = Spmm::inspect(context, &with!(config.clone(), backward = true)).unwrap();
    let paths = plan.decisions.into_iter().filter(|decision| decision.class.contains(" path "));
    paths.map(|decision| decision.chosen.split(' ').next().unwrap().into()).collect()
}

#[test]
fn the_path_follows_from_the_pattern() {
    let of = |pattern: &Pattern, dtype| paths(&hopper(), &SpmmConfig::new(dtype, pattern, 256));
    let pruned = pattern_where([2048; 2], |row, col| is_drawn(row, col, 5));
    assert_eq!(of(&pruned, DType::F16), ["tiles"; 3]);
    assert!(of(&pruned, DType::F32).is_empty());
    assert!(of(&pattern_where([2048; 2], |row, col| is_drawn(row, col, 500)), DType::F16).is_empty());
    // A few tiles would leave most cores idle, and take longer than their entries.
    assert_eq!(of(&pattern_where([256; 2], |row, col| is_drawn(row, col, 5)), DType::F16), ["entries"; 3]);
    let is_in_block = |row: usize, col: usize| is_drawn(row / 32, col / 32, 4);
    assert_eq!(of(&pattern_where([1024; 2], is_in_block), DType::F32), ["blocks"; 3]);
    let with_a_hole = pattern_where([1024; 2], |row, col| is_in_block(row, col) && row != 70);
    assert!(of(&with_a_hole, DType::F32).is_empty());
    // Two entries cannot share a place in a tile, but they can both be read from one.
    assert_eq!(of(&pattern(&[400; 2048], 2048), DType::F16), ["tiles"]);
}

#[test]
fn whole_blocks_take_the_block_sparse_products() {
    let pattern = pattern_where([64, 80], |row, col| row / 16 != 2 && is_drawn(row / 16, col / 16, 2));
    for (context, dtype) in support::contexts().iter().zip([DType::F16, DType::F32]) {
        let config = with!(SpmmConfig::new(dtype, &pattern, 19), batch = 2);
        let context = on_path(context, &config, "blocks");
        assert_eq!(paths(&context, &config), ["blocks"; 3]);
        check_products(&context, dtype, &pattern, 2, 19);
    }
}

#[test]
#[ignore = "needs an emulation of NVIDIA's matrix units, which is slow to compile"]
fn needs_emulation_tiles_take_uneven_rows_in_any_order() {
    // A full corner, which overflows its steps, and an empty panel and empty slices.
    let keeps = |row: usize, col: usize| {
        (row < 40 && col < 50) || (row / 64 != 1 && col / 32 != 3 && is_drawn(row, col, 9))
    };
    let rows = (0..139)
        .map(|row| (0..301).map(|col| (col * 5 + row) % 301).filter(|&col| keeps(row, col)).collect());
    let pattern = from_rows(301, rows);
    for (dtype, k, words) in [(DType::F16, 139, "tiles of 64x"), (DType::Bf16, 19, "tiles of")] {
        let config = with!(SpmmConfig::new(dtype, &pattern, k), batch = 2);
        let context = on_path(&quad_layout_context(), &config, words);
        assert_eq!(paths(&context, &config), ["tiles"; 3]);
        check_products(&context, dtype, &pattern, 2, k);
    }
}

#[test]
#[ignore = "needs an emulation of NVIDIA's matrix units, which is slow to compile"]
fn needs_emulation_nan_and_infinity_reach_only_the_rows_that_touch_them() {
    let (dtype, k, keeps) = (DType::F16, 11, |row, col| is_drawn(row, col, 4));
    let pattern = pattern_where([70, 40], keeps);
    let config = SpmmConfig::new(dtype, &pattern, k);
    let values = HostTensor::from_f32(dtype, &[1, pattern.nnz()], &vec![1.0; pattern.nnz()]).unwrap();
    let mut b = vec![1.0; 40 * k];
    (b[7 * k + 2], b[39 * k + 10]) = (f32::NAN, f32::INFINITY);
    let sources = Sources::new()
        .with("values", &values)
        .with("b", &HostTensor::from_f32(dtype, &[1, 40, k], &b).unwrap());
    let c = guarded::<SpmmKernels>(&on_path(&quad_layout_context(), &config, "tiles of"), &config, &sources)
        .floats("c");
    for (place, sum) in c.into_iter().enumerate() {
        let expected: f32 =
            (0..40).filter(|&col| keeps(place / k, col)).map(|col| b[col * k + place % k]).sum();
        assert!(sum == expected || (sum.is_nan() && expected.is_nan()), "{sum} at {place} is not {expected}");
    }
}
