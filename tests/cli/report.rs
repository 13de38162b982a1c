//! `wgsparse report`.

use std::fs;

use crate::compare::write_results;
use crate::support::Sandbox;

fn two_devices() -> Sandbox {
    let sandbox = Sandbox::new().without_drivers();
    write_results(&sandbox, "a.json", "First card", &[(8, 1.0), (16, 2.0), (32, 4.0)]);
    write_results(&sandbox, "b.json", "<img src=x>", &[(8, 2.0), (16, 4.0)]);
    sandbox
}

#[test]
fn every_output_holds_both_devices() {
    let sandbox = two_devices();
    sandbox.exits(0, "report a.json b.json --html r.html --svg out/plots --csv r.csv --markdown r.md");
    let read = |name| fs::read_to_string(sandbox.path(name)).unwrap();
    for name in ["r.html", "r.md", "out/plots/dense-dtype-f32.svg"] {
        let text = read(name);
        assert!(text.contains("First card") && text.contains("&lt;img src=x&gt;"), "{name}");
        assert!(!text.contains("<img"), "{name}");
    }
    let html = read("r.html");
    assert!(html.contains("B against A") && html.contains("3.0e-7 (3 ok)"));
    // One plot of the suite, two rooflines, and the speed-ups of all suites and of this one.
    assert_eq!(html.matches("<svg").count(), 5);
    assert_eq!(fs::read_dir(sandbox.path("out/plots")).unwrap().count(), 5);
    assert_eq!(html.matches("href=").count(), html.matches("href=\"#").count());
    let csv = read("r.csv");
    assert_eq!(["\nFirst card,", "\n<img src=x>,"].map(|start| csv.matches(start).count()), [3, 2]);
}

#[test]
fn speedups_are_over_the_chosen_run() {
    let sandbox = two_devices();
    for (flag, mean) in [
        ("", "0.500×"),
        ("--baseline b", "2.00×"),
        ("--baseline b.json", "2.00×"),
        ("--baseline first", "0.500×"),
    ] {
        sandbox.exits(0, &format!("report a.json b.json --svg plots {flag}"));
        let plot = fs::read_to_string(sandbox.path("plots/speed-up.svg")).unwrap();
        assert!(plot.contains(&format!("mean {mean}")) && plot.contains("\n1×\n"), "{flag}: {plot}");
    }
    sandbox.fails(1, "report a.json b.json --svg plots --baseline absent", &["absent", "A: First card"]);
}

#[test]
fn a_bad_argument_leaves_every_file_as_it_was() {
    let sandbox = two_devices();
    fs::write(sandbox.path("r.html"), "kept").unwrap();
    fs::write(sandbox.path("foreign.json"), "{}").unwrap();
    sandbox.fails(1, "report a.json foreign.json --html r.html", &["foreign.json", "not a wgsparse"]);
    sandbox.fails(1, "report a.json --html r.html --csv absent/r.csv", &["absent/r.csv"]);
    sandbox.fails(1, "report a.json --html r.html --svg b.json", &["b.json", "directory"]);
    sandbox.fails(1, "report a.json b.json --html b.json", &["an input"]);
    sandbox.fails(64, "report a.json", &["--html"]);
    assert_eq!(fs::read_to_string(sandbox.path("r.html")).unwrap(), "kept");
}
