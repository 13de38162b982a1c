use crate::support::Sandbox;

const CASE: &str = "dense --size 40 --dtype f32";

/// The tile that `check` plans with the tuning file, and its notes.
fn planned(sandbox: &Sandbox) -> (String, String) {
    let notes = sandbox.exits(0, &format!("check {CASE} --tuning tuning.json --json check.json")).stderr;
    (sandbox.read_json("check.json")["rows"][0]["facts"]["kernels"].as_str().unwrap().into(), notes)
}

#[test]
fn stored_choices_are_used_unless_they_are_foreign_and_a_damaged_file_is_kept() {
    let sandbox = Sandbox::new();
    let tune = format!("tune {CASE} --samples 3 --warmup 0 --verbose --output tuning.json");
    let listing = sandbox.exits(0, &tune).stdout;
    let built_in = listing.split_once("the built-in ").unwrap().1.split_once(" (").unwrap().0;
    let mut candidates = listing.lines().skip(1).map(|line| line.split("  ").nth(2).unwrap());
    let other = candidates.find(|&candidate| candidate != built_in).unwrap();

    let mut file = sandbox.read_json("tuning.json");
    assert_eq!((&file["format"], &file["version"]), (&"wgsparse-tuning".into(), &2.into()));
    file["devices"][0]["choices"]
        .as_object_mut()
        .unwrap()
        .values_mut()
        .for_each(|choice| *choice = other.into());
    let store = |text: &str| std::fs::write(sandbox.path("tuning.json"), text).unwrap();
    store(&file.to_string());
    assert_eq!(planned(&sandbox).0, format!("product [{other}]"));

    let whole = file.to_string();
    file["devices"][0]["driver"] = "another driver".into();
    store(&file.to_string());
    let (kernels, notes) = planned(&sandbox);
    assert_eq!(kernels, format!("product [{built_in}]"));
    assert!(notes.contains("ignoring") && notes.contains("no tuning for"), "{notes}");

    store(&whole[..50]);
    sandbox.exits(0, &tune);
    assert_eq!(std::fs::read_to_string(sandbox.path("tuning.json.old1")).unwrap(), whole[..50]);
}

#[test]
fn a_named_file_must_be_sound_and_the_cached_one_need_not() {
    const SIGMA: &str = "run sigma-schedule --steps 2 --shift 3 --output y";
    let sandbox = Sandbox::new();
    std::fs::create_dir_all(sandbox.path("cache/wgsparse")).unwrap();
    std::fs::write(sandbox.path("cache/wgsparse/tuning.json"), "{").unwrap();
    sandbox.fails(0, SIGMA, &["ignoring", "damaged"]);
    let sandbox = sandbox.without_drivers();
    for command in ["bench", "bench --all-adapters", "check", "shaders --output kernels", SIGMA] {
        sandbox.fails(1, &format!("{command} --tuning absent.json"), &["absent.json"]);
        sandbox.fails(1, &format!("{command} --tuning cache/wgsparse/tuning.json"), &["damaged"]);
    }
}
