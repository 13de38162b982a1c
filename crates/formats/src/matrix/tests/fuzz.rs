//! Seeded matrices read back exactly, and seeded damage gives an error or a sound matrix.

use std::collections::BTreeMap;
use wgsparse_gpu::host::random::bits;

use super::*;

const CASES: u32 = 2000;
const INSERTS: [&str; 16] = [
    " ",
    "\n",
    "\r",
    "%",
    ",",
    "-",
    "+",
    ".",
    "e",
    "0",
    "9",
    "nan",
    "é",
    "2147483647",
    "4294967296",
    "18446744073709551615",
];

/// Gives numbers below its argument.
fn draws(case: u32) -> impl FnMut(usize) -> usize {
    let mut step = 0;
    move |below| {
        step += 1;
        bits(case, step, 0) as usize % below
    }
}

fn damage(bytes: &mut Vec<u8>, case: u32) {
    let mut draw = draws(case);
    for _ in 0..1 + case % 3 {
        let at = draw(bytes.len());
        match draw(10) {
            0 => return bytes.truncate(at),
            1 => drop(bytes.remove(at)),
            2 => bytes[at] ^= 1 << draw(8),
            3..=6 => drop(bytes.splice(at..at, INSERTS[draw(INSERTS.len())].bytes())),
            _ => {
                if let Some(digit) = bytes[at..].iter_mut().find(|byte| byte.is_ascii_digit()) {
                    *digit = b'0' + draw(10) as u8;
                }
            }
        }
    }
}

/// The damaged copies of a fixture that still read.
fn survivors(name: &str) -> Vec<SparseMatrix> {
    let original = fs::read(fixture(name)).unwrap();
    let attempt = |case| {
        let mut bytes = original.clone();
        damage(&mut bytes, case);
        let inspect = |error: &Error| {
            assert!(matches!(error, Error::File { .. }), "{name}, case {case}: {error:?}");
            assert!(!error.to_string().contains(char::is_control), "{name}, case {case}: {error:?}");
        };
        read(bytes).inspect_err(inspect).ok()
    };
    let matrices: Vec<_> = (0..CASES).filter_map(attempt).collect();
    assert!((1..CASES as usize).contains(&matrices.len()), "{} copies of {name} read", matrices.len());
    matrices
}

#[test]
fn damaged_text_gives_an_error_or_sorted_distinct_entries() {
    for name in ["real.mtx", "integer_skew.mtx", "pattern_symmetric.mtx", "pattern.smtx"] {
        for matrix in survivors(name) {
            assert!(entries(&matrix).is_sorted_by(|a, b| (a.0, a.1) < (b.0, b.1)), "{name}");
        }
    }
}

#[test]
fn a_damaged_archive_never_gives_another_matrix() {
    for name in ["real.mtx.gz", "csr_wide.npz", "csc.npz", "coo.npz", "bsr.npz"] {
        let original = entries(&SparseMatrix::open(&fixture(name)).unwrap());
        survivors(name).iter().for_each(|matrix| assert_eq!(entries(matrix), original, "{name}"));
    }
}

#[test]
fn random_entries_in_random_spacing_read_back() {
    for case in 0..CASES {
        let mut draw = draws(case);
        let (symmetry, mirror) = [("general", 0.0), ("Symmetric", 1.0), ("SKEW-symmetric", -1.0)][draw(3)];
        let rows = 1 + draw(9);
        let cols = if mirror == 0.0 { 1 + draw(9) } else { rows };
        let (mut lines, mut sums) = (Vec::new(), BTreeMap::new());
        for _ in 0..draw(30) {
            let (row, col, value) = (draw(rows), draw(cols), draw(200) as f64 / 8.0 - 12.0);
            if mirror < 0.0 && row == col {
                continue;
            }
            *sums.entry((row, col)).or_insert(0.0) += value;
            if mirror != 0.0 && row != col {
                *sums.entry((col, row)).or_insert(0.0) += mirror * value;
            }
            let (gap, end) = ([" ", "\t", "  \t"][draw(3)], ["\n", "\r\n", " \n\n", "\n%\n"][draw(4)]);
            lines.push(format!("{}{gap}{}{gap}{value:e}{end}", row + 1, col + 1));
        }
        let header =
            format!("%%MatrixMarket matrix coordinate real {symmetry}\n{rows} {cols} {}\n", lines.len());
        let expected: Vec<_> = sums.into_iter().map(|((row, col), sum)| (row, col, sum)).collect();
        assert_eq!(entries(&read(header + &lines.concat()).unwrap()), expected, "case {case}");
    }
}
