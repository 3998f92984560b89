//! Numbers as people read them.

use std::time::Duration;

pub fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e3
}

pub fn time(millis: f64) -> String {
    scaled(millis * 1e3, 1e3, &[" µs", " ms", " s"])
}

pub fn count(count: f64) -> String {
    scaled(count, 1e3, &["", "k", "M"])
}

pub fn bytes(bytes: f64) -> String {
    scaled(bytes, 1024.0, &[" B", " KiB", " MiB", " GiB"])
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// Every digit, in groups of three.
pub fn exact(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// Up to three significant digits, in the largest unit that fits.
fn scaled(value: f64, step: f64, units: &[&str]) -> String {
    match units {
        _ if value == 0.0 => "0".into(),
        [_, larger @ ..] if value.round() >= step && !larger.is_empty() => scaled(value / step, step, larger),
        _ => {
            let precision =
                [(10.0, 100.0), (100.0, 10.0)].iter().find(|(below, _)| value < *below).map_or(1.0, |p| p.1);
            format!("{}{}", (value * precision).round() / precision, units.first().unwrap_or(&""))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits_in_the_unit_that_fits() {
        assert_eq!([0.0, 0.25, 12.34, 999.9, 2e6].map(time), ["0", "250 µs", "12.3 ms", "1 s", "2000 s"]);
        assert_eq!([7.0, 20_000.0, 1_234_567.0].map(count), ["7", "20k", "1.23M"]);
        assert_eq!(bytes(f64::from(64 << 20)), "64 MiB");
    }
}
