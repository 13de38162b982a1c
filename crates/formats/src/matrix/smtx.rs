//! The smtx format of the Deep Learning Matrix Collection: a line of sizes, then CSR's two lists. It has no values.

use super::entries::{Entries, check_starts, owners, with_room};
use super::text::{Line, Lines, quote, whole_number};
use super::{Contents, Parsed};

/// A digit and a space.
const SHORTEST_NUMBER: usize = 2;

pub fn recognises(line: &[u8]) -> bool {
    line.first().is_some_and(u8::is_ascii_digit) && line.contains(&b',')
}

pub fn parse(header: Line, lines: Lines) -> Parsed<Contents> {
    let sizes = parse_sizes(header, lines.bytes_left());
    let [rows, cols, count] = sizes.map_err(|problem| header.error(problem))?;
    let mut entries = Entries::with_room([rows, cols], count).map_err(|problem| header.error(problem))?;

    let mut words = lines.flat_map(|line| line.words().map(move |word| (line, word)));
    let mut next = |what: &str, place: usize, end: usize| {
        let (line, word) = words.next().ok_or_else(|| {
            format!("the file is cut short at {what} {place}: it claims {rows} rows and {count} entries")
        })?;
        match whole_number(word, what).map_err(|problem| line.error(problem))? {
            number if number < end => Ok((line, number)),
            number => Err(line.error(format!("{what} {place} is {number}, outside 0..{end}"))),
        }
    };
    let (mut starts, mut last_line) = (with_room(rows + 1)?, header);
    for place in 0..=rows {
        let (line, start) = next("row offset", place, count + 1)?;
        starts.push(start as i32);
        last_line = line;
    }
    check_starts(&starts, rows, count)
        .map_err(|problem| last_line.error(format!("row offsets: {problem}")))?;
    for (place, row) in owners(&starts).enumerate() {
        entries.push(row, next("column index", place, cols)?.1, 1.0);
    }
    match words.next() {
        Some((line, _)) => {
            Err(line.error(format!("the file goes on after the {count} entries that it claims")))
        }
        None => entries.into_csr(None),
    }
}

fn parse_sizes(line: Line, bytes_left: usize) -> Parsed<[usize; 3]> {
    let words: Vec<&[u8]> = line.text.splitn(4, |&byte| byte == b',').map(<[u8]>::trim_ascii).collect();
    let [rows, cols, entries] = words[..] else {
        return Err(format!("expected `ROWS, COLUMNS, ENTRIES`, got {}", quote(line.text)));
    };
    let (rows, cols) = (whole_number(rows, "row count")?, whole_number(cols, "column count")?);
    let entries = whole_number(entries, "entry count")?;
    if rows.saturating_add(entries) > bytes_left / SHORTEST_NUMBER {
        let claim = format!("it claims {rows} rows and {entries} entries");
        return Err(format!("the file is cut short: {claim}, but {bytes_left} bytes follow"));
    }
    Ok([rows, cols, entries])
}
