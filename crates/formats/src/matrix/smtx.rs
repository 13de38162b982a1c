//! The smtx format of the Deep Learning Matrix Collection: a line of sizes, then CSR's two lists. It has no values.

use super::entries::{Entries, check_size, check_starts, owners, push};
use super::scanner::Scanner;
use super::text::{Line, at_line, quote, whole_number};
use super::{Contents, Parsed};

pub fn recognises(line: &[u8]) -> bool {
    line.first().is_some_and(u8::is_ascii_digit) && line.contains(&b',')
}

pub fn parse([rows, cols, count]: [usize; 3], mut scanner: Scanner) -> Parsed<Contents> {
    let mut next = |what: &str, place: usize, end: usize| {
        let word = scanner.word()?.ok_or_else(|| {
            format!("the file is cut short at {what} {place}: it claims {rows} rows and {count} entries")
        })?;
        match word.whole().and_then(|text| whole_number(text, what)).map_err(|problem| word.error(problem))? {
            number if number < end => Ok((word.number, number)),
            number => Err(word.error(format!("{what} {place} is {number}, outside 0..{end}"))),
        }
    };
    let (mut starts, mut last_line) = (Vec::new(), 0);
    for place in 0..=rows {
        let (line, start) = next("row offset", place, count + 1)?;
        push(&mut starts, start as i32)?;
        last_line = line;
    }
    check_starts(&starts, rows, count)
        .map_err(|problem| at_line(last_line, format!("row offsets: {problem}")))?;
    let mut entries = Entries::new([rows, cols]);
    for (place, row) in owners(&starts).enumerate() {
        entries.push(row, next("column index", place, cols)?.1, 1.0)?;
    }
    match scanner.word()? {
        Some(word) => Err(word.error(format!("the file goes on after the {count} entries that it claims"))),
        None => entries.into_csr(None),
    }
}

pub fn parse_sizes(line: Line) -> Parsed<[usize; 3]> {
    let words: Vec<&[u8]> = line.whole()?.splitn(4, |&byte| byte == b',').map(<[u8]>::trim_ascii).collect();
    let [rows, cols, entries] = words[..] else {
        return Err(format!("expected `ROWS, COLUMNS, ENTRIES`, got {}", quote(line.text)));
    };
    let (rows, cols) = (whole_number(rows, "row count")?, whole_number(cols, "column count")?);
    let entries = whole_number(entries, "entry count")?;
    check_size([rows, cols], entries).map(|()| [rows, cols, entries])
}
