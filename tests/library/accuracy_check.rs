//! The accuracy check catches kernels that are broken on purpose, and passes honest rounding.

use wgsparse::{Context, Tier};
use wgsparse_bench::measure::accuracy;
use wgsparse_bench::measure::results::{Mode, Results, Row, Status};
use wgsparse_bench::measure::runner::{Runner, Tilings, Timed};
use wgsparse_bench::measure::sampler::Sampling;
use wgsparse_bench::measure::selection::{Request, Selected};
use wgsparse_bench::measure::suite::Preset;
use wgsparse_bench::measure::tuner::Tuner;
use wgsparse_bench::suites::SUITES;

use crate::support::{self, with_fault};

const FEW_SAMPLES: Sampling = Sampling { samples: Some(2), warm_up: Some(std::time::Duration::ZERO) };

/// `words` are a suite and a variant, and then `dimension=value,value`.
fn cases(words: &str, seed: u32) -> Vec<Selected> {
    let words: Vec<&str> = words.split_whitespace().collect();
    let dimension = |word: &&str| {
        let (name, values) = word.split_once('=').unwrap();
        (name.to_owned(), values.split(',').map(String::from).collect())
    };
    let mut request = Request {
        suites: vec![words[0].into()],
        variants: words[1].split(',').map(String::from).collect(),
        dimensions: words[2..].iter().map(dimension).collect(),
        cases: Vec::new(),
    };
    if ["moe", "grouped-gemm"].contains(&words[0]) {
        request.dimensions.entry("weights".into()).or_insert(vec!["plain".into()]);
    }
    request.select(SUITES, Preset::Check, seed).unwrap()
}

fn runner(seed: u32, timed: Option<Timed>, tilings: Tilings) -> Runner<'static> {
    let results = Results { seed, ..Results::default() };
    Runner { results, timed, tilings, announce: &|_, _| (), save: &|_| Ok(()) }
}

fn run(context: &Context, words: &str, seed: u32, timed: Option<Timed>, tilings: Tilings) -> Vec<Row> {
    let mut runner = runner(seed, timed, tilings);
    pollster::block_on(runner.run(context, &cases(words, seed))).unwrap();
    runner.results.rows
}

fn check(context: &Context, words: &str) -> Vec<Row> {
    run(context, words, 0, None, Tilings::Own)
}

#[track_caller]
fn assert_right(rows: &[Row]) {
    assert!(!rows.is_empty());
    for row in rows {
        assert_eq!(row.status, Status::Ok, "{:?} {}: {:?}", row.case, row.variant, row.reason);
    }
}

#[track_caller]
fn assert_wrong(rows: &[Row], cause: &str) {
    assert!(!rows.is_empty());
    for row in rows {
        assert_eq!((row.status, &row.timing), (Status::Wrong, &None), "{:?}: {:?}", row.case, row.reason);
        assert!(row.reason.as_ref().unwrap().contains(cause), "{:?}", row.reason);
    }
}

const PERSISTENT: &str = "grouped-gemm persistent layout=nt dtype=f32 tokens=9 n=20 k=20";

fn without_counter_reset() -> Context {
    with_fault(&support::context(), "store_counters(first + thread, 0u);", "")
}

#[test]
fn a_kernel_that_is_right_only_once_fails_and_is_not_timed() {
    assert_right(&check(&support::context(), PERSISTENT));
    for timed in [None, Some(Timed { mode: None, sampling: FEW_SAMPLES })] {
        assert_wrong(
            &run(&without_counter_reset(), PERSISTENT, 0, timed, Tilings::Own),
            "on a repeated call",
        );
    }
}

#[test]
fn tuning_keeps_no_choice_that_is_right_only_once() {
    let mut tuner = Tuner::new(&without_counter_reset(), FEW_SAMPLES, &["grouped schedule".into()]).unwrap();
    tuner.tune(&cases(&PERSISTENT.replace("persistent", "auto"), 0), 0, |_, _| (), |_| Ok(())).unwrap();
    assert!(tuner.found_wrong);
    let ranked = tuner.classes.values().flat_map(|standings| standings.ranking());
    assert_eq!(ranked.map(|(name, ..)| name).collect::<Vec<_>>(), ["nopad"]);
}

#[test]
fn scratch_from_the_last_call_cannot_stand_in_for_a_kernel() {
    // The hidden values are written only where the scratch is still zero.
    let context = with_fault(
        &support::context(),
        "put_scaled(HIDDEN, tile.row + row, neuron, params",
        "if load_hidden(hidden_row(tile.row + row) + neuron / PER_CHUNK).x != 0u { return both; }
         put_scaled(HIDDEN, tile.row + row, neuron, params",
    );
    assert_wrong(&check(&context, "moe moe dtype=f32 tokens=20 d=16 intermediate=8"), "NaN");
}

/// Each token has as many neurons as in the suite's own workload.
const WIDE_MOE: &str = "moe moe dtype=bf16,f16 tokens=9 experts=8 top-k=8 d=128 intermediate=768";

#[test]
fn a_token_that_loses_16_of_6144_neurons_fails() {
    assert_right(&check(&support::context(), WIDE_MOE));
    let context = with_fault(
        &support::context(),
        "activate(both[0][1], both[1][1]))",
        "activate(both[0][1], both[1][1])) * f32(tile.row + row != 4u || neuron >= 16u)",
    );
    assert_wrong(&check(&context, WIDE_MOE), "`y` at row 4");
}

#[test]
fn an_error_of_scale_of_one_percent_fails_in_every_output_of_a_chain() {
    let ffn = "ffn sparse dtype=bf16 tokens=75 d=37";
    let faults = [
        (WIDE_MOE, "`y`", "params.d, total);", "params.d, total * 1.01);"),
        ("moe moe dtype=bf16 tokens=1", "`y`", "params.d, total);", "params.d, total * 0.99);"),
        (
            "moe moe weights=q4_k dtype=bf16 tokens=3,50",
            "`y`",
            "params.d, total);",
            "params.d, total * 1.01);",
        ),
        (
            ffn,
            "`dx`",
            "return load_d_hidden(address);",
            "return pack(unpack(load_d_hidden(address)) * 1.01);",
        ),
        (
            ffn,
            "`dw_gate`",
            "(gradient_row(row), col, cols, total)",
            "(gradient_row(row), col, cols, total * 1.01)",
        ),
        (ffn, "`dw_down`", "count, activated)", "count, activated * 1.01)"),
    ];
    for (words, output, right, wrong) in faults {
        assert_wrong(&check(&with_fault(&support::context(), right, wrong), words), output);
    }
}

#[test]
#[ignore = "needs time"]
fn needs_time_honest_rounding_passes_where_terms_cancel() {
    for seed in 0..24 {
        for words in [
            "ffn dense,sparse dtype=bf16,f32 tokens=1 d=1",
            "ffn dense dtype=bf16,f32 tokens=1 d=40 f=1 group-size=1 active-groups=1",
            "moe moe dtype=bf16,f32 tokens=1,9 d=1",
            "dense dense dtype=f32 size=1 k=1000",
        ] {
            assert_right(&run(&support::context(), words, seed, None, Tilings::Own));
        }
    }
}

const LONG_SUM: &str = "dense dense dtype=f32 size=4 k=2000000 values=centred";

#[test]
fn a_sum_that_the_driver_would_cut_short_is_skipped_with_that_reason() {
    let old_mesa =
        support::context().with_capabilities(|capabilities| capabilities.loop_budget = Some(65_535));
    assert!(check(&old_mesa, LONG_SUM)[0].reason.as_ref().unwrap().contains("ends loops"));
}

#[test]
#[ignore = "needs a driver that does not end long loops"]
fn needs_long_loops_a_very_long_sum_passes_unless_it_loses_terms() {
    assert_right(&check(&support::context(), LONG_SUM));
    let context = with_fault(
        &support::context(),
        "Tile(at.rows, at.cols, params.k,",
        "Tile(at.rows, at.cols, params.k - 8u,",
    );
    assert_wrong(&check(&context, LONG_SUM), "relative error");
}

#[test]
fn check_runs_the_tilings_of_larger_sizes() {
    let context = support::as_a_gpu(&support::context());
    let words = "dense dense dtype=f32 size=67";
    let rows = run(&context, words, 0, None, Tilings::All);
    assert_right(&rows);
    assert!(
        rows[0].other_tilings.iter().any(|title| title.ends_with("64x64x32 by 16x8 threads")),
        "{rows:?}"
    );

    let broken = with_fault(
        &context,
        "vec2(thread_m() * OWN_ROWS + i,",
        "vec2(thread_m() * OWN_ROWS + i + u32(BLOCK_M == 64u),",
    );
    assert_right(&check(&broken, words));
    assert_wrong(&run(&broken, words, 0, None, Tilings::All), "64x64x32 by 16x8 threads");
}

#[test]
fn check_runs_the_smem_tilings_of_a_case_in_registers() {
    let context = support::as_a_gpu(&support::context());
    let rows =
        run(&context, "blocksparse blocksparse op=dds dtype=f32 block=16 size=48", 0, None, Tilings::All);
    assert_right(&rows);
    for words in [": registers 16x16x4", ": smem, blocksparse dds"] {
        assert!(rows[0].other_tilings.iter().any(|title| title.contains(words)), "{rows:?}");
    }
}

#[test]
fn by_default_check_runs_only_the_tilings_that_have_other_code() {
    let context = support::as_a_gpu(&support::context());
    let tilings = |words, tilings| run(&context, words, 0, None, tilings).remove(0).other_tilings;
    assert_eq!(tilings("dense dense dtype=f32 size=67", Tilings::EveryKernel), [""; 0]);
    let other_loop =
        tilings("blocksparse blocksparse op=dds dtype=f32 block=16 size=48", Tilings::EveryKernel);
    assert!(other_loop.iter().any(|title| title.ends_with(": smem")), "{other_loop:?}");
}

#[test]
fn a_peak_probe_that_fails_is_a_note_and_the_cases_still_run() {
    let cases = cases("dense dense dtype=f32 size=9", 0);
    for (wrong, cause) in
        [("load_source(0u)", "its result is wrong"), ("no_such_function()", "no_such_function")]
    {
        let context = with_fault(&support::context(), "load_source(index)", wrong);
        let mut runner = runner(0, Some(Timed { mode: None, sampling: FEW_SAMPLES }), Tilings::Own);
        pollster::block_on(runner.run(&context, &cases)).unwrap();
        let Results { devices, rows, .. } = &runner.results;
        assert!(rows[0].timed().is_some() && devices[0].peak_tflop_per_s.contains_key("f32"));
        assert_eq!((devices[0].copy_gb_per_s, devices[0].notes.len()), (None, 1));
        assert!(
            ["copy bandwidth", cause].iter().all(|part| devices[0].notes[0].contains(part)),
            "{devices:?}"
        );
    }
}

#[test]
fn every_timing_mode_works_as_in_a_browser() {
    let context = support::context().with_capabilities(|capabilities| {
        capabilities.has_coarse_clocks = true;
        capabilities.destroys_dropped_buffers = true;
    });
    for &mode in Mode::ALL {
        let timed = Timed { mode: Some(mode), sampling: FEW_SAMPLES };
        let rows =
            run(&context, "gelu-sparse fused,unfused dtype=f32 tokens=3 d=40", 0, Some(timed), Tilings::Own);
        assert_right(&rows);
        for timing in rows.iter().map(|row| row.timed().unwrap()) {
            assert_eq!((Some(timing.samples_ms.len()), timing.stages.len()), (FEW_SAMPLES.samples, 0));
        }
    }
}

#[test]
#[ignore = "needs time and matrix units"]
fn needs_time_needs_matrices_tuning_tries_the_fma_loop_beside_matrix_units_and_a_plan_says_when_it_won() {
    let context = support::context_with(Tier::Matrix);
    for words in [
        "dense dense dtype=f16 size=40",
        "blocksparse blocksparse op=dsd dtype=f16 block=16 size=48",
        "attention fused dtype=f16",
    ] {
        let selected = &cases(words, 0)[0];
        let case = (selected.suite.case)(&selected.dimensions, 0).unwrap();
        let (variant, prepare) = (selected.variants[0], case.load(&context).unwrap());
        let decision = &case.plan(&context, variant).unwrap().unwrap().decisions[0];
        let on_fma = decision
            .candidates
            .iter()
            .rfind(|name| name.ends_with("threads") || name.starts_with("fma"))
            .expect(words);
        let trial = prepare(&context.with_choice(&decision.class, on_fma), variant).unwrap();
        pollster::block_on(accuracy::pass(&context, &trial)).unwrap();
        let notes = trial.plan.unwrap().notes.join("; ");
        assert!(notes.contains("tuning found it faster"), "{words}: {notes}");
    }
}

/// As on Metal. A GPU takes only its own form of array.
#[test]
#[ignore = "needs time and lavapipe 26"]
fn needs_time_needs_lavapipe_every_kind_of_matrix_kernel_runs_as_plain_wgsl_on_arrays_of_scalars() {
    assert_plain_wgsl_runs(true);
}

/// As on a borrowed device without passthrough shaders.
#[test]
#[ignore = "needs time and matrix units"]
fn needs_time_needs_matrices_every_kind_of_matrix_kernel_runs_as_plain_wgsl() {
    assert_plain_wgsl_runs(false);
}

fn assert_plain_wgsl_runs(in_the_other_form: bool) {
    let context = support::context_with(Tier::Matrix).with_capabilities(|capabilities| {
        (capabilities.takes_spirv, capabilities.bf16, capabilities.has_quad_layout) = (false, false, false);
        capabilities.loads_scalars ^= in_the_other_form;
    });
    let cases = [
        "attention fused dtype=f16 pass=forward-backward d=24",
        "grouped-gemm persistent dtype=f16 layout=nt tokens=9 n=20 k=20",
        "blocksparse blocksparse op=dds dtype=f16 block=16 size=48",
    ]
    .map(|words| cases(words, 0).swap_remove(0));
    let mut runner = runner(0, Some(Timed { mode: None, sampling: FEW_SAMPLES }), Tilings::Own);
    pollster::block_on(runner.run(&context, &cases)).unwrap();
    assert_right(&runner.results.rows);
    assert_eq!(runner.results.devices[0].notes, [""; 0]);
    let on_matrices = |row: &Row| row.tier.as_deref() == Some("matrix");
    assert!(runner.results.rows.iter().all(on_matrices));
}
