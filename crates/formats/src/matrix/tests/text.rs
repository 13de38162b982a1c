//! Matrix Market and smtx files as people save them, and as they get them wrong.

use super::*;

const REAL: &str = "%%MatrixMarket matrix coordinate real general\n";

fn fixture_text(name: &str) -> String {
    fs::read_to_string(fixture(name)).unwrap()
}

#[test]
fn untidy_text_reads_like_clean_text() {
    for name in ["real.mtx", "integer_skew.mtx", "pattern_symmetric.mtx", "pattern.smtx"] {
        let clean = fixture_text(name);
        let utf16 = |bytes: fn(u16) -> [u8; 2]| {
            format!("\u{feff}{clean}").encode_utf16().flat_map(bytes).collect::<Vec<u8>>()
        };
        let (first_half, second_half) = clean.split_at(clean.len() / 2);
        for untidy in [
            clean.replace('\n', "\r\n").into_bytes(),
            clean.replace('\n', "\r").into(),
            clean.replace(' ', "\t").into(),
            format!("\n \n{}", clean.replace(' ', " \t ").replace('\n', " \n\n\t\n  ")).into(),
            clean.to_uppercase().into(),
            clean.to_lowercase().into(),
            clean.trim_end().into(),
            format!("\u{feff}{clean}").into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
            gzip(clean.replace('\n', "\r\n")),
            [gzip(first_half), gzip(second_half)].concat(),
        ] {
            let [untidy, clean] = [&untidy[..], clean.as_bytes()].map(|bytes| read(bytes).unwrap());
            assert_eq!(untidy.pattern.shape(), clean.pattern.shape(), "{name}");
            assert_eq!(entries(&untidy), entries(&clean), "{name}");
        }
    }
}

#[test]
fn entries_are_sorted_and_repeats_summed() {
    let market = read(format!("{REAL}2 3 4\n2 3 1\n% a comment\n1 2 0 % another\n2 1 4\n2 3 0.5\n")).unwrap();
    assert_eq!(entries(&market), [(0, 1, 0.0), (1, 0, 4.0), (1, 2, 1.5)]);
    let smtx = read("2,3,3\n0 0 3\n2 0 2\n").unwrap();
    assert_eq!(entries(&smtx), [(1, 0, 1.0), (1, 2, 2.0)]);
    let upper = read("%%MatrixMarket matrix coordinate real skew-symmetric\n2 2 1\n1 2 3\n").unwrap();
    assert_eq!(entries(&upper), [(0, 1, 3.0), (1, 0, -3.0)]);
}

#[test]
fn a_matrix_may_be_empty() {
    for (text, shape) in [
        (format!("{REAL}0 0 0"), [0, 0]),
        (format!("{REAL}3 2 0\n"), [3, 2]),
        ("0, 0, 0\n0".into(), [0, 0]),
        ("2, 5, 0\n0 0 0 \n\n".into(), [2, 5]),
    ] {
        let pattern = read(text).unwrap().pattern;
        assert_eq!((pattern.shape(), pattern.nnz()), (shape, 0));
    }
}

#[test]
fn values_may_be_spelled_as_in_c_and_fortran() {
    for (word, value) in [
        ("+.5", 0.5),
        ("-2.", -2.0),
        ("1E+03", 1e3),
        ("1.5D-02", 0.015),
        ("0.25-100", 0.25e-100),
        ("-Inf", f64::NEG_INFINITY),
    ] {
        assert_eq!(read(format!("{REAL}1 1 1\n1 1 {word}")).unwrap().values, [value]);
    }
}

#[test]
fn a_bad_entry_gives_its_line() {
    for (entry, cause) in [
        ("0 1 1.0", "the row 0 is outside 1 to 2"),
        ("1 4 1.0", "the column 4 is outside 1 to 3"),
        ("-1 1 1.0", "the row `-1` is not a whole number"),
        ("1 99999999999999999999 1", "the column `99999999999999999999` is too large"),
        ("1 1 1,5", "the value `1,5` is not a number"),
        ("1 1 1-2", "the value `1-2` is not a number"),
        ("1 1 1e999", "the value `1e999` is too large"),
        ("1 1", "expected `ROW COLUMN VALUE`"),
        ("1 1 1.0 2.0", "expected `ROW COLUMN VALUE`"),
    ] {
        let text = format!("{REAL}% a comment\n2 3 2\n\n1 2 0.5\n{entry}\n");
        for bytes in [text.replace('\n', "\r\n").into_bytes(), gzip(&text), text.into()] {
            assert_fails(read(bytes), &[&format!("line 6: {cause}")]);
        }
    }
    let market = |rest| format!("%%MatrixMarket matrix coordinate {rest}");
    for (text, cause) in [
        (market("integer general\n1 1 1\n1 1 0.5"), "line 3: the value 0.5 is not an integer"),
        (market("pattern general\n1 1 1\n1 1 7"), "line 3: expected `ROW COLUMN`"),
        (market("real skew-symmetric\n1 1 1\n1 1 7"), "line 3: a skew-symmetric matrix has only zeros"),
        (market("real symmetric\n1 2 0"), "line 2: a matrix with a symmetry must be square"),
        (market("real general\n1 1 1\n1 1 7\n1 1 7"), "line 4: the file goes on after the 1 entries"),
        (market("real general\n1 1"), "line 2: expected `ROWS COLUMNS ENTRIES`"),
        (market("real\n1 1 0"), "line 1: expected `%%MatrixMarket"),
        ("2, 3, 2\n0 1 2\n\n0 3\n".into(), "line 4: column index 1 is 3, outside 0..3"),
        ("2, 3, 2\n0 1 2\n0 x\n".into(), "line 3: the column index `x` is not a whole number"),
        ("3, 3, 2\n0 2 1 2\n0 1\n".into(), "line 2: row offsets: entry 2 falls from 2 to 1"),
        ("2, 3, 2\n0 1 2\n0 1 2\n".into(), "line 3: the file goes on after the 2 entries"),
    ] {
        assert_fails(read(text), &[cause]);
    }
}

#[test]
fn a_header_that_claims_too_much_is_refused() {
    for (text, cause) in [
        (format!("{REAL}9 9 2000000000\n1 1 1\n"), "the file is cut short: it claims 2000000000"),
        (format!("{REAL}9 9 18446744073709551615\n1 1 1\n"), "entries are too many"),
        (format!("{REAL}9 9 2\n1 1 1.000000\n"), "it claims 2 entries, but holds 1"),
        (format!("{REAL}2000000000 9 1\n1 1 1\n"), "line 2: 2000000000 rows are too many for 1 entries"),
        (format!("{REAL}9 4294967297 1\n1 1 1\n"), "line 2: 4294967297 columns are too many"),
        (REAL.into(), "ends before its line of sizes"),
        ("2000000000, 9, 1\n0 1\n0\n".into(), "line 1: 2000000000 rows are too many"),
        ("1, 9, 2000000000\n0 2000000000\n0\n".into(), "cut short at column index 1"),
        ("1, 9, 2\n0 2\n0 \n".into(), "cut short at column index 1"),
    ] {
        assert_fails(read(gzip(&text)), &[cause]);
        assert_fails(read(text), &[cause]);
    }
}

#[test]
fn a_long_gzip_stream_is_read_to_its_checksum() {
    let lines: String = (1..=30_000).rev().map(|row| format!("{row} 1 {row}\n")).collect();
    let packed = gzip(format!("{REAL}30000 1 30000\n{lines}"));
    assert!(read(&packed).unwrap().values.into_iter().eq((1..=30_000).map(f64::from)));
    assert_fails(read(&packed[..packed.len() - 5]), &["gzip", "cut short"]);
    // Text of another kind is refused before the cut is reached.
    let other = gzip(lines);
    assert_fails(read(&other[..other.len() - 5]), &["not a SciPy npz"]);
}

#[test]
fn only_blanks_and_comments_may_be_of_any_length() {
    let [blanks, lines, remark, zeros] = [" \t", "\r\n", "x ", "00"].map(|pair| pair.repeat(100_000));
    let text = format!("{lines}{REAL}%{remark}\n2{blanks}3 1 %{remark}\n{lines}{blanks}2 3{blanks}");
    assert_eq!(entries(&read(gzip(format!("{text}7{blanks}"))).unwrap()), [(1, 2, 7.0)]);
    assert_fails(read(gzip(format!("{text}{zeros}7"))), &["line 200004", "too long"]);
    assert_eq!(entries(&read(format!("1,{blanks}2, 1\n0{blanks}1{lines}1")).unwrap()), [(0, 1, 1.0)]);
    assert_fails(read(format!("1, 2, 1\n0 1\n{zeros}1")), &["line 3", "too long"]);
}
