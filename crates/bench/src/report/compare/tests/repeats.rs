//! Real runs of the same kernels on different H200s, as they are and with a slowdown put in.

use std::io::Read;

use super::*;
use crate::measure::statistics::summarize;

/// The archive holds result files with only the fields that a comparison reads.
fn repeats() -> [Results; 2] {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/h200-repeats.zip");
    let mut archive = zip::ZipArchive::new(std::fs::File::open(path).unwrap()).unwrap();
    let read = |index| {
        let mut text = String::new();
        archive.by_index(index).unwrap().read_to_string(&mut text).unwrap();
        serde_json::from_str(&text).unwrap()
    };
    std::array::from_fn(read)
}

fn slowed(results: &Results, factor: f64, is_slowed: impl Fn(&Row) -> bool) -> Results {
    let mut slowed = results.clone();
    for timing in slowed.rows.iter_mut().filter(|row| is_slowed(row)).filter_map(|row| row.timing.as_mut()) {
        timing.samples_ms.iter_mut().for_each(|ms| *ms *= factor);
        timing.summary = summarize(&timing.samples_ms);
    }
    slowed
}

fn is_timestamped(row: &Row) -> bool {
    row.timed().is_some_and(|timing| timing.mode != Mode::Wall)
}

#[test]
fn unchanged_kernels_read_as_the_same() {
    let runs = repeats();
    for (old, new) in [(&runs[0], &runs[1]), (&runs[1], &runs[0])] {
        let comparison = compare(old, new);
        let verdicts = verdicts(&comparison);
        let count = |verdict| verdicts.iter().filter(|&&other| other == verdict).count();
        assert!(
            verdicts.len() > 850 && 100 * count(Verdict::Same) >= 85 * verdicts.len(),
            "{}",
            count(Verdict::Same)
        );
        assert_eq!((count(Verdict::Slower), count(Verdict::Faster)), (0, 0));
        // A time limit ended the first run 18 rows early.
        assert_eq!(comparison.failures.len(), usize::from(!new.complete), "{:?}", comparison.failures);
    }
}

#[test]
fn any_timestamped_variant_that_is_a_tenth_slower_fails() {
    let runs = repeats();
    let variants =
        distinct(runs[1].rows.iter().filter(|row| is_timestamped(row)).map(|row| (&row.suite, &row.variant)));
    assert_eq!(variants.len(), 11);
    for (suite, variant) in variants {
        let new = slowed(&runs[1], 1.1, |row| (&row.suite, &row.variant) == (suite, variant));
        assert_fails(&runs[0], &new, "slower on average");
    }
}

#[test]
fn a_steady_row_that_is_a_fifth_slower_fails() {
    let runs = repeats();
    let is_steady = |row: &Row| {
        let summary = row.timed().unwrap().summary;
        is_timestamped(row) && summary.q80_ms < 1.04 * summary.q20_ms
    };
    let steady: Vec<&Row> = runs[1].rows[..runs[0].rows.len()].iter().filter(|row| is_steady(row)).collect();
    assert!(steady.len() > 400);
    let first_of_each_suite = group_by(steady.clone(), |row| &row.suite).into_iter().map(|(_, rows)| rows[0]);
    for chosen in first_of_each_suite.chain(steady.into_iter().step_by(20)) {
        assert_fails(&runs[0], &slowed(&runs[1], 1.2, |row| row == chosen), "slower: 1 row");
    }
}
