//! Grouped GEMM at the sizes of Qwen3-235B (128 experts) and DeepSeek-V3 (256).

#[cfg(feature = "run")]
mod run;

use std::ops::Range;
use std::sync::OnceLock;
use wgsparse_gpu::{
    Context, DType, Error, HostTensor, HostWeights, Plan, Result, WeightFormat, named_choices, with,
};
use wgsparse_ops::grouped_gemm::{
    Config, GroupedGemm, GroupedGemmKernels, Layout, Offsets, SLAB_ROWS, Schedule,
};
use wgsparse_reference as reference;
use wgsparse_reference::{Expected, Placed, Sources};

use crate::measure::footprint::Footprint;
use crate::measure::results::Mode;
use crate::measure::suite::{Case, Dimension, Dimensions, Prepare, Preset, Suite, Trial, Work};
use crate::suites::values::{Role, VALUES, Values};

pub const SUITE: Suite = Suite {
    name: "grouped-gemm",
    operators: &[],
    #[cfg(feature = "run")]
    commands: run::COMMANDS,
    mode: Mode::Hot,
    variants: &["padded", "nopad", "persistent", "auto"],
    flags: &[
        ("experts", "E, the number of groups"),
        ("tokens", "T; the product has T × top-k rows"),
        ("top-k", "The rows that each token gives; 8 by default"),
        ("n", "N, the width of the result"),
        ("k", "K, the width of the input"),
        ("distribution", "How the rows are shared between the groups: uniform or skewed"),
        ("layout", "nt, or its gradients nn and tn, or tt"),
        super::DTYPE_FLAG,
        super::WEIGHTS_FLAG,
        super::VALUES_FLAG,
    ],
    dimensions,
    grids,
    case,
};

const DEFAULT_TOP_K: usize = 8;
const DEVIATION: f32 = 0.02;
/// The rows after the last group, where they hold NaN.
const SPARE_ROWS: usize = 5;
/// Of `a` and a quantized `b`, whose decoded weights then lie outside the range of f16, or near the ends of f32.
const PAST_THE_RANGE: [Role; 2] = [Role { mean: 8, power: -2.0 }, Role { mean: 0, power: 2.9 }];
/// Each group costs the host a few words, and the GPU a tile.
const MOST_EXPERTS: usize = 1 << 20;

fn dimensions(preset: Preset) -> Vec<Dimension> {
    let (experts, tokens, n, k): (&[usize], &[usize], usize, usize) = match preset {
        // Groups of 140, 160 and 168 rows and small ones reach every copy of the tallest tiles' loop.
        Preset::Check => (&[11], &[44, 50], 139, 267),
        Preset::Quick => (&[8, 16], &[8, 64], 128, 224),
        Preset::Full => (&[128, 256], &[512, 4096], 4096, 7168),
    };
    let checking = preset == Preset::Check;
    vec![
        Dimension::new("experts", experts),
        Dimension::new("tokens", tokens),
        Dimension::optional("top-k"),
        Dimension::new("n", &[n]),
        Dimension::new("k", &[k]),
        Dimension::new("distribution", if checking { &[Distribution::Skewed] } else { Distribution::ALL }),
        Dimension::new("layout", if checking { Layout::ALL } else { &[Layout::Nt] }),
        Dimension::new("dtype", if checking { &DType::FLOATS } else { &[DType::Bf16] }),
        Dimension::new("weights", &[WeightFormat::Plain]),
        Dimension::optional(VALUES),
    ]
}

fn grids(preset: Preset) -> Vec<Vec<Dimension>> {
    use WeightFormat::{Fp8, Mxfp4, Q4K, Q6K};
    let quantized = |formats: &[WeightFormat], dtype: DType| {
        vec![
            Dimension::new("weights", formats),
            Dimension::new("tokens", &[44]),
            Dimension::new("k", &[512]),
            Dimension::new("layout", &[Layout::Nt]),
            Dimension::new("dtype", &[dtype]),
        ]
    };
    // Four groups are too long for the matrix units, though the mean is not.
    let long_group = [
        Dimension::new("experts", &[24]),
        Dimension::new("tokens", &[24_000]),
        Dimension::new("n", &[2]),
        Dimension::new("k", &[3]),
        Dimension::new("layout", &[Layout::Tn]),
        Dimension::new("dtype", &[DType::F16]),
    ];
    let one_size = || Dimension::new("tokens", &[44]);
    let past_the_range =
        |format, dtype| Values::grid(&[Values::Large, Values::Small], quantized(&[format], dtype));
    match preset {
        Preset::Check => vec![
            quantized(&[Q6K, Fp8], DType::F16),
            quantized(&[Q4K, Mxfp4], DType::Bf16),
            Values::grid(&Values::EXTREMES, [one_size(), Dimension::new("layout", &[Layout::Nt])]),
            Values::grid(&[Values::Nan], [one_size()]),
            past_the_range(Fp8, DType::F16),
            past_the_range(Mxfp4, DType::Bf16),
            Values::grid(&[Values::Equal], long_group),
        ],
        Preset::Quick => Vec::new(),
        // The two gradients, at the size of a training step.
        Preset::Full => vec![vec![
            Dimension::exhaustive("layout", &[Layout::Nn, Layout::Tn]),
            Dimension::new("tokens", &[4096]),
        ]],
    }
}

#[derive(Clone, Copy)]
enum Distribution {
    Uniform,
    /// A fifth of the groups share four fifths of the rows.
    Skewed,
}
named_choices!(Distribution, "distribution", { Uniform => "uniform", Skewed => "skewed" });

impl Distribution {
    fn sizes(self, rows: usize, groups: usize) -> Vec<usize> {
        let (mut sizes, gets_remainder) = match self {
            Distribution::Uniform => (vec![rows / groups; groups], groups - 1),
            Distribution::Skewed => {
                let popular = (groups / 5).max(1);
                let large = 4 * rows / 5 / popular;
                let small = (rows - large * popular).checked_div(groups - popular).unwrap_or(0);
                ((0..groups).map(|group| if group < popular { large } else { small }).collect(), 0)
            }
        };
        sizes[gets_remainder] += rows - sizes.iter().sum::<usize>();
        sizes
    }
}

struct Workload {
    config: Config,
    distribution: Distribution,
    seeds: [u32; 2],
    values: Values,
}

fn case(dimensions: &Dimensions, seed: u32) -> Result<Box<dyn Case>> {
    let (groups, top_k) = (dimensions.size("experts")?, dimensions.size_or("top-k", DEFAULT_TOP_K)?);
    let rows = top_k.checked_mul(dimensions.size("tokens")?).filter(|&rows| rows <= i32::MAX as usize);
    let rows =
        rows.ok_or_else(|| Error::invalid(format!("--tokens times --top-k is at most {}", i32::MAX)))?;
    if !(1..=MOST_EXPERTS).contains(&groups) {
        return Err(Error::invalid(format!("--experts must be 1 to {MOST_EXPERTS}")));
    }
    let config =
        Config::new(dimensions.get("dtype")?, rows, groups, dimensions.size("n")?, dimensions.size("k")?);
    let format = dimensions.optional("weights")?.unwrap_or_default();
    let config = with!(config, layout = dimensions.get("layout")?, format);
    config.validate()?;
    let values =
        Values::of(dimensions)?.but_not(if format.is_quantized() { &[Values::Equal] } else { &[] })?;
    values.check_stored(
        config
            .shapes(rows + groups * SLAB_ROWS)
            .iter()
            .map(|shape| shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size)))
            .fold(0, usize::max),
    )?;
    Ok(Box::new(Workload {
        values,
        config,
        distribution: dimensions.get("distribution")?,
        seeds: super::seeds(seed),
    }))
}

/// The workload's rows, either packed or with each group starting a slab.
struct Arrangement {
    config: Config,
    spans: Vec<Range<usize>>,
    a: HostTensor,
    b: HostWeights,
}

/// The padded schedule is timed in place.
fn offsets_for(schedule: Schedule, layout: Layout) -> Offsets {
    match (schedule, layout) {
        (Schedule::Padded, Layout::Nt | Layout::Nn) => Offsets::Aligned,
        _ => Offsets::Packed,
    }
}

impl Workload {
    fn sizes(&self) -> Vec<usize> {
        self.distribution.sizes(self.config.max_rows, self.config.groups)
    }

    fn arrange(&self, offsets: Offsets) -> Result<Arrangement> {
        let alignment = if offsets == Offsets::Aligned { SLAB_ROWS } else { 1 };
        let mut rows = 0;
        let mut place = |&size: &usize| {
            let start = rows;
            rows += size.next_multiple_of(alignment);
            start..start + size
        };
        let spans: Vec<_> = self.sizes().iter().map(&mut place).collect();
        let values = self.values;
        rows += if values == Values::Nan { SPARE_ROWS } else { 0 };
        let config = with!(self.config.clone(), max_rows = rows, offsets);
        let (Config { dtype, format, layout, .. }, [a_shape, b_shape, _]) =
            (config.clone(), config.shapes(rows));
        let [of_a, of_b] = if format.is_quantized() { PAST_THE_RANGE } else { Role::OPERANDS };
        let is_spare = |row: usize| {
            spans.get(spans.partition_point(|span| span.end <= row)).is_none_or(|span| row < span.start)
        };
        let a = values
            .spoil(values.tensor(of_a, dtype, &a_shape, self.seeds[0], DEVIATION)?, |row, _| is_spare(row))?;
        let b = if format.is_quantized() {
            HostWeights::random(
                format,
                dtype,
                &b_shape,
                self.seeds[1],
                DEVIATION * values.factor(dtype, of_b),
            )?
        } else {
            let is_unread =
                |row, col| layout == Layout::Tn && is_spare(row) || layout == Layout::Tt && is_spare(col);
            values.spoil(values.tensor(of_b, dtype, &b_shape, self.seeds[1], DEVIATION)?, is_unread)?.into()
        };
        Ok(Arrangement { a, b, config, spans })
    }
}

#[derive(Clone)]
struct Loaded {
    config: Config,
    placed: Placed,
    expected: Expected,
}

impl Arrangement {
    fn expected(&self) -> Expected {
        reference::grouped_gemm::product(&self.config, &self.a, &self.b, &self.spans)
    }

    /// It shares the tensors of `other` that do not depend on the arrangement.
    fn load(&self, context: &Context, other: &Placed) -> Result<Loaded> {
        let indices = |of: fn(&Range<usize>) -> usize| {
            let values: Vec<i32> = self.spans.iter().map(|span| of(span) as i32).collect();
            HostTensor::from_i32(&[values.len()], &values)
        };
        let offsets =
            (self.config.offsets == Offsets::Aligned).then(|| indices(|span| span.start)).transpose()?;
        let sources = Sources::new()
            .with("a", &self.a)
            .with_weights("b", &self.b)
            .with("sizes", &indices(Range::len)?)
            .with("offsets", offsets.as_ref());
        let placed =
            other.reusing(context, &sources.signature::<GroupedGemmKernels>(&self.config)?, &sources)?;
        Ok(Loaded { config: self.config.clone(), placed, expected: self.expected() })
    }
}

impl Case for Workload {
    /// `tn` and `tt` have no schedule.
    fn has_variant(&self, variant: &str) -> bool {
        matches!(self.config.layout, Layout::Nt | Layout::Nn) || variant == "auto"
    }

    fn footprint(&self, _: &str) -> Footprint {
        let Config { max_rows: m, n, k, .. } = self.config;
        let sums = match self.config.layout {
            Layout::Nt | Layout::Nn => [m, n, k],
            Layout::Tn | Layout::Tt => [n, k, m],
        };
        Footprint::default().tensors(&self.config.tensors(m)).checking_product(sums)
    }

    fn work(&self, _: &str) -> Work {
        let [m, n, k] = [self.config.max_rows, self.config.n, self.config.k].map(|size| size as f64);
        let touched = match self.config.layout {
            Layout::Nt | Layout::Nn => self.sizes().iter().filter(|&&size| size > 0).count(),
            Layout::Tn | Layout::Tt => self.config.groups,
        };
        let (elements, bytes) = self.config.format.block(self.config.dtype);
        let weights = touched as f64 * n * k * bytes as f64 / elements as f64;
        let rows = (m * k + m * n) * self.config.dtype.size() as f64;
        Work { flops: Some(2.0 * m * n * k), bytes: Some(rows + weights) }
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let sizes = self.sizes();
        let [least, largest] =
            [sizes.iter().min(), sizes.iter().max()].map(|size| size.copied().unwrap_or(0));
        let mean = self.config.max_rows as f64 / sizes.len() as f64;
        vec![(
            "group rows",
            format!("least {least}, mean {}, largest {largest}", (mean * 100.0).round() / 100.0),
        )]
    }

    fn run_reference(&self) -> Result<()> {
        self.arrange(Offsets::Packed)?.expected().evaluate().map(drop)
    }

    fn plan(&self, context: &Context, variant: &str) -> Result<Option<Plan>> {
        let schedule = variant.parse()?;
        let config = self.arrange(offsets_for(schedule, self.config.layout))?.config;
        GroupedGemm::inspect(context, &with!(config, schedule)).map(Some)
    }

    fn load(&self, context: &Context) -> Result<Prepare> {
        let packed = self.arrange(Offsets::Packed)?.load(context, &Placed::default())?;
        // The padded copy is made only if that variant runs.
        let (aligned, padded) = (self.arrange(Offsets::Aligned)?, OnceLock::new());
        Ok(Box::new(move |context, variant| {
            let schedule = variant.parse()?;
            let loaded = match offsets_for(schedule, packed.config.layout) {
                Offsets::Aligned => padded.get_or_init(|| aligned.load(context, &packed.placed)).clone()?,
                _ => packed.clone(),
            };
            let gemm = GroupedGemm::new(context, &with!(loaded.config.clone(), schedule))?;
            Ok(Trial::new(gemm, &loaded.placed, vec![loaded.expected]))
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::Distribution::{Skewed, Uniform};

    #[test]
    fn distributions_follow_their_definition() {
        assert_eq!(Uniform.sizes(11, 3), [3, 3, 5]);
        assert_eq!(Skewed.sizes(103, 10), [46, 41, 2, 2, 2, 2, 2, 2, 2, 2]);
        assert_eq!(Skewed.sizes(3, 6), [3, 0, 0, 0, 0, 0]);
        assert_eq!(Skewed.sizes(8, 1), [8]);
    }
}
