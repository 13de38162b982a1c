use serde_json::Value;

use crate::support::Sandbox;

fn column<'a>(results: &'a Value, field: &str) -> Vec<&'a Value> {
    results["rows"].as_array().unwrap().iter().map(|row| &row[field]).collect()
}

#[test]
#[ignore = "needs time"]
fn needs_time_check_passes_for_every_suite() {
    let sandbox = Sandbox::new();
    sandbox.exits(0, "check --dtype f16 --json check.json");
    let results = sandbox.read_json("check.json");
    let mut suites = column(&results, "suite");
    suites.dedup();
    assert_eq!(
        suites,
        [
            "grouped-gemm",
            "gelu-sparse",
            "dense",
            "ffn",
            "sigma",
            "linear",
            "moe",
            "attention",
            "csr",
            "blocksparse",
            "model"
        ]
    );
    assert!(column(&results, "status").iter().all(|status| *status == "ok"));
    assert!(column(&results, "timing").iter().all(|timing| timing.is_null()));
}

#[test]
fn bench_stores_samples_accuracy_and_stages() {
    let sandbox = Sandbox::new();
    let table = sandbox.exits(
        0,
        "bench grouped-gemm --experts 3 --tokens 2,5 --n 24 --k 40 --dtype f16 --case skewed \
         --variant padded,nopad --samples 4 --warmup 0 --json out.json --csv out.csv --markdown out.md",
    );
    assert!(
        ["TFLOP/s", "GB/s", "vs padded", "least"].iter().all(|part| table.stdout.contains(part)),
        "{}",
        table.stdout
    );
    let results = sandbox.read_json("out.json");
    assert_eq!(results["complete"], true);
    assert_eq!(column(&results, "variant"), ["padded", "nopad", "padded", "nopad"]);
    for (timing, accuracy) in column(&results, "timing").into_iter().zip(column(&results, "accuracy")) {
        assert_eq!(
            timing["samples_ms"].as_array().unwrap().len() as u64 + timing["dropped"].as_u64().unwrap(),
            4
        );
        assert!(timing["stages"].as_array().unwrap().iter().any(|stage| stage["name"] == "product"));
        assert!(accuracy["relative_error"].as_f64().unwrap() <= 5e-4);
    }
    assert_eq!(std::fs::read_to_string(sandbox.path("out.csv")).unwrap().lines().count(), 5);
    assert!(std::fs::read_to_string(sandbox.path("out.md")).unwrap().contains("| nopad"));
}

#[test]
fn the_full_preset_lists_the_defined_workloads() {
    let sandbox = Sandbox::new();
    for (suite, cases) in [
        ("grouped-gemm --layout nt", 8),
        ("grouped-gemm", 16),
        ("gelu-sparse", 42),
        ("dense", 18),
        ("ffn", 4),
        ("sigma", 8),
        ("moe", 25),
        ("linear", 36),
        ("attention", 17),
        ("csr", 40),
    ] {
        let listed = sandbox.exits(0, &format!("bench {suite} --preset full --list")).stdout;
        assert_eq!(listed.lines().count(), cases, "{listed}");
    }
}

#[test]
fn unknown_names_are_usage_errors_with_a_suggestion() {
    let sandbox = Sandbox::new();
    sandbox.fails(64, "bench groupd-gemm", &["did you mean `grouped-gemm`"]);
    sandbox.fails(64, "bench grouped-gemm --variant nopd", &["did you mean `nopad`"]);
    sandbox.fails(64, "bench grouped-gemm --case skewd", &["did you mean `distribution=skewed`"]);
    sandbox.fails(64, "bench dense --tokens 3", &["`tokens`"]);
    sandbox.fails(64, "check dense --size -3", &["--size -3"]);
}

#[test]
fn a_case_that_does_not_fit_is_a_row_with_its_reason() {
    let sandbox = Sandbox::new();
    sandbox.exits(0, "bench dense --size 16,1000000 --dtype f32 --samples 1 --warmup 0 --json out.json");
    let results = sandbox.read_json("out.json");
    assert_eq!(column(&results, "status"), ["ok", "skipped"]);
    assert!(results["rows"][1]["reason"].as_str().unwrap().contains("memory"));
}

#[test]
fn without_an_adapter_bench_times_the_references_and_check_fails() {
    let sandbox = Sandbox::new().without_drivers();
    sandbox.exits(0, "bench moe --tokens 1 --weights plain --json out.json");
    let results = sandbox.read_json("out.json");
    assert_eq!(column(&results, "variant"), ["reference", "moe"]);
    assert_eq!(column(&results, "status"), ["ok", "skipped"]);
    assert!(results["rows"][0]["timing"]["median_ms"].as_f64().unwrap() > 0.0);
    sandbox.fails(1, "check", &["mesa-vulkan-drivers"]);
}
