//! What every figure has: a title above, a legend below, text and markers.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use wgsparse_formats::text::printable;
use wgsparse_gpu::{Error, Result};

use super::key::{Key, Marker};
use crate::report::cases::group_by;

/// In pixels; a phone shows that width at nearly full size.
pub const NARROW: i32 = 400;
pub const WIDE: i32 = 820;
pub const MARGIN: i32 = 10;
pub const LINE: i32 = 17;
/// A generous mean: the viewer's font is not known.
pub const CHARACTER: i32 = 7;

pub const INK: RGBColor = RGBColor(0x22, 0x27, 0x2e);
pub const GRID: RGBColor = RGBColor(0xe1, 0xe4, 0xe8);

pub type Pixel = (i32, i32);
pub type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub type Drawn = std::result::Result<(), DrawingAreaErrorKind<std::io::Error>>;

/// How a series is drawn, and what the legend calls it.
#[derive(Clone)]
pub struct Look {
    /// The legend's heading for this series.
    pub group: String,
    pub label: String,
    pub colour: RGBColor,
    pub marker: Option<Marker>,
}

impl Look {
    pub fn of(key: &Key, run: usize, variant: &str) -> Self {
        Self {
            group: key.label(run).to_owned(),
            label: variant.to_owned(),
            colour: key.colour(run),
            marker: Some(key.marker(variant)),
        }
    }

    pub fn draw_line(&self, area: &Area, pixels: Vec<Pixel>) -> Drawn {
        area.draw(&PathElement::new(pixels, self.colour.mix(0.6).stroke_width(2)))
    }

    pub fn draw_marker(&self, area: &Area, (x, y): Pixel) -> Drawn {
        let Some(Marker { corners, is_filled }) = self.marker else {
            return Ok(());
        };
        let mut outline: Vec<Pixel> = corners.iter().map(|(dx, dy)| (x + dx, y + dy)).collect();
        let fill = if is_filled { self.colour.mix(0.75) } else { WHITE.mix(0.75) };
        area.draw(&Polygon::new(outline.clone(), fill.filled()))?;
        outline.push(outline[0]);
        area.draw(&PathElement::new(outline, self.colour))
    }
}

/// `draw_body` gets the top of its `height` pixels.
pub fn render<'a>(
    title: &str,
    (width, height): Pixel,
    looks: impl Iterator<Item = &'a Look>,
    draw_body: impl Fn(&Area, i32) -> Drawn,
) -> Result<String> {
    let title = wrap(title, width - 2 * MARGIN);
    let top = MARGIN + title.len() as i32 * LINE;
    let legend = Legend::lay_out(looks, width, top + height + LINE / 2);
    let mut svg = String::new();
    let draw = |area: Area| {
        area.fill(&WHITE)?;
        write_lines(&area, &title, (MARGIN, MARGIN + LINE / 2), FontStyle::Bold)?;
        draw_body(&area, top)?;
        legend.draw(&area)?;
        area.present()
    };
    draw(SVGBackend::with_string(&mut svg, (width as u32, legend.bottom as u32)).into_drawing_area())
        .map_err(|error| Error::invalid(format!("cannot draw a plot: {error}")))?;
    Ok(svg)
}

/// For each group a heading, then its series in as many lines as they take.
struct Legend<'a> {
    headings: Vec<(Pixel, Vec<String>)>,
    entries: Vec<(Pixel, &'a Look, Vec<String>)>,
    bottom: i32,
}

impl<'a> Legend<'a> {
    const SAMPLE: i32 = 22;

    fn lay_out(looks: impl Iterator<Item = &'a Look>, width: i32, mut y: i32) -> Self {
        let (mut headings, mut entries) = (Vec::new(), Vec::new());
        let last_line = |lines: &[String]| (lines.len().max(1) as i32 - 1) * LINE;
        for (group, members) in group_by(looks, |look| look.group.as_str()) {
            let heading = wrap(group, width - 2 * MARGIN);
            headings.push(((MARGIN, y), heading.clone()));
            y += last_line(&heading);
            let mut x = width;
            for (label, alike) in group_by(members, |look| look.label.as_str()) {
                let entry_width = Self::SAMPLE + width_of(label) + CHARACTER;
                if x + entry_width > width {
                    (x, y) = (MARGIN, y + LINE);
                }
                let lines = wrap(label, width - MARGIN - Self::SAMPLE);
                entries.push(((x, y), alike[0], lines.clone()));
                (x, y) = (x + entry_width, y + last_line(&lines));
            }
            y += LINE + 2;
        }
        Self { headings, entries, bottom: y }
    }

    fn draw(&self, area: &Area) -> Drawn {
        for (at, heading) in &self.headings {
            write_lines(area, heading, *at, FontStyle::Italic)?;
        }
        for &((x, y), look, ref label) in &self.entries {
            match look.marker {
                Some(_) => look.draw_marker(area, (x + 12, y))?,
                None => look.draw_line(area, vec![(x, y), (x + 18, y)])?,
            }
            write_lines(area, label, (x + Self::SAMPLE, y), FontStyle::Normal)?;
        }
        Ok(())
    }
}

pub fn write(area: &Area, text: &str, at: Pixel, anchor: HPos) -> Drawn {
    write_styled(area, text, at, anchor, FontStyle::Normal)
}

/// From the first line's middle down.
pub fn write_lines(area: &Area, lines: &[String], (x, y): Pixel, weight: FontStyle) -> Drawn {
    let mut placed = lines.iter().zip((y..).step_by(LINE as usize));
    placed.try_for_each(|(line, y)| write_styled(area, line, (x, y), HPos::Left, weight))
}

/// All text passes through here: the back end escapes markup, but not control characters.
fn write_styled(area: &Area, text: &str, at: Pixel, anchor: HPos, weight: FontStyle) -> Drawn {
    let size = if matches!(weight, FontStyle::Bold) { 14.5 } else { 15.0 };
    let font = FontDesc::new(FontFamily::Name("Arial, Helvetica, sans-serif"), size, weight);
    area.draw_text(&printable(text), &font.color(&INK).pos(Pos::new(anchor, VPos::Center)), at)
}

pub fn width_of(text: &str) -> i32 {
    text.chars().take(WIDE as usize).count() as i32 * CHARACTER
}

/// Lines of at most `width` pixels. Nothing is cut off, since names often differ only at their ends.
pub fn wrap(text: &str, width: i32) -> Vec<String> {
    let most = (width / CHARACTER).max(1) as usize;
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        for piece in word.chars().collect::<Vec<_>>().chunks(most) {
            match lines.last_mut() {
                Some(line) if line.chars().count() + piece.len() < most => {
                    line.extend([' '].iter().chain(piece))
                }
                _ => lines.push(piece.iter().collect()),
            }
        }
    }
    lines
}
