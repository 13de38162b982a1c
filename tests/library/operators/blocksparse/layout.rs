use wgsparse::DType;

use super::*;
use crate::support::{assert_error, random};

fn places(layout: &Layout) -> Vec<[usize; 2]> {
    layout.positions().map(|[_, row, col]| [row, col]).collect()
}

#[test]
fn the_usual_patterns_store_the_right_blocks() {
    assert_eq!(places(&Layout::diagonal(16, 2).unwrap()), [[0, 0], [1, 1]]);
    assert_eq!(places(&Layout::causal(16, 2).unwrap()), [[0, 0], [1, 0], [1, 1]]);
    assert_eq!(
        places(&Layout::banded(16, 3, 1).unwrap()),
        [[0, 0], [0, 1], [1, 0], [1, 1], [1, 2], [2, 1], [2, 2]]
    );
    assert_eq!(Layout::banded(16, 3, usize::MAX).unwrap().stored_blocks(), 9);
    let twice = Layout::diagonal(32, 2).unwrap().repeated(2).unwrap();
    assert_eq!(twice.positions().collect::<Vec<_>>(), [[0, 0, 0], [0, 1, 1], [1, 0, 0], [1, 1, 1]]);
}

#[test]
fn a_random_layout_stores_the_blocks_with_the_smallest_draws() {
    let mut all: Vec<[usize; 2]> = (0..35).map(|place| [place / 7, place % 7]).collect();
    all.sort_by_key(|&[row, col]| bits(3, row as u32, col as u32));
    for (density, count) in [(0.0, 1), (0.1, 4), (1.0, 35)] {
        let mut smallest = all[..count].to_vec();
        smallest.sort();
        assert_eq!(places(&Layout::random(16, [5, 7], density, 3).unwrap()), smallest);
    }
    assert_eq!(Layout::random(16, [0, 7], 0.5, 3).unwrap().stored_blocks(), 0);
}

#[test]
fn packing_keeps_the_stored_blocks_and_unpacking_zeroes_the_rest() {
    let layout = Layout::from_mask(16, [2, 1, 2], &[false, true, true, false]).unwrap();
    let dense = random(DType::Bf16, &[2, 2, 16, 32], 1);
    let sparse = layout.pack(&dense).unwrap();
    assert_eq!(sparse.shape(), [2, 2, 16, 16]);
    assert_eq!(sparse.at(2 * 16 + 3, 5), dense.at(2 * 16 + 3, 21));
    let unpacked = layout.unpack(&sparse).unwrap();
    for (row, col) in (0..64).flat_map(|row| (0..32).map(move |col| (row, col))) {
        let stored = row / 16 % 2 != col / 16;
        assert_eq!(unpacked.at(row, col), if stored { dense.at(row, col) } else { 0.0 });
    }
    assert_error(layout.unpack(&dense), &["`sparse`", "[2, 2, 16, 16]"]);
    assert_error(layout.pack(&sparse), &["`dense`", "[2, 2, 16, 32]"]);
}

#[test]
fn bad_layouts_are_refused() {
    assert_error(Layout::diagonal(24, 2), &["16, 32, 64 or 128", "24"]);
    assert_error(Layout::from_mask(16, [1, 2, 2], &[true]), &["`layout`", "[1, 2, 2]"]);
    assert_error(Layout::random(16, [2, 2], f64::NAN, 0), &["density", "0 to 1"]);
    assert_error(Layout::causal(16, 1 << 20), &["too many"]);
    assert_error(Layout::diagonal(16, usize::MAX), &["too many"]);
    assert_error(Layout::diagonal(16, 4).unwrap().repeated(usize::MAX), &["too many"]);
}
