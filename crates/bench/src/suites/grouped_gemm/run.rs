//! `wgsparse run grouped-gemm`.

use wgsparse_formats::files::Inputs;
use wgsparse_gpu::host::shape::Shaped;
use wgsparse_gpu::{Context, HostTensor, HostWeights, Result, with};
use wgsparse_ops::grouped_gemm::{
    Config, GroupedGemmKernels, Layout, Offsets, SLAB_ROWS, Schedule, host_spans,
};
use wgsparse_reference as reference;
use wgsparse_reference::Sources;

use crate::run::{Command, Job, Lookalike, Operation, Outputs};

pub const COMMANDS: &[Command] = &[Command::of::<Flags>("grouped-gemm")];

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
    fn config(&self, a: &HostTensor, b: &HostWeights, groups: usize) -> Result<Config> {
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
    fn input_names(&self) -> &'static [&'static str] {
        &["a", "b", "sizes", "offsets"]
    }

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

    fn idle_flag(&self, _: &Inputs) -> Option<&'static str> {
        (self.schedule != Schedule::Auto && matches!(self.layout, Layout::Tn | Layout::Tt))
            .then_some("--schedule has no effect with --layout tn or tt; it is for nt and nn")
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let (a, b) = (inputs.float("a")?, inputs.weights("b")?);
        let (sizes, offsets) = (inputs.index("sizes")?, inputs.optional_index("offsets")?);
        let mut config = self.config(&a, &b, sizes.dims::<1>("sizes", "[E]")?[0])?;
        let starts = offsets.as_ref().map(HostTensor::to_i32);
        config.offsets = match &starts {
            None => Offsets::Packed,
            Some(starts) if starts.iter().all(|&start| start % SLAB_ROWS as i32 == 0) => Offsets::Aligned,
            Some(_) => Offsets::Given,
        };
        let sources = Sources::new().with("a", &a).with_weights("b", &b).with("sizes", &sizes);
        let job = Job::<GroupedGemmKernels>::new(&config, sources.with("offsets", offsets.as_ref()))?;
        let spans = host_spans(&sizes.to_i32(), starts.as_deref(), a.rows())?;
        job.run(context, || Outputs::evaluate(&[reference::grouped_gemm::product(&config, &a, &b, &spans)]))
    }
}
