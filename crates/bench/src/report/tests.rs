use std::fs;

use super::*;
use crate::measure::results::*;
use crate::measure::statistics::summarize;

pub const HOSTILE: &str = "=cmd|<script>alert(1)</script>\n\u{1b}[31m*[x](http://a)\",";

/// A row of 2 GFLOP and 1 MB; `case` is `key=value` words.
pub fn row(suite: &str, case: &str, variant: &str, samples_ms: &[f64]) -> Row {
    let pairs = case.split(' ').filter_map(|word| word.split_once('='));
    Row {
        suite: suite.into(),
        case: pairs.map(|(k, v)| (k.into(), v.into())).collect(),
        variant: variant.into(),
        tier: Some("matrix".into()),
        flops: Some(2e9),
        bytes: Some(1e6),
        accuracy: Some(Accuracy { relative_error: 1.5e-3, bound: Some(4e-3), elements: 640 }),
        timing: Some(Timing {
            samples_ms: samples_ms.to_vec(),
            summary: summarize(samples_ms),
            settled: true,
            ..Timing::default()
        }),
        compile_ms: Some(500.0),
        gate_ms: Some(10.0),
        ..Row::default()
    }
}

pub fn failed(row: Row, status: Status, reason: &str) -> Row {
    Row { status, reason: Some(reason.into()), timing: None, accuracy: None, ..row }
}

pub fn results(rows: Vec<Row>) -> Results {
    Results {
        format: FORMAT.into(),
        version: VERSION,
        producer: "wgsparse".into(),
        complete: true,
        devices: vec![Device {
            name: "Card".into(),
            kind: "discrete".into(),
            backend: "vulkan".into(),
            copy_gb_per_s: Some(100.0),
            peak_tflop_per_s: [("bf16".into(), 4.0)].into(),
            ..Device::default()
        }],
        rows,
        ..Results::default()
    }
}

/// Every name is markup, and the second row has no samples and no device.
pub fn hostile_results() -> Results {
    let mut named = row(HOSTILE, "", HOSTILE, &[1.0]);
    named.case.insert(HOSTILE.into(), HOSTILE.into());
    named.facts.insert(HOSTILE.into(), HOSTILE.into());
    named.reason = Some(HOSTILE.into());
    let mut empty = row("dense", "size=-1", "dense", &[]);
    empty.device = 7;
    let mut results = results(vec![named, empty]);
    results.devices[0].name = HOSTILE.into();
    results.devices[0].driver = "a;=1+1".into();
    results
}

/// Compares by words, so that the widths of columns do not matter.
#[track_caller]
pub fn assert_line(text: &str, line: &str) {
    let same = |other: &str| other.split_whitespace().eq(line.split_whitespace());
    assert!(text.lines().any(same), "no line `{line}` in:\n{text}");
}

fn grouped() -> Results {
    let mut rows = Vec::new();
    for (variant, ms) in [("padded", 4.0), ("nopad", 2.0), ("auto", 1.0)] {
        let case = |experts| format!("dtype=bf16 experts={experts}");
        let mut timed = row("grouped-gemm", &case(8), variant, &[ms]);
        timed.facts.insert("groups".into(), "3 to 9".into());
        timed.facts.insert("tile".into(), format!("{ms}x64"));
        let skipped = row("grouped-gemm", &case(16), variant, &[]);
        rows.extend([timed, failed(skipped, Status::Skipped, "too large")]);
    }
    let timing = rows[4].timing.as_mut().unwrap();
    (timing.settled, timing.dropped) = (false, 2);
    let stage = |name: &str, ms| Stage { name: name.into(), ms };
    timing.stages = vec![stage("map", 0.25), stage("gemm", 0.75)];
    results(rows)
}

#[test]
fn bench_opens_with_a_line_a_suite_and_says_each_constant_once() {
    let text = table::render(&grouped(), false, 100);
    let opening: Vec<_> = text.lines().take(2).collect();
    assert_eq!(opening, ["Card (vulkan)", "Peaks: copy 100 GB/s; multiply-add bf16 4.00 TFLOP/s"]);
    for line in [
        "grouped-gemm 2 auto 2.00 TFLOP/s 4.00× over padded",
        "dtype=bf16",
        "experts variant status median vs padded vs nopad TFLOP/s GB/s of peak notes",
        "8 auto ok ~1.00 ms 4.00× 2.00× 2.00 1.00 50% math [4,5]",
        "16 auto skipped [2]",
        "[2] skipped: too large",
        "[4] tile: 1x64",
        "[5] dropped samples: 2",
        "groups: 3 to 9",
        "tier matrix; timing mode hot; largest error 1.5e-3; compile 3.00 s; check 60.0 ms",
    ] {
        assert_line(&text, line);
    }
    assert_eq!(
        ["matrix", "[2] skipped", "3 to 9", "stages"].map(|part| text.matches(part).count()),
        [1, 1, 1, 0]
    );
    let verbose = table::render(&grouped(), true, 200);
    assert_line(&verbose, "8 auto ok ~1.00 ms 4.00× 2.00× 2.00 1.00 50% math 1.00 ms 1.00 ms 1.5e-3 [4,5,6]");
    assert_line(&verbose, "[6] stages: map 250 µs (25%), gemm 750 µs (75%)");
}

#[test]
fn a_narrow_terminal_gets_every_figure_within_its_width() {
    let stored = store::parse(include_str!("../../../../results/h200.json")).unwrap();
    let figures = |text: &str| ["×", "%", "µs"].map(|unit| text.matches(unit).count());
    for is_verbose in [false, true] {
        let whole = figures(&table::render(&stored, is_verbose, 10_000));
        for width in [40, 80, 100] {
            let text = table::render(&stored, is_verbose, width);
            assert_eq!(text.lines().find(|line| line.chars().count() > width), None);
            assert_eq!(figures(&text), whole);
        }
    }
}

#[test]
fn a_wide_table_moves_its_leading_dimensions_above_their_rows() {
    let timed = |(experts, variant)| row("moe", &format!("experts={experts}"), variant, &[1.0]);
    let text = table::render(&results([(8, "a"), (8, "b"), (16, "a")].map(timed).into()), false, 44);
    let (_, table) = text.split_once("\nmoe\n").unwrap();
    let starts: Vec<_> =
        table.lines().skip(2).take(5).map(|line| line.split_whitespace().next().unwrap()).collect();
    assert_eq!(starts, ["experts=8", "a", "b", "experts=16", "a"], "{text}");
}

#[test]
fn a_check_has_a_line_a_suite_and_details_only_for_failures() {
    let checked = |suite, size| Row { timing: None, ..row(suite, &format!("size={size}"), suite, &[]) };
    let mut file = results(vec![checked("dense", 8), checked("dense", 9), checked("csr", 8)]);
    let passing = table::render(&file, false, 80);
    assert_eq!(passing.lines().count(), 5, "{passing}");
    assert_line(&passing, "dense 2 2 1.5e-3");
    assert_line(&table::render(&file, true, 80), "9 1.5e-3 4.0e-3 640");

    file.rows[1] = failed(file.rows[1].clone(), Status::Wrong, "row 3 is off");
    let failing = table::render(&file, false, 80);
    assert_line(&failing, "suite cases rows ok rows wrong largest error");
    assert_line(&failing, "wrong: dense size=9, variant dense: row 3 is off");
    assert!(!failing.contains("size=8"), "{failing}");
}

#[test]
fn sigma_has_one_speedup_with_its_separation() {
    let render = |gpu: &[f64]| {
        let rows = vec![
            row("sigma", "", "cpu", &[1.0]),
            row("sigma", "", "cpu-upload", &[7.0, 8.0, 9.0]),
            row("sigma", "", "gpu", gpu),
        ];
        table::render(&results(rows), false, 200)
    };
    let words = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let apart = words(render(&[1.0, 2.0, 9.0]));
    assert!(apart.contains("4.00× 2.00× separated"), "{apart}");
    assert!(apart.contains("4.00× over cpu-upload") && apart.matches('×').count() == 3, "{apart}");
    assert!(!render(&[6.0, 7.0, 8.0]).contains("separated"));
}

#[test]
fn markdown_and_csv_hold_the_same_results() {
    let markdown = markdown::render(&grouped());
    assert_line(&markdown, "### Card (vulkan)");
    assert!(markdown.contains("4.00× |") && markdown.contains("-:|"));

    let text = csv::render(&grouped());
    let mut reader = ::csv::Reader::from_reader(text.as_bytes());
    let records: Vec<Case> = reader.deserialize().map(Result::unwrap).collect();
    assert_eq!(records.len(), 6);
    let fields = ["case.experts", "median_ms", "share_of_copy", "reason"];
    let values = |index: usize| fields.map(|field| &records[index][field]);
    assert_eq!(values(4), ["8", "1.0", "0.01", ""]);
    assert_eq!(values(5), ["16", "", "", "too large"]);
}

#[test]
fn names_stay_text() {
    let hostile = hostile_results();
    let is_plain = |text: &str| !text.contains(|c: char| c.is_control() && c != '\n');
    assert!([1, 20, 200].iter().all(|&width| is_plain(&table::render(&hostile, true, width))));

    let markdown = markdown::render(&hostile);
    assert!(is_plain(&markdown));
    for markup in ["<script", "cmd|", "[x]", "m*", "http://"] {
        assert!(!markdown.contains(markup), "{markup} in {markdown}");
    }

    let text = csv::render(&hostile);
    assert!(is_plain(&text) && text.contains("a;'=1+1") && text.contains(",-1,"));
    for record in ::csv::Reader::from_reader(text.as_bytes()).records() {
        assert!(record.unwrap().iter().all(|cell| !cell.starts_with('=')));
    }
}

#[test]
fn numbers_keep_three_digits_across_units() {
    let times = [0.00005, 0.0021, 0.9996, 9.996, 153.4, 12000.0].map(numbers::time);
    let expected = ["50.0 ns", "2.10 µs", "1.00 ms", "10.0 ms", "153 ms", "12.0 s"];
    assert_eq!(times, expected);
    assert_eq!(numbers::significant(3035.4), "3035");
}

#[test]
fn results_survive_a_save_a_byte_order_mark_and_crlf() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("run.json");
    let mut saved = grouped();
    wgsparse_formats::files::write_json(&path, &saved).unwrap();
    assert_eq!(store::load(&path).unwrap(), saved);
    let pretty = serde_json::to_string_pretty(&saved).unwrap();
    fs::write(&path, format!("\u{feff}{}", pretty.replace('\n', "\r\n"))).unwrap();
    assert_eq!(store::load(&path).unwrap(), saved);
    let utf16: Vec<_> = format!("\u{feff}{pretty}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(&path, utf16).unwrap();
    assert_eq!(store::load(&path).unwrap(), saved);

    saved.rows[0].accuracy.as_mut().unwrap().relative_error = f64::NAN;
    wgsparse_formats::files::write_json(&path, &saved).unwrap();
    let accuracy = store::load(&path).unwrap().rows.remove(0).accuracy;
    assert!(accuracy.unwrap().relative_error.is_nan());
}

#[test]
fn cases_of_version_1_get_their_plain_weights() {
    let file = |version, cases: [&str; 5]| {
        let suites = ["grouped-gemm", "moe", "moe", "moe", "dense"];
        let rows = suites.into_iter().zip(cases).map(|(suite, case)| row(suite, case, "auto", &[1.0]));
        Results { version, ..results(rows.collect()) }
    };
    let reread = |file: &Results| store::parse(&serde_json::to_string(file).unwrap()).unwrap();
    let stored = ["k=8", "d=8", "weights=q4_k", "model=m layer=1", "size=8"];
    let current = ["k=8 weights=plain", "d=8 weights=plain", "weights=q4_k", "model=m layer=1", "size=8"];
    assert_eq!(reread(&file(1, stored)), file(VERSION, current));
    assert_eq!(reread(&file(VERSION, stored)), file(VERSION, stored));
}

#[test]
fn bad_files_are_named_with_their_cause() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("bad.json");
    let good = serde_json::to_string(&grouped()).unwrap();
    let assert_refused = |text: &str, cause: &str| {
        fs::write(&path, text).unwrap();
        let message = store::load(&path).unwrap_err().to_string();
        assert!(message.contains("bad.json") && message.contains(cause), "{message}");
    };
    for length in (1..good.len()).step_by(13) {
        assert_refused(&good[..length], "cut short");
    }
    assert_refused("", "empty");
    assert_refused("[1, 2]", "not a wgsparse result file");
    assert_refused("\u{8}\0\0\0\0\0\0\0{}", "not a wgsparse result file");
    assert_refused(r#"{"format": 3}"#, "not a wgsparse result file");
    assert_refused(r#"{"format": "wgsparse-results", "version": 3}"#, "newer");
    assert_refused(&good.replace(r#""device":0"#, r#""device":1"#), "device 1");
    assert_refused(&good.replace("[4.0]", "[-4.0]"), "negative");
    assert_refused(&good.replace(r#""hot""#, r#""warm""#), "warm");
}

fn page(files: impl IntoIterator<Item = Results>) -> page::Page {
    let files: Vec<_> = files.into_iter().map(|r| (HOSTILE.to_owned(), r)).collect();
    page::Page::new(&files, None).unwrap()
}

#[test]
fn a_large_suite_becomes_small_plots_along_its_longest_dimension() {
    let mut rows = Vec::new();
    for op in ["sdd", "dsd", "dds"] {
        for size in [1024, 128, 512, 4096] {
            let case = |block| format!("op={op} size={size} block={block}");
            rows.extend([16, 32].map(|block| row("blocksparse", &case(block), "csr", &[1.0, 2.0])));
        }
    }
    let page = page([results(rows)]);
    let files = page.svg_files();
    assert_eq!(files.len(), 3 * 2 + 1);
    assert_eq!(files[0].0, "blocksparse-block-16-op-sdd.svg");
    assert_eq!(files[6].0, "roofline-a-card.svg");
    let labels = ["\n128\n", "\n512\n", "\n1024\n", "\n4096\n"];
    assert!(labels.map(|label| files[0].1.find(label).unwrap()).is_sorted());
    assert!(files[0].1.contains("TFLOP/s, higher is better"));
    assert_eq!(page.to_html().unwrap().matches("<svg").count(), files.len());
}

#[test]
fn variants_that_do_unequal_work_are_plotted_by_time() {
    let mut rows = ["dense", "sparse"].map(|variant| row("ffn", "", variant, &[2.0]));
    (rows[1].flops, rows[1].bytes) = (Some(1e8), None);
    let page = page([results(rows.into())]);
    assert!(page.svg_files()[0].1.contains("ms, lower is better"));
}

#[test]
fn the_page_takes_any_names_and_numbers() {
    let times = [5e-324, 1e-300, 1e300, f64::MAX];
    let extreme = |ms| row("../dense", &format!("size={ms:e}"), "dense", &[0.0, ms, ms]);
    let mut extremes = results(times.map(extreme).into());
    extremes.devices[0].copy_gb_per_s = Some(1e-320);
    extremes.devices[0].peak_tflop_per_s.insert("f32".into(), -1.0);
    let page = page([hostile_results(), hostile_results(), extremes, results(vec![])]);
    let html = page.to_html().unwrap();
    assert!(html.contains("&lt;script&gt;") && html.contains("B against A"));
    assert!(!html.contains("<script") && !html.contains('\u{1b}'));
    for (name, _) in page.svg_files() {
        assert!(!name.contains(['/', '<', ' ']) && !name.starts_with('.'), "{name}");
    }
}

#[test]
fn a_report_opens_with_which_run_is_faster_and_where() {
    let run = |dense: f64, moe: f64| {
        results(vec![row("dense", "", "dense", &[dense; 9]), row("moe", "", "moe", &[moe; 9])])
    };
    let files = [("a.json".to_owned(), run(8.0, 1.0)), ("b.json".to_owned(), run(1.0, 2.0))];
    let sentences = [
        "Run B (Card, b.json) is 2.00× faster than run A (Card, a.json), most in dense (8.00×).",
        "Faster in dense (8.00×).",
        "Slower in moe (2.00×).",
    ];
    assert_eq!(page::headlines(&files), sentences);
    assert!(markdown::render_files(&files).starts_with(&format!("- {}\n", sentences[0])));
    let html = page::Page::new(&files, None).unwrap().to_html().unwrap();
    assert!(html.split_once("<nav>").unwrap().0.contains(sentences[0]));
}

#[test]
fn runs_keep_their_colours_and_their_names_tell_them_apart() {
    let name = "llvmpipe (LLVM 15.0.6, 256 bits) in a machine whose name goes on and on";
    let on = |backend: &str, driver: &str, suites: &[&str]| {
        let mut file = results(suites.iter().map(|suite| row(suite, "size=1", suite, &[1.0])).collect());
        let device = &mut file.devices[0];
        (device.name, device.backend, device.driver) = (name.into(), backend.into(), driver.into());
        file
    };
    let page = page([
        on("gl", "22.3", &["dense"]),
        on("vulkan", "22.3", &["dense", "moe"]),
        on("vulkan", "26.2", &["dense"]),
    ]);
    let files: std::collections::HashMap<_, _> = page.svg_files().into_iter().collect();
    let words =
        files["dense-size-1.svg"].lines().filter(|line| !line.starts_with('<')).collect::<Vec<_>>().join(" ");
    for ending in ["on and on, gl", "on and on, vulkan, 22.3", "on and on, vulkan, 26.2"] {
        assert!(words.contains(ending), "{words}");
    }
    let colours = |plot: &str| ["#0072B2", "#D55E00", "#009E73"].map(|colour| files[plot].contains(colour));
    assert_eq!((colours("dense-size-1.svg"), colours("moe-size-1.svg")), ([true; 3], [false, true, false]));
}

#[test]
fn a_roofline_leaves_out_what_would_be_hidden_and_says_so() {
    let crowd = (0..300).map(|size| row("dense", &format!("size={size}"), "dense", &[1.0]));
    let page = page([results(crowd.chain([row("moe", "", "moe", &[9.0])]).collect())]);
    let (_, svg) = page.svg_files().into_iter().find(|(name, _)| name.starts_with("roofline")).unwrap();
    assert!(svg.contains("2 of 301 cases"), "{svg}");
}
