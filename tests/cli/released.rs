//! Files that a released version stored.

use serde_json::{Value, json};

use crate::support::Sandbox;

const RESULTS_V1: &str = include_str!("../data/released/results-v1.json");
const RESULTS_V2: &str = include_str!("../data/released/results-v2.json");
const TUNING: &str = include_str!("../data/released/tuning-v1.json");

#[test]
fn results_of_each_version_open_whole() {
    for text in [RESULTS_V1, RESULTS_V2] {
        let sandbox = Sandbox::new();
        std::fs::write(sandbox.path("old.json"), text).unwrap();
        sandbox.exits(0, "report old.json --csv old.csv");
        let csv = std::fs::read_to_string(sandbox.path("old.csv")).unwrap();
        let stored: Value = serde_json::from_str(text).unwrap();
        let rows = stored["rows"].as_array().unwrap();
        assert_eq!((rows.len(), csv.lines().count()), (9, 10));
        for (row, line) in rows.iter().zip(csv.lines().skip(1)) {
            assert!(line.contains(&row["timing"]["median_ms"].to_string()), "{line}");
        }
    }
}

#[test]
fn rows_of_version_1_pair_with_those_of_a_new_run() {
    let sandbox = Sandbox::new();
    let mut stored: Value = serde_json::from_str(RESULTS_V1).unwrap();
    stored["rows"].as_array_mut().unwrap().retain(|row| row["case"]["distribution"] == "skewed");
    std::fs::write(sandbox.path("old.json"), stored.to_string()).unwrap();
    let case = stored["rows"][0]["case"].as_object().unwrap();
    assert!(!case.contains_key("weights"));
    let flags: String =
        case.iter().map(|(name, value)| format!(" --{name} {}", value.as_str().unwrap())).collect();
    sandbox.exits(0, &format!("check grouped-gemm --preset quick{flags} --json new.json"));
    assert_eq!(sandbox.read_json("new.json")["rows"][0]["case"]["weights"], "plain");
    sandbox.exits(0, "compare old.json new.json --json comparison.json");
    let comparison = sandbox.read_json("comparison.json");
    assert_eq!([&comparison["only_old"], &comparison["only_new"]], [&json!([]); 2]);
}

#[test]
fn tuning_of_version_1_is_used_and_keeps_a_choice_that_no_longer_exists() {
    const CASE: &str = "dense --size 40 --dtype f32";
    const RETIRED: &str = "128x128x64 by 1x8 subgroups down to 32 rows deepening";
    let sandbox = Sandbox::new();
    let tune = format!("tune {CASE} --samples 2 --warmup 0 --verbose --output tuning.json");
    let listing = sandbox.exits(0, &tune).stdout;
    let built_in = listing.split_once("the built-in ").unwrap().1.split_once(" (").unwrap().0;

    // The released file's own device stays, and this one gets its choices and the retired one.
    let mut file: Value = serde_json::from_str(TUNING).unwrap();
    let mut own = sandbox.read_json("tuning.json")["devices"][0].clone();
    let class = own["choices"].as_object().unwrap().keys().next().unwrap().clone();
    own["choices"] = file["devices"][0]["choices"].clone();
    own["choices"][&class] = json!(RETIRED);
    file["devices"][0]["driver"] = json!("the released file's driver");
    file["devices"].as_array_mut().unwrap().push(own);
    std::fs::write(sandbox.path("tuning.json"), file.to_string()).unwrap();

    let notes = sandbox.exits(0, &format!("check {CASE} --tuning tuning.json --json check.json")).stderr;
    assert!(notes.contains("using the tuning"), "{notes}");
    assert_eq!(
        sandbox.read_json("check.json")["rows"][0]["facts"]["kernels"],
        format!("product [{built_in}]")
    );

    sandbox.exits(0, &tune.replace("40", "70"));
    let updated = sandbox.read_json("tuning.json");
    assert_eq!(updated["devices"][0], file["devices"][0]);
    for (class, choice) in file["devices"][1]["choices"].as_object().unwrap() {
        assert_eq!(&updated["devices"][1]["choices"][class], choice);
    }
}
