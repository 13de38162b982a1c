//! Attention as the block-sparse sdd, softmax and dsd in a row, with the scores in memory.

use wgsparse_gpu::host::memory::with_room;
use wgsparse_gpu::{Context, Error, Named, Plan, Result, Sequence, Tensor, distinct, with};
use wgsparse_ops::attention::{AttentionConfig, Order};
use wgsparse_ops::blocksparse::{Layout, Matmul, MatmulConfig, Mode, Softmax, SoftmaxConfig};
use wgsparse_reference::attention::Inputs;
use wgsparse_reference::{Expected, Placed, attention as reference};

use crate::measure::suite::{Trial, float_scratch};

/// The largest first, as those reuse the most of what they load.
const BLOCKS: [usize; 4] = [128, 64, 32, 16];

/// The side of the blocks, if those operators can run this attention: they have no grouped heads and none of its
/// options, and take only whole blocks. Only the forward pass is timed.
pub fn block_for(config: &AttentionConfig, of_layout: Option<usize>) -> Option<usize> {
    let &AttentionConfig { heads, key_heads, max_queries, max_keys, window, backward, .. } = config;
    let has_options =
        config.order != Order::Heads || config.softcap.is_some() || config.mask.is_some() || config.has_sinks;
    let is_possible =
        !backward && !has_options && heads == key_heads && max_queries == max_keys && max_keys > 0;
    let fits = |&block: &usize| {
        of_layout.is_none_or(|given| given == block)
            && max_keys.is_multiple_of(block)
            && window.is_none_or(|window| window.is_multiple_of(block))
    };
    BLOCKS.into_iter().find(fits).filter(|_| is_possible)
}

/// The same attention with a layout. A window becomes a band of blocks, in which a row sees at most as many keys.
pub fn in_whole_blocks(config: &AttentionConfig, block: usize) -> Result<AttentionConfig> {
    if config.layout.is_some() {
        return Ok(config.clone());
    }
    let blocks = config.max_keys / block;
    let band = config.window.map_or(blocks, |window| window / block);
    let is_stored = |row: usize, col: usize| (col <= row || !config.causal) && row < col + band;
    let mut stored = with_room(blocks * blocks)?;
    stored.extend((0..blocks * blocks).map(|place| is_stored(place / blocks, place % blocks)));
    let layout = Layout::from_mask(block, [1, blocks, blocks], &stored)?;
    Ok(with!(config.clone(), window = None, layout = Some(layout)))
}

struct Steps {
    scores: MatmulConfig,
    softmax: SoftmaxConfig,
    mix: MatmulConfig,
}

impl Steps {
    fn new(config: &AttentionConfig) -> Result<Self> {
        let &AttentionConfig { dtype, batch, heads, head_size, causal, .. } = config;
        let layout =
            config.layout.as_ref().ok_or_else(|| Error::invalid("unfused attention needs whole blocks"))?;
        let (layout, scale) = (layout.repeated(heads)?, config.score_scale() as f32);
        Ok(Self {
            scores: with!(MatmulConfig::new(dtype, Mode::Sdd, &layout, head_size), batch, trans_b = true),
            softmax: with!(SoftmaxConfig::new(dtype, &layout), batch, scale, causal),
            mix: with!(MatmulConfig::new(dtype, Mode::Dsd, &layout, head_size), batch),
        })
    }
}

pub fn inspect(context: &Context, config: &AttentionConfig) -> Result<Plan> {
    let Steps { scores, softmax, mix } = Steps::new(config)?;
    Ok(joined([
        &Matmul::inspect(context, &scores)?,
        &Softmax::inspect(context, &softmax)?,
        &Matmul::inspect(context, &mix)?,
    ]))
}

fn joined([first, rest @ ..]: [&Plan; 3]) -> Plan {
    rest.into_iter().cloned().fold(first.clone(), |mut all, next| {
        all.tier = all.tier.max(next.tier);
        all.scratch_bytes += next.scratch_bytes;
        all.kernels.extend(next.kernels);
        all.notes = distinct([all.notes, next.notes].concat());
        all.decisions.extend(next.decisions);
        all
    })
}

pub struct Unfused {
    steps: Steps,
    /// q, k, v, the scores, their softmax and o.
    tensors: [Tensor; 6],
    expected: Expected,
}

impl Unfused {
    /// Shares the inputs that are `placed`.
    pub fn load(
        context: &Context,
        config: &AttentionConfig,
        inputs: &Inputs,
        placed: &Placed,
    ) -> Result<Self> {
        let steps = Steps::new(config)?;
        let sparse = || context.zeros(config.dtype, &steps.softmax.layout.sparse_shape(config.batch));
        let [q, k, v] = ["q", "k", "v"].map(|name| placed[name].clone());
        let tensors = [q, k, v, sparse()?, sparse()?, context.zeros(config.dtype, inputs.q.shape())?];
        Ok(Self { steps, tensors, expected: reference::unfused(config, inputs) })
    }

    pub fn trial(&self, context: &Context) -> Result<Trial> {
        let (scores, mix) =
            (Matmul::new(context, &self.steps.scores)?, Matmul::new(context, &self.steps.mix)?);
        let softmax = Softmax::new(context, &self.steps.softmax)?;
        let plan = joined([scores.plan(), softmax.plan(), mix.plan()]);
        let [q, k, v, s, p, o] = self.tensors.clone();
        let between: Vec<_> = [s.clone(), p.clone()]
            .into_iter()
            .chain(float_scratch(&scores))
            .chain(float_scratch(&mix))
            .collect();
        let mut trial = Trial::of_calls(plan, o.clone(), self.expected.clone(), move || {
            let product = |a, b, c| Named::new().with("a", a).with("b", b).with("c", c);
            Ok(Sequence::from_iter([
                scores.prepare_named(&product(&q, &k, &s))?,
                softmax.prepare_named(&Named::new().with("a", &s).with("y", &p))?,
                mix.prepare_named(&product(&p, &v, &o))?,
            ]))
        });
        trial.outputs.extend(between);
        Ok(trial)
    }
}
