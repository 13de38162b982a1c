//! The cases of the attention suite: causal ones, and a grid for each other mask.

use wgsparse_gpu::DType;
use wgsparse_ops::attention::Order;

use super::{Mask, MaskTensor};
use crate::measure::suite::{Dimension, Preset};
use crate::suites::pass::Pass;
use crate::suites::values::{VALUES, Values};

/// One from each range of d that has tilings of its own.
const CHECKED_HEAD_SIZES: [usize; 3] = [24, 72, 136];

/// A grid of one mask, from Z, H, G, M and N, and its values of d.
fn sized(mask: Mask, sizes: [usize; 5], head_sizes: &[usize]) -> Vec<Dimension> {
    let sizes = ["batch", "heads", "key-heads", "queries", "keys"].into_iter().zip(sizes);
    [Dimension::exhaustive("mask", &[mask])]
        .into_iter()
        .chain(sizes.map(|(name, size)| Dimension::new(name, &[size])))
        .chain([Dimension::new("d", head_sizes)])
        .collect()
}

fn with<const N: usize>(grid: Vec<Dimension>, further: [Dimension; N]) -> Vec<Dimension> {
    grid.into_iter().chain(further).collect()
}

fn only_for(mask: Mask, dimension: Dimension) -> Dimension {
    let others: Vec<_> = Mask::ALL.iter().filter(|&&other| other != mask).collect();
    dimension.absent_where("mask", &others)
}

pub fn dimensions(preset: Preset) -> Vec<Dimension> {
    let (causal, window) = match preset {
        Preset::Check => (sized(Mask::Causal, [2, 4, 2, 139, 171], &CHECKED_HEAD_SIZES), 45),
        Preset::Quick => (sized(Mask::Causal, [1, 2, 2, 256, 256], &[128]), 128),
        Preset::Full => (sized(Mask::Causal, [1, 16, 16, 8192, 8192], &[128]), 1024),
    };
    let checking = preset == Preset::Check;
    with(
        causal,
        [
            only_for(Mask::Window, Dimension::new("window", &[window])),
            only_for(Mask::Random, Dimension::new("block", &[64])),
            only_for(Mask::Random, Dimension::new("density", if checking { &[0.3][..] } else { &[] })),
            Dimension::new("pass", if checking { &[Pass::Both] } else { Pass::ALL }),
            Dimension::new("dtype", if checking { &DType::FLOATS } else { &[DType::Bf16] }),
            Dimension::optional(VALUES),
            Dimension::optional("order"),
            Dimension::optional("softcap"),
            Dimension::optional("mask-tensor"),
            Dimension::optional("sinks"),
        ],
    )
}

pub fn grids(preset: Preset) -> Vec<Vec<Dimension>> {
    match preset {
        Preset::Check => checked_grids(),
        Preset::Quick => timed_grids(2, 256, [2, 8, 2, 1, 1024], [8, 1, 64]),
        Preset::Full => timed_grids(16, 8192, [8, 32, 8, 1, 32768], [32, 4, 512]),
    }
}

fn forward() -> Dimension {
    Dimension::new("pass", &[Pass::Forward])
}

/// `model` has H, G and the prompt of one sequence of a real model.
fn timed_grids(heads: usize, length: usize, decoding: [usize; 5], model: [usize; 3]) -> Vec<Vec<Dimension>> {
    let prefill = |mask, length, d| sized(mask, [1, heads, heads, length, length], &[d]);
    let [model_heads, key_heads, prompt] = model;
    let of_model = |queries, keys| {
        with(sized(Mask::Causal, [1, model_heads, key_heads, queries, keys], &[128]), [forward()])
    };
    vec![
        prefill(Mask::Window, 2 * length, 64),
        with(prefill(Mask::Random, length, 64), [Dimension::new("block", &[16, 32, 64])]),
        prefill(Mask::Random, length, 128),
        with(sized(Mask::None, decoding, &[128]), [forward()]),
        of_model(prompt, prompt),
        of_model(1, prompt / 4),
        of_model(1, 2 * prompt),
        of_model(1, 16 * prompt),
    ]
}

fn checked_grids() -> Vec<Vec<Dimension>> {
    let [small, medium, large] = CHECKED_HEAD_SIZES;
    let block = |side: usize| Dimension::new("block", &[side]);
    let random = |side, d| with(sized(Mask::Random, [1, 4, 2, 139, 267], &[d]), [block(side)]);
    let half = || Dimension::new("dtype", &[DType::F16]);
    // Whole blocks and no grouped heads, which the unfused variant needs.
    let plain = |mask| with(sized(mask, [1, 2, 2, 96, 96], &[small]), [forward(), half()]);
    let options = |grid, order: Order, mask: MaskTensor| {
        let capped = [Dimension::new("order", &[order]), Dimension::new("softcap", &[2])];
        with(with(grid, capped), [Dimension::new("mask-tensor", &[mask]), Dimension::new("sinks", &[true])])
    };
    let decoding = |keys| with(sized(Mask::Causal, [2, 8, 2, 1, keys], &[small]), [forward(), half()]);
    vec![
        options(sized(Mask::Causal, [2, 4, 2, 139, 171], &[small]), Order::Tokens, MaskTensor::Both),
        options(with(random(16, small), [half()]), Order::Heads, MaskTensor::Shared),
        options(decoding(1101), Order::Tokens, MaskTensor::Sequences),
        // A short cache, which takes one dispatch.
        decoding(139),
        Values::grid(&Values::EXTREMES, sized(Mask::Causal, [2, 4, 2, 139, 171], &[small])),
        // The first rows see nothing, and in the second the first keys are stale.
        Values::grid(&[Values::Nan], sized(Mask::Window, [1, 3, 1, 171, 139], &[small])),
        Values::grid(&[Values::Nan], sized(Mask::Window, [1, 3, 1, 139, 267], &[small])),
        sized(Mask::Window, [1, 3, 1, 171, 139], &[small]),
        // The causal cases run every tiling at each d, so one d is enough for a block.
        random(16, small),
        with(random(32, large), [half()]),
        with(random(64, medium), [half()]),
        with(random(128, small), [half()]),
        // Few rows and many keys, which are split over workgroups.
        with(sized(Mask::None, [2, 6, 2, 3, 1101], &CHECKED_HEAD_SIZES), [forward()]),
        plain(Mask::Causal),
        with(plain(Mask::Window), [Dimension::new("window", &[48])]),
        with(plain(Mask::Random), [block(16)]),
    ]
}
