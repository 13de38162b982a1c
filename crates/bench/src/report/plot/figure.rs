//! Draws series of points between two axes.

use plotters::prelude::*;
use plotters::style::text_anchor::HPos;
use wgsparse_gpu::Result;

use super::axis::Axis;
use super::canvas;
use super::canvas::{Area, CHARACTER, Drawn, GRID, INK, LINE, Look, MARGIN, Pixel, width_of, write};

const PLOT_LEFT: i32 = 54;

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
    pub look: Look,
    pub style: Style,
    pub points: Vec<Point>,
}

pub struct Figure {
    pub title: String,
    pub width: i32,
    pub x: Axis,
    pub y: Axis,
    pub series: Vec<Series>,
}

impl Figure {
    pub fn to_svg(&self) -> Result<String> {
        let size = (self.width, self.plot_height() + 4 * LINE);
        canvas::render(&self.title, size, self.series.iter().map(|series| &series.look), |area, top| {
            let top = top + LINE + 6;
            self.draw_axes(area, top)?;
            self.series.iter().try_for_each(|series| self.draw_series(area, top, series))
        })
    }

    /// Where a point lies, from the top of the axes.
    pub fn pixel(&self, point: &Point) -> Pixel {
        (self.column(point.x), self.row(0, point.y))
    }

    fn plot_height(&self) -> i32 {
        self.width / 2 - MARGIN
    }

    fn column(&self, x: f64) -> i32 {
        let span = f64::from(self.width - 2 * MARGIN - PLOT_LEFT);
        PLOT_LEFT + (self.x.place(x) * span).round() as i32
    }

    fn row(&self, top: i32, y: f64) -> i32 {
        top + ((1.0 - self.y.place(y)) * f64::from(self.plot_height())).round() as i32
    }

    fn draw_axes(&self, area: &Area, top: i32) -> Drawn {
        let (right, bottom) = (self.width - 2 * MARGIN, top + self.plot_height());
        let label = |text, at, anchor| write(area, text, at, anchor);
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
            series.look.draw_line(area, series.points.iter().map(pixel).collect())?;
        }
        for point in &series.points {
            if let Style::Bars(width) = series.style {
                let [left, right] = [-0.5, 0.5].map(|side| self.column(point.x + side * width));
                let corners = [(left, pixel(point).1), (right, top + self.plot_height())];
                area.draw(&Rectangle::new(corners, series.look.colour.mix(0.35).filled()))?;
            }
            if let Some(ends) = point.spread {
                let (x, [from, to]) = (pixel(point).0, ends.map(|end| self.row(top, end)));
                let cap = |y| [(x, y), (x - 4, y), (x + 4, y), (x, y)];
                area.draw(&PathElement::new([cap(from), cap(to)].concat(), series.look.colour))?;
            }
            series.look.draw_marker(area, pixel(point))?;
        }
        Ok(())
    }
}
