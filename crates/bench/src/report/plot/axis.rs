//! Maps values to places on an axis, and chooses its ticks.

use crate::report::numbers;

/// Values that differ by more than this factor get a logarithmic axis.
const WIDEST_LINEAR: f64 = 12.0;
const MOST_TICKS: usize = 7;

pub struct Axis {
    pub title: String,
    pub is_logarithmic: bool,
    /// The ends, as logarithms on a logarithmic axis.
    ends: [f64; 2],
    pub ticks: Vec<(f64, String)>,
}

impl Axis {
    /// Places 0, 1, 2… with these labels.
    pub fn categories(title: &str, labels: &[&str]) -> Self {
        let tick = |(place, label): (usize, &&str)| (place as f64, label.to_string());
        Self {
            title: title.to_owned(),
            is_logarithmic: false,
            ends: [-0.5, labels.len() as f64 - 0.5],
            ticks: labels.iter().enumerate().map(tick).collect(),
        }
    }

    /// From zero if the values are of one magnitude, else logarithmic.
    pub fn fitting(title: &str, values: &[f64]) -> Self {
        let [least, most] = extremes(values);
        if most > least * WIDEST_LINEAR {
            return Self::logarithmic(title, values);
        }
        let decade = 10f64.powf((most / 5.0).log10().floor());
        let mut steps = [1.0, 2.0, 5.0].into_iter().map(|digit| digit * decade);
        let step = steps.find(|step| most / step <= 5.5).unwrap_or(10.0 * decade);
        let count = (1.04 * most / step).ceil();
        Self {
            title: title.to_owned(),
            is_logarithmic: false,
            ends: [0.0, count * step],
            ticks: (0..=count as u32).map(|n| tick(f64::from(n) * step)).collect(),
        }
    }

    pub fn logarithmic(title: &str, values: &[f64]) -> Self {
        let [least, most] = extremes(values).map(f64::log10);
        let margin = 0.05 * (most - least).max(3.0);
        let ends = [least - margin, most + margin];
        let candidates = |digits: &[f64]| -> Vec<f64> {
            let decades = (ends[0].floor() as i32..=ends[1].ceil() as i32).map(|n| 10f64.powi(n));
            let values = decades.flat_map(|decade| digits.iter().map(move |digit| digit * decade));
            values.filter(|value| (ends[0]..=ends[1]).contains(&value.log10())).collect()
        };
        let mut values = candidates(&[1.0, 2.0, 5.0]);
        if values.len() > MOST_TICKS {
            values = candidates(&[1.0]);
        }
        let stride = values.len().div_ceil(MOST_TICKS).max(1);
        Self {
            title: title.to_owned(),
            is_logarithmic: true,
            ends,
            ticks: values.into_iter().step_by(stride).map(tick).collect(),
        }
    }

    /// For factors: logarithmic, with 1 on it and room on both sides of that.
    pub fn around_one(title: &str, factors: &[f64]) -> Self {
        let [least, most] = extremes(&[factors, &[0.8, 1.25]].concat()).map(f64::log10);
        let margin = 0.04 * (most - least);
        let ends = [least - margin, most + margin];
        let ticks: Vec<f64> = match most - least {
            ..0.5 => vec![0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.25, 1.5, 2.0],
            0.5..3.0 => {
                (-3..=3).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power))).collect()
            }
            _ => (-30..=30).map(|power| 10f64.powi(power)).collect(),
        };
        let ticks = ticks.into_iter().filter(|value| (ends[0]..=ends[1]).contains(&value.log10())).map(tick);
        Self {
            title: title.to_owned(),
            is_logarithmic: true,
            ends,
            ticks: ticks.map(|(value, label)| (value, label + "×")).collect(),
        }
    }

    /// From 0 at the axis's start to 1 at its end.
    pub fn place(&self, value: f64) -> f64 {
        let scaled = if self.is_logarithmic { value.log10() } else { value };
        let [start, end] = self.ends;
        ((scaled - start) / (end - start)).clamp(0.0, 1.0)
    }
}

/// Bounded, so that no number in a file can make an axis empty or endless.
pub fn extremes(values: &[f64]) -> [f64; 2] {
    let usable = || values.iter().filter(|&&value| value > 0.0).map(|v| v.clamp(1e-30, 1e30));
    [f64::min, f64::max].map(|pick| usable().reduce(pick).unwrap_or(1.0))
}

fn tick(value: f64) -> (f64, String) {
    let label = if value == 0.0 || (1e-4..1e6).contains(&value) {
        let digits = numbers::significant(value);
        digits.parse().map_or(digits, |short: f64| short.to_string())
    } else {
        format!("{value:.1e}").replace(".0e", "e")
    };
    (value, label)
}
