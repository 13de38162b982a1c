//! `wgsparse run attention`.

use wgsparse_gpu::host::shape::Shaped;
use wgsparse_gpu::{Error, HostTensor, Result, with};
use wgsparse_ops::attention::{AttentionConfig, Order};
use wgsparse_ops::blocksparse::Layout;
use wgsparse_reference::{Expected, Sources, attention as reference};

use super::Kernels;
use crate::run::{Command, Inputs, Job, Kind, Lookalike, Operation};

pub const COMMANDS: &[Command] = &[Command::of::<Flags>(
    "attention",
    &[
        ("q", "[Z, H, M, d], where d is a multiple of 8, up to 256"),
        ("k", "[Z, G, N, d], where G divides H"),
        ("v", "like k"),
        ("layout?", "[H or 1, ⌈M/block⌉, ⌈N/block⌉], zero where a block is hidden"),
        ("lengths?", "[Z], the keys that each sequence has"),
        ("do?", "like o"),
        ("mask?", "[Z or 1, H or 1, M, N], added to the scores, or false where a key is hidden"),
        ("sinks?", "[H] in f32, one more score in each row"),
    ],
    &[
        ("o", "like q"),
        ("lse", "[Z, H, M] in f32"),
        ("dq?", "like q"),
        ("dk?", "like k"),
        ("dv?", "like v"),
        ("dsinks?", "like sinks"),
    ],
)];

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
    fn layout(&self, inputs: &dyn Inputs) -> Result<Option<Layout>> {
        if self.block.is_none() && inputs.has("layout") {
            return Err(Error::tensor("layout", "it needs --block 16, 32, 64 or 128"));
        }
        self.block.map(|block| inputs.layout(block, 1)).transpose()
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

    fn job(&self, inputs: &dyn Inputs) -> Result<Job> {
        let (q, k, v) = (inputs.float("q")?, inputs.float("k")?, inputs.float("v")?);
        let (d_o, lengths) = (inputs.optional("do", Kind::Float)?, inputs.optional("lengths", Kind::Index)?);
        let (mask, sinks) =
            (inputs.optional("mask", Kind::AdditiveMask(q.dtype()))?, inputs.optional("sinks", Kind::F32)?);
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
        let sources = Sources::new().with_source("q", q).with_source("k", k).with_source("v", v);
        let sources = sources.with_source("mask", mask).with_source("sinks", sinks);
        let job = Job::new::<Kernels>(
            &config,
            sources.with_source("lengths", lengths).with_source("do", d_o),
            expected,
        )?;
        job.entries("lengths").iter().try_for_each(|entries| check_lengths(entries, keys))?;
        Ok(job)
    }
}

fn expected(config: &AttentionConfig, sources: &Sources) -> Result<Vec<Expected>> {
    let lengths = sources.optional("lengths").map(HostTensor::to_i32);
    let inputs = reference::Inputs {
        q: sources.tensor("q")?,
        k: sources.tensor("k")?,
        v: sources.tensor("v")?,
        lengths: lengths.as_deref(),
        mask: sources.optional("mask"),
        sinks: sources.optional("sinks"),
    };
    Ok(reference::all_outputs(config, &inputs, sources.optional("do")))
}
