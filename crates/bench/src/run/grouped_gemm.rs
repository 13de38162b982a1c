//! `wgsparse run grouped-gemm`.

use super::{Operation, Outputs, upload};
use crate::resident::{Memory, WeightMemory};
use wgsparse_formats::files::Inputs;
use wgsparse_gpu::host::shape::Shaped;
use wgsparse_gpu::{Context, HostTensor, HostWeights, Result, with};
use wgsparse_ops::grouped_gemm::{
    Config, GroupedGemm, Layout, Offsets, QuantizedTensors, SLAB_ROWS, Schedule, host_spans,
};
use wgsparse_reference as reference;

#[derive(clap::Args)]
pub struct Flags {
    /// The product that each group takes
    #[arg(long, default_value = "nt", value_name = "nt|nn|tn|tt")]
    layout: Layout,
    /// How nt and nn walk their tiles
    #[arg(long, default_value = "auto", value_name = "auto|padded|nopad|persistent")]
    schedule: Schedule,
}

impl Flags {
    fn config(&self, a: &HostTensor, b: &HostWeights, groups: usize) -> Result<Config> {
        with!(Config::new(a.dtype(), 0, 0, 0, 0), layout = self.layout, format = b.format()).validate()?;
        let (m, n, k) = match self.layout {
            Layout::Nt => (a.dims::<2>("a", "[M, K]")?[0], b.dims::<3>("b", "[E, N, K]")?[1], a.cols()),
            Layout::Nn => (a.dims::<2>("a", "[M, K]")?[0], b.dims::<3>("b", "[E, K, N]")?[2], a.cols()),
            Layout::Tn => (a.dims::<2>("a", "[M, N]")?[0], a.cols(), b.dims::<2>("b", "[M, K]")?[1]),
            Layout::Tt => (a.dims::<2>("a", "[M, N]")?[0], a.cols(), b.dims::<2>("b", "[K, M]")?[0]),
        };
        // With weights, they say how many groups there are, and `sizes` is what disagrees.
        let groups = if b.shape().len() == 3 { b.shape()[0] } else { groups };
        let config = with!(
            Config::new(a.dtype(), m, groups, n, k),
            layout = self.layout,
            schedule = self.schedule,
            format = b.format()
        );
        config.tensors(m)[1].require_weights(b.format(), b.shape())?;
        Ok(config)
    }
}

impl Operation for Flags {
    fn input_names(&self) -> &'static [&'static str] {
        &["a", "b", "sizes", "offsets"]
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let (a, b) = (inputs.float("a")?, inputs.weights("b")?);
        let (sizes, offsets) = (inputs.index("sizes")?, inputs.optional_index("offsets")?);
        let mut config = self.config(&a, &b, sizes.dims::<1>("sizes", "[E]")?[0])?;
        let [_, b_spec, sizes_spec, offsets_spec, c_spec] = config.tensors(a.rows());
        sizes.require_spec(&sizes_spec)?;
        offsets.iter().try_for_each(|offsets| offsets.require_spec(&offsets_spec))?;
        let spans =
            host_spans(&sizes.to_i32(), offsets.as_ref().map(HostTensor::to_i32).as_deref(), a.rows())?;
        let Some(mut context) = context else {
            return Outputs::evaluate(&[reference::grouped_gemm::product(&config, &a, &b, &spans)]);
        };

        if offsets.is_some() {
            let aligned = spans.iter().all(|span| span.start.is_multiple_of(SLAB_ROWS));
            config.offsets = if aligned { Offsets::Aligned } else { Offsets::Given };
        }
        let gemm = GroupedGemm::new(context, &config)?;
        let offsets = offsets.map(|offsets| upload(context, "offsets", &offsets)).transpose()?;
        let tensors = QuantizedTensors {
            c: &context.output("c", c_spec.dtype, &c_spec.shape)?,
            a: &upload(context, "a", &a)?,
            b: &context.weights(&b_spec, &b)?,
            sizes: &upload(context, "sizes", &sizes)?,
            offsets: offsets.as_ref(),
        };
        context.submit(|encoder| gemm.record_quantized(encoder, &tensors))?;
        Outputs::download(context, gemm.plan(), &[("c", tensors.c)])
    }
}
