//! `wgsparse score`. The stored H200 run and the ratios have their tests beside the code.

use serde_json::Value;

use crate::support::{Output, Sandbox};

#[track_caller]
fn assert_fits_a_thread(Output { stdout, stderr }: &Output) {
    // A driver's own complaints are not ours to count.
    let notes = stderr.lines().filter(|line| line.starts_with("note: "));
    let lines: Vec<_> = stdout.lines().chain(notes).collect();
    assert!(lines.len() <= 25 && lines.iter().all(|line| line.chars().count() <= 80), "{stdout}{stderr}");
}

#[test]
#[ignore = "needs time"]
fn needs_time_every_line_of_the_score_is_a_checked_case() {
    let sandbox = Sandbox::new();
    let output = sandbox.exits(0, "score --json score.json --markdown score.md");
    assert_fits_a_thread(&output);
    let file = sandbox.read_json("score.json");
    let (rows, lines) = (file["rows"].as_array().unwrap(), file["score"]["lines"].as_array().unwrap());
    let is_software = file["devices"][0]["kind"] == "software";
    assert_eq!((rows.len(), lines.len()), (11, 11));
    for (row, line) in rows.iter().zip(lines) {
        assert!(row["status"] == "ok" && row["accuracy"]["elements"].as_u64().unwrap() > 0, "{row}");
        assert!(
            line["rate"].as_f64().unwrap() > 0.0 && line["ratio_to_h200"].is_null() == is_software,
            "{line}"
        );
    }
    assert_eq!(output.stdout.contains("ran on the CPU"), is_software);
    assert!(output.stdout.contains(file["devices"][0]["name"].as_str().unwrap()));
    assert!(std::fs::read_to_string(sandbox.path("score.md")).unwrap().contains("| blocksparse"));
}

#[test]
fn without_an_adapter_the_score_times_the_references_and_says_so() {
    let sandbox = Sandbox::new().without_drivers();
    let output = sandbox.exits(0, "score");
    assert_fits_a_thread(&output);
    assert!(output.stdout.contains("no shader ran") && !output.stdout.contains("H200"), "{}", output.stdout);
    let file: Value = serde_json::from_str(&sandbox.exits(0, "score --json").stdout).unwrap();
    assert!(file["devices"][0]["kind"] == "host" && file["score"]["geometric_mean"].is_null());
    sandbox.fails(1, "score --backend vulkan", &["adapter"]);
    sandbox.fails(64, "score --json --markdown", &["both go to stdout"]);
}
