//! Matrix Market's coordinate format.
//!
//! The reader of `sprs` allocates what a header claims and names no line, and that of `nalgebra-sparse` builds
//! a syntax tree of the whole file.

use super::entries::{Entries, check_size};
use super::scanner::Scanner;
use super::text::{Line, quote, real_number, whole_number};
use super::{Contents, Parsed};

const COMMENT: u8 = b'%';

pub struct Banner {
    field: Field,
    symmetry: Symmetry,
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Real,
    Integer,
    Pattern,
}

#[derive(Clone, Copy, PartialEq)]
enum Symmetry {
    General,
    Symmetric,
    Skew,
}

/// Some collections write the banner with one `%`.
pub fn recognises(line: &[u8]) -> bool {
    let name = line.strip_prefix(b"%%").or(line.strip_prefix(b"%")).unwrap_or_default();
    name.first_chunk::<12>().is_some_and(|name| name.eq_ignore_ascii_case(b"MatrixMarket"))
}

pub fn parse(Banner { field, symmetry }: Banner, mut scanner: Scanner) -> Parsed<Contents> {
    let header = scanner.line_without(COMMENT)?.ok_or("the file ends before its line of sizes")?;
    let (shape, claimed) = parse_sizes(header, symmetry).map_err(|problem| header.error(problem))?;
    let mut entries = Entries::new(shape);
    for count in 0..claimed {
        let cut_short = || format!("the file is cut short: it claims {claimed} entries, but holds {count}");
        let line = scanner.line_without(COMMENT)?.ok_or_else(cut_short)?;
        let (row, col, value) = parse_entry(line, shape, field).map_err(|problem| line.error(problem))?;
        entries.push(row, col, value)?;
        match symmetry {
            Symmetry::Symmetric if row != col => entries.push(col, row, value)?,
            Symmetry::Skew if row != col => entries.push(col, row, -value)?,
            Symmetry::Skew if value != 0.0 => {
                return Err(line.error("a skew-symmetric matrix has only zeros on its diagonal"));
            }
            _ => {}
        }
    }
    match scanner.line_without(COMMENT)? {
        Some(line) => Err(line.error(format!("the file goes on after the {claimed} entries that it claims"))),
        None => entries.into_csr(None),
    }
}

pub fn parse_banner(banner: Line) -> Parsed<Banner> {
    let words: Vec<&[u8]> = banner.words().skip(1).take(5).collect();
    let [object, format, field, symmetry] = words[..] else {
        return Err("expected `%%MatrixMarket matrix coordinate FIELD SYMMETRY`".into());
    };
    let refuse =
        |what, word, choices| Err(format!("the {what} {} is not supported; use {choices}", quote(word)));
    if !object.eq_ignore_ascii_case(b"matrix") {
        return refuse("object", object, "matrix");
    }
    if !format.eq_ignore_ascii_case(b"coordinate") {
        return refuse("format", format, "coordinate");
    }
    let field = match &field.to_ascii_lowercase()[..] {
        b"real" | b"double" => Field::Real,
        b"integer" | b"unsigned-integer" => Field::Integer,
        b"pattern" => Field::Pattern,
        _ => return refuse("field", field, "real, integer or pattern"),
    };
    match &symmetry.to_ascii_lowercase()[..] {
        b"general" => Ok(Banner { field, symmetry: Symmetry::General }),
        // They are the same for real values.
        b"symmetric" | b"hermitian" => Ok(Banner { field, symmetry: Symmetry::Symmetric }),
        b"skew-symmetric" => Ok(Banner { field, symmetry: Symmetry::Skew }),
        _ => refuse("symmetry", symmetry, "general, symmetric or skew-symmetric"),
    }
}

/// The words before a comment. Only a comment may be of any length.
fn fields(line: Line<'_>) -> Parsed<impl Iterator<Item = &[u8]>> {
    let is_comment = |word: &[u8]| word.starts_with(&[COMMENT]);
    if line.is_cut && !line.words().any(is_comment) {
        line.whole()?;
    }
    Ok(line.words().take_while(move |word| !is_comment(word)))
}

fn parse_sizes(line: Line, symmetry: Symmetry) -> Parsed<([usize; 2], usize)> {
    let [rows, cols, entries] = fields(line)?.take(4).collect::<Vec<_>>()[..] else {
        return Err(format!("expected `ROWS COLUMNS ENTRIES`, got {}", quote(line.text)));
    };
    let (rows, cols) = (whole_number(rows, "row count")?, whole_number(cols, "column count")?);
    let entries = whole_number(entries, "entry count")?;
    check_size([rows, cols], entries.saturating_mul(if symmetry == Symmetry::General { 1 } else { 2 }))?;
    if symmetry != Symmetry::General && rows != cols {
        return Err(format!("a matrix with a symmetry must be square, but this one is {rows} × {cols}"));
    }
    Ok(([rows, cols], entries))
}

fn parse_entry(line: Line, [rows, cols]: [usize; 2], field: Field) -> Parsed<(usize, usize, f64)> {
    let malformed = || {
        let form = if field == Field::Pattern { "ROW COLUMN" } else { "ROW COLUMN VALUE" };
        format!("expected `{form}`, got {}", quote(line.text))
    };
    let mut words = fields(line)?;
    let mut index = |what, count| match whole_number(words.next().ok_or_else(malformed)?, what)? {
        index if (1..=count).contains(&index) => Ok(index - 1),
        index => Err(format!("the {what} {index} is outside 1 to {count}")),
    };
    let (row, col) = (index("row", rows)?, index("column", cols)?);
    let value = if field == Field::Pattern { 1.0 } else { real_number(words.next().ok_or_else(malformed)?)? };
    if field == Field::Integer && value.fract() != 0.0 {
        return Err(format!("the value {value} is not an integer, as the banner says it is"));
    }
    if words.next().is_some() { Err(malformed()) } else { Ok((row, col, value)) }
}
