//! Fused attention under each kind of mask, beside the block-sparse operators in a row.

mod presets;
#[cfg(feature = "run")]
mod run;
mod unfused;

use std::sync::OnceLock;
use wgsparse_gpu::host::memory::with_room;
use wgsparse_gpu::{Context, DType, Error, HostTensor, Op, Plan, Result, named_choices, with};
use wgsparse_ops::attention::{Attention, AttentionConfig, AttentionKernels, Order};
use wgsparse_ops::blocksparse::Layout;
use wgsparse_reference::attention::{BATCH_ROWS, Inputs, Visibility};
use wgsparse_reference::{Placed, WithGradients, attention as reference};

use crate::measure::footprint::Footprint;
use crate::measure::results::Mode;
use crate::measure::suite::{Case, Dimensions, Prepare, Suite, Trial, Work};
use crate::suites::pass::Pass;
use crate::suites::values::{Role, Values};
use unfused::Unfused;

pub const SUITE: Suite = Suite {
    name: "attention",
    operators: &[],
    #[cfg(feature = "run")]
    commands: run::COMMANDS,
    mode: Mode::Hot,
    variants: &[UNFUSED, "fused"],
    flags: &[
        ("mask", "causal, window, random or none; each has sizes of its own"),
        ("batch", "Z, the sequences"),
        ("heads", "H, the query heads"),
        ("key-heads", "G, the heads of the keys and values"),
        ("queries", "M, the queries of a sequence"),
        ("keys", "N, the keys of a sequence"),
        ("d", "The width of a head"),
        ("window", "The keys that a query sees with --mask window"),
        ("block", "The side of a block with --mask random"),
        ("density", "The share of blocks with --mask random; 0.1 by default"),
        super::PASS_FLAG,
        super::DTYPE_FLAG,
        super::VALUES_FLAG,
        ("order", "The order of the tensors: heads, the default, or tokens"),
        ("softcap", "The cap on the scores"),
        ("mask-tensor", "Adds a mask tensor: shared, or one for each of the sequences, the heads or both"),
        ("sinks", "true adds a sink to each head"),
    ],
    dimensions: presets::dimensions,
    grids: presets::grids,
    case,
};

type Kernels = WithGradients<AttentionKernels>;

const UNFUSED: &str = "unfused";
const DEFAULT_DENSITY: f64 = 0.1;
/// What the reference holds for each score of the rows at hand, and for each query of a backward pass.
const REFERENCE_BYTES: usize = 48;

#[derive(Clone, Copy, PartialEq)]
enum Mask {
    None,
    Causal,
    /// Causal too.
    Window,
    /// Blocks that all heads share, with the diagonal.
    Random,
}
named_choices!(Mask, "mask", { None => "none", Causal => "causal", Window => "window", Random => "random" });

/// What has a matrix of its own in a `mask` tensor.
#[derive(Clone, Copy, PartialEq)]
enum MaskTensor {
    Shared,
    Sequences,
    Heads,
    Both,
}
named_choices!(MaskTensor, "mask tensor", { Shared => "shared", Sequences => "sequences", Heads => "heads", Both => "both" });

#[derive(Clone, Copy)]
struct RandomBlocks {
    block: usize,
    density: f64,
    seed: u32,
}

impl RandomBlocks {
    fn layout(self, sizes: [usize; 2]) -> Result<Layout> {
        let [rows, cols] = sizes.map(|size| size.div_ceil(self.block.max(1)));
        let drawn = Layout::random(self.block, [rows, cols], self.density, self.seed)?;
        let mut stored = with_room(rows * cols)?;
        stored.extend((0..rows).flat_map(|row| (0..cols).map(move |col| row == col)));
        drawn.positions().for_each(|[_, row, col]| stored[row * cols + col] = true);
        Layout::from_mask(self.block, [1, rows, cols], &stored)
    }
}

struct Workload {
    /// Without the layout, which takes time and memory.
    outline: AttentionConfig,
    random: Option<RandomBlocks>,
    values: Values,
    config: OnceLock<Result<AttentionConfig>>,
    /// q, k, v and do.
    tensors: [HostTensor; 4],
    sinks: Option<HostTensor>,
    /// It takes host memory, so it is made only when it is needed.
    mask: OnceLock<Result<HostTensor>>,
    mask_seed: u32,
}

fn case(dimensions: &Dimensions, seed: u32) -> Result<Box<dyn Case>> {
    let (dtype, mask): (DType, Mask) = (dimensions.get("dtype")?, dimensions.get("mask")?);
    let size = |name| dimensions.size(name);
    let q_shape @ [batch, heads, _, d] = [size("batch")?, size("heads")?, size("queries")?, size("d")?];
    let (key_heads, keys) = (size("key-heads")?, size("keys")?);
    let outline = with!(
        AttentionConfig::new(dtype, q_shape, [key_heads, keys]),
        causal = matches!(mask, Mask::Causal | Mask::Window),
        window = (mask == Mask::Window).then(|| size("window")).transpose()?,
        order = dimensions.optional("order")?.unwrap_or_default(),
        softcap = dimensions.optional("softcap")?,
        mask = dimensions.optional("mask-tensor")?.map(|kind| match kind {
            MaskTensor::Shared => [1, 1],
            MaskTensor::Sequences => [batch, 1],
            MaskTensor::Heads => [1, heads],
            MaskTensor::Both => [batch, heads],
        }),
        has_sinks = dimensions.optional("sinks")?.unwrap_or(false),
        backward = dimensions.get::<Pass>("pass")? == Pass::Both
    );
    outline.validate()?;
    let density = dimensions.optional("density")?.unwrap_or(DEFAULT_DENSITY);
    let block = (mask == Mask::Random).then(|| size("block")).transpose()?;
    let random = block.map(|block| RandomBlocks { block, density, seed });
    // One block is enough to validate the block's side and the density.
    random.map(|random| random.layout([1, 1])).transpose()?;

    let (k_shape, seeds) = ([batch, key_heads, keys, d], super::seeds::<6>(seed));
    let values = Values::of(dimensions)?;
    values.but_not(if outline.order == Order::Tokens { &[Values::Nan] } else { &[] })?;
    // Keys and values have the mean, as a model's do.
    let input = |shape: [usize; 4], tensor: usize, mean| {
        values.tensor(Role { mean, power: 0.5 }, dtype, &outline.order.arrange(shape), seeds[tensor], 1.0)
    };
    let tensors =
        [input(q_shape, 0, 0)?, input(k_shape, 1, 8)?, input(k_shape, 2, 8)?, input(q_shape, 3, 0)?];
    // Large enough to take a good share of the weight from a few hundred keys.
    let sinks =
        outline.has_sinks.then(|| HostTensor::random(DType::F32, &[heads], seeds[4], 4.0)).transpose()?;
    let (config, mask) = Default::default();
    let mut workload =
        Workload { outline, random, values, config, tensors, sinks, mask, mask_seed: seeds[5] };
    if values == Values::Nan {
        workload.tensors = workload.with_nan_where_unread()?;
    }
    Ok(Box::new(workload))
}

/// Normal values, of which the lowest third become −∞.
fn random_mask(dtype: DType, shape: &[usize], seed: u32) -> Result<HostTensor> {
    let normal = HostTensor::random(dtype, shape, seed, 1.0)?;
    HostTensor::from_rows(dtype, shape, |row, values| {
        normal.read(row, 0, values);
        values.iter_mut().filter(|value| **value < -0.43).for_each(|value| *value = f64::NEG_INFINITY);
    })
}

impl Workload {
    fn mask(&self) -> Result<Option<&HostTensor>> {
        let Some(leading) = self.outline.mask else { return Ok(None) };
        let make = || random_mask(self.outline.dtype, &[leading, self.sizes()].concat(), self.mask_seed);
        self.mask.get_or_init(make).as_ref().map(Some).map_err(Error::clone)
    }

    fn inputs(&self) -> Result<Inputs<'_>> {
        let [q, k, v, _] = &self.tensors;
        Ok(Inputs { q, k, v, lengths: None, mask: self.mask()?, sinks: self.sinks.as_ref() })
    }

    fn sizes(&self) -> [usize; 2] {
        [self.outline.max_queries, self.outline.max_keys]
    }

    fn d_o(&self) -> Option<&HostTensor> {
        self.outline.backward.then_some(&self.tensors[3])
    }

    fn config(&self) -> Result<&AttentionConfig> {
        let build = || {
            let layout = self.random.map(|random| random.layout(self.sizes())).transpose()?;
            Ok(with!(self.outline.clone(), layout))
        };
        self.config.get_or_init(build).as_ref().map_err(Error::clone)
    }

    /// In the query rows that see nothing, and in the keys that no row sees.
    fn with_nan_where_unread(&self) -> Result<[HostTensor; 4]> {
        let (visibility, [q, k, v, d_o]) =
            (Visibility::new(self.config()?, self.sizes(), None).under(self.mask()?), self.tensors.clone());
        let by_query = |tensor| self.values.spoil(tensor, |query, _| visibility.keys_of(query).is_empty());
        let by_key = |tensor| self.values.spoil(tensor, |key, _| visibility.queries_of(key).is_empty());
        Ok([by_query(q)?, by_key(k)?, by_key(v)?, by_query(d_o)?])
    }

    /// The side of the unfused variant's blocks, if it can run this case.
    fn unfused_block(&self) -> Option<usize> {
        unfused::block_for(&self.outline, self.random.map(|random| random.block))
    }

    /// What a variant computes.
    fn config_of(&self, variant: &str) -> Result<AttentionConfig> {
        match self.unfused_block().filter(|_| variant == UNFUSED) {
            Some(block) => unfused::in_whole_blocks(self.config()?, block),
            None => self.config().cloned(),
        }
    }

    /// About how many of a head's scores the unfused variant stores, as a share.
    fn stored_share(&self) -> f64 {
        let AttentionConfig { causal, window, max_keys, .. } = self.outline;
        let by_position =
            window.map_or(1.0, |window| window as f64 / max_keys as f64).min(if causal { 0.5 } else { 1.0 });
        self.random.map_or(by_position, |random| random.density)
    }
}

impl Case for Workload {
    fn has_variant(&self, variant: &str) -> bool {
        variant != UNFUSED || self.unfused_block().is_some() && self.values == Values::Centred
    }

    fn footprint(&self, variant: &str) -> Footprint {
        let AttentionConfig { dtype, batch, heads, max_queries: queries, max_keys: keys, backward, .. } =
            self.outline;
        let gradients = self.outline.gradients(queries, keys);
        let rows = self.tensors[0].rows();
        let mut footprint = Footprint::of(&self.outline.tensors(queries, keys))
            .tensors(gradients.iter().filter(|spec| spec.is_output || spec.name == "do"))
            .checking(&[rows.min(BATCH_ROWS * rayon::current_num_threads()), keys, REFERENCE_BYTES])
            .checking(&[usize::from(backward), rows, REFERENCE_BYTES]);
        if let Some([sequences, heads]) = self.outline.mask {
            footprint = footprint.checking(&[sequences, heads, queries, keys, dtype.size()]);
        }
        if let Some(RandomBlocks { block, .. }) = self.random {
            footprint = footprint.planning(&[queries.div_ceil(block), keys.div_ceil(block), 16]);
        }
        let Some(block) = self.unfused_block().filter(|_| variant == UNFUSED) else { return footprint };
        let places = [queries / block, keys / block];
        let stored = (self.stored_share() * places[0] as f64 * places[1] as f64) as usize;
        let scores = [batch, heads, stored, block, block];
        footprint.input(dtype, &scores).input(dtype, &scores).planning(&places).planning(&[heads, stored, 32])
    }

    fn work(&self, variant: &str) -> Work {
        let Ok(config) = self.config_of(variant) else { return Work::default() };
        let visibility = Visibility::new(&config, self.sizes(), None);
        // The backward pass has five products to the forward pass's two, and a gradient for each tensor.
        let (products, copies) = if config.backward { (7.0, 2.0) } else { (2.0, 1.0) };
        let (d, rows) = (config.head_size as f64, self.tensors[0].rows() + visibility.visible_keys());
        Work {
            flops: Some(2.0 * products * d * visibility.visible_pairs() as f64),
            bytes: Some(2.0 * copies * d * rows as f64 * config.dtype.size() as f64),
        }
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let layout = self.config().ok().and_then(|config| config.layout.as_ref());
        layout.map(|layout| ("stored blocks", layout.stored_blocks().to_string())).into_iter().collect()
    }

    fn run_reference(&self) -> Result<()> {
        let outputs = reference::all_outputs(self.config()?, &self.inputs()?, self.d_o());
        outputs.iter().try_for_each(|output| output.evaluate().map(drop))
    }

    fn plan(&self, context: &Context, variant: &str) -> Result<Option<Plan>> {
        match variant {
            UNFUSED => unfused::inspect(context, &self.config_of(variant)?).map(Some),
            _ => Attention::inspect(context, self.config()?).map(Some),
        }
    }

    fn load(&self, context: &Context) -> Result<Prepare> {
        let (config, tensors) = (self.config()?.clone(), self.tensors.clone());
        let sources = self.inputs()?.sources(self.d_o())?;
        let placed = Placed::new(context, &sources.signature::<Kernels>(&config)?, &sources)?;
        let expected = reference::all_outputs(&config, &self.inputs()?, self.d_o());

        // The scores are large, so they are allocated only if that variant runs.
        let (unfused_config, unfused, base) = (self.config_of(UNFUSED)?, OnceLock::new(), context.clone());
        Ok(Box::new(move |context, variant| {
            if variant == UNFUSED {
                let [q, k, v, _] = &tensors;
                let inputs = Inputs { q, k, v, lengths: None, mask: None, sinks: None };
                let load = || Unfused::load(&base, &unfused_config, &inputs, &placed);
                return unfused.get_or_init(load).as_ref().map_err(Error::clone)?.trial(context);
            }
            Ok(Trial::new(Op::<Kernels>::new(context, &config)?, &placed, expected.clone()))
        }))
    }
}
