//! A device's rows against the limits of its memory and its arithmetic.

use super::Plot;
use super::axis::{Axis, extremes};
use super::figure::{Figure, Point, Series, Style};
use crate::Result;
use crate::bench::results::Row;
use crate::report::cases::{group_by, join_present};
use crate::report::numbers::significant;
use crate::report::run::Run;

/// `suites` gives each suite the same colour on every device. `None` if there is nothing to draw.
pub fn roofline(label: &str, run: &Run, suites: &[&str]) -> Result<Option<Plot>> {
    let mut series = Vec::new();
    for (colour, &suite) in suites.iter().enumerate() {
        let points: Vec<Point> = run.rows_of(suite).into_iter().filter_map(point).collect();
        series.extend((!points.is_empty()).then(|| Series {
            group: "rows, by suite".to_owned(),
            label: suite.to_owned(),
            colour,
            marker: Some(colour),
            style: Style::Points,
            points,
        }));
    }
    let roofs = roofs(run, &series, suites.len());
    let title = match (roofs.is_empty(), series.is_empty()) {
        (true, true) => return Ok(None),
        (true, false) => format!("roofline of {label}, whose peaks were not measured"),
        (false, _) => format!("roofline of {label}"),
    };
    series.splice(..0, roofs);
    let points = series.iter().flat_map(|series| &series.points);
    let (xs, ys): (Vec<f64>, Vec<f64>) = points.map(|point| (point.x, point.y)).unzip();
    let figure = Figure {
        title,
        x: Axis::logarithmic("FLOP per byte", &xs),
        y: Axis::logarithmic("TFLOP/s", &ys),
        series,
    };
    Ok(Some(Plot { name: format!("roofline {label}"), svg: figure.to_svg()? }))
}

fn at(x: f64, y: f64) -> Point {
    Point { x, y, spread: None }
}

fn point(row: &Row) -> Option<Point> {
    let (tflop_per_s, gb_per_s) = (row.tflop_per_s()?, row.gb_per_s()?);
    Some(at(1e3 * tflop_per_s / gb_per_s, tflop_per_s))
}

/// One line for each peak, wide enough to span the rows and every ridge.
fn roofs(run: &Run, rows: &[Series], first_colour: usize) -> Vec<Series> {
    let Some(gb_per_s) = run.device.copy_gb_per_s.filter(|&rate| rate > 0.0) else {
        return Vec::new();
    };
    let ridge = |peak: f64| 1e3 * peak / gb_per_s;
    let peaks = &run.device.peak_tflop_per_s;
    let around_ridges = peaks.values().flat_map(|&peak| [ridge(peak) / 4.0, ridge(peak) * 4.0]);
    let intensities = rows.iter().flat_map(|series| &series.points).map(|point| point.x);
    let [left, right] = extremes(&intensities.chain(around_ridges).collect::<Vec<_>>());
    let equal_peaks = group_by(peaks.keys(), |&dtype| significant(peaks[dtype]));
    let roof = |(index, (rate, types)): (usize, (String, Vec<&String>))| {
        let peak = peaks[types[0]];
        let types = join_present(types, ", ");
        Series {
            group: format!("measured peaks; copy {} GB/s", significant(gb_per_s)),
            label: format!("{types}: {rate} TFLOP/s"),
            colour: first_colour + index,
            marker: None,
            style: Style::Line,
            points: vec![at(left, left * gb_per_s / 1e3), at(ridge(peak), peak), at(right, peak)],
        }
    };
    equal_peaks.into_iter().enumerate().map(roof).collect()
}
