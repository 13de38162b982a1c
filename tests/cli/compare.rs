//! `wgsparse compare`.

use serde_json::{Value, json};

use crate::support::Sandbox;

/// Writes a result file with one steady row of the suite `dense` for each size and time.
pub fn write_results(sandbox: &Sandbox, file: &str, device: &str, times: &[(u32, f64)]) {
    let row = |&(size, ms): &(u32, f64)| {
        json!({
            "device": 0, "suite": "dense", "case": {"size": size.to_string(), "dtype": "f32"},
            "variant": "dense", "status": "ok", "flops": 1e9, "bytes": 1e6,
            "accuracy": {"relative_error": 3e-7, "bound": 2e-5, "elements": 64},
            "timing": {
                "mode": "hot", "samples_ms": [ms, ms, ms, ms], "settled": true, "deviation_ms": 0,
                "median_ms": ms, "mean_ms": ms, "min_ms": ms, "max_ms": ms, "q20_ms": ms, "q80_ms": ms,
            },
        })
    };
    let results = json!({
        "format": "wgsparse-results", "version": 1, "producer": "wgsparse", "producer_version": "0",
        "command": [], "seed": 0, "preset": "full", "complete": true,
        "devices": [{"name": device, "copy_gb_per_s": 100, "peak_tflop_per_s": {"f32": 2}}],
        "rows": times.iter().map(row).collect::<Value>(),
    });
    std::fs::write(sandbox.path(file), results.to_string()).unwrap();
}

fn old_and_slower() -> Sandbox {
    let sandbox = Sandbox::new().without_drivers();
    write_results(&sandbox, "old.json", "Card", &[(8, 1.0), (16, 2.0), (32, 4.0)]);
    write_results(&sandbox, "new.json", "Card", &[(8, 1.0), (16, 3.0)]);
    sandbox
}

#[test]
fn a_regression_fails_only_on_request_and_beyond_the_threshold() {
    let sandbox = old_and_slower();
    let table = sandbox.exits(0, "compare old.json new.json").stdout;
    assert!(table.contains("1 same, 1 slower") && table.contains("only in the old file"), "{table}");
    sandbox.exits(3, "compare old.json new.json --fail-on-regression");
    sandbox.exits(0, "compare new.json old.json --fail-on-regression");
    sandbox.exits(0, "compare old.json new.json --fail-on-regression --threshold 60%");
    sandbox.fails(64, "compare old.json new.json --threshold nan", &["percentage"]);
}

#[test]
fn the_comparison_is_written_even_when_it_fails() {
    let sandbox = old_and_slower();
    sandbox.exits(3, "compare old.json new.json --fail-on-regression --json c.json --markdown c.md");
    let comparison = sandbox.read_json("c.json");
    let row = &comparison["devices"][0]["rows"][1];
    assert_eq!((&row["verdict"], &comparison["regression"]), (&json!("slower"), &json!(true)));
    assert!((row["ratio"]["value"].as_f64().unwrap() - 1.5).abs() < 1e-9);
    assert_eq!(comparison["only_old"][0]["case"]["size"], "32");
    assert!(std::fs::read_to_string(sandbox.path("c.md")).unwrap().contains("| slower"));
    #[cfg(unix)]
    {
        let piped = sandbox.exits(0, "compare old.json new.json --json /dev/stdout").stdout;
        assert_eq!(serde_json::from_str::<Value>(&piped).unwrap(), comparison);
    }
}

#[test]
fn files_that_cannot_be_compared_are_errors() {
    let sandbox = old_and_slower();
    std::fs::write(sandbox.path("cut.json"), r#"{"format": "wgsparse-res"#).unwrap();
    write_results(&sandbox, "other.json", "Card", &[(64, 1.0)]);
    sandbox.fails(1, "compare old.json cut.json", &["cut.json", "cut short"]);
    sandbox.fails(1, "compare absent.json new.json", &["absent.json", "cannot read"]);
    sandbox.fails(1, "compare old.json other.json --fail-on-regression", &["no row in common"]);
    sandbox.fails(1, "compare old.json new.json --json ./new.json", &["new.json", "an input"]);
    assert_eq!(sandbox.read_json("new.json")["format"], "wgsparse-results");
}

#[test]
fn only_changed_rows_are_listed_unless_all_are_asked_for() {
    let sandbox = old_and_slower();
    let rows = |flag| {
        sandbox.exits(0, &format!("compare old.json new.json {flag}")).stdout.matches(" ms ").count() / 2
    };
    assert_eq!((rows(""), rows("--all")), (1, 2));
}

#[test]
fn a_subset_passes_unless_every_row_is_required() {
    let sandbox = old_and_slower();
    write_results(&sandbox, "subset.json", "Card", &[(8, 1.0)]);
    sandbox.exits(0, "compare old.json subset.json --fail-on-regression");
    sandbox.exits(0, "compare subset.json old.json --require-all-rows");
    sandbox.fails(3, "compare old.json subset.json --require-all-rows", &["lacks 2 rows", "size=16"]);
}

#[test]
fn a_run_without_its_gpu_fails_though_no_row_is_shared() {
    let sandbox = old_and_slower();
    sandbox.exits(0, "bench sigma --steps 2 --shift 3 --samples 3 --json lost.json");
    sandbox.fails(3, "compare old.json lost.json --fail-on-regression", &["lost Card", "ran on an adapter"]);
}

#[test]
fn repeated_rows_are_paired_in_their_order() {
    let sandbox = Sandbox::new();
    write_results(&sandbox, "a.json", "Card", &[(8, 1.0), (8, 5.0), (8, 9.0)]);
    sandbox.exits(0, "compare a.json a.json --fail-on-regression --json c.json");
    assert_eq!(sandbox.read_json("c.json")["devices"][0]["rows"].as_array().unwrap().len(), 3);
}
