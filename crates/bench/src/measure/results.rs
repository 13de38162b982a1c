//! The result file's contents. `benches/peers` writes the same format.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use wgsparse_gpu::named_choices;

use super::suite::Dimensions;
pub use wgsparse_reference::Accuracy;

pub const FORMAT: &str = "wgsparse-results";
pub const VERSION: u32 = 2;

/// One run of `bench`, `check` or the peers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Results {
    pub format: String,
    pub version: u32,
    /// `wgsparse` or `pytorch`.
    pub producer: String,
    pub producer_version: String,
    pub command: Vec<String>,
    pub seed: u32,
    pub preset: String,
    /// False while the run goes on, and so in the file that an interrupted run leaves.
    pub complete: bool,
    /// Everything that ran; a row names its device by its place here.
    pub devices: Vec<Device>,
    pub rows: Vec<Row>,
}

impl Results {
    /// The start of a run of this build.
    pub fn new(command: Vec<String>, seed: u32, preset: impl ToString) -> Self {
        Self {
            format: FORMAT.into(),
            version: VERSION,
            producer: "wgsparse".into(),
            producer_version: env!("CARGO_PKG_VERSION").into(),
            command,
            seed,
            preset: preset.to_string(),
            ..Self::default()
        }
    }

    pub fn has(&self, status: Status) -> bool {
        self.rows.iter().any(|row| row.status == status)
    }

    /// The first wrong row, or else the first that failed, with its case and cause.
    pub fn first_failure(&self) -> Option<(Status, String)> {
        let first = |status| self.rows.iter().find(|row| row.status == status);
        let row = first(Status::Wrong).or(first(Status::Error))?;
        Some((row.status, row.describe_failure()))
    }

    /// The count of rows of each status, in words.
    pub fn tally(&self) -> String {
        let count = |status| self.rows.iter().filter(|row| row.status == status).count();
        Status::ALL.iter().map(|&status| format!("{} {status}", count(status))).collect::<Vec<_>>().join(", ")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    pub name: String,
    /// `discrete`, `integrated`, `virtual`, `software`, `other`, or `host` for the CPU references.
    pub kind: String,
    pub driver: String,
    pub backend: String,
    /// The best tier that the run allowed; each row names the one that ran.
    pub tier: String,
    pub features: Vec<String>,
    /// Measured copy bandwidth, bytes read plus written.
    pub copy_gb_per_s: Option<f64>,
    /// Measured multiply-add rate of the best unit for each element type.
    pub peak_tflop_per_s: BTreeMap<String, f64>,
    /// Why a tier was not used, or a peak not measured.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl Device {
    /// Whether it is a software adapter or the CPU references.
    pub fn is_cpu(&self) -> bool {
        matches!(&self.kind[..], "software" | "host")
    }
}

/// A case's dimensions by flag name.
pub type Case = BTreeMap<String, String>;

/// One variant of one case.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub device: usize,
    pub suite: String,
    /// Equal maps are the same workload.
    pub case: Case,
    pub variant: String,
    pub status: Status,
    /// Why the row was skipped, failed or is wrong.
    pub reason: Option<String>,
    /// In a peer's file: our variants that do the same job, the usual one first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peer_of: Vec<String>,
    pub tier: Option<String>,
    /// Useful arithmetic and least memory traffic of one call.
    pub flops: Option<f64>,
    pub bytes: Option<f64>,
    pub accuracy: Option<Accuracy>,
    pub timing: Option<Timing>,
    pub compile_ms: Option<f64>,
    pub gate_ms: Option<f64>,
    /// Facts about the case and its plan, such as group sizes, density, tiles and scratch bytes.
    #[serde(default)]
    pub facts: BTreeMap<String, String>,
    /// What `check` ran besides the plan's own tilings, each after its class.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_tilings: Vec<String>,
}

impl Row {
    /// Which row this is, and why it is not ok.
    pub fn describe_failure(&self) -> String {
        let (case, reason) = (Dimensions(self.case.clone()), self.reason.as_deref().unwrap_or_default());
        format!("{} {case}, variant {}: {reason}", self.suite, self.variant)
    }

    /// The timing, if the result was right and a sample was kept.
    pub fn timed(&self) -> Option<&Timing> {
        self.timing.as_ref().filter(|timing| {
            self.status == Status::Ok && !timing.samples_ms.is_empty() && timing.summary.median_ms > 0.0
        })
    }

    pub fn median_ms(&self) -> Option<f64> {
        Some(self.timed()?.summary.median_ms)
    }

    /// Of a whole model.
    pub fn tokens_per_s(&self) -> Option<f64> {
        self.per_second(self.case.get("tokens").filter(|_| self.suite == "model")?.parse().ok())
    }

    pub fn tflop_per_s(&self) -> Option<f64> {
        Some(self.per_second(self.flops)? / 1e12)
    }

    pub fn gb_per_s(&self) -> Option<f64> {
        Some(self.per_second(self.bytes)? / 1e9)
    }

    fn per_second(&self, amount: Option<f64>) -> Option<f64> {
        let rate = amount? / self.median_ms()? * 1e3;
        (rate.is_finite() && rate > 0.0).then_some(rate)
    }

    /// The row's rate over the device's measured copy bandwidth.
    pub fn share_of_copy(&self, device: &Device) -> Option<f64> {
        let peak = device.copy_gb_per_s.filter(|&peak| peak > 0.0)?;
        Some(self.gb_per_s()? / peak)
    }

    /// The row's rate over the device's measured multiply-add rate for the case's type.
    pub fn share_of_multiply_add(&self, device: &Device) -> Option<f64> {
        let peak = device.peak_tflop_per_s.get(self.case.get("dtype")?);
        Some(self.tflop_per_s()? / peak.filter(|&&peak| peak > 0.0)?)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Ok,
    /// The case does not fit the device, or there is no device.
    Skipped,
    Error,
    /// The accuracy check found a wrong result.
    Wrong,
}
named_choices!(Status, "status", { Ok => "ok", Skipped => "skipped", Error => "error", Wrong => "wrong" });

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Mode {
    /// Timestamps around back-to-back launches.
    #[default]
    Hot,
    /// Timestamps around one launch, after a cache flush.
    Cold,
    /// The host's clock, from the call to the finished result.
    Wall,
}
named_choices!(Mode, "timing mode", { Hot => "hot", Cold => "cold", Wall => "wall" });

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub mode: Mode,
    /// The time of one call in each sample, in the order taken.
    pub samples_ms: Vec<f64>,
    #[serde(flatten)]
    pub summary: Summary,
    /// Samples whose timestamps were zero or ran backwards.
    #[serde(default)]
    pub dropped: u32,
    /// False when time ran out while the samples were still noisy or drifting.
    pub settled: bool,
    /// Device time by kernel, for an operator of several.
    #[serde(default)]
    pub stages: Vec<Stage>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub median_ms: f64,
    pub mean_ms: f64,
    /// The sample standard deviation.
    pub deviation_ms: f64,
    pub min_ms: f64,
    pub max_ms: f64,
    pub q20_ms: f64,
    pub q80_ms: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub name: String,
    pub ms: f64,
}
