//! A suite's plots: one dimension along the axis, and one small plot for each setting of the others.

use wgsparse_gpu::Result;

use super::Plot;
use super::axis::{Axis, extremes};
use super::canvas::{Look, NARROW};
use super::figure::{Figure, Point, Series, Style};
use super::key::Key;
use crate::measure::results::{Case, Mode, Row, Summary};
use crate::report::cases::{Dimensions, describe, distinct, group_by, join_present, places};
use crate::report::numbers;
use crate::report::run::Run;

/// A timed row, and the place of its run in the report.
#[derive(Clone, Copy)]
struct Sample<'a> {
    run: usize,
    row: &'a Row,
    summary: Summary,
}

pub fn sweeps(suite: &str, runs: &[Run], key: &Key) -> Result<Vec<Plot>> {
    let mut samples = Vec::new();
    for (run, rows) in runs.iter().map(|run| run.rows_of(suite)).enumerate() {
        samples.extend(rows.into_iter().filter_map(|row| {
            let summary = row.timed()?.summary;
            Some(Sample { run, row, summary })
        }));
    }
    let cases = distinct(samples.iter().map(|sample| &sample.row.case));
    let along = swept_key(&cases);
    let others = |case: &Case| describe(case, case.keys().filter(|&key| Some(key) != along));
    let sweep = Sweep { along, key };

    let plot = |(setting, samples): (String, Vec<Sample>)| {
        let name = join_present([suite, &setting], " ");
        let svg = sweep.figure(&name, &samples).to_svg()?;
        Ok(Plot { name, svg })
    };
    let panels = group_by(samples, |sample| others(&sample.row.case));
    panels.into_iter().map(plot).collect()
}

impl<'a> Sample<'a> {
    fn series(&self) -> (usize, &'a str) {
        (self.run, &self.row.variant)
    }
}

/// What the plots of one suite share.
struct Sweep<'a> {
    along: Option<&'a String>,
    key: &'a Key<'a>,
}

impl Sweep<'_> {
    fn category<'a>(&self, sample: &Sample<'a>) -> &'a str {
        let value = self.along.and_then(|key| sample.row.case.get(key));
        value.map_or("", String::as_str)
    }

    fn figure(&self, title: &str, samples: &[Sample]) -> Figure {
        let mut categories = distinct(samples.iter().map(|sample| self.category(sample)));
        let rank = |label| number(label).unwrap_or(f64::INFINITY);
        categories.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
        let places = places(categories.iter().copied());
        let measure = Measure::suiting(samples);
        let spread = |sample: &Sample| {
            [sample.summary.q20_ms, sample.summary.q80_ms].map(|ms| measure.value(sample.row, ms))
        };
        let y = Axis::fitting(&measure.title(), &samples.iter().flat_map(spread).collect::<Vec<_>>());

        // Series stand apart, so that their spreads do not cover each other.
        let members = group_by(samples, |sample| sample.series());
        let mut gap = 0.75 / members.len() as f64;
        let style = if categories.len() > 2 && categories.iter().all(|label| number(label).is_some()) {
            gap = gap.min(0.007 * categories.len() as f64);
            Style::Line
        } else if y.is_logarithmic {
            Style::Points
        } else {
            Style::Bars(0.85 * gap)
        };
        let middle = (members.len() - 1) as f64 / 2.0;
        let series = members.iter().enumerate().map(|(index, ((run, variant), samples))| {
            let point = |sample: &&Sample| Point {
                x: places[self.category(sample)] as f64 + gap * (index as f64 - middle),
                y: measure.value(sample.row, sample.summary.median_ms),
                spread: Some(spread(sample)),
            };
            let mut points: Vec<Point> = samples.iter().map(point).collect();
            points.sort_by(|a, b| a.x.total_cmp(&b.x));
            Series { look: Look::of(self.key, *run, variant), style, points }
        });
        Figure {
            title: title.to_owned(),
            width: NARROW,
            x: Axis::categories(self.along.map_or("", String::as_str), &categories),
            y,
            series: series.collect(),
        }
    }
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok()
}

/// The dimension that leaves the fewest plots; of equals, a numeric one that changes most often.
fn swept_key<'a>(cases: &[&'a Case]) -> Option<&'a String> {
    let varying = Dimensions::of(cases.iter().copied()).varying;
    varying.into_iter().rev().min_by_key(|&key| {
        let others = |case: &&'a Case| -> Vec<_> { case.iter().filter(|(k, _)| *k != key).collect() };
        let mut values = cases.iter().filter_map(|case| case.get(key));
        let is_text = values.any(|value| number(value).is_none());
        (distinct(cases.iter().map(others)).len(), is_text)
    })
}

enum Measure {
    /// A unit, the amount of work of a row, and how much of it a millisecond does at one unit.
    Rate(&'static str, fn(&Row) -> Option<f64>, f64),
    /// A unit, and how many of it a millisecond has.
    Time(&'static str, f64),
}

impl Measure {
    /// A rate shows sizes far apart on one scale, but ranks variants rightly only if they all do
    /// the same work. Times by the host's clock are about latency, and stay times.
    fn suiting(samples: &[Sample]) -> Self {
        let cases = group_by(samples.iter().map(|sample| sample.row), |row| &row.case);
        let is_fair = |amount: fn(&Row) -> Option<f64>| {
            cases.iter().all(|(_, rows)| {
                let first = amount(rows[0]).unwrap_or(0.0);
                let is_equal = |own: f64| (own / first - 1.0).abs() < 0.01;
                rows.iter().all(|row| amount(row).is_some_and(is_equal))
            })
        };
        let mut timings = samples.iter().filter_map(|sample| sample.row.timed());
        if timings.all(|timing| timing.mode != Mode::Wall) {
            if is_fair(|row| row.flops) {
                return Measure::Rate("TFLOP/s", |row| row.flops, 1e9);
            } else if is_fair(|row| row.bytes) {
                return Measure::Rate("GB/s", |row| row.bytes, 1e6);
            }
        }
        let medians: Vec<f64> = samples.iter().map(|s| s.summary.median_ms).collect();
        let [_, longest] = extremes(&medians);
        let (scaled, unit) = numbers::scaled_time(longest);
        Measure::Time(unit, scaled / longest)
    }

    fn value(&self, row: &Row, ms: f64) -> f64 {
        match self {
            Measure::Rate(_, amount, unit) => amount(row).unwrap_or(0.0) / ms / unit,
            Measure::Time(_, per_ms) => ms * per_ms,
        }
    }

    fn title(&self) -> String {
        match self {
            Measure::Rate(unit, ..) => format!("{unit}, higher is better"),
            Measure::Time(unit, _) => format!("{unit}, lower is better"),
        }
    }
}
