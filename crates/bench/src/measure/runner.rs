//! Runs cases through the accuracy check and the sampler, and keeps the rows.

use std::cell::OnceCell;
use std::collections::HashMap;
use web_time::Instant;
use wgsparse_formats::say;
use wgsparse_gpu::{Context, Error, Plan, Result, describe_driver};
use wgsparse_reference::Failure;

pub use super::coverage::Tilings;
use super::coverage::{CompileTimes, Coverage};
use super::footprint::check_fit;
use super::results::{Device, Mode, Results, Row, Status};
use super::sampler::{Sampler, Sampling, SamplingBudget, sample_in_turn, wall_ms};
use super::selection::Selected;
use super::suite::{Case, Job, Prepare, Trial};
use super::{accuracy, peaks};

/// A run of so few cases compiles all its suites at once, since one suite would leave most cores idle.
const MOST_CASES_COMPILED_TOGETHER: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Timed {
    /// Overrides each suite's own mode.
    pub mode: Option<Mode>,
    pub sampling: Sampling,
}

pub struct Runner<'a> {
    pub results: Results,
    /// `None` checks without timing.
    pub timed: Option<Timed>,
    pub tilings: Tilings,
    /// Called with the count of cases that are done, and what comes next.
    pub announce: &'a dyn Fn(usize, &str),
    /// Called after each case, so that an interrupted run keeps what it finished.
    pub save: &'a dyn Fn(&Results) -> Result<()>,
}

impl Runner<'_> {
    /// Runs the cases on one device. A timed run stops at the first wrong result.
    pub async fn run(&mut self, context: &Context, cases: &[Selected]) -> Result<()> {
        let mut device = describe_device(context);
        let timed = self.timed.filter(|_| cases.iter().any(|selected| self.may_fit(context, selected)));
        let mut sampler = timed.map(|timed| Sampler::new(context, timed.sampling)).transpose()?;
        if let Some(sampler) = &mut sampler {
            if !context.capabilities().timestamps {
                say!("note: {} has no timestamp queries, so every time is by the wall clock", device.name);
            }
            context.settle().await?;
            (self.announce)(0, "measuring the device's peaks");
            peaks::measure(context, sampler, &mut device).await?;
        }
        self.results.devices.push(device);

        let mut coverages = HashMap::new();
        for (done, selected) in cases.iter().enumerate() {
            let batch =
                |case: &Selected| (cases.len() > MOST_CASES_COMPILED_TOGETHER).then_some(case.suite.name);
            let coverage = coverages.entry(batch(selected)).or_insert_with(|| {
                (self.announce)(done, &format!("compiling {}", batch(selected).unwrap_or("the kernels")));
                let covered: Vec<_> = cases.iter().filter(|case| batch(case) == batch(selected)).collect();
                Coverage::new(context, &covered, self.results.seed, self.tilings)
            });
            (self.announce)(done, &selected.title());
            let case = (selected.suite.case)(&selected.dimensions, self.results.seed)?;
            let mut rows: Vec<Row> =
                selected.variants.iter().map(|variant| self.row(selected, variant)).collect();
            let loaded = OnceCell::new();
            let trials = check_variants(context, &*case, &loaded, &coverage.compile_times, &mut rows).await;
            let any_wrong = |rows: &[Row]| rows.iter().any(|row| row.status == Status::Wrong);
            if let (Some(sampler), Some(timed), false) = (&mut sampler, self.timed, any_wrong(&rows)) {
                time_variants(sampler, timed.mode.unwrap_or(selected.suite.mode), &trials, &mut rows).await;
            }
            if let Some(Ok(prepare)) = loaded.get() {
                check_again(context, selected, coverage, prepare, &trials, &mut rows).await;
            }
            let wrong = any_wrong(&rows);
            self.results.rows.extend(rows);
            if wrong {
                let same_suite = self.results.rows.iter_mut().filter(|row| row.suite == selected.suite.name);
                same_suite.for_each(|row| row.timing = None);
            }
            (self.save)(&self.results)?;
            if wrong && self.timed.is_some() {
                break;
            }
            // wgpu frees a case's memory at the next poll, which also finds a lost device.
            drop((trials, loaded));
            context.wait_async().await?;
        }
        Ok(())
    }

    /// Without an adapter: times the CPU references, and marks the variants skipped.
    pub async fn run_references(&mut self, cases: &[Selected], why: &str) -> Result<()> {
        let name = format!("CPU reference in f64, {} threads", rayon::current_num_threads());
        self.results.devices.push(Device { name, kind: "host".into(), ..Device::default() });
        let sampling = self.timed.map(|timed| timed.sampling).unwrap_or_default();
        for (done, selected) in cases.iter().enumerate() {
            (self.announce)(done, &selected.title());
            let case = (selected.suite.case)(&selected.dimensions, self.results.seed)?;
            let last_variant = selected.suite.variants.last().copied().unwrap_or_default();
            let mut row = self.row(selected, "reference");
            let round = async |_| Ok(vec![Some(wall_ms(async { case.run_reference() }).await?)]);
            let sampled = async {
                case.footprint(last_variant).check_on_host()?;
                sample_in_turn(1, Mode::Wall, sampling, SamplingBudget::CPU, round).await
            };
            match sampled.await {
                Ok(mut timings) => {
                    row.timing = timings.pop();
                    describe_work(&*case, last_variant, &mut row);
                }
                Err(error) => record_failure(&mut row, error.into()),
            }
            self.results.rows.push(row);
            for variant in &selected.variants {
                let row =
                    Row { status: Status::Skipped, reason: Some(why.into()), ..self.row(selected, variant) };
                self.results.rows.push(row);
            }
            (self.save)(&self.results)?;
        }
        Ok(())
    }

    fn may_fit(&self, context: &Context, selected: &Selected) -> bool {
        let case = (selected.suite.case)(&selected.dimensions, self.results.seed);
        case.is_ok_and(|case| {
            selected.variants.iter().any(|variant| check_fit(&*case, variant, context).is_ok())
        })
    }

    fn row(&self, selected: &Selected, variant: &str) -> Row {
        Row {
            device: self.results.devices.len() - 1,
            suite: selected.suite.name.into(),
            case: selected.dimensions.0.clone(),
            variant: variant.into(),
            ..Row::default()
        }
    }
}

/// Builds and checks each row's variant. Gives those that passed, with their rows' places.
/// The case is loaded for the first variant that fits.
async fn check_variants(
    context: &Context,
    case: &dyn Case,
    loaded: &OnceCell<Result<Prepare>>,
    compile_times: &CompileTimes,
    rows: &mut [Row],
) -> Vec<(usize, Trial)> {
    // Loading takes memory that the later variants' footprints count too.
    let fits: Vec<_> = rows.iter().map(|row| check_fit(case, &row.variant, context)).collect();
    let check_one = async |index: usize, row: &mut Row| -> Result<Trial, Failure> {
        fits[index].clone()?;
        if loaded.get().is_none() {
            let prepare = case.load(context);
            let prepare = context.settle().await.and(prepare);
            loaded.get_or_init(|| prepare);
        }
        let prepare = loaded.get().expect("it was just loaded");
        let started = Instant::now();
        let trial = prepare.as_ref().map_err(Error::clone)?(context, &row.variant);
        let trial = context.settle().await.and(trial)?;
        let ahead = trial.plan.as_ref().map(|plan| compile_times.claim(plan)).unwrap_or_default();
        row.compile_ms = Some((started.elapsed() + ahead).as_secs_f64() * 1e3);
        describe_work(case, &row.variant.clone(), row);
        if let Some(plan) = &trial.plan {
            describe_plan(plan, row);
        }
        let started = Instant::now();
        row.accuracy = Some(accuracy::pass(context, &trial).await?);
        row.gate_ms = Some(started.elapsed().as_secs_f64() * 1e3);
        Ok(trial)
    };
    let mut passed = Vec::new();
    for (index, row) in rows.iter_mut().enumerate() {
        match check_one(index, row).await {
            Ok(trial) => passed.push((index, trial)),
            Err(failure) => record_failure(row, failure),
        }
    }
    passed
}

/// Checks the variants that have passed once more, and then with their other tilings.
async fn check_again(
    context: &Context,
    selected: &Selected,
    coverage: &Coverage,
    prepare: &Prepare,
    trials: &[(usize, Trial)],
    rows: &mut [Row],
) {
    for (index, trial) in trials {
        let checked = async {
            accuracy::pass_again(context, trial).await?;
            coverage.check(context, selected, selected.variants[*index], prepare).await
        };
        match checked.await {
            Ok(tilings) => note_tilings(tilings, &mut rows[*index]),
            Err(failure) => record_failure(&mut rows[*index], failure),
        }
    }
}

async fn time_variants(sampler: &mut Sampler, mode: Mode, trials: &[(usize, Trial)], rows: &mut [Row]) {
    let jobs: Vec<&Job> = trials.iter().map(|(_, trial)| &trial.job).collect();
    if jobs.is_empty() {
        return;
    }
    let timings = sampler.sample(&jobs, mode).await;
    for (place, (index, trial)) in trials.iter().enumerate() {
        let timing = async {
            let mut timing = timings.as_ref().map_err(Error::clone)?[place].clone();
            if timing.samples_ms.is_empty() {
                return Err(Error::Validation(
                    "every timestamp was zero or ran backwards; use `--mode wall`".into(),
                ));
            }
            timing.stages = sampler.stages(&trial.job, mode).await?;
            Ok(timing)
        };
        match timing.await {
            Ok(timing) => rows[*index].timing = Some(timing),
            Err(error) => record_failure(&mut rows[*index], error.into()),
        }
    }
}

fn record_failure(row: &mut Row, failure: Failure) {
    let (status, reason) = match failure {
        Failure::Wrong(element) => (Status::Wrong, element),
        Failure::Error(error @ (Error::OutOfMemory(_) | Error::Unsupported(_))) => {
            (Status::Skipped, error.to_string())
        }
        Failure::Error(error) => (Status::Error, error.to_string()),
    };
    (row.status, row.reason, row.timing) = (status, Some(reason), None);
}

fn note_tilings(checked: Vec<String>, row: &mut Row) {
    if !checked.is_empty() {
        row.facts.insert("other tilings checked".into(), checked.len().to_string());
    }
    row.other_tilings = checked;
}

fn describe_work(case: &dyn Case, variant: &str, row: &mut Row) {
    let work = case.work(variant);
    (row.flops, row.bytes) = (work.flops, work.bytes);
    row.facts.extend(case.facts().into_iter().map(|(name, value)| (name.into(), value)));
}

fn describe_plan(plan: &Plan, row: &mut Row) {
    row.tier = Some(plan.tier.to_string());
    let kernels = plan.kernels.iter().map(|kernel| match kernel.tile.as_str() {
        "" => kernel.name.clone(),
        tile => format!("{} [{tile}]", kernel.name),
    });
    if !plan.kernels.is_empty() {
        row.facts.insert("kernels".into(), kernels.collect::<Vec<_>>().join(", "));
    }
    if plan.scratch_bytes > 0 {
        row.facts.insert("scratch bytes".into(), plan.scratch_bytes.to_string());
    }
    if !plan.notes.is_empty() {
        row.facts.insert("notes".into(), plan.notes.join("; "));
    }
}

fn describe_device(context: &Context) -> Device {
    let info = context.adapter_info();
    let features = context.device().features();
    let mut features: Vec<String> = features.iter_names().map(|(name, _)| name.to_owned()).collect();
    features.extend(context.capabilities().bf16.then(|| "BF16_MATRICES".into()));
    Device {
        name: info.name.clone(),
        kind: device_kind(info.device_type).into(),
        driver: describe_driver(info),
        backend: info.backend.to_string(),
        tier: context.tier().to_string(),
        features,
        notes: context.notes().to_vec(),
        ..Device::default()
    }
}

pub fn device_kind(device_type: wgpu::DeviceType) -> &'static str {
    match device_type {
        wgpu::DeviceType::DiscreteGpu => "discrete",
        wgpu::DeviceType::IntegratedGpu => "integrated",
        wgpu::DeviceType::VirtualGpu => "virtual",
        wgpu::DeviceType::Cpu => "software",
        wgpu::DeviceType::Other => "other",
    }
}
