use serde_json::Value;

use crate::support::Sandbox;

fn column<'a>(results: &'a Value, field: &str) -> Vec<&'a Value> {
    results["rows"].as_array().unwrap().iter().map(|row| &row[field]).collect()
}

#[test]
#[ignore = "needs time"]
fn needs_time_check_passes_for_every_suite() {
    assert_check_passes("");
}

/// Older drivers take too long to compile it.
#[test]
#[ignore = "needs time and lavapipe 26"]
fn needs_time_needs_lavapipe_check_passes_with_every_tiling() {
    let rows = assert_check_passes("--all-tilings");
    let listed = Sandbox::new().exits(0, "check --list").stdout;
    assert_eq!(rows, listed.lines().map(|line| line.split(", ").count()).sum::<usize>());
}

/// Gives the count of rows.
fn assert_check_passes(flags: &str) -> usize {
    let sandbox = Sandbox::new();
    let table = sandbox.exits(0, &format!("check {flags} --json check.json")).stdout;
    assert_eq!(table.lines().count(), 3 + 11, "{table}");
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
    column(&results, "status").len()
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
fn every_size_of_a_workload_has_a_flag() {
    let sandbox = Sandbox::new();
    let rows = |flags: &str| {
        sandbox.exits(0, &format!("check {flags} --preset quick --dtype f32 --json out.json"));
        sandbox.read_json("out.json")["rows"].as_array().unwrap().clone()
    };
    let grouped =
        rows("grouped-gemm --top-k 3 --tokens 5 --experts 2 --n 8 --k 8 --variant auto --case uniform");
    assert_eq!(grouped[0]["flops"], 2.0 * 15.0 * 8.0 * 8.0);

    // The diagonal of 32 × 48 has two blocks, in each of six matrices.
    let sparse =
        rows("blocksparse --m 32 --n 48 --k 80 --batch 2 --heads 3 --block 16 --layout diagonal,causal");
    assert!(sparse.len() == 2 * (3 * 3 + 2) && sparse.iter().all(|row| row["status"] == "ok"), "{sparse:?}");
    assert_eq!(sparse[0]["flops"], 2.0 * 6.0 * 2.0 * 16.0 * 16.0 * 80.0);
    sandbox.fails(64, "check blocksparse --op dsd --block 16 --k 40", &["--k 40", "whole blocks of 16"]);

    let entries = |flags| rows(&format!("csr --op softmax --size 10 {flags}"))[0]["facts"]["entries"].clone();
    assert_eq!(
        [entries("--pattern band --degree 3"), entries("--pattern pruned-90 --density 1")],
        ["28", "100"]
    );
    sandbox.fails(64, "check csr --density 2", &["--density", "0 to 1"]);
    sandbox.fails(64, "check csr --pattern band --density 0.5", &["--density has no effect"]);
}

#[test]
fn the_help_of_a_suite_has_only_its_own_dimensions() {
    let sandbox = Sandbox::new();
    for command in ["bench sigma --help", "check --help sigma", "tune --variant dense sigma -h"] {
        let help = sandbox.exits(0, command).stdout;
        assert!(
            help.contains("--steps") && help.contains("25,50,1000,1000000") && !help.contains("--experts"),
            "{help}"
        );
        assert!(!help.contains("--size"), "{help}");
    }
    assert!(sandbox.exits(0, "bench --help").stdout.contains("--experts"));
    for suite in wgsparse_bench::suites::SUITES {
        let dimensions = (suite.dimensions)(wgsparse_bench::measure::suite::Preset::Full);
        let mut names = [
            dimensions.iter().map(|axis| axis.name).collect(),
            Vec::from_iter(suite.flags.iter().map(|flag| flag.0)),
        ];
        names.iter_mut().for_each(|names| names.sort());
        assert_eq!(names[0], names[1], "{}", suite.name);
    }
}

#[test]
fn output_keeps_to_the_width_of_the_terminal() {
    let sandbox = Sandbox::new().with_variable("COLUMNS", "60");
    let bench = "bench sigma --steps 2,25 --shift 3 --samples 3 --verbose --json a.json";
    for command in [bench, "compare a.json a.json --all", "bench sigma --help"] {
        let text = sandbox.exits(0, command).stdout;
        assert_eq!(text.lines().find(|line| line.chars().count() > 60), None, "{text}");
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
