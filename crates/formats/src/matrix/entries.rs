//! Entries in any order, and their conversion to CSR.

use rayon::prelude::*;
use wgsparse_gpu::host::memory;
use wgsparse_ops::csr::Pattern;
use wgsparse_ops::parts::sparsity::check_rising;

use super::{Contents, Parsed, StoredOrder};

/// A file's length bounds its entries but not its rows, each of which takes memory too.
const MOST_SPARE_ROWS: usize = 1 << 24;
const MOST_ROWS_PER_ENTRY: usize = 16;

pub fn with_room<T>(count: usize) -> Parsed<Vec<T>> {
    memory::with_room(count).map_err(|error| error.to_string())
}

/// Like `Vec::push`, but a lack of memory is an error.
pub fn push<T: Copy>(items: &mut Vec<T>, item: T) -> Parsed<()> {
    if items.len() == items.capacity() {
        let mut larger = with_room(items.len() + items.len() / 2 + 1024)?;
        larger.extend_from_slice(items);
        *items = larger;
    }
    items.push(item);
    Ok(())
}

/// Fails on a matrix that no pattern can describe, or that is nearly all empty rows.
pub fn check_size([rows, cols]: [usize; 2], entries: usize) -> Parsed<()> {
    let limit = i32::MAX as usize - 1;
    for (count, what) in [(rows, "rows"), (cols, "columns"), (entries, "entries")] {
        if count > limit {
            return Err(format!("{count} {what} are too many; the limit is {limit}"));
        }
    }
    let most_rows = entries.saturating_mul(MOST_ROWS_PER_ENTRY).saturating_add(MOST_SPARE_ROWS);
    if rows > most_rows {
        return Err(format!("{rows} rows are too many for {entries} entries; the limit is {most_rows}"));
    }
    Ok(())
}

pub fn check_start_count(count: usize, lines: usize) -> Parsed<()> {
    if count != lines + 1 {
        return Err(format!("there are {count} offsets, but the shape calls for {}", lines + 1));
    }
    Ok(())
}

/// Fails unless `starts` cuts a list of `entries` into `lines` parts.
pub fn check_starts(starts: &[i32], lines: usize, entries: usize) -> Parsed<()> {
    check_start_count(starts.len(), lines)?;
    check_rising(starts)?;
    if starts[lines] as usize != entries {
        return Err(format!("entry {lines} is {}, but there are {entries} indices", starts[lines]));
    }
    Ok(())
}

/// The line of each entry, for checked `starts`.
pub fn owners(starts: &[i32]) -> impl Iterator<Item = usize> {
    starts.windows(2).enumerate().flat_map(|(line, ends)| (ends[0]..ends[1]).map(move |_| line))
}

pub struct Entries {
    shape: [usize; 2],
    /// Each entry's row, column and place in `values`.
    keys: Vec<[u32; 3]>,
    values: Vec<f64>,
}

impl Entries {
    /// For entries whose number is only a claim, which [`check_size`] has passed. It grows as they come.
    pub fn new(shape: [usize; 2]) -> Self {
        Self { shape, keys: Vec::new(), values: Vec::new() }
    }

    /// For at most `count` entries, which the file must have been seen to hold.
    pub fn with_room(shape: [usize; 2], count: usize) -> Parsed<Self> {
        check_size(shape, count)?;
        Ok(Self { shape, keys: with_room(count)?, values: with_room(count)? })
    }

    /// Takes a position within the shape.
    pub fn push(&mut self, row: usize, col: usize, value: f64) -> Parsed<()> {
        push(&mut self.keys, [row as u32, col as u32, self.values.len() as u32])?;
        push(&mut self.values, value)
    }

    /// Sorts each row by column, and sums repeats in the file's order. Stored zeros stay entries.
    /// With a SciPy format's name, the order of the pushes is kept too.
    pub fn into_csr(mut self, format: Option<&str>) -> Parsed<Contents> {
        let ([rows, cols], count) = (self.shape, self.keys.len());
        self.keys
            .par_sort_unstable_by_key(|&[row, col, place]| (u64::from(row) << 32 | u64::from(col), place));
        let (mut indptr, mut indices, mut values) =
            (with_room(rows + 1)?, with_room(count)?, with_room(count)?);
        let mut places = with_room(count)?;
        places.resize(count, 0);
        for repeats in self.keys.chunk_by(|a, b| a[..2] == b[..2]) {
            let [row, col, _] = repeats[0];
            indptr.resize(row as usize + 1, indices.len() as i32);
            repeats.iter().for_each(|key| places[key[2] as usize] = indices.len() as u32);
            indices.push(col as i32);
            values.push(repeats.iter().map(|key| self.values[key[2] as usize]).sum());
        }
        indptr.resize(rows + 1, indices.len() as i32);
        drop(self.keys);

        let is_reordered = !places.iter().copied().eq(0..count as u32);
        let stored = format.filter(|_| is_reordered);
        Ok(Contents {
            pattern: Pattern::new(cols, &indptr, &indices).map_err(|error| error.to_string())?,
            values,
            stored: stored.map(|format| StoredOrder { format: format.into(), data: self.values, places }),
        })
    }
}
