//! The tables that set further runs beside the full one: the portable tier, and other sizes and options.

use super::tables::{is_among, share_of_floor, shown_time};
use crate::measure::results::{Results, Row};
use crate::report::baseline::{Speedup, Tally, over_fastest_peer, over_run};
use crate::report::document::Grid;
use crate::report::numbers::{factor, percent};

/// A title, its cases, and the variant that users run.
const PORTABLE: &[[&str; 3]] = &[
    ["sparse GELU", "gelu-sparse", "fused"],
    ["quantized MoE layer, 1 token", "moe tokens=1 weights=q4_k,q8_0,mxfp4,fp8", "moe"],
    ["MoE layer in bf16, 1 token", "moe tokens=1 weights=plain", "moe"],
    ["attention, decoding 2 sequences", "attention queries=1", "fused"],
    ["CSR in f16, pruned-98 and band", "csr", "csr"],
    ["block-sparse softmax in f16, 4096, random blocks of 32", "blocksparse op=softmax", "blocksparse"],
    ["block-sparse products in f16, 4096, random blocks of 32", "blocksparse op=sdd,dsd,dds", "blocksparse"],
    ["MoE layer in every format, 512 tokens", "moe tokens=512", "moe"],
    ["grouped GEMM, 128 uniform experts, 512 tokens", "grouped-gemm", "auto"],
    ["sparse FFN, even, forward", "ffn", "sparse"],
    ["attention, window, forward", "attention mask=window", "fused"],
    ["dense product in bf16, 4096", "dense", "dense"],
];

/// A title, its case, and the case that it is set beside.
const OTHER_CASES: &[[&str; 3]] = &[
    ["dense in bf16: 1000 in place of 1024", "dense size=1000", "dense size=1024 dtype=bf16"],
    ["dense in bf16: 4000 in place of 4096", "dense size=4000", "dense size=4096 dtype=bf16"],
    ["dense in bf16: 4099 in place of 4096", "dense size=4099", "dense size=4096 dtype=bf16"],
    [
        "grouped GEMM, 4000 × 7000: 500 tokens in place of 512",
        "grouped-gemm tokens=500",
        "grouped-gemm tokens=512 experts=128 distribution=uniform",
    ],
    [
        "grouped GEMM, 4000 × 7000: 4000 tokens in place of 4096",
        "grouped-gemm tokens=4000",
        "grouped-gemm tokens=4096 experts=128 distribution=uniform layout=nt",
    ],
    [
        "MoE layer, 2000 × 760: 1 token",
        "moe d=2000 tokens=1",
        "moe d=2048 top-k=8 family=plain weights=plain tokens=1",
    ],
    [
        "MoE layer, 2000 × 760: 500 tokens in place of 512",
        "moe d=2000 tokens=500",
        "moe d=2048 top-k=8 family=plain weights=plain tokens=512",
    ],
    [
        "sparse FFN: 65000 × 504 in place of 65536 × 512",
        "ffn d=504",
        "ffn d=512 dtype=bf16 routing=even pass=forward",
    ],
    [
        "sparse GELU: 2000 × 16001 in place of 2048 × 16384",
        "gelu-sparse d=16001",
        "gelu-sparse d=16384 tokens=2048",
    ],
    [
        "causal attention: 8003 in place of 8192",
        "attention keys=8003",
        "attention queries=8192 mask=causal pass=forward",
    ],
    [
        "causal attention, forward and backward: keys and values with a mean",
        "attention mask=causal values=mean",
        "attention mask=causal pass=forward-backward values=plain",
    ],
    [
        "attention in a window, forward and backward: keys and values with a mean",
        "attention mask=window values=mean",
        "attention mask=window pass=forward-backward values=plain",
    ],
    [
        "sdd in f16, random blocks of 32: 4000 in place of 4096",
        "blocksparse op=sdd size=4000",
        "blocksparse op=sdd size=4096 block=32 dtype=f16 layout=random",
    ],
    [
        "dsd in f16, random blocks of 32: 4000 in place of 4096",
        "blocksparse op=dsd size=4000",
        "blocksparse op=dsd size=4096 block=32 dtype=f16 layout=random",
    ],
    [
        "dds in f16, random blocks of 32: 4000 in place of 4096",
        "blocksparse op=dds size=4000",
        "blocksparse op=dds size=4096 block=32 dtype=f16 layout=random",
    ],
    [
        "sddmm in f16, band: k of 250 in place of 256",
        "csr op=sddmm k=250",
        "csr op=sddmm k=256 dtype=f16 pattern=band",
    ],
    [
        "spmm in f16, band: k of 250 in place of 256",
        "csr op=spmm k=250",
        "csr op=spmm k=256 dtype=f16 pattern=band",
    ],
    ["sparse FFN: f16 in place of bf16", "ffn dtype=f16", "ffn d=512 dtype=bf16 routing=even pass=forward"],
    [
        "DeepSeek-V3's router and shared expert in place of 9 plain choices, 1 token",
        "moe family=deepseek_v3 tokens=1",
        "moe top-k=9 tokens=1",
    ],
    [
        "DeepSeek-V3's router and shared expert in place of 9 plain choices, 512 tokens",
        "moe family=deepseek_v3 tokens=512",
        "moe top-k=9 tokens=512",
    ],
];

pub struct Further<'a> {
    full: &'a Results,
    peers: Vec<&'a Row>,
    portable: Vec<&'a Row>,
    /// The full run's rows too.
    on_best_tier: Vec<&'a Row>,
}

impl<'a> Further<'a> {
    pub fn new([(_, full), (_, peers)]: &'a [(String, Results); 2], runs: &'a [Results]) -> Self {
        let rows_on = |tier: &str| {
            let runs = runs.iter().chain([full]).filter(|run| run.devices[0].tier == tier);
            runs.flat_map(|run| &run.rows).collect()
        };
        Self {
            full,
            peers: peers.rows.iter().collect(),
            portable: rows_on("portable"),
            on_best_tier: rows_on(&full.devices[0].tier),
        }
    }

    pub fn portable(&self) -> Grid {
        let line = |&[title, cases, variant]: &[&'static str; 3]| {
            let is_wanted = |row: &&Row| is_among(row, cases) && row.variant == variant;
            let rows: Vec<_> = self.portable.iter().copied().filter(is_wanted).collect();
            let shares = over_run(&rows, &self.on_best_tier);
            assert!(!rows.is_empty() && shares.len() == rows.len(), "`{cases}` lacks rows");
            (title, Tally::of(&shares), over_fastest_peer(&rows, &self.peers))
        };
        let lines: Vec<(&str, Tally, Vec<Speedup>)> = PORTABLE.iter().map(line).collect();
        let mut grid = Grid::default();
        grid.text("workload", &lines, |line| Some(line.0.to_owned()));
        grid.numbers("cases", &lines, |line| Some(line.1.cases.to_string()));
        grid.numbers("of the best tier's speed", &lines, |line| Some(percent(line.1.mean)));
        grid.numbers("worst", &lines, |line| Some(percent(line.1.worst)));
        grid.numbers("over the fastest peer", &lines, |(.., speedups)| {
            (!speedups.is_empty()).then(|| factor(Tally::of(speedups).mean))
        });
        grid
    }

    pub fn other_cases(&self) -> Grid {
        let only = |cases: &str, variant: Option<&str>| {
            let is_wanted =
                |row: &&&Row| is_among(row, cases) && variant.is_none_or(|variant| row.variant == variant);
            let rows: Vec<_> = self.on_best_tier.iter().filter(is_wanted).collect();
            assert_eq!(rows.len(), 1, "`{cases}` is not one row");
            *rows[0]
        };
        let line = |&[title, case, usual]: &[&'static str; 3]| {
            let row = only(case, None);
            (title, row, only(usual, Some(&row.variant)))
        };
        let lines: Vec<(&str, &Row, &Row)> = OTHER_CASES.iter().map(line).collect();
        let rate = |row| share_of_floor(row, &self.full.devices[0]);
        let mut grid = Grid::default();
        grid.text("case", &lines, |line| Some(line.0.to_owned()));
        grid.numbers("time", &lines, |line| shown_time(line.1));
        grid.numbers("the usual case", &lines, |line| shown_time(line.2));
        grid.numbers("rate kept", &lines, |line| Some(percent(rate(line.1)? / rate(line.2)?)));
        grid
    }
}
