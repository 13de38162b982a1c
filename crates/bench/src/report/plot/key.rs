//! What colours and markers stand for: in every plot of a report, a run has one colour and a variant one marker.

use plotters::style::RGBColor;
use std::collections::HashMap;

use crate::report::cases::{distinct, join_present, places};
use crate::report::run::Run;
use crate::report::side_by_side::letter;

/// The first six stay apart with the common kinds of colour blindness.
const COLOURS: [RGBColor; 10] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x56, 0xb4, 0xe9),
    RGBColor(0x44, 0x44, 0x44),
    RGBColor(0x7b, 0x3f, 0xbf),
    RGBColor(0x8c, 0x56, 0x2b),
    RGBColor(0x8a, 0x9a, 0x1a),
];

/// Corners in pixels. Neighbours in this list are neighbours in a plot, and so unlike.
const SHAPES: [&[(i32, i32)]; 11] = [
    &[(-2, -4), (2, -4), (4, -2), (4, 2), (2, 4), (-2, 4), (-4, 2), (-4, -2)],
    &[(0, -5), (4, 3), (-4, 3)],
    &[(-3, -3), (3, -3), (3, 3), (-3, 3)],
    &[(0, -5), (4, 0), (0, 5), (-4, 0)],
    &[(0, 5), (4, -3), (-4, -3)],
    &[
        (-1, -5),
        (1, -5),
        (1, -1),
        (5, -1),
        (5, 1),
        (1, 1),
        (1, 5),
        (-1, 5),
        (-1, 1),
        (-5, 1),
        (-5, -1),
        (-1, -1),
    ],
    &[(5, 0), (-3, 4), (-3, -4)],
    &[(-4, -4), (4, -4), (-4, 4), (4, 4)],
    &[(-5, 0), (3, 4), (3, -4)],
    &[(0, -6), (1, -2), (5, -2), (2, 1), (3, 5), (0, 2), (-3, 5), (-2, 1), (-5, -2), (-1, -2)],
    &[(-4, -4), (4, 4), (4, -4), (-4, 4)],
];

#[derive(Clone, Copy)]
pub struct Marker {
    pub corners: &'static [(i32, i32)],
    pub is_filled: bool,
}

pub struct Key<'a> {
    labels: Vec<String>,
    variants: HashMap<&'a str, usize>,
}

impl<'a> Key<'a> {
    pub fn new(runs: &[Run<'a>]) -> Self {
        let variants = runs.iter().flat_map(|run| &run.rows).map(|row| row.variant.as_str());
        Self {
            labels: (0..runs.len()).map(|place| label(runs, place)).collect(),
            variants: places(distinct(variants)),
        }
    }

    pub fn label(&self, run: usize) -> &str {
        &self.labels[run]
    }

    pub fn colour(&self, run: usize) -> RGBColor {
        COLOURS[run % COLOURS.len()]
    }

    /// Filled and hollow ones alternate; the odd number of shapes gives each shape both.
    pub fn marker(&self, variant: &str) -> Marker {
        let place = self.variants.get(variant).copied().unwrap_or(0);
        Marker { corners: SHAPES[place % SHAPES.len()], is_filled: place % 2 == 0 }
    }
}

/// The run's letter and its device's name.
pub fn short_label(runs: &[Run], place: usize) -> String {
    let (letter, name) = (letter(place), &runs[place].device.name);
    match runs[place].results.producer.as_str() {
        "wgsparse" => format!("{letter}: {name}"),
        producer => format!("{letter}: {producer} on {name}"),
    }
}

/// Adds the back end, and the first thing that tells the run from each other on that device and back end.
fn label(runs: &[Run], place: usize) -> String {
    let details = |run: &Run| [&run.device.driver, &run.device.tier, run.file].map(str::to_owned);
    let run = &runs[place];
    let twins = runs.iter().filter(|other| {
        (&other.device.name, &other.device.backend) == (&run.device.name, &run.device.backend)
    });
    let difference = |twin| details(run).into_iter().zip(details(twin)).find(|(own, other)| own != other);
    let parts = distinct(twins.filter_map(difference).map(|(own, _)| own));
    let parts = [short_label(runs, place), run.device.backend.clone()].into_iter().chain(parts);
    join_present(parts, ", ")
}
