//! The dense product.

use wgsparse_gpu::HostTensor;

use super::{Bound, Expected, products};

/// c = op(a)·op(b) for each of the leading dimensions.
pub fn product(a: &HostTensor, b: &HostTensor, trans_a: bool, trans_b: bool) -> Expected {
    let (batch, matrix) = a.shape().split_at(a.shape().len() - 2);
    let (m, k) = if trans_a { (matrix[1], matrix[0]) } else { (matrix[0], matrix[1]) };
    let n = b.shape()[batch.len() + usize::from(!trans_b)];
    // Line `index` of matrix `z`, which has `lines` of them: a row as stored, or else a column.
    let line = move |tensor: &HostTensor, is_row: bool, z: usize, lines: usize, index: usize| match is_row {
        true => tensor.row(z * lines + index),
        false => tensor.column(z * k..(z + 1) * k, index),
    };
    let (a, b, dtype) = (a.clone(), b.clone(), a.dtype());
    Expected::new("c", dtype, &[batch, &[m, n]].concat(), Bound::Single, k, move |rows, cols| {
        let matrices = rows.chunk_by(|one, other| one / m == other / m).flat_map(|rows| {
            let z = rows[0] / m;
            let left: Vec<_> = rows.iter().map(|row| line(&a, !trans_a, z, m, row % m)).collect();
            let right: Vec<_> = cols.iter().map(|&col| line(&b, trans_b, z, n, col)).collect();
            products(dtype, &left, &right)
        });
        matrices.collect()
    })
}
