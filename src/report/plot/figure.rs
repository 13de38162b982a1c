//! Draws series of points with a title, axes and a legend.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::axis::Axis;
use crate::files::printable;
use crate::report::cases::group_by;
use crate::{Error, Result};

/// In pixels; a phone shows that width at nearly full size.
const WIDTH: i32 = 400;
const MARGIN: i32 = 10;
const PLOT_LEFT: i32 = 54;
const PLOT_HEIGHT: i32 = 190;
const LINE: i32 = 17;
/// A generous mean: the viewer's font is not known.
const CHARACTER: i32 = 7;
const LINE_CHARACTERS: usize = ((WIDTH - 2 * MARGIN) / CHARACTER) as usize;

const INK: RGBColor = RGBColor(0x22, 0x27, 0x2e);
const GRID: RGBColor = RGBColor(0xe1, 0xe4, 0xe8);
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

type Pixel = (i32, i32);
type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = std::result::Result<(), DrawingAreaErrorKind<std::io::Error>>;

pub struct Point {
    pub x: f64,
    pub y: f64,
    pub spread: Option<[f64; 2]>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Points,
    Line,
    /// From the axis up, this wide in units of x.
    Bars(f64),
}

pub struct Series {
    /// The legend's heading for this series.
    pub group: String,
    pub label: String,
    pub colour: usize,
    pub marker: Option<usize>,
    pub style: Style,
    pub points: Vec<Point>,
}

pub struct Figure {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    pub series: Vec<Series>,
}

impl Figure {
    pub fn to_svg(&self) -> Result<String> {
        let title = wrap(&self.title);
        let top = MARGIN + (title.len() as i32 + 1) * LINE + 6;
        let legend = Legend::lay_out(&self.series, top + PLOT_HEIGHT + 3 * LINE);
        let mut svg = String::new();
        let draw = |area: Area| {
            area.fill(&WHITE)?;
            for (line, y) in title.iter().zip((MARGIN + LINE / 2..).step_by(LINE as usize)) {
                write(&area, line, (MARGIN, y), HPos::Left, FontStyle::Bold)?;
            }
            self.draw_axes(&area, top)?;
            self.series.iter().try_for_each(|series| self.draw_series(&area, top, series))?;
            legend.draw(&area)?;
            area.present()
        };
        let size = (WIDTH as u32, legend.bottom as u32);
        draw(SVGBackend::with_string(&mut svg, size).into_drawing_area())
            .map_err(|error| Error::invalid(format!("cannot draw a plot: {error}")))?;
        Ok(svg)
    }

    fn column(&self, x: f64) -> i32 {
        let span = f64::from(WIDTH - 2 * MARGIN - PLOT_LEFT);
        PLOT_LEFT + (self.x.place(x) * span).round() as i32
    }

    fn row(&self, top: i32, y: f64) -> i32 {
        top + ((1.0 - self.y.place(y)) * f64::from(PLOT_HEIGHT)).round() as i32
    }

    fn draw_axes(&self, area: &Area, top: i32) -> Drawn {
        let (right, bottom) = (WIDTH - 2 * MARGIN, top + PLOT_HEIGHT);
        let label = |text, at, anchor| write(area, text, at, anchor, FontStyle::Normal);
        for (value, text) in &self.y.ticks {
            let y = self.row(top, *value);
            area.draw(&PathElement::new([(PLOT_LEFT, y), (right, y)], GRID))?;
            label(text, (PLOT_LEFT - 5, y), HPos::Right)?;
        }
        let mut free_from = 0;
        for (value, text) in &self.x.ticks {
            let x = self.column(*value);
            area.draw(&PathElement::new([(x, top), (x, bottom)], GRID))?;
            // A label that would touch the one before it is left out.
            if x - width_of(text) / 2 >= free_from {
                label(text, (x, bottom + 11), HPos::Center)?;
                free_from = x + width_of(text) / 2 + CHARACTER;
            }
        }
        area.draw(&PathElement::new([(PLOT_LEFT, top), (PLOT_LEFT, bottom), (right, bottom)], INK))?;
        label(&self.y.title, (MARGIN, top - LINE + 2), HPos::Left)?;
        label(&self.x.title, ((PLOT_LEFT + right) / 2, bottom + 11 + LINE), HPos::Center)
    }

    fn draw_series(&self, area: &Area, top: i32, series: &Series) -> Drawn {
        let pixel = |point: &Point| (self.column(point.x), self.row(top, point.y));
        if series.style == Style::Line {
            series.draw_line(area, series.points.iter().map(pixel).collect())?;
        }
        for point in &series.points {
            if let Style::Bars(width) = series.style {
                let [left, right] = [-0.5, 0.5].map(|side| self.column(point.x + side * width));
                let corners = [(left, pixel(point).1), (right, top + PLOT_HEIGHT)];
                area.draw(&Rectangle::new(corners, series.colour().mix(0.55).filled()))?;
            }
            if let Some(ends) = point.spread {
                let (x, [from, to]) = (pixel(point).0, ends.map(|end| self.row(top, end)));
                let cap = |y| [(x, y), (x - 4, y), (x + 4, y), (x, y)];
                area.draw(&PathElement::new([cap(from), cap(to)].concat(), series.colour()))?;
            }
            series.draw_marker(area, pixel(point))?;
        }
        Ok(())
    }
}

impl Series {
    fn colour(&self) -> RGBColor {
        COLOURS[self.colour % COLOURS.len()]
    }

    fn draw_line(&self, area: &Area, pixels: Vec<Pixel>) -> Drawn {
        area.draw(&PathElement::new(pixels, self.colour().mix(0.7).stroke_width(2)))
    }

    fn draw_marker(&self, area: &Area, (x, y): Pixel) -> Drawn {
        let fill = self.colour().filled();
        let corners: &[Pixel] = match self.marker.map(|marker| marker % 5) {
            None => return Ok(()),
            Some(0) => return area.draw(&Circle::new((x, y), 3, fill)),
            Some(1) => &[(-3, -3), (3, -3), (3, 3), (-3, 3)],
            Some(2) => &[(0, -5), (4, 3), (-4, 3)],
            Some(3) => &[(0, -5), (4, 0), (0, 5), (-4, 0)],
            Some(_) => &[(0, 5), (4, -3), (-4, -3)],
        };
        let corners: Vec<Pixel> = corners.iter().map(|(dx, dy)| (x + dx, y + dy)).collect();
        area.draw(&Polygon::new(corners, fill))
    }
}

/// For each group a heading, then its series in as many lines as they take.
struct Legend<'a> {
    headings: Vec<(Pixel, &'a str)>,
    entries: Vec<(Pixel, &'a Series)>,
    bottom: i32,
}

impl<'a> Legend<'a> {
    const SAMPLE: i32 = 22;

    fn lay_out(series: &'a [Series], mut y: i32) -> Self {
        let (mut headings, mut entries) = (Vec::new(), Vec::new());
        for (group, members) in group_by(series, |series| series.group.as_str()) {
            headings.push(((MARGIN, y), group));
            let mut x = WIDTH;
            for series in members {
                let width = Self::SAMPLE + width_of(&series.label) + CHARACTER;
                if x + width > WIDTH {
                    (x, y) = (MARGIN, y + LINE);
                }
                entries.push(((x, y), series));
                x += width;
            }
            y += LINE + 2;
        }
        Self { headings, entries, bottom: y }
    }

    fn draw(&self, area: &Area) -> Drawn {
        for &(at, heading) in &self.headings {
            write(area, heading, at, HPos::Left, FontStyle::Italic)?;
        }
        for &((x, y), series) in &self.entries {
            if series.style == Style::Line {
                series.draw_line(area, vec![(x, y), (x + 18, y)])?;
            }
            series.draw_marker(area, (x + 9, y))?;
            write(area, &series.label, (x + Self::SAMPLE, y), HPos::Left, FontStyle::Normal)?;
        }
        Ok(())
    }
}

/// All text passes through here: the back end escapes markup, but not control characters.
fn write(area: &Area, text: &str, at: Pixel, anchor: HPos, weight: FontStyle) -> Drawn {
    let mut shown: String = printable(text).chars().take(LINE_CHARACTERS).collect();
    if text.chars().count() > LINE_CHARACTERS {
        shown.push('…');
    }
    let size = if matches!(weight, FontStyle::Bold) { 14.5 } else { 15.0 };
    let font = FontDesc::new(FontFamily::Name("Arial, Helvetica, sans-serif"), size, weight);
    area.draw_text(&shown, &font.color(&INK).pos(Pos::new(anchor, VPos::Center)), at)
}

fn width_of(text: &str) -> i32 {
    text.chars().count().min(LINE_CHARACTERS) as i32 * CHARACTER
}

fn wrap(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < LINE_CHARACTERS => line.extend([" ", word]),
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}
