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
fn table_shows_rates_speedups_and_each_note_once() {
    let text = table::render(&grouped());
    for line in [
        "grouped-gemm on Card (vulkan)",
        "dtype=bf16",
        "groups: 3 to 9",
        "timing mode hot; compile 3.00 s; check 60.0 ms",
        "experts variant tier status median 20% 80% TFLOP/s GB/s of peak vs padded vs nopad error notes",
        "8 auto matrix ok 1.00 ms 1.00 ms 1.00 ms 2.00 1.00 50% math 4.00× 2.00× 1.5e-3 unsettled 2 dropped [4] [5]",
        "16 auto matrix skipped [2]",
        "[2] skipped: too large",
        "[4] tile: 1x64",
        "[5] stages: map 250 µs (25%), gemm 750 µs (75%)",
    ] {
        assert_line(&text, line);
    }
    assert_eq!(text.matches("too large").count(), 1);
}

#[test]
fn rows_of_a_check_show_status_and_accuracy() {
    let mut checked = row("dense", "size=8", "dense", &[]);
    checked.timing = None;
    let text = table::render(&results(vec![checked]));
    assert_line(&text, "variant tier status error bound elements");
    assert_line(&text, "dense matrix ok 1.5e-3 4.0e-3 640");
}

#[test]
fn sigma_has_one_speedup_with_its_separation() {
    let render = |gpu: &[f64]| {
        table::render(&results(vec![
            row("sigma", "", "cpu", &[1.0]),
            row("sigma", "", "cpu-upload", &[7.0, 8.0, 9.0]),
            row("sigma", "", "gpu", gpu),
        ]))
    };
    let words = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let apart = words(render(&[1.0, 2.0, 9.0]));
    assert!(apart.contains("4.00× 2.00× separated"), "{apart}");
    assert_eq!(apart.matches('×').count(), 2);
    assert!(!render(&[6.0, 7.0, 8.0]).contains("separated"));
}

#[test]
fn markdown_and_csv_hold_the_same_results() {
    let markdown = markdown::render(&grouped());
    assert_line(&markdown, "### grouped-gemm on Card (vulkan)");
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
    assert!(is_plain(&table::render(&hostile)));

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
