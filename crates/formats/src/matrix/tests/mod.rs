//! SciPy wrote the fixtures, and what they must read as: see `tests/data/matrices/generate.py`.

mod fuzz;
mod text;

use std::fs;
use std::io::Write;

use super::*;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/data/matrices").join(name)
}

fn read(bytes: impl AsRef<[u8]>) -> Result<SparseMatrix> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    SparseMatrix::open(file.path())
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut stream = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    stream.write_all(bytes.as_ref()).unwrap();
    stream.finish().unwrap()
}

/// Each entry's row, column and value, in the pattern's order.
fn entries(matrix: &SparseMatrix) -> Vec<(usize, usize, f64)> {
    assert_eq!(matrix.values.len(), matrix.pattern.nnz());
    let positions = matrix.pattern.sparsity.positions();
    positions.zip(&matrix.values).map(|([_, row, col], &value)| (row, col, value)).collect()
}

#[track_caller]
fn assert_fails(result: Result<SparseMatrix>, parts: &[&str]) {
    let message = result.map(|matrix| matrix.to_string()).unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

#[test]
fn every_format_reads_as_it_does_in_scipy() {
    let expected = Container::open(&fixture("dense.safetensors"), |_| "").unwrap();
    assert_eq!(expected.names.len(), 23);
    for name in &expected.names {
        let (matrix, dense) = (SparseMatrix::open(&fixture(name)).unwrap(), expected.read(name).unwrap());
        let [rows, cols] = matrix.pattern.shape();
        let mut sums = vec![0.0; rows * cols];
        entries(&matrix).into_iter().for_each(|(row, col, value)| sums[row * cols + col] += value);
        assert_eq!((&[rows, cols][..], sums), (&dense.shape[..], dense.to_f64(name).unwrap()), "{name}");
    }
}

#[test]
fn only_a_csr_file_keeps_its_order_and_repeats() {
    let open = |name| SparseMatrix::open(&fixture(name)).unwrap();
    let csr = open("csr_repeats.npz");
    assert_eq!(entries(&csr), [(0, 3, 1.0), (0, 0, 2.0), (0, 3, 3.0), (2, 2, 0.0), (3, 1, 5.0)]);
    let summed = csr.with_repeats_summed().unwrap().unwrap();
    assert_eq!(entries(&summed), [(0, 0, 2.0), (0, 3, 4.0), (2, 2, 0.0), (3, 1, 5.0)]);
    assert_eq!(entries(&open("coo_repeats.npz")), [(0, 0, 2.0), (0, 1, 5.0), (2, 2, 0.0), (3, 3, 4.0)]);
    assert_eq!(entries(&open("csc_repeats.npz")), [(0, 0, 2.0), (1, 3, 5.0), (2, 2, 0.0), (3, 0, 4.0)]);
    assert_eq!(open("bsr.npz").pattern.nnz(), 24);
}

#[test]
fn what_is_no_real_sparse_matrix_is_refused_with_its_cause() {
    for (name, cause) in [
        ("refused/dia.npz", "`dia` is not supported"),
        ("refused/complex.npz", "complex128 is not supported"),
        ("refused/vector.npz", "`shape` is [6]"),
        ("refused/tall.npz", "2000000000 rows are too many for 0 entries"),
        ("refused/csr_narrow.npz", "`indices`: entry 4 is 4, outside the columns 0..4"),
        ("refused/csc_wide.npz", "`indptr`: there are 7 offsets, but the shape calls for 2000000001"),
        ("refused/coo_low.npz", "`row`: entry 2 is 3, outside the rows 0..3"),
        ("refused/coo_short.npz", "`data`: the indices call for the shape [8], not [1]"),
        ("refused/bsr_ragged.npz", "blocks of 2 × 3 do not fill a matrix of 4 × 7"),
        ("refused/array.mtx", "line 1: the format `array` is not supported"),
        ("refused/complex.mtx", "line 1: the field `complex` is not supported"),
        ("refused/collection.tar.gz", "tar archive"),
        ("features.npy", "not the `format` and `shape`"),
        ("dense.safetensors", "not the `format` and `shape`"),
        ("generate.py", "not a SciPy npz, a Matrix Market file"),
        ("absent.mtx", "cannot read"),
    ] {
        assert_fails(SparseMatrix::open(&fixture(name)), &[name, cause]);
    }
    assert_fails(read(""), &["empty"]);
}
