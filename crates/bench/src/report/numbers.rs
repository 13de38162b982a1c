//! How numbers are shown.

/// Three significant digits, and every digit before the point.
pub fn significant(value: f64) -> String {
    if value == 0.0 {
        return "0".to_owned();
    }
    if !(1e-4..1e7).contains(&value.abs()) {
        return format!("{value:.2e}");
    }
    // The margin keeps 9.996 from becoming 10.00.
    let magnitude = (value.abs() / 0.9995).log10().floor();
    format!("{value:.*}", (2.0 - magnitude).max(0.0) as usize)
}

/// A duration in the unit that suits it, with that unit.
pub fn scaled_time(ms: f64) -> (f64, &'static str) {
    match ms / 0.9995 {
        1e3.. => (ms / 1e3, "s"),
        1.0.. => (ms, "ms"),
        1e-3.. => (ms * 1e3, "µs"),
        _ => (ms * 1e6, "ns"),
    }
}

pub fn time(ms: f64) -> String {
    let (value, unit) = scaled_time(ms);
    format!("{} {unit}", significant(value))
}

pub fn factor(ratio: f64) -> String {
    format!("{}×", significant(ratio))
}

pub fn percent(share: f64) -> String {
    let decimals = usize::from(share < 0.0995);
    format!("{:.decimals$}%", share * 100.0)
}

pub fn error(value: f64) -> String {
    if value == 0.0 { "0".to_owned() } else { format!("{value:.1e}") }
}
