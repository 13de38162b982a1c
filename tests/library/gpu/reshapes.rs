//! Views with another last dimension.

use wgsparse::copy::{self, TensorCopy};
use wgsparse::dense::{self, Dense};
use wgsparse::{Context, DType, Tensor};

use crate::support::{self, assert_error, upload};

/// f32 `[rows, cols]` whose elements are their own positions.
fn counting(context: &Context, [rows, cols]: [usize; 2]) -> Tensor {
    let values: Vec<_> = (0..rows * cols).map(|position| position as f32).collect();
    upload(context, &[rows, cols], &values)
}

/// Transfers and kernels must both find the elements from `first` on, and write no others of `whole`.
#[track_caller]
fn assert_starts_at(context: &Context, whole: &Tensor, view: &Tensor, first: usize) {
    let floats = |tensor| context.download(tensor).unwrap().to_f32();
    let mut all = floats(whole);
    let range = first..first + view.shape().iter().product::<usize>();
    assert_eq!(floats(view), all[range.clone()]);

    let copy = TensorCopy::new(context, &copy::Config::new(DType::F32)).unwrap();
    let [read, zeros] = &[(); 2].map(|()| context.zeros(DType::F32, view.shape()).unwrap());
    for (source, destination) in [(view, read), (zeros, view)] {
        context.submit(|encoder| copy.record(encoder, &copy::Tensors { source, destination })).unwrap();
    }
    assert_eq!(floats(read), all[range.clone()]);
    all[range].fill(0.0);
    assert_eq!(floats(whole), all);
}

#[test]
fn rows_may_be_cut_and_joined_anywhere_in_a_tensor() {
    let context = support::context();
    for (rows, shape) in
        [(0..8, &[8, 3, 4][..]), (0..8, &[96]), (1..7, &[3, 24]), (3..5, &[3, 8]), (2..2, &[0, 5])]
    {
        let whole = counting(&context, [8, 12]);
        let view = whole.view_rows(rows.clone()).unwrap().view_as(shape).unwrap();
        assert_starts_at(&context, &whole, &view, 12 * rows.start);
    }
    let whole = counting(&context, [8, 12]);
    let joined = whole.view_rows(1..7).unwrap().view_as(&[3, 24]).unwrap();
    assert_eq!((joined.first_row(), joined.first_byte()), (0, 48));
    assert_starts_at(&context, &whole, &joined.view_rows(1..3).unwrap().view_as(&[6, 8]).unwrap(), 36);
}

#[test]
fn a_product_reads_rows_that_start_inside_the_old_ones() {
    let context = support::context();
    let a = &counting(&context, [6, 4]).view_rows(1..5).unwrap().view_as(&[2, 8]).unwrap();
    let b = &upload(&context, &[8, 1], &[1.0; 8]);
    let c = &context.zeros(DType::F32, &[2, 1]).unwrap();
    let dense = Dense::new(&context, &dense::Config::new(DType::F32, 2, 1, 8)).unwrap();
    context.submit(|encoder| dense.record(encoder, &dense::Tensors { a, b, c })).unwrap();
    assert_eq!(context.download(c).unwrap().to_f32(), [60.0, 124.0]);
}

#[test]
fn a_tensor_of_several_bindings_keeps_them() {
    let context = support::with_binding_limit(&support::context(), 512);
    for shape in [[96, 4], [12, 32]] {
        let whole = counting(&context, [24, 16]);
        assert_eq!(whole.bindings().len(), 3);
        assert_starts_at(&context, &whole, &whole.view_as(&shape).unwrap(), 0);
    }
    assert_error(counting(&context, [24, 16]).view_as(&[8, 48]), &["a binding ends inside a new row"]);
}

#[test]
fn a_reshape_that_would_move_bytes_is_refused() {
    let context = support::context();
    assert_error(counting(&context, [4, 6]).view_as(&[3, 8]), &["[4, 6]", "[3, 8]", "gaps"]);
    assert_error(counting(&context, [3, 8]).view_as(&[4, 6]), &["16-byte boundary"]);
    assert_error(counting(&context, [3, 8]).view_as(&[2, 8]), &["number of elements"]);
}
