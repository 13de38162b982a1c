//! `wgsparse run grouped-gemm`.

use wgsparse_gpu::host::shape::Shaped;
use wgsparse_gpu::{HostTensor, Result, with};
use wgsparse_ops::grouped_gemm::{
    Config, GroupedGemmKernels, Layout, Offsets, SLAB_ROWS, Schedule, host_spans,
};
use wgsparse_reference as reference;
use wgsparse_reference::{Expected, Source, Sources};

use crate::run::{Command, Inputs, Job, Kind, Lookalike, Operation};

pub const COMMANDS: &[Command] = &[Command::of::<Flags>(
    "grouped-gemm",
    &[
        ("a", "[M, K], or [M, N] in the layouts tn and tt"),
        ("b", "[E, N, K] in nt, where it may be quantized; [E, K, N] in nn; [M, K] in tn; [K, M] in tt"),
        ("sizes", "[E], the rows of each group"),
        ("offsets?", "[E], each group's first row; by default the groups are packed from row 0"),
    ],
    &[("c", "[M, N], or [E, N, K] in the layouts tn and tt")],
)];

/// One product for each group of rows: a, b, sizes and optional offsets to c
#[derive(clap::Args)]
struct Flags {
    /// The product that each group takes
    #[arg(long, default_value = "nt", value_name = "nt|nn|tn|tt")]
    layout: Layout,
    /// How nt and nn walk their tiles
    #[arg(long, default_value = "auto", value_name = "auto|padded|nopad|persistent")]
    schedule: Schedule,
}

impl Flags {
    fn config(&self, a: &Source, b: &Source, groups: usize) -> Result<Config> {
        // A format that the layout cannot take is the cause, and not the shape that follows from it.
        with!(Config::new(a.dtype(), 0, 0, 0, 0), layout = self.layout, format = b.format()).validate()?;
        let (m, n, k) = match self.layout {
            Layout::Nt => (a.dims::<2>("a", "[M, K]")?[0], b.dims::<3>("b", "[E, N, K]")?[1], a.cols()),
            Layout::Nn => (a.dims::<2>("a", "[M, K]")?[0], b.dims::<3>("b", "[E, K, N]")?[2], a.cols()),
            Layout::Tn => (a.dims::<2>("a", "[M, N]")?[0], a.cols(), b.dims::<2>("b", "[M, K]")?[1]),
            Layout::Tt => (a.dims::<2>("a", "[M, N]")?[0], a.cols(), b.dims::<2>("b", "[K, M]")?[0]),
        };
        // With weights, they say how many groups there are, and `sizes` is what disagrees.
        let groups = if b.shape().len() == 3 { b.shape()[0] } else { groups };
        Ok(with!(
            Config::new(a.dtype(), m, groups, n, k),
            layout = self.layout,
            schedule = self.schedule,
            format = b.format()
        ))
    }
}

impl Operation for Flags {
    fn lookalikes(&self) -> &'static [Lookalike] {
        &[
            Lookalike::Optional(
                "offsets",
                &["offs", "starts", "group_offsets", "expert_offsets", "row_offsets"],
            ),
            Lookalike::Unsupported(&["bias"], "the grouped GEMM adds no bias"),
            Lookalike::Unsupported(&["dc"], "its gradients are the layouts nn and tn"),
        ]
    }

    fn idle_flag(&self, _: &dyn Inputs) -> Option<&'static str> {
        (self.schedule != Schedule::Auto && matches!(self.layout, Layout::Tn | Layout::Tt))
            .then_some("--schedule has no effect with --layout tn or tt; it is for nt and nn")
    }

    fn job(&self, inputs: &dyn Inputs) -> Result<Job> {
        let (a, b) = (inputs.float("a")?, inputs.read("b", Kind::Weights)?);
        let (sizes, offsets) = (inputs.read("sizes", Kind::Index)?, inputs.optional("offsets", Kind::Index)?);
        let mut config = self.config(&a, &b, sizes.dims::<1>("sizes", "[E]")?[0])?;
        let starts = offsets.as_ref().and_then(Source::tensor).map(HostTensor::to_i32);
        config.offsets = match &starts {
            Some(starts) if starts.iter().all(|&start| start % SLAB_ROWS as i32 == 0) => Offsets::Aligned,
            _ if offsets.is_some() => Offsets::Given,
            _ => Offsets::Packed,
        };
        let rows = a.rows();
        let sources = Sources::new().with_source("a", a).with_source("b", b).with_source("sizes", sizes);
        let job = Job::new::<GroupedGemmKernels>(&config, sources.with_source("offsets", offsets), expected)?;
        // Where only one list is on the host, it is checked as far as it can be alone.
        let sizes = job.entries("sizes").or_else(|| starts.as_ref().map(|starts| vec![0; starts.len()]));
        sizes.map(|sizes| host_spans(&sizes, starts.as_deref(), rows)).transpose()?;
        Ok(job)
    }
}

fn expected(config: &Config, sources: &Sources) -> Result<Vec<Expected>> {
    let (a, starts) = (sources.tensor("a")?, sources.optional("offsets").map(HostTensor::to_i32));
    let spans = host_spans(&sources.tensor("sizes")?.to_i32(), starts.as_deref(), a.rows())?;
    Ok(vec![reference::grouped_gemm::product(config, a, &sources.weights("b")?, &spans)])
}
