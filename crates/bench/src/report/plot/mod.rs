//! Plots as SVG.

mod axis;
mod canvas;
mod dots;
mod figure;
mod key;
mod roofline;
mod speedup;
mod sweep;

use serde::Serialize;

pub use key::Key;
pub use roofline::roofline;
pub use speedup::Speedups;
pub use sweep::sweeps;

#[derive(Serialize)]
pub struct Plot {
    /// What tells it from the other plots of a report, in words.
    pub name: String,
    pub svg: String,
}

impl Plot {
    /// The name with nothing that a file system would act on.
    pub fn file_stem(&self) -> String {
        let words = self.name.split(|c: char| !c.is_ascii_alphanumeric());
        let mut stem = super::cases::join_present(words, "-").to_lowercase();
        stem.truncate(180);
        stem
    }
}
