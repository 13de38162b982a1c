//! Warms the GPU up and takes timing samples.

use std::time::Duration;
use web_time::Instant;
use wgsparse_gpu::{Call, Context, DType, Filler, Planner, Result, Sequence};

use super::accuracy::run_once;
use super::coarse_clock;
use super::results::{Mode, Stage, Timing};
use super::statistics::summarize;
use super::suite::Job;
use crate::measure::timestamps::Timestamps;

/// An idle GPU lowers its clock, and takes up to 0.4 s of work to raise it again.
const FULL_WARM_UP: Duration = Duration::from_millis(600);
/// The clock falls only after a second or more.
const LONG_PAUSE: Duration = Duration::from_millis(500);
const LEAST_WARM_UP: Duration = Duration::from_millis(20);
/// A hot sample repeats the call until it lasts this long, which hides the timestamps' own cost.
const HOT_SAMPLE_MS: f64 = 0.4;
const MOST_REPEATS: usize = 200;
/// Samples are submitted in batches of about this length.
const BATCH_MS: f64 = 15.0;
const MOST_BATCH_ROUNDS: usize = 20;
const STAGE_ROUNDS: usize = 5;
/// Larger than any GPU's last-level cache but a few. A software adapter gets a CPU core's worth.
const FLUSH_BYTES: usize = 256 << 20;
const SOFTWARE_FLUSH_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Sampling {
    /// Exactly this many samples, instead of stopping when they settle.
    pub samples: Option<usize>,
    /// Exactly this warm-up, instead of one that matches the pause before it.
    pub warm_up: Option<Duration>,
}

/// When sampling a variant stops.
#[derive(Clone, Copy)]
pub struct SamplingBudget {
    least_samples: usize,
    time_per_variant: Duration,
}

impl SamplingBudget {
    const GPU: Self = Self { least_samples: 15, time_per_variant: Duration::from_millis(250) };
    pub const CPU: Self = Self { least_samples: 5, time_per_variant: Duration::from_millis(10) };
}

/// One variant's samples so far.
#[derive(Clone, Default)]
struct Series {
    samples_ms: Vec<f64>,
    dropped: u32,
}

impl Series {
    fn attempts(&self) -> usize {
        self.samples_ms.len() + self.dropped as usize
    }

    /// Whether the median is known to about 1%, and the later half agrees with the earlier.
    fn is_settled(&self) -> bool {
        let count = self.samples_ms.len();
        if count < 4 {
            return false;
        }
        let all = summarize(&self.samples_ms);
        let (early, late) = self.samples_ms.split_at(count / 2);
        let drift = (summarize(early).median_ms - summarize(late).median_ms).abs();
        let uncertainty = (all.q80_ms - all.q20_ms) / (count as f64).sqrt();
        uncertainty <= 0.01 * all.median_ms && drift <= 0.02 * all.median_ms
    }

    fn into_timing(self, mode: Mode) -> Timing {
        Timing {
            mode,
            summary: summarize(&self.samples_ms),
            settled: self.is_settled(),
            samples_ms: self.samples_ms,
            dropped: self.dropped,
            stages: Vec::new(),
        }
    }
}

/// Calls `batch` until every variant has enough samples. It gets the most rounds that it may take,
/// and gives whole rounds: a sample of each variant in turn, so that drift hits them alike.
pub async fn sample_in_turn(
    variants: usize,
    mode: Mode,
    sampling: Sampling,
    budget: SamplingBudget,
    mut batch: impl AsyncFnMut(usize) -> Result<Vec<Option<f64>>>,
) -> Result<Vec<Timing>> {
    let mut series = vec![Series::default(); variants];
    let started = Instant::now();
    loop {
        let attempts = series.first().map_or(usize::MAX, Series::attempts);
        let finished = match sampling.samples {
            Some(wanted) => attempts >= wanted,
            None => {
                let time_is_up = started.elapsed() >= budget.time_per_variant * variants as u32;
                attempts >= budget.least_samples && (time_is_up || series.iter().all(Series::is_settled))
            }
        };
        if finished {
            return Ok(series.into_iter().map(|series| series.into_timing(mode)).collect());
        }
        let room = sampling.samples.map_or(budget.least_samples, |wanted| wanted - attempts);
        for (index, sample) in batch(room).await?.into_iter().enumerate() {
            let series = &mut series[index % variants];
            series.samples_ms.extend(sample);
            series.dropped += u32::from(sample.is_none());
        }
    }
}

pub async fn wall_ms(work: impl Future<Output = Result<()>>) -> Result<f64> {
    let started = Instant::now();
    work.await?;
    Ok(started.elapsed().as_secs_f64() * 1e3)
}

/// A job that is prepared.
struct Calls {
    sequence: Sequence,
    runs: usize,
}

pub struct Sampler {
    context: Context,
    sampling: Sampling,
    timestamps: Option<Timestamps>,
    /// Overwrites the cache; it also keeps the GPU busy where the variants cannot.
    flush: Call,
    /// A tiny dispatch whose barrier holds back what follows until all earlier work is done.
    fence: Call,
    last_busy: Option<Instant>,
}

impl Sampler {
    pub fn new(context: &Context, sampling: Sampling) -> Result<Self> {
        let bytes = if context.capabilities().software { SOFTWARE_FLUSH_BYTES } else { FLUSH_BYTES };
        let mut planner = Planner::new(context, DType::F32);
        let filler = Filler::constant(&mut planner)?;
        planner.build()?;
        let memory = context.zeros(DType::F32, &[bytes / 4096, 1024])?;
        let (mut flush, mut fence) = (Call::new(context), Call::new(context));
        filler.zero(&mut flush, &memory)?;
        // The second of two writes to one place is the one that is sure to get a barrier.
        (0..2).try_for_each(|_| filler.zero(&mut fence, &memory.row_range(0..1)))?;
        Ok(Self {
            context: context.clone(),
            sampling,
            timestamps: Timestamps::new(context)?,
            flush,
            fence,
            last_busy: None,
        })
    }

    /// The mode that will really be used for these jobs.
    pub fn possible_mode(&self, wanted: Mode, jobs: &[&Job]) -> Mode {
        let on_device = jobs.iter().all(|job| matches!(job, Job::Device { .. }));
        if on_device && self.timestamps.is_some() { wanted } else { Mode::Wall }
    }

    /// Times the variants of one case.
    pub async fn sample(&mut self, jobs: &[&Job], wanted: Mode) -> Result<Vec<Timing>> {
        let mode = self.possible_mode(wanted, jobs);
        let software = self.context.capabilities().software;
        let budget = if software { SamplingBudget::CPU } else { SamplingBudget::GPU };
        let timed = |job: &&Job| match job {
            Job::Device { prepare, runs } => {
                Some(prepare().map(|calls| Calls { sequence: calls, runs: *runs }))
            }
            Job::Host(_) | Job::Model { .. } => None,
        };
        let calls: Vec<Calls> = jobs.iter().filter_map(timed).collect::<Result<_>>()?;
        self.warm_up(jobs).await?;
        let sampling = self.sampling;
        let timings = if mode == Mode::Wall {
            let round = async |_| {
                let mut round = Vec::new();
                for job in jobs {
                    round.push(Some(self.wall_sample(job).await? / job.runs() as f64));
                }
                Ok(round)
            };
            sample_in_turn(jobs.len(), mode, sampling, budget, round).await
        } else {
            let (repeats, rounds) = self.size_batches(&calls, mode).await?;
            let batch =
                async |room: usize| self.device_rounds(&calls, &repeats, rounds.min(room), mode).await;
            sample_in_turn(jobs.len(), mode, sampling, budget, batch).await
        };
        self.last_busy = Some(Instant::now());
        timings
    }

    /// How often a sample repeats each call, and the rounds of samples in one submission.
    async fn size_batches(&mut self, calls: &[Calls], mode: Mode) -> Result<(Vec<usize>, usize)> {
        if self.context.capabilities().has_coarse_clocks {
            let mut repeats = Vec::new();
            for call in calls {
                let mut time = async |count| Ok(self.timed_passes([pass_of(call, count, mode)]).await?[0]);
                repeats.push(match mode {
                    Mode::Cold => coarse_clock::cold_passes(time(1).await?.unwrap_or(0.0)),
                    _ => coarse_clock::repeats(time).await?,
                });
            }
            return Ok((repeats, 1));
        }
        let estimates = self.timed_passes(calls.iter().map(|call| pass_of(call, 1, mode))).await?;
        let estimates: Vec<f64> = estimates.iter().map(|ms| ms.unwrap_or(1.0)).collect();
        let most = if mode == Mode::Hot { MOST_REPEATS } else { 1 };
        let repeats: Vec<usize> =
            estimates.iter().map(|ms| ((2.0 * HOT_SAMPLE_MS / ms) as usize).clamp(1, most)).collect();
        let round_ms: f64 = estimates.iter().zip(&repeats).map(|(ms, &repeats)| ms * repeats as f64).sum();
        Ok((repeats, ((BATCH_MS / round_ms) as usize).clamp(1, MOST_BATCH_ROUNDS)))
    }

    async fn warm_up(&self, jobs: &[&Job]) -> Result<()> {
        let software = self.context.capabilities().software;
        let short_pause = self.last_busy.map(|since| since.elapsed()).filter(|&pause| pause < LONG_PAUSE);
        let after_pause = short_pause.map_or(FULL_WARM_UP, |pause| pause.max(LEAST_WARM_UP));
        let length = self.sampling.warm_up.unwrap_or(if software { Duration::ZERO } else { after_pause });
        let started = Instant::now();
        while started.elapsed() < length {
            for job in jobs {
                // Long calls are their own warm-up, and so reach the power limit before they are timed.
                if wall_ms(run_once(&self.context, job)).await? < 1.0 {
                    self.keep_busy().await?;
                }
            }
        }
        Ok(())
    }

    async fn keep_busy(&self) -> Result<()> {
        if self.context.capabilities().software {
            return Ok(());
        }
        self.context.submit(|encoder| (0..8).try_for_each(|_| self.flush.record(encoder)))?;
        self.context.wait_async().await
    }

    async fn wall_sample(&self, job: &Job) -> Result<f64> {
        self.keep_busy().await?;
        let least_ms =
            if self.context.capabilities().has_coarse_clocks { coarse_clock::SAMPLE_MS } else { 0.0 };
        let (started, mut calls) = (Instant::now(), 0.0);
        loop {
            run_once(&self.context, job).await?;
            let ms = started.elapsed().as_secs_f64() * 1e3;
            calls += 1.0;
            if ms >= least_ms {
                return Ok(ms / calls);
            }
        }
    }

    async fn device_rounds(
        &mut self,
        calls: &[Calls],
        repeats: &[usize],
        rounds: usize,
        mode: Mode,
    ) -> Result<Vec<Option<f64>>> {
        let turns = || calls.iter().zip(repeats).cycle().take(rounds * calls.len());
        // Hot repeats share a pass, and cold ones each have their own.
        let split = |repeats: usize| if mode == Mode::Cold { (repeats, 1) } else { (1, repeats) };
        let passes = turns().flat_map(|(call, &repeats)| {
            let (passes, each) = split(repeats);
            (0..passes).map(move |_| pass_of(call, each, mode))
        });
        let times = self.timed_passes(passes).await?;
        let mut rest = &times[..];
        let sample = |(call, &repeats): (&Calls, &usize)| {
            let (passes, each) = split(repeats);
            Some(coarse_clock::mean(rest.split_off(..passes)?)? / (each * call.runs) as f64)
        };
        Ok(turns().map(sample).collect())
    }

    /// Submits a timed pass for each entry, after a flush where its flag is set.
    async fn timed_passes(
        &mut self,
        passes: impl IntoIterator<Item = (bool, impl FnOnce(&mut wgpu::ComputePass))>,
    ) -> Result<Vec<Option<f64>>> {
        let Some(timestamps) = &mut self.timestamps else {
            return Ok(Vec::new());
        };
        self.context.submit(|encoder| {
            for (flushed, encode) in passes {
                if flushed {
                    self.flush.record(encoder)?;
                }
                self.fence.record(encoder)?;
                encode(&mut timestamps.timed_pass(encoder));
            }
            Ok(())
        })?;
        timestamps.read().await
    }

    /// The device time of each kernel of a call that has several.
    pub async fn stages(&mut self, job: &Job, mode: Mode) -> Result<Vec<Stage>> {
        let (Job::Device { prepare, .. } | Job::Model { last_chunk: prepare, .. }) = job else {
            return Ok(Vec::new());
        };
        let sequence = prepare()?;
        let dispatches: &Vec<_> = &sequence.dispatches().collect();
        let names: Vec<_> = dispatches.iter().map(|dispatch| dispatch.name()).collect();
        let rounds = if self.context.capabilities().software { 1 } else { STAGE_ROUNDS };
        let rounds = rounds.min(Timestamps::CAPACITY / names.len().max(1));
        let can_tell = self.timestamps.is_some() && !self.context.capabilities().has_coarse_clocks;
        if rounds == 0 || !can_tell || names.iter().all(|name| *name == names[0]) {
            return Ok(Vec::new());
        }
        let passes = (0..names.len()).cycle().take(rounds * names.len());
        let times = self
            .timed_passes(passes.map(|index| {
                (mode == Mode::Cold && index == 0, move |pass: &mut wgpu::ComputePass| {
                    dispatches[index].encode(pass)
                })
            }))
            .await?;
        let mut stages: Vec<Stage> = Vec::new();
        for (index, name) in names.iter().enumerate() {
            let samples: Vec<f64> =
                times.iter().skip(index).step_by(names.len()).flatten().copied().collect();
            let ms = summarize(&samples).median_ms / job.runs() as f64;
            match stages.iter_mut().find(|stage| stage.name == *name) {
                Some(stage) => stage.ms += ms,
                None => stages.push(Stage { name: (*name).into(), ms }),
            }
        }
        self.last_busy = Some(Instant::now());
        Ok(stages)
    }
}

/// An entry for [`Sampler::timed_passes`].
fn pass_of(call: &Calls, repeats: usize, mode: Mode) -> (bool, impl FnOnce(&mut wgpu::ComputePass)) {
    (mode == Mode::Cold, move |pass| (0..repeats).for_each(|_| call.sequence.encode(pass)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(samples: Option<usize>, mut next: impl FnMut() -> [Option<f64>; 2]) -> Vec<Timing> {
        let sampling = Sampling { samples, warm_up: None };
        pollster::block_on(sample_in_turn(2, Mode::Hot, sampling, SamplingBudget::CPU, async |_| {
            Ok(next().to_vec())
        }))
        .unwrap()
    }

    #[test]
    fn dropped_samples_are_counted_and_end_the_sampling_too() {
        let timings = sample(Some(7), || [Some(1.0), None]);
        assert_eq!((timings[0].samples_ms.len(), timings[0].dropped), (7, 0));
        assert_eq!((timings[1].samples_ms.len(), timings[1].dropped), (0, 7));
    }

    #[test]
    fn drifting_times_do_not_settle() {
        let mut drifting = 1.0;
        let timings = sample(Some(40), || {
            drifting *= 1.002;
            [Some(1.0), Some(drifting)]
        });
        assert_eq!((timings[0].settled, timings[1].settled), (true, false));
    }
}
