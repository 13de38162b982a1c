use super::*;
use crate::measure::results::Status;
use crate::measure::statistics::summarize;
use crate::report::tests::{assert_line, failed};
use crate::suites::SUITES;

/// The H200's run, with each time multiplied.
fn slower_by(factor: impl Fn(&Row) -> f64) -> Results {
    let mut results = store::parse(H200).unwrap();
    for row in &mut results.rows {
        let (factor, timing) = (factor(row), row.timing.as_mut().unwrap());
        timing.samples_ms.iter_mut().for_each(|ms| *ms *= factor);
        timing.summary = summarize(&timing.samples_ms);
    }
    results
}

#[test]
fn the_stored_run_has_each_suite_s_case_in_the_variant_that_users_run() {
    let (stored, cases) = (store::parse(H200).unwrap(), cases(false, 0).unwrap());
    assert!(stored.complete && stored.devices[0].name.contains("H200"));
    assert!(cases.iter().map(|case| case.suite.name).eq(SUITES.iter().map(|suite| suite.name)));
    for (case, row) in cases.iter().zip(&stored.rows) {
        assert_eq!((&row.case, &[&row.variant[..]][..]), (&case.dimensions.0, &case.variants[..]));
        assert!(row.timed().is_some() && row.accuracy.is_some(), "{}", case.title());
    }
}

#[test]
fn the_score_is_the_geometric_mean_of_the_ratios() {
    let results = slower_by(|row| if row.suite == "dense" { 2048.0 * 4.0 } else { 4.0 });
    let score = Score::new(&results).unwrap();
    assert!((score.geometric_mean.unwrap() - 0.125).abs() < 1e-9);
    let text = score.to_table(200);
    assert_eq!(text.lines().last(), Some("Score: 0.125× an H200, the geometric mean of 11 checked cases"));
    assert_eq!(text.matches("0.250×").count(), 10, "{text}");
}

#[test]
fn a_slow_device_with_long_names_keeps_to_25_lines_of_80_columns() {
    let mut results = slower_by(|_| 3000.0);
    results.devices[0].name =
        "Intel(R) Arc(tm) A770 Graphics with a name that goes on and on and on (DG2)".into();
    results.devices[0].driver = "Intel open-source Mesa driver Mesa 25.0.7-2~bpo12+1 (git-0123456789)".into();
    let text = Score::new(&results).unwrap().to_table(200);
    assert!(text.lines().count() <= 25 && text.lines().all(|line| line.chars().count() <= 80), "{text}");
}

#[test]
fn a_case_that_was_not_timed_has_no_ratio_and_the_mean_says_so() {
    let mut results = slower_by(|_| 2.0);
    results.rows[2] = failed(results.rows[2].clone(), Status::Skipped, "too large");
    let text = Score::new(&results).unwrap().to_table(80);
    assert_line(&text, "dense size 4096 skipped");
    assert_line(&text, "Score: 0.500× an H200, the geometric mean of 10 of the 11 cases");
}
