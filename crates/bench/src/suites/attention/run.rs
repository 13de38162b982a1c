//! `wgsparse run attention`.

use wgsparse_formats::files::Inputs;
use wgsparse_gpu::host::shape::Shaped;
use wgsparse_gpu::{Context, Error, HostTensor, Result, with};
use wgsparse_ops::attention::AttentionConfig;
use wgsparse_ops::blocksparse::Layout;
use wgsparse_reference::attention as reference;

use super::Kernels;
use crate::run::{Command, Job, Lookalike, Operation, Outputs};
use crate::suites::blocksparse::run::read_layout;

pub const COMMANDS: &[Command] = &[Command::of::<Flags>("attention")];

/// Fused attention under a mask: q, k, v, layout?, lengths?, do? to o, lse, dq, dk, dv
#[derive(clap::Args)]
struct Flags {
    /// Hide the keys after a row's position
    #[arg(long)]
    causal: bool,
    /// Hide the keys that are W or more before a row's position
    #[arg(long, value_name = "W")]
    window: Option<usize>,
    /// The side of a block of `layout`
    #[arg(long, value_name = "16|32|64|128")]
    block: Option<usize>,
    /// The factor of q·k [default: 1/√d]
    #[arg(long, allow_negative_numbers = true)]
    scale: Option<f32>,
}

impl Flags {
    fn layout(&self, inputs: &Inputs) -> Result<Option<Layout>> {
        if self.block.is_none() && inputs.has("layout") {
            return Err(Error::tensor("layout", "it needs --block 16, 32, 64 or 128"));
        }
        self.block.map(|block| read_layout(inputs, block, |_| 1)).transpose()
    }
}

fn check_lengths(lengths: &[i32], keys: usize) -> Result<()> {
    let is_allowed = |&length: &i32| usize::try_from(length).is_ok_and(|length| length <= keys);
    lengths.iter().position(|length| !is_allowed(length)).map_or(Ok(()), |entry| {
        let problem =
            format!("entry {entry} is {}, but must be from 0 to the {keys} keys of `k`", lengths[entry]);
        Err(Error::tensor("lengths", problem))
    })
}

impl Operation for Flags {
    fn input_names(&self) -> &'static [&'static str] {
        &["q", "k", "v", "layout", "lengths", "do"]
    }

    fn lookalikes(&self) -> &'static [Lookalike] {
        &[
            Lookalike::Gradient("do"),
            Lookalike::Optional(
                "lengths",
                &[
                    "lens",
                    "seq_lens",
                    "seq_lengths",
                    "kv_lens",
                    "kv_lengths",
                    "key_lengths",
                    "cache_seqlens",
                    "seqlens_k",
                    "seqused_k",
                    "context_lens",
                ],
            ),
            Lookalike::Optional("layout", &["block_mask", "block_layout"]),
            Lookalike::Unsupported(
                &[
                    "mask",
                    "attn_mask",
                    "attention_mask",
                    "causal_mask",
                    "padding_mask",
                    "key_padding_mask",
                    "bias",
                    "attn_bias",
                    "attention_bias",
                    "alibi_slopes",
                    "cu_seqlens",
                    "cu_seqlens_q",
                    "cu_seqlens_k",
                ],
                "attention hides keys only by --causal, --window, `lengths` and a `layout` of blocks, and adds nothing to its scores",
            ),
            Lookalike::Unsupported(&["sinks", "attention_sinks"], "attention has no sinks"),
        ]
    }

    fn logarithm_names(&self) -> &'static [&'static str] {
        &["lse"]
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let (q, k, v) = (inputs.float("q")?, inputs.float("k")?, inputs.float("v")?);
        let (d_o, lengths) = (inputs.optional_float("do")?, inputs.optional_index("lengths")?);
        let (q_shape, [_, key_heads, keys, _]) = (q.dims("q", "[Z, H, M, d]")?, k.dims("k", "[Z, G, N, d]")?);
        let config = with!(
            AttentionConfig::new(q.dtype(), q_shape, [key_heads, keys]),
            scale = self.scale,
            causal = self.causal,
            window = self.window,
            layout = self.layout(inputs)?,
            backward = d_o.is_some()
        );
        let entries = lengths.as_ref().map(HostTensor::to_i32);
        let tensors = reference::Inputs { q: &q, k: &k, v: &v, lengths: None };
        let job =
            Job::<Kernels>::new(&config, tensors.sources(d_o.as_ref())?.with("lengths", lengths.as_ref()))?;
        entries.iter().try_for_each(|entries| check_lengths(entries, keys))?;
        let tensors = reference::Inputs { lengths: entries.as_deref(), ..tensors };
        job.run(context, || Outputs::evaluate(&reference::all_outputs(&config, &tensors, d_o.as_ref())))
    }
}
