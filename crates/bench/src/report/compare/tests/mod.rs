mod repeats;

use wgsparse_gpu::host::random::Normal;

use super::*;
use crate::report::tests::{assert_line, failed, hostile_results, results, row};

fn steady(ms: f64) -> Vec<f64> {
    [0.998, 1.0, 1.002].repeat(5).iter().map(|s| s * ms).collect()
}

fn dense(times: &[f64]) -> Results {
    let case = |(size, &ms)| row("dense", &format!("size={size}"), "dense", &steady(ms));
    results(times.iter().enumerate().map(case).collect())
}

fn compare<'a>(old: &'a Results, new: &'a Results) -> Comparison<'a> {
    Comparison::new(("a.json", old), ("b.json", new), DEFAULT_THRESHOLD)
}

fn verdicts(comparison: &Comparison) -> Vec<Verdict> {
    let rows = comparison.devices.iter().flat_map(|pair| &pair.rows);
    rows.map(|row| row.verdict).collect()
}

#[test]
fn verdicts_follow_the_interval_and_the_threshold() {
    use Verdict::*;
    let (old, new) = (dense(&[1.0; 45]), dense(&[&[0.5, 2.0, 1.01, 1.05], &[1.001; 40][..]].concat()));
    let comparison = compare(&old, &new);
    assert_eq!(verdicts(&comparison)[..4], [Faster, Slower, Same, Unclear]);
    assert!(comparison.regression && comparison.warnings.is_empty());
    assert_eq!((comparison.only_old.len(), comparison.only_new.len()), (1, 0));
    let mean = comparison.devices[0].means[0].ratio.value;
    assert!((mean - (1.01 * 1.05 * 1.001f64.powi(40)).powf(1.0 / 44.0)).abs() < 1e-12);
    let text = comparison.to_table(true, 400);
    assert_line(&text, "1 dense 1.00 ms 2.00 ms 2.00 1.98 to 2.02 0.500× slower");
    assert_line(&text, "dense size=44 dense");

    let short = comparison.to_table(false, 400);
    let opening = "The new run is about as fast as the old one, but 2.00× faster in dense size=0.\n\
        There is a regression at a threshold of 5.0%:\nslower: 1 row, at worst dense size=1";
    assert!(short.starts_with(opening), "{short}");
    let (_, listed) = short.split_once("changed in dense").unwrap();
    assert_eq!(["slower", "faster", "same"].map(|verdict| listed.matches(verdict).count()), [1, 1, 0]);

    let lenient = Comparison::new(("a", &old), ("b", &new), 1.5);
    assert!(!lenient.regression && verdicts(&lenient) == [Same; 44]);
}

#[test]
fn a_slowdown_that_cannot_be_judged_is_not_called_no_regression() {
    let on_cpu = |ms| {
        let mut file = dense(&[ms; 18]);
        file.devices[0].kind = "software".into();
        file
    };
    let (old, new) = (on_cpu(1.0), on_cpu(1.3));
    let comparison = compare(&old, &new);
    assert_eq!(verdicts(&comparison), [Verdict::Unclear; 18]);
    let text = comparison.to_table(false, 400);
    let lines: Vec<_> = text.lines().collect();
    assert!(lines[0].starts_with("The new run looks 30% slower than the old one, most in dense"), "{text}");
    assert_eq!(lines[2], "18 of 18 rows could not be judged.");
    assert!(
        lines[3].contains("`wgsparse bench dense --samples 50`") && !text.contains("no regression"),
        "{text}"
    );

    // The threshold that it offers does judge them.
    let offered: f64 =
        lines[3].split_once("--threshold ").unwrap().1.split('`').next().unwrap().parse().unwrap();
    assert_eq!(verdicts(&Comparison::new(("a", &old), ("b", &new), offered / 100.0)), [Verdict::Same; 18]);
}

#[test]
fn the_first_lines_say_what_is_known() {
    let opening = |old: &Results, new: &Results| {
        compare(old, new).to_table(false, 400).split("\n\n").next().unwrap().to_owned()
    };
    let old = dense(&[1.0, 1.0]);
    assert_eq!(
        opening(&old, &dense(&[1.001, 0.999])),
        "The new run is about as fast as the old one, in every case.\nThere is no regression at a threshold of 5.0%."
    );
    assert!(
        opening(&old, &dense(&[0.8, 0.2]))
            .starts_with("The new run is 2.50× faster than the old one, most in dense size=1 (5.00×).")
    );
    let mut other_mode = dense(&[1.0, 1.0]);
    other_mode.rows.iter_mut().for_each(|row| row.timing.as_mut().unwrap().mode = Mode::Wall);
    let text = opening(&old, &other_mode);
    assert!(
        text.contains("no times that can be compared") && text.contains("bench dense --mode hot`"),
        "{text}"
    );
}

#[track_caller]
fn assert_fails(old: &Results, new: &Results, cause: &str) {
    let Comparison { regression, failures, .. } = compare(old, new);
    assert!(
        regression && failures.iter().any(|failure| failure.contains(cause)),
        "no `{cause}` in {failures:?}"
    );
}

#[test]
fn a_wrong_row_or_an_error_fails_whatever_the_old_run_had() {
    let old = dense(&[1.0, 1.0]);
    for status in [Status::Wrong, Status::Error] {
        let new = results(vec![old.rows[0].clone(), failed(old.rows[1].clone(), status, "why")]);
        for before in [&old, &new, &dense(&[1.0])] {
            assert_fails(before, &new, &format!("`{status}`, such as dense size=1 variant dense: why"));
        }
        let mended = compare(&new, &old);
        assert!(!mended.regression && verdicts(&mended)[1] == Verdict::Fixed);
    }
}

#[test]
fn a_run_that_measured_less_fails_and_says_how() {
    let old = dense(&[1.0, 1.0]);
    let fails = |change: fn(&mut Results), cause| {
        let mut new = old.clone();
        change(&mut new);
        assert_fails(&old, &new, cause);
    };
    fails(|new| new.complete = false, "b.json is of a run that did not finish");
    fails(|new| new.rows[1] = failed(new.rows[1].clone(), Status::Skipped, "full"), "skipped now: full");
    fails(|new| new.rows[1].timing = None, "1 row timed before, not timed now");
    fails(|new| new.rows[1].timing.as_mut().unwrap().mode = Mode::Wall, "mode hot before, in mode wall now");
    fails(|new| new.rows.clear(), "nothing in b.json ran");
    for kind in ["software", "host", "integrated"] {
        let mut new = old.clone();
        new.devices[0] = Device { name: "Stand-in".into(), kind: kind.into(), ..Device::default() };
        assert_fails(&old, &new, "lost Card (vulkan), and ran on Stand-in");
    }
}

#[test]
fn a_chosen_subset_passes_unless_every_row_is_required() {
    let mut old = dense(&[1.0, 1.0]);
    old.devices.push(Device { name: "Second".into(), kind: "software".into(), ..Device::default() });
    old.rows[1].device = 1;
    let on = |device: usize, flag: &str| Results {
        command: vec!["bench".into(), flag.into()],
        devices: vec![old.devices[device].clone()],
        rows: vec![Row { device: 0, ..old.rows[device].clone() }],
        ..old.clone()
    };
    for new in [on(0, "dense"), on(1, "--adapter=1")] {
        let mut comparison = compare(&old, &new);
        assert!(!comparison.regression);
        comparison.require_all_rows();
        assert!(comparison.regression && comparison.failures[0].contains("lacks 1 row"));
    }
    assert_fails(&old, &on(1, "dense"), "lost Card");
    assert_fails(&old, &on(0, "--all-adapters"), "lost Second");
    let mut one_back_end = on(0, "--all-adapters");
    one_back_end.command.push("--backend=vulkan".into());
    assert!(!compare(&old, &one_back_end).regression);
}

#[test]
fn doubtful_files_get_warnings_and_no_verdict() {
    let (mut old, mut new) = (dense(&[1.0, 1.0]), dense(&[9.0, 9.0]));
    old.complete = false;
    old.rows[0].timing = None;
    new.rows[1].timing.as_mut().unwrap().samples_ms.truncate(1);
    let comparison = compare(&old, &new);
    assert_eq!(verdicts(&comparison), [Verdict::Untimed, Verdict::Unclear]);
    assert!(!comparison.regression);
    let causes = ["a.json is of a run that did not finish", "has no times", "too few"];
    assert_eq!(comparison.warnings.len(), causes.len());
    for (warning, cause) in comparison.warnings.iter().zip(causes) {
        assert!(warning.contains(cause), "{warning}");
    }
    let hostile = hostile_results();
    assert!(!compare(&hostile, &hostile).to_markdown(true).contains("<script"));
}

#[test]
fn each_case_is_measured_against_its_own_fastest_peer() {
    let timed = |size, variant, ms| row("gelu-sparse", &format!("size={size}"), variant, &steady(ms));
    let peer = |size, variant, ms| Row { peer_of: vec!["fused".into()], ..timed(size, variant, ms) };
    let ours = results(vec![timed(1, "fused", 1.0), timed(2, "fused", 4.0)]);
    let peers = results(vec![
        peer(1, "eager", 8.0),
        peer(1, "compiled", 9.0),
        peer(2, "eager", 9.0),
        peer(2, "compiled", 2.0),
    ]);
    for comparison in [compare(&peers, &ours), compare(&ours, &peers)] {
        assert_line(&comparison.to_table(false, 400), "gelu-sparse fused 2 1 2.00× 0.500× 8.00×");
        assert!(
            comparison
                .to_table(false, 400)
                .contains(" 2.00× faster than the fastest peers, most in gelu-sparse size=1")
        );
        let fastest = comparison.devices[0].over_fastest_peer[0].rows.iter().map(|row| row.peer);
        assert!(fastest.eq(["eager", "compiled"]));
    }
}

#[test]
fn peers_meet_the_variants_that_do_their_job_in_either_order() {
    let timed = |variant, ms| row("ffn", "tokens=8", variant, &steady(ms));
    let ours = results(vec![timed("dense", 8.0), timed("sparse", 1.0)]);
    // The peer shares a name with a variant that is not its usual match.
    let mut peers = results(vec![timed("dense", 2.0)]);
    peers.rows[0].peer_of = vec!["absent".into(), "sparse".into(), "dense".into()];
    peers.devices[0].name = "The same card under CUDA".into();
    let means = |old, new| -> Vec<_> {
        let means = compare(old, new).devices.remove(0).means.into_iter();
        means.map(|mean| (mean.variants, (mean.ratio.value * 100.0).round())).collect()
    };
    let (same, across) = (Some(["dense"; 2]), Some(["dense", "sparse"]));
    assert_eq!(means(&peers, &ours), [(None, 50.0), (same, 400.0), (across, 50.0)]);
    assert_eq!(means(&ours, &peers)[..2], [(None, 200.0), (same, 25.0)]);
    assert!(!compare(&peers, &ours).regression && compare(&ours, &peers).regression);
    assert_eq!(verdicts(&compare(&peers, &peers)), [Verdict::Same]);
}

#[test]
fn devices_are_paired_by_name_and_else_with_the_only_one() {
    let on = |names: &[&str]| {
        let mut file = dense(&vec![1.0; names.len()]);
        let device = |name: &&str| Device { name: name.to_string(), ..Device::default() };
        file.devices = names.iter().map(device).collect();
        file.rows.iter_mut().zip(0..).for_each(|(row, place)| row.device = place);
        file
    };
    let pairs = |old: &[&str], new: &[&str]| {
        pairing::pair_devices(&Run::split("", &on(old)), &Run::split("", &on(new)))
    };
    assert_eq!(pairs(&["a", "b"], &["b", "a"]), [(0, 1), (1, 0)]);
    assert_eq!(pairs(&["a", "b"], &["b"]), [(1, 0)]);
    assert_eq!(pairs(&["a"], &["b", "c"]), [(0, 0), (0, 1)]);
    assert_eq!(pairs(&["a", "b"], &["c", "d"]), []);
}

/// 200 cases whose samples follow each other closely, in a run that is off as a whole.
fn noisy_run(seed: u32, factor: f64) -> Results {
    let noise = |case, index| f64::from(Normal::new(seed, 0.03).at(case, index));
    let case = |case| {
        let walk = (1..=30).scan(noise(case, 0), |level, index| {
            *level = 0.8 * *level + 0.6 * noise(case, index);
            Some(factor * (*level + noise(u32::MAX, 0) / 2.0).exp())
        });
        row("dense", &format!("size={case}"), "dense", &walk.collect::<Vec<_>>())
    };
    results((0..200).map(case).collect())
}

#[test]
fn correlated_noise_is_no_regression_and_does_not_hide_one() {
    for seed in 0..20 {
        let old = noisy_run(2 * seed, 1.0);
        assert!(!compare(&old, &noisy_run(2 * seed + 1, 1.0)).regression);
        assert!(compare(&old, &noisy_run(2 * seed + 1, 1.3)).regression);
    }
}

#[test]
fn a_burst_of_load_on_a_software_adapter_is_no_regression() {
    let on_cpu = |times: &[f64]| {
        let mut file = dense(times);
        file.devices[0].kind = "software".into();
        file
    };
    let old = on_cpu(&[1.0; 18]);
    let regresses = |times: &[f64]| compare(&old, &on_cpu(times)).regression;
    let burst = [&[1.0; 10][..], &[2.2; 8]].concat();
    assert!(!regresses(&burst));
    assert!(compare(&dense(&[1.0; 18]), &dense(&burst)).regression);
    assert!(regresses(&[1.5; 18]));
    assert!(regresses(&[&[1.01; 17][..], &[3.0]].concat()));

    let mut stalled = old.clone();
    stalled.rows[0] = row("dense", "size=0", "dense", &[1.1, 24.0, 24.0, 24.0, 25.0, 25.0]);
    assert!(!compare(&old, &stalled).regression);
}
