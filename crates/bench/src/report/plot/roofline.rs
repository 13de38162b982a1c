//! A device's rows against the limits of its memory and its arithmetic.

use plotters::style::RGBColor;
use wgsparse_gpu::Result;

use super::Plot;
use super::axis::{Axis, extremes};
use super::canvas::{Look, Pixel, WIDE};
use super::figure::{Figure, Point, Series, Style};
use super::key::{Key, short_label};
use crate::measure::results::Row;
use crate::report::cases::{distinct, group_by, join_present};
use crate::report::numbers::significant;
use crate::report::run::Run;

/// In pixels. A marker nearer than this to one already drawn is left out.
const LEAST_DISTANCE: i32 = 11;

/// `None` if there is nothing to draw.
pub fn roofline(runs: &[Run], place: usize, key: &Key) -> Result<Option<Plot>> {
    let run = &runs[place];
    let cases =
        group_by(run.rows.iter().copied().filter(|row| point(row).is_some()), |row| (&row.suite, &row.case));
    let median = |row: &&Row| row.median_ms().unwrap_or(0.0);
    let fastest = cases
        .iter()
        .filter_map(|(_, rows)| rows.iter().copied().min_by(|a, b| median(a).total_cmp(&median(b))));
    let of_variant = |(variant, rows): (&String, Vec<&Row>)| {
        let suites = distinct(rows.iter().map(|row| &row.suite));
        let label = if suites == [variant] {
            variant.clone()
        } else {
            format!("{variant} ({})", join_present(suites, ", "))
        };
        Series {
            look: Look { label, ..Look::of(key, place, variant) },
            style: Style::Points,
            points: rows.into_iter().filter_map(point).collect(),
        }
    };
    let mut series: Vec<Series> = group_by(fastest, |row| &row.variant).into_iter().map(of_variant).collect();
    // Few points claim their room first, so that a large suite hides no small one.
    series.sort_by_key(|series| series.points.len());
    let roofs = roofs(run, &series);
    let title = match (roofs.is_empty(), series.is_empty()) {
        (true, true) => return Ok(None),
        (true, false) => format!("roofline of {}, whose peaks were not measured", key.label(place)),
        (false, _) => format!("roofline of {}", key.label(place)),
    };
    let points = roofs.iter().chain(&series).flat_map(|series| &series.points);
    let (xs, ys): (Vec<f64>, Vec<f64>) = points.map(|point| (point.x, point.y)).unzip();
    let mut figure = Figure {
        title,
        width: WIDE,
        x: Axis::logarithmic("FLOP per byte", &xs),
        y: Axis::logarithmic("TFLOP/s of each case's fastest variant", &ys),
        series: roofs,
    };
    let shown = thin(&mut series, &figure);
    if shown < cases.len() {
        figure.title += &format!(": {shown} of {} cases; the others would lie under these", cases.len());
    }
    figure.series.extend(series.into_iter().filter(|series| !series.points.is_empty()));
    Ok(Some(Plot { name: format!("roofline {}", short_label(runs, place)), svg: figure.to_svg()? }))
}

/// Drops the points that would cover others, and counts those that stay.
fn thin(series: &mut [Series], figure: &Figure) -> usize {
    let mut taken: Vec<Pixel> = Vec::new();
    for series in series {
        series.points.retain(|point| {
            let (x, y) = figure.pixel(point);
            let is_free = taken
                .iter()
                .all(|other| (other.0 - x).pow(2) + (other.1 - y).pow(2) >= LEAST_DISTANCE.pow(2));
            taken.extend(is_free.then_some((x, y)));
            is_free
        });
    }
    taken.len()
}

fn at(x: f64, y: f64) -> Point {
    Point { x, y, spread: None }
}

fn point(row: &Row) -> Option<Point> {
    let (tflop_per_s, gb_per_s) = (row.tflop_per_s()?, row.gb_per_s()?);
    Some(at(1e3 * tflop_per_s / gb_per_s, tflop_per_s))
}

/// One line for each peak, wide enough to span the rows and every ridge.
fn roofs(run: &Run, rows: &[Series]) -> Vec<Series> {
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
        let grey = [0x00, 0x70, 0xa8][index % 3];
        Series {
            look: Look {
                group: format!("measured peaks; copy {} GB/s", significant(gb_per_s)),
                label: format!("{types}: {rate} TFLOP/s"),
                colour: RGBColor(grey, grey, grey),
                marker: None,
            },
            style: Style::Line,
            points: vec![at(left, left * gb_per_s / 1e3), at(ridge(peak), peak), at(right, peak)],
        }
    };
    equal_peaks.into_iter().enumerate().map(roof).collect()
}
