//! `wgsparse run attention`.

use wgsparse_formats::files::Inputs;
use wgsparse_gpu::host::shape::Shaped;
use wgsparse_gpu::{Context, Error, HostTensor, Result, with};
use wgsparse_ops::attention::{AttentionConfig, Order};
use wgsparse_ops::blocksparse::Layout;
use wgsparse_reference::attention as reference;

use super::Kernels;
use crate::run::{Command, Job, Lookalike, Operation, Outputs};
use crate::suites::blocksparse::run::read_layout;

pub const COMMANDS: &[Command] = &[Command::of::<Flags>("attention")];

/// Fused attention under a mask: q, k, v, layout?, lengths?, mask?, sinks?, do? to o, lse and the gradients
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
    /// The order of q, k, v, o and their gradients: [Z, H, M, d] by heads, or [Z, M, H, d] by tokens
    #[arg(long, default_value = "heads", value_name = "heads|tokens")]
    order: Order,
    /// Turn each score s into C·tanh(s / C), before any mask
    #[arg(long, value_name = "C", allow_negative_numbers = true)]
    softcap: Option<f32>,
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
        &["q", "k", "v", "layout", "lengths", "mask", "sinks", "do"]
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
            Lookalike::Optional(
                "mask",
                &["attn_mask", "attention_mask", "causal_mask", "bias", "attn_bias", "attention_bias"],
            ),
            Lookalike::Optional("sinks", &["attn_sinks", "attention_sinks", "s_aux"]),
            Lookalike::Unsupported(
                &["padding_mask", "key_padding_mask", "cu_seqlens", "cu_seqlens_q", "cu_seqlens_k"],
                "attention takes padding as `lengths`, or as a `mask` of [Z or 1, H or 1, M, N]",
            ),
            Lookalike::Unsupported(&["alibi_slopes"], "attention takes ALiBi's biases as a float `mask`"),
            Lookalike::Unsupported(&["softcap", "logit_softcap"], "a soft cap is the flag --softcap"),
        ]
    }

    fn f32_input_names(&self) -> &'static [&'static str] {
        &["sinks"]
    }

    fn logarithm_names(&self) -> &'static [&'static str] {
        &["lse"]
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let (q, k, v) = (inputs.float("q")?, inputs.float("k")?, inputs.float("v")?);
        let (d_o, lengths) = (inputs.optional_float("do")?, inputs.optional_index("lengths")?);
        let (mask, sinks) =
            (inputs.optional_additive_mask("mask", q.dtype())?, inputs.optional_f32("sinks")?);
        let mask_shape =
            mask.as_ref().map(|mask| mask.dims::<4>("mask", "[Z or 1, H or 1, M, N]")).transpose()?;
        let (order, [of_q, of_k]) = (self.order, self.order.forms());
        let [q_shape, [_, key_heads, keys, _]] =
            [q.dims("q", of_q)?, k.dims("k", of_k)?].map(|shape| order.arrange(shape));
        let config = with!(
            AttentionConfig::new(q.dtype(), q_shape, [key_heads, keys]),
            scale = self.scale,
            causal = self.causal,
            window = self.window,
            layout = self.layout(inputs)?,
            order,
            softcap = self.softcap,
            mask = mask_shape.map(|[sequences, heads, ..]| [sequences, heads]),
            has_sinks = sinks.is_some(),
            backward = d_o.is_some()
        );
        let entries = lengths.as_ref().map(HostTensor::to_i32);
        let tensors = reference::Inputs {
            q: &q,
            k: &k,
            v: &v,
            lengths: None,
            mask: mask.as_ref(),
            sinks: sinks.as_ref(),
        };
        let job =
            Job::<Kernels>::new(&config, tensors.sources(d_o.as_ref())?.with("lengths", lengths.as_ref()))?;
        entries.iter().try_for_each(|entries| check_lengths(entries, keys))?;
        let tensors = reference::Inputs { lengths: entries.as_deref(), ..tensors };
        job.run(context, || Outputs::evaluate(&reference::all_outputs(&config, &tensors, d_o.as_ref())))
    }
}
