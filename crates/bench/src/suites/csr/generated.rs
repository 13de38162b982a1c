//! The suite's square patterns. `benches/peers` builds the same ones, entry for entry.

use rayon::prelude::*;
use wgsparse_gpu::host::memory::with_room;
use wgsparse_gpu::host::random::bits;
use wgsparse_gpu::{Error, Result, named_choices};
use wgsparse_ops::csr::Pattern;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Pruned90,
    Pruned98,
    PowerLaw,
    Band,
}
named_choices!(Kind, "pattern", {
    Pruned90 => "pruned-90", Pruned98 => "pruned-98", PowerLaw => "power-law", Band => "band",
});

impl Kind {
    pub fn full_size(self) -> usize {
        match self {
            Kind::Pruned90 | Kind::Pruned98 => 4096,
            Kind::PowerLaw => 1_000_000,
            Kind::Band => 65_536,
        }
    }
}

/// A kind of pattern with its sizes.
#[derive(Clone, Copy, PartialEq)]
pub struct Generated {
    pub kind: Kind,
    pub size: usize,
    /// The share of entries that a pruned matrix keeps.
    pub density: f64,
    /// The mean entries in a row of a graph or a band.
    pub degree: usize,
    pub seed: u32,
}

impl Generated {
    pub fn new(kind: Kind, size: usize, seed: u32) -> Self {
        let density = if kind == Kind::Pruned98 { 0.02 } else { 0.1 };
        Self { kind, size, density, degree: if kind == Kind::Band { 65 } else { 16 }, seed }
    }

    /// Known without building the pattern.
    pub fn approximate_entries(self) -> usize {
        self.size.saturating_mul(match self.kind {
            Kind::Pruned90 | Kind::Pruned98 => (self.size as f64 * self.density).ceil() as usize,
            Kind::PowerLaw => self.degree,
            Kind::Band => self.degree.min(self.size),
        })
    }

    pub fn build(self) -> Result<Pattern> {
        let Self { kind, size, density, degree, seed } = self;
        require_countable(self.approximate_entries())?;
        match kind {
            Kind::Pruned90 | Kind::Pruned98 => pruned(size, density, seed),
            Kind::PowerLaw => power_law(size, degree, seed),
            Kind::Band => from_rows(size, |row| {
                (row.saturating_sub(degree / 2) as i32..size.min(row + degree.div_ceil(2)) as i32).collect()
            }),
        }
    }
}

fn require_countable(entries: usize) -> Result<()> {
    if entries > i32::MAX as usize {
        return Err(Error::unsupported(format!("a CSR pattern cannot count {entries} entries in 31 bits")));
    }
    Ok(())
}

fn from_rows(size: usize, columns: impl Fn(usize) -> Vec<i32> + Send + Sync) -> Result<Pattern> {
    let rows: Vec<Vec<i32>> = (0..size).into_par_iter().map(columns).collect();
    require_countable(rows.iter().map(Vec::len).sum())?;
    let mut indptr = vec![0; size + 1];
    (0..size).for_each(|row| indptr[row + 1] = indptr[row] + rows[row].len() as i32);
    Pattern::new(size, &indptr, &rows.concat())
}

fn pruned(size: usize, density: f64, seed: u32) -> Result<Pattern> {
    let threshold = (density * 2f64.powi(32)) as u64;
    from_rows(size, |row| {
        (0..size as i32).filter(|&col| u64::from(bits(seed, row as u32, col as u32)) < threshold).collect()
    })
}

/// Both ends of an edge have a rank that is the cube of a uniform draw. The multiplier scatters the ranks.
fn power_law(size: usize, degree: usize, seed: u32) -> Result<Pattern> {
    let vertex = |edge: usize, end: u32| {
        let uniform = u64::from(bits(seed, edge as u32, end) >> 1);
        let cube = (((uniform * uniform) >> 31) * uniform) >> 31;
        ((cube * size as u64) >> 31) * 2_654_435_761 % size as u64
    };
    let count = degree * size;
    let mut edges: Vec<u64> = with_room(count)?;
    edges.par_extend((0..count).into_par_iter().map(|edge| vertex(edge, 0) << 32 | vertex(edge, 1)));
    edges.par_sort_unstable();
    edges.dedup();
    let start_of = |row: usize| edges.partition_point(|&edge| edge >> 32 < row as u64) as i32;
    let indptr: Vec<i32> = (0..size + 1).into_par_iter().map(start_of).collect();
    Pattern::new(size, &indptr, &edges.par_iter().map(|&edge| edge as i32).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The figures are NumPy's, from the definitions in `docs/operators/csr.md`.
    #[test]
    fn patterns_have_the_defined_entries() {
        for (kind, size, entries, checksum) in [
            (Kind::Pruned90, 300, 9036, 0xcc02f7d8),
            (Kind::Pruned98, 300, 1788, 0x31886360),
            (Kind::PowerLaw, 5000, 73184, 0x03467e78),
            (Kind::Band, 300, 18444, 0xecb4d35f),
        ] {
            let pattern = Generated::new(kind, size, 7).build().unwrap();
            let rows = &pattern.sparsity.by_row;
            let mut crc = crc32fast::Hasher::new();
            [&rows.starts, &rows.indices].iter().for_each(|list| crc.update(bytemuck::cast_slice(list)));
            assert_eq!((pattern.nnz(), crc.finalize()), (entries, checksum), "{kind}");
            assert_eq!(Generated::new(kind, 0, 7).build().unwrap().shape(), [0, 0]);
        }
    }
}
