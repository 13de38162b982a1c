//! Products in which one of the three matrices is block-sparse or CSR, and their gradients.

use rayon::prelude::*;
use std::borrow::Cow;
use std::sync::Arc;
use wgsparse_gpu::host::shape::rows_and_cols;
use wgsparse_gpu::{DType, HostTensor};
use wgsparse_ops::blocksparse::{MatmulConfig, Mode};
use wgsparse_ops::csr::Pattern;
use wgsparse_ops::parts::sparsity::Sparsity;

use super::memo::Memo;
use super::{Bound, Exact, Expected, dot};

/// A batch of matrices.
#[derive(Clone)]
struct Operand {
    tensor: HostTensor,
    sparsity: Option<Arc<Sparsity>>,
    transposed: bool,
}

/// The stored elements of a row, with their columns if that is not all of them.
#[derive(Clone)]
struct Row {
    values: Vec<f64>,
    columns: Option<Vec<usize>>,
}

/// An operand's rows, each read when it is first needed.
struct Rows {
    operand: Operand,
    known: Memo<Row>,
}

/// `c = a·b`, for each matrix of the batch.
pub struct SparseProduct {
    a: Operand,
    b: Operand,
    c_sparsity: Option<Arc<Sparsity>>,
    c_shape: Vec<usize>,
}

impl Operand {
    fn new(tensor: &HostTensor, sparsity: Option<&Arc<Sparsity>>, transposed: bool) -> Self {
        Self { tensor: tensor.clone(), sparsity: sparsity.cloned(), transposed }
    }

    fn transpose(&self) -> Self {
        Self { transposed: !self.transposed, ..self.clone() }
    }

    /// The matrices, and each one's rows and columns after the transpose.
    fn extent(&self) -> [usize; 3] {
        let [matrices, rows, cols] = match (&self.sparsity, self.tensor.shape()) {
            (Some(sparsity), shape) => {
                [shape[0] * sparsity.heads, sparsity.extent()[0], sparsity.extent()[1]]
            }
            (None, shape) => {
                let (batch, matrix) = shape.split_at(shape.len() - 2);
                [batch.iter().product(), matrix[0], matrix[1]]
            }
        };
        if self.transposed { [matrices, cols, rows] } else { [matrices, rows, cols] }
    }

    fn row(&self, matrix: usize, row: usize) -> Row {
        let ([_, rows, cols], tensor) = (self.extent(), &self.tensor);
        if let Some(sparsity) = &self.sparsity {
            let elements = sparsity.elements(self.transposed, matrix, row);
            let (columns, values) = elements.map(|(col, offset)| (col, tensor.at_offset(offset))).unzip();
            return Row { values, columns: Some(columns) };
        }
        let values = match self.transposed {
            true => tensor.column(matrix * cols..(matrix + 1) * cols, row),
            false => tensor.row(matrix * rows + row),
        };
        Row { values, columns: None }
    }
}

impl Rows {
    fn new(operand: Operand) -> Self {
        let [matrices, rows, _] = operand.extent();
        Self { operand, known: Memo::new(matrices.saturating_mul(rows)) }
    }

    fn get(&self, matrix: usize, row: usize) -> Cow<'_, Row> {
        self.known.get(matrix * self.operand.extent()[1] + row, || self.operand.row(matrix, row))
    }
}

fn row_product(dtype: DType, left: &Row, right: &Row) -> Exact {
    let (sparse, dense) = if left.columns.is_some() { (left, right) } else { (right, left) };
    let sums = match &sparse.columns {
        Some(columns) => {
            dot(&sparse.values, &columns.iter().map(|&col| dense.values[col]).collect::<Vec<_>>())
        }
        None => dot(&sparse.values, &dense.values),
    };
    Exact::product(dtype, sums, sparse.values.len())
}

impl SparseProduct {
    pub fn blocksparse(config: &MatmulConfig, a: &HostTensor, b: &HostTensor) -> Self {
        let sparse_in = |mode| (config.mode == mode).then_some(&config.layout.sparsity);
        Self {
            a: Operand::new(a, sparse_in(Mode::Dsd), config.trans_a),
            b: Operand::new(b, sparse_in(Mode::Dds), config.trans_b),
            c_sparsity: sparse_in(Mode::Sdd).cloned(),
            c_shape: config.shapes()[2].to_vec(),
        }
    }

    pub fn sddmm(pattern: &Pattern, a: &HostTensor, b: &HostTensor) -> Self {
        Self {
            a: Operand::new(a, None, false),
            b: Operand::new(b, None, true),
            c_sparsity: Some(pattern.sparsity.clone()),
            c_shape: vec![a.shape()[0], pattern.nnz()],
        }
    }

    pub fn spmm(pattern: &Pattern, values: &HostTensor, b: &HostTensor) -> Self {
        Self {
            a: Operand::new(values, Some(&pattern.sparsity), false),
            b: Operand::new(b, None, false),
            c_sparsity: None,
            c_shape: vec![b.shape()[0], pattern.shape()[0], b.cols()],
        }
    }

    /// The gradients of `a` and `b`, each stored as its tensor is.
    pub fn gradients(&self, [da, db]: [&'static str; 2], dc: &HostTensor) -> [Expected; 2] {
        let dc = Operand::new(dc, self.c_sparsity.as_ref(), false);
        let stored_as = |like: &Operand, a: Operand, b: Operand| {
            let (a, b) = if like.transposed { (b.transpose(), a.transpose()) } else { (a, b) };
            Self { a, b, c_sparsity: like.sparsity.clone(), c_shape: like.tensor.shape().to_vec() }
        };
        [
            stored_as(&self.a, dc.clone(), self.b.transpose()).result(da),
            stored_as(&self.b, self.a.transpose(), dc).result(db),
        ]
    }

    /// The result, and given its gradient those of the two factors.
    pub fn outputs(&self, [result, da, db]: [&'static str; 3], dc: Option<&HostTensor>) -> Vec<Expected> {
        let gradients = dc.into_iter().flat_map(|dc| self.gradients([da, db], dc));
        [self.result(result)].into_iter().chain(gradients).collect()
    }

    pub fn result(&self, name: &'static str) -> Expected {
        let (dtype, [_, m, k]) = (self.a.tensor.dtype(), self.a.extent());
        let (left, right) = (Rows::new(self.a.clone()), Rows::new(self.b.transpose()));
        let (sparsity, width) = (self.c_sparsity.clone(), rows_and_cols(&self.c_shape).1);
        let element = move |row: usize, col: usize| {
            let [matrix, i, j] = match &sparsity {
                Some(sparsity) => sparsity.locate(row * width + col).0,
                None => [row / m, row % m, col],
            };
            row_product(dtype, &left.get(matrix, i), &right.get(matrix, j))
        };
        Expected::new(name, dtype, &self.c_shape, Bound::Single, k, each_element(element))
    }
}

/// Evaluates a block element by element on all cores, since a CSR tensor is one long row.
pub(super) fn each_element(
    element: impl Fn(usize, usize) -> Exact + Send + Sync,
) -> impl Fn(&[usize], &[usize]) -> Vec<Exact> + Send + Sync {
    move |rows, cols| {
        let indices = (0..rows.len() * cols.len()).into_par_iter().with_min_len(64);
        indices.map(|index| element(rows[index / cols.len()], cols[index % cols.len()])).collect()
    }
}
