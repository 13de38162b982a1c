//! The score's cases: one of each suite, in f16.

use std::collections::BTreeMap;
use wgsparse_gpu::{Context, Result};

use crate::measure::selection::Selected;
use crate::measure::suite::Dimensions;
use crate::suites::SUITES;

/// With the 256 MiB that flush the cache, a run stays within 2 GB.
const CASE_BYTES: u64 = 1_700_000_000;

/// What a line's rate counts, and so which peak it is held against.
#[derive(Clone, Copy)]
pub(super) enum Rate {
    Arithmetic,
    Traffic,
    Tokens,
    Steps,
}

pub(super) struct Line {
    pub suite: &'static str,
    pub rate: Rate,
    /// The dimensions that both sizes have, as `key=value` words.
    shared: &'static str,
    /// A title and the other dimensions: for a GPU, and for a software adapter.
    sizes: [[&'static str; 2]; 2],
}

/// A change to a GPU's case needs a new run in `h200.json`.
pub(super) const LINES: &[Line] = &[
    Line {
        suite: "grouped-gemm",
        rate: Rate::Arithmetic,
        shared: "dtype=f16 distribution=skewed layout=nt weights=plain",
        sizes: [
            ["32 experts, 512 tokens", "experts=32 tokens=512 n=2048 k=2048"],
            ["8 experts, 64 tokens", "experts=8 tokens=64 n=128 k=224"],
        ],
    },
    Line {
        suite: "gelu-sparse",
        rate: Rate::Traffic,
        shared: "dtype=f16",
        sizes: [["2048 tokens, d 8192", "tokens=2048 d=8192"], ["128 tokens, d 2048", "tokens=128 d=2048"]],
    },
    Line {
        suite: "dense",
        rate: Rate::Arithmetic,
        shared: "dtype=f16",
        sizes: [["size 4096", "size=4096"], ["size 256", "size=256"]],
    },
    Line {
        suite: "ffn",
        rate: Rate::Arithmetic,
        shared: "dtype=f16 group-size=32 samples-per-group=8 routing=even pass=forward",
        sizes: [
            ["32768 tokens, forward", "tokens=32768 d=512 f=4096 active-groups=8"],
            ["128 tokens, forward", "tokens=128 d=64 f=512 active-groups=2"],
        ],
    },
    Line {
        suite: "sigma",
        rate: Rate::Steps,
        shared: "shift=3",
        sizes: [["1,000,000 steps", "steps=1000000"], ["100,000 steps", "steps=100000"]],
    },
    Line {
        suite: "linear",
        rate: Rate::Traffic,
        shared: "dtype=f16 weights=q4_k tokens=1",
        sizes: [["Q4_K 32768×2048, 1 token", "n=32768 k=2048"], ["Q4_K 512×256, 1 token", "n=512 k=256"]],
    },
    Line {
        suite: "moe",
        rate: Rate::Arithmetic,
        shared: "dtype=f16 weights=q4_k top-k=4",
        sizes: [
            ["Q4_K, 1024 tokens", "tokens=1024 experts=32 d=2048 intermediate=768"],
            ["Q4_K, 32 tokens", "tokens=32 experts=16 d=256 intermediate=256"],
        ],
    },
    Line {
        suite: "attention",
        rate: Rate::Arithmetic,
        shared: "dtype=f16 mask=causal pass=forward batch=1 d=128",
        sizes: [
            ["causal 4096, d 128", "heads=16 key-heads=16 queries=4096 keys=4096"],
            ["causal 256, d 128", "heads=2 key-heads=2 queries=256 keys=256"],
        ],
    },
    Line {
        suite: "csr",
        rate: Rate::Arithmetic,
        shared: "dtype=f16 op=spmm pattern=pruned-90",
        sizes: [["spmm 4096, 90% zeros", "k=256"], ["spmm 256, 90% zeros", "size=256 k=64"]],
    },
    Line {
        suite: "blocksparse",
        rate: Rate::Arithmetic,
        shared: "dtype=f16 op=dsd layout=random block=32",
        sizes: [["dsd 4096, 10% of blocks", "size=4096"], ["dsd 256, 10% of blocks", "size=256"]],
    },
    Line {
        suite: "model",
        rate: Rate::Tokens,
        shared: "dtype=f16 phase=decode depth=0",
        sizes: [
            ["2 layers of Qwen3-30B", "shape=qwen3-30b-a3b layers=2 tokens=32"],
            ["a tiny Qwen3", "shape=small-qwen3 tokens=8"],
        ],
    },
];

impl Line {
    pub fn title(&self, is_small: bool) -> &'static str {
        self.sizes[usize::from(is_small)][0]
    }

    pub fn case(&self, is_small: bool) -> BTreeMap<String, String> {
        let words = self.shared.split(' ').chain(self.sizes[usize::from(is_small)][1].split(' '));
        words.filter_map(|word| word.split_once('=')).map(|(key, value)| (key.into(), value.into())).collect()
    }
}

/// The cases of the suites that this build has, each in the variant that users run. A CPU gets the small ones.
pub fn cases(is_small: bool, seed: u32) -> Result<Vec<Selected>> {
    let suites =
        LINES.iter().filter_map(|line| Some((line, SUITES.iter().find(|suite| suite.name == line.suite)?)));
    suites
        .map(|(line, suite)| {
            let dimensions = Dimensions(line.case(is_small));
            (suite.case)(&dimensions, seed)?;
            Ok(Selected { suite, dimensions, variants: suite.variants.last().copied().into_iter().collect() })
        })
        .collect()
}

/// The same device, which plans the cases and sizes its copy probe as if it had no more memory than the score may use.
pub fn within_memory(context: &Context) -> Context {
    context.with_capabilities(|capabilities| {
        capabilities.memory_bytes =
            Some(capabilities.memory_bytes.map_or(CASE_BYTES, |bytes| bytes.min(CASE_BYTES)));
    })
}
