//! The figures of the README and the performance page, which must be those of the files in `results/`.
//!
//! `WGSPARSE_UPDATE_DOCS=1 cargo test --workspace --lib published` rewrites them.

mod further;
mod models;
mod score;
mod tables;

use std::fs;
use std::path::{Path, PathBuf};

use super::cases::distinct;
use super::document::Block;
use super::page::Page;
use super::{markdown, store};
use crate::measure::results::{Results, Row, Status};
use further::Further;
use tables::{Figures, HEADLINES};

const FILES: [&str; 2] = ["results/h200.json", "results/h200-pytorch.json"];
/// Runs on the same GPU, of cases and tiers that the full preset lacks.
const FURTHER: &str = "results/further";
/// Each with a table that it must have.
const PAGES: [[&str; 2]; 2] = [["README.md", "overview"], ["docs/performance.md", "headlines"]];
const PLOT: &str = "docs/speed-up.svg";
/// A table stands between `<!-- generated: RECIPE -->` and this.
const END: &str = "<!-- end -->";

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(name)
}

fn load() -> [(String, Results); 2] {
    FILES.map(|name| (name.to_owned(), store::load(&path(name)).unwrap()))
}

fn load_further() -> Vec<Results> {
    let mut paths: Vec<_> = fs::read_dir(path(FURTHER)).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|path| store::load(path).unwrap()).collect()
}

/// `page` with every table made anew.
fn fill(page: &str, figures: &Figures, further: &Further) -> String {
    const START: &str = "<!-- generated: ";
    let mut parts = page.split(START);
    let opening = parts.next().unwrap().to_owned();
    parts.fold(opening, |text, part| {
        let (recipe, rest) = part.split_once(" -->").unwrap();
        let shown = |grid| markdown::render_blocks(&[Block::Table(grid)]);
        let table = match recipe {
            "score" => score::output(),
            "compile times" => shown(score::compile_times()),
            "overview" => shown(figures.overview(&models::load())),
            "portable" => shown(further.portable()),
            "models" => shown(models::table()),
            "other cases" => shown(further.other_cases()),
            _ => shown(figures.table(recipe)),
        };
        format!("{text}{START}{recipe} -->\n\n{table}\n{END}{}", rest.split_once(END).unwrap().1)
    })
}

fn assert_current(name: &str, make: impl FnOnce(&str) -> String) {
    let stored = fs::read_to_string(path(name)).unwrap_or_default().replace("\r\n", "\n");
    let current = make(&stored);
    if std::env::var_os("WGSPARSE_UPDATE_DOCS").is_some() {
        return fs::write(path(name), current).unwrap();
    }
    let difference = stored.lines().zip(current.lines()).find(|(stored, current)| stored != current);
    assert!(
        stored == current,
        "{name} disagrees with results/ at {difference:?}; WGSPARSE_UPDATE_DOCS=1 rewrites it"
    );
}

#[test]
fn the_tables_are_those_of_the_stored_results() {
    let (files, runs) = (load(), load_further());
    let (figures, further) = (Figures::new(&files), Further::new(&files, &runs));
    for [page, recipe] in PAGES {
        assert_current(page, |text| {
            assert!(text.contains(&format!("<!-- generated: {recipe} -->")), "{page} has no {recipe}");
            fill(text, &figures, &further)
        });
    }
}

#[test]
fn the_plot_is_that_of_the_stored_results() {
    let page = Page::new(&load(), None).unwrap();
    let (_, svg) = page.svg_files().into_iter().find(|(name, _)| name == "speed-up.svg").unwrap();
    assert_current(PLOT, |_| svg.to_owned());
}

#[test]
fn the_headlines_hold_every_case_of_whole_runs_once() {
    let files = load();
    for (name, results) in &files {
        assert!(results.complete && results.rows.iter().all(|row| row.status == Status::Ok), "{name}");
    }
    let figures = Figures::new(&files);
    let shown: Vec<_> = HEADLINES.iter().flat_map(|(_, cases)| figures.select(cases)).collect();
    let cases = |rows: Vec<&Row>| distinct(rows.into_iter().map(|row| (&row.suite, &row.case))).len();
    assert_eq!(cases(shown.iter().map(|speedup| speedup.row).collect()), shown.len());
    assert_eq!(cases(figures.ours.rows.iter().collect()), shown.len());
}

#[test]
fn the_other_runs_are_whole_and_from_the_same_gpu() {
    let [(_, main), _] = load();
    let identity = |run: &Results| (run.devices[0].name.clone(), run.devices[0].driver.clone());
    let others = ["h200-check", "h200-model", "h200-model-portable", "h200-score-again"];
    let others = others.map(|name| store::load(&path(&format!("results/{name}.json"))).unwrap());
    for run in load_further().into_iter().chain(others) {
        assert_eq!(identity(&run), identity(&main));
        assert!(run.complete && run.rows.iter().all(|row| row.status == Status::Ok), "{:?}", run.command);
    }
}
