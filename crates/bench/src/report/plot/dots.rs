//! Draws factors as dots on labelled lines, around a mark at 1.

use plotters::prelude::*;
use plotters::style::text_anchor::HPos;
use std::collections::BTreeMap;
use wgsparse_gpu::Result;

use super::axis::Axis;
use super::canvas;
use super::canvas::{Area, Drawn, GRID, INK, LINE, Look, MARGIN, width_of, wrap, write, write_lines};

/// Behind the losses.
const SHADE: RGBColor = RGBColor(0xfb, 0xf1, 0xee);
/// Dots that would cover each other move up and down by these distances, in turn.
const NUDGES: [i32; 7] = [0, -4, 4, -8, 8, -12, 12];
const DOT: i32 = 8;

pub struct Line {
    pub label: String,
    /// Stands right of the dots.
    pub remark: String,
    pub dots: Vec<(Look, f64)>,
}

pub struct Dots {
    pub title: String,
    pub width: i32,
    pub lines: Vec<Line>,
}

/// The horizontal layout.
struct Columns {
    axis: Axis,
    left: i32,
    right: i32,
}

impl Columns {
    fn of(&self, factor: f64) -> i32 {
        self.left + (self.axis.place(factor) * f64::from(self.right - self.left)).round() as i32
    }
}

impl Dots {
    pub fn to_svg(&self) -> Result<String> {
        let dots = || self.lines.iter().flat_map(|line| &line.dots);
        let widest = |text: fn(&Line) -> &String| {
            self.lines.iter().map(|line| width_of(text(line))).max().unwrap_or(0)
        };
        let label_width = widest(|line| &line.label).min(self.width * 2 / 5);
        let columns = Columns {
            axis: Axis::around_one(
                "speed-up; right of the line is faster",
                &dots().map(|dot| dot.1).collect::<Vec<_>>(),
            ),
            left: MARGIN + label_width + DOT,
            right: self.width - MARGIN - DOT - widest(|line| &line.remark),
        };
        let labels: Vec<_> = self.lines.iter().map(|line| wrap(&line.label, label_width)).collect();
        let least_height = |line: &Line| if line.dots.len() > 3 { 2 * LINE + 2 } else { LINE };
        let heights: Vec<i32> = self
            .lines
            .iter()
            .zip(&labels)
            .map(|(line, label)| least_height(line).max(label.len() as i32 * LINE))
            .collect();
        let height = heights.iter().sum::<i32>();
        canvas::render(&self.title, (self.width, height + 3 * LINE), dots().map(|dot| &dot.0), |area, top| {
            let mut top = top + 6;
            draw_axis(area, &columns, top, top + height)?;
            for ((line, label), height) in self.lines.iter().zip(&labels).zip(&heights) {
                let middle = top + height / 2;
                write_lines(
                    area,
                    label,
                    (MARGIN, middle - (label.len() as i32 - 1) * LINE / 2),
                    FontStyle::Normal,
                )?;
                write(area, &line.remark, (self.width - MARGIN, middle), HPos::Right)?;
                draw_dots(area, &columns, line, middle, (height - DOT) / 2)?;
                top += height;
            }
            Ok(())
        })
    }
}

fn draw_axis(area: &Area, columns: &Columns, top: i32, bottom: i32) -> Drawn {
    let one = columns.of(1.0);
    area.draw(&Rectangle::new([(columns.left, top), (one, bottom)], SHADE.filled()))?;
    // From 1 outwards, so that its label is never the one left out.
    let mut ticks: Vec<_> =
        columns.axis.ticks.iter().map(|(value, text)| (columns.of(*value), text)).collect();
    ticks.sort_by_key(|(x, _)| (x - one).abs());
    let mut labelled: Vec<(i32, i32)> = Vec::new();
    for (x, text) in ticks {
        area.draw(&PathElement::new([(x, top), (x, bottom)], GRID))?;
        if labelled.iter().all(|(other, width)| (x - other).abs() * 2 > width + width_of(text)) {
            write(area, text, (x, bottom + 11), HPos::Center)?;
            labelled.push((x, width_of(text)));
        }
    }
    area.draw(&PathElement::new([(one, top), (one, bottom)], INK.stroke_width(2)))?;
    let end = (columns.left + columns.right + width_of(&columns.axis.title)) / 2;
    write(area, &columns.axis.title, (end.min(area.dim_in_pixel().0 as i32), bottom + 11 + LINE), HPos::Right)
}

fn draw_dots(area: &Area, columns: &Columns, line: &Line, middle: i32, reach: i32) -> Drawn {
    area.draw(&PathElement::new([(columns.left, middle), (columns.right, middle)], GRID))?;
    let nudges: Vec<i32> = NUDGES.into_iter().filter(|nudge| nudge.abs() <= reach).collect();
    let mut placed = BTreeMap::<i32, usize>::new();
    for (look, factor) in &line.dots {
        let x = columns.of(*factor);
        let neighbours = placed.range(x - DOT + 1..x + DOT).map(|(_, count)| count).sum::<usize>();
        look.draw_marker(area, (x, middle + nudges[neighbours % nudges.len()]))?;
        *placed.entry(x).or_default() += 1;
    }
    Ok(())
}
