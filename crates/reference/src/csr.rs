//! The CSR operators on one matrix of any size, sampled where kernels treat rows differently.

use rayon::prelude::*;
use std::cmp::Reverse;
use std::ops::Range;
use wgsparse_gpu::HostTensor;
use wgsparse_ops::csr::Pattern;
use wgsparse_ops::parts::sparsity::Lines;

use super::{Bound, Exact, Expected, SparseProduct, SparseSoftmax, dot};

const LONGEST_ROWS: usize = 4;
const EMPTY_ROWS: usize = 32;
const SPREAD_ROWS: usize = 512;
/// Rows are also picked by evenly spread entries, which favours those that hold the work.
const SPREAD_ENTRIES: usize = 128;
/// A sampled row gives this many entries, and one more for each [`LONG_ROW_STRIDE`] that it has.
const ROW_ENTRIES: usize = 16;
const LONG_ROW_STRIDE: usize = 64;
/// What generating or decoding an element of `b` costs, in multiply-adds.
const GATHER_WORK: usize = 8;

pub fn sddmm(pattern: &Pattern, a: &HostTensor, b: &HostTensor) -> Expected {
    let values = SparseProduct::sddmm(pattern, a, b).result("values");
    values.sampling_cols(sampled_entries(&pattern.sparsity.by_row))
}

pub fn softmax(pattern: &Pattern, values: &HostTensor) -> Expected {
    SparseSoftmax::csr(pattern, values).y().sampling_cols(sampled_entries(&pattern.sparsity.by_row))
}

/// Reads only the elements of `b` that a row names, where [`SparseProduct`] would read whole columns.
pub fn spmm(pattern: &Pattern, values: &HostTensor, b: &HostTensor) -> Expected {
    let (sparsity, values, b) = (pattern.sparsity.clone(), values.clone(), b.clone());
    let (dtype, shape) = (b.dtype(), [1, pattern.shape()[0], b.cols()]);
    let terms = GATHER_WORK * pattern.nnz().div_ceil(shape[1].max(1));
    let block = move |rows: &[usize], cols: &[usize]| {
        let of_row = |&row: &usize| -> Vec<Exact> {
            let span = sparsity.by_row.span(row);
            let mut factors = vec![0.0; span.len()];
            values.read(0, span.start, &mut factors);
            let indices = &sparsity.by_row.indices[span];
            let element = |&col: &usize| {
                let gathered: Vec<f64> = indices.iter().map(|&index| b.at(index as usize, col)).collect();
                Exact::product(dtype, dot(&factors, &gathered), factors.len())
            };
            cols.par_iter().map(element).collect()
        };
        rows.par_iter().flat_map_iter(of_row).collect()
    };
    Expected::new("c", dtype, &shape, Bound::Single, terms, block)
        .sampling_rows(sampled_rows(&pattern.sparsity.by_row))
}

/// At most `count` places of `range`, evenly spread from its first to its last.
fn spread(range: Range<usize>, count: usize) -> impl Iterator<Item = usize> {
    let count = count.min(range.len());
    (0..count).map(move |step| range.start + step * (range.len() - 1) / (count - 1).max(1))
}

fn sampled_rows(lines: &Lines) -> Vec<usize> {
    let length = |row: usize| lines.span(row).len();
    let mut by_length: Vec<usize> = (0..lines.count()).collect();
    by_length.par_sort_unstable_by_key(|&row| (Reverse(length(row)), row));
    let (occupied, empty) = by_length.split_at(by_length.partition_point(|&row| length(row) > 0));
    let by_magnitude = occupied.chunk_by(|&a, &b| length(a).ilog2() == length(b).ilog2());
    let owner = |entry: usize| lines.starts.partition_point(|&start| start as usize <= entry) - 1;

    let mut rows: Vec<usize> = occupied.iter().copied().take(LONGEST_ROWS).collect();
    rows.extend(by_magnitude.flat_map(|alike| [alike[0], alike[alike.len() - 1]]));
    rows.extend(spread(0..empty.len(), EMPTY_ROWS).map(|place| empty[place]));
    rows.extend(spread(0..lines.count(), SPREAD_ROWS));
    rows.extend(spread(0..lines.indices.len(), SPREAD_ENTRIES).map(owner));
    rows
}

fn sampled_entries(lines: &Lines) -> impl Iterator<Item = usize> {
    let spans = sampled_rows(lines).into_iter().map(|row| lines.span(row));
    spans.flat_map(|span| spread(span.clone(), ROW_ENTRIES + span.len() / LONG_ROW_STRIDE))
}

#[cfg(test)]
mod tests {
    use wgsparse_gpu::DType;

    use super::*;

    /// Rows of 3 entries, but for empty ones at both ends and at 5001, and long ones at 777 and 9001.
    fn uneven() -> Pattern {
        let length = |row| match row {
            0 | 5001 | 19_999 => 0,
            777 => 5000,
            9001 => 40,
            _ => 3,
        };
        let mut indptr = vec![0];
        (0..20_000).for_each(|row| indptr.push(indptr[row] + length(row)));
        let indices: Vec<i32> = (0..indptr[20_000]).map(|entry| entry * 7 % 50).collect();
        Pattern::new(50, &indptr, &indices).unwrap()
    }

    #[test]
    fn the_sample_has_the_long_and_empty_rows_and_both_ends() {
        let pattern = uneven();
        let lines = &pattern.sparsity.by_row;
        let (rows, entries) = (sampled_rows(lines), sampled_entries(lines).collect::<Vec<_>>());
        assert!([0, 1, 777, 5001, 9001, 19_998, 19_999].iter().all(|row| rows.contains(row)));
        let longest = lines.span(777);
        assert!([0, longest.start, longest.end - 1, pattern.nnz() - 1].iter().all(|e| entries.contains(e)));
        assert!(rows.len() < 1000 && entries.len() < 5000);
    }

    #[test]
    fn the_gathering_product_equals_the_general_one() {
        let pattern = uneven();
        let values = HostTensor::random(DType::F32, &[1, pattern.nnz()], 1, 1.0).unwrap();
        let b = HostTensor::random(DType::F32, &[1, 50, 3], 2, 1.0).unwrap();
        let general = SparseProduct::spmm(&pattern, &values, &b).result("c").evaluate().unwrap();
        assert_eq!(spmm(&pattern, &values, &b).evaluate().unwrap().bytes(), general.bytes());
    }
}
