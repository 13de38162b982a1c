//! The tables that come from the full run and its peers.

use std::collections::BTreeSet;

use crate::measure::results::{Device, Results, Row};
use crate::report::baseline::{Speedup, Tally, leading_over_fastest_peer, over_fastest_peer};
use crate::report::cases::{Dimensions, distinct, group_by, join_present};
use crate::report::document::Grid;
use crate::report::numbers::{factor, significant, time};

/// Each row's title and its cases. Together they hold every case once.
pub const HEADLINES: &[(&str, &str)] = &[
    ("grouped GEMM, decode (512 tokens)", "grouped-gemm tokens=512"),
    ("grouped GEMM, prefill (4096 tokens)", "grouped-gemm tokens=4096 layout=nt"),
    ("grouped GEMM, its gradients nn and tn", "grouped-gemm layout=nn,tn"),
    ("linear layer in bf16, 1 and 8 tokens", "linear weights=plain tokens=1,8"),
    ("linear layer in bf16, 32 and 512 tokens", "linear weights=plain tokens=32,512"),
    ("quantized linear layer, 1 to 32 tokens", "linear weights=q4_k,q6_k tokens=1,8,32"),
    ("quantized linear layer, 512 tokens", "linear weights=q4_k,q6_k tokens=512"),
    ("MoE layer in bf16, 1 to 512 tokens", "moe weights=plain tokens=1,8,32,512"),
    ("MoE layer in bf16, 4096 tokens", "moe weights=plain tokens=4096"),
    ("quantized MoE layer, 1 to 512 tokens", "moe weights=q4_k,q8_0,mxfp4,fp8 tokens=1,8,32,512"),
    ("quantized MoE layer, 4096 tokens", "moe weights=q4_k,q8_0,mxfp4,fp8 tokens=4096"),
    ("sparse FFN, over the dense block", "ffn"),
    ("sparse GELU", "gelu-sparse"),
    ("attention, forward", "attention heads=16 pass=forward"),
    ("attention, forward and backward", "attention pass=forward-backward"),
    ("attention, decoding a batch", "attention batch=8"),
    ("attention, one sequence of a model", "attention key-heads=4"),
    ("block-sparse sdd", "blocksparse op=sdd"),
    ("block-sparse dsd", "blocksparse op=dsd"),
    ("block-sparse dds", "blocksparse op=dds"),
    ("block-sparse softmax", "blocksparse op=softmax"),
    ("CSR sddmm", "csr op=sddmm"),
    ("CSR spmm", "csr op=spmm"),
    ("CSR softmax", "csr op=softmax"),
    ("dense product", "dense"),
    ("sigma schedule, 25 to 1,000 steps", "sigma steps=25,50,1000"),
    ("sigma schedule, 1,000,000 steps", "sigma steps=1000000"),
];

/// The README's rows, of a whole model and then of operators.
const MODEL_OVERVIEW: [(&str, &str); 2] = [
    ("Qwen3-30B-A3B in Q4_K_M, reading a prompt", "model phase=prefill"),
    ("Qwen3-30B-A3B in Q4_K_M, decoding", "model phase=decode"),
];
const OVERVIEW: [(&str, &str); 6] = [
    ("CSR products and softmax", "csr"),
    ("MoE layer, in bf16 and quantized", "moe"),
    ("block-sparse products and softmax", "blocksparse"),
    ("grouped GEMM and its gradients", "grouped-gemm"),
    ("attention and its gradients", "attention"),
    ("dense product", "dense"),
];

/// A case leaves out the family of a plain layer.
fn value_of<'a>(row: &'a Row, key: &str) -> &'a str {
    row.case.get(key).map_or("plain", String::as_str)
}

/// `selection` is a suite, then `key=value,value` words.
pub fn is_among(row: &Row, selection: &str) -> bool {
    selection.split(' ').all(|word| match word.split_once('=') {
        Some((key, values)) => values.split(',').any(|value| value_of(row, key) == value),
        None => row.suite == word,
    })
}

/// The share of the row's time that the device's measured peaks account for.
pub fn share_of_floor(row: &Row, device: &Device) -> Option<f64> {
    [row.share_of_copy(device), row.share_of_multiply_add(device)].into_iter().flatten().reduce(f64::max)
}

pub fn shown_time(row: &Row) -> Option<String> {
    let timing = row.timed()?;
    Some(time(timing.summary.median_ms) + if timing.settled { "" } else { " ±" })
}

fn peer_name(row: &Row) -> &str {
    match row.variant.as_str() {
        "grouped_mm" => "torch._grouped_mm",
        "compiled" => "torch.compile",
        "gathered" => "compiled gather and bmm",
        "cublas" => "cuBLAS",
        "cusparse" => "cuSPARSE",
        "flex" => "FlexAttention",
        "sdpa" => "SDPA",
        "triton" => "Triton",
        "cpu-upload" => "CPU and copy",
        "dense" => "dense PyTorch",
        "llama-bench" => "llama.cpp",
        variant => variant,
    }
}

pub struct Figures<'a> {
    pub ours: &'a Results,
    peers: &'a Results,
    /// Of the variant that users run.
    speedups: Vec<Speedup<'a>>,
    of_every_variant: Vec<Speedup<'a>>,
}

impl<'a> Figures<'a> {
    pub fn new([(_, ours), (_, peers)]: &'a [(String, Results); 2]) -> Self {
        let [rows, peer_rows] = [ours, peers].map(|results| results.rows.iter().collect::<Vec<_>>());
        Self {
            ours,
            peers,
            speedups: leading_over_fastest_peer(&rows, &peer_rows),
            of_every_variant: over_fastest_peer(&rows, &peer_rows),
        }
    }

    /// `selection` is as for [`is_among`], and may end in `without VARIANT` to leave out that peer.
    pub fn select(&self, selection: &str) -> Vec<Speedup<'a>> {
        let (selection, speedups) = match selection.split_once(" without ") {
            Some((cases, variant)) => {
                let peers: Vec<_> = self.peers.rows.iter().filter(|row| row.variant != variant).collect();
                (cases, leading_over_fastest_peer(&Vec::from_iter(&self.ours.rows), &peers))
            }
            None => (selection, self.speedups.clone()),
        };
        let selected: Vec<_> =
            speedups.into_iter().filter(|speedup| is_among(speedup.row, selection)).collect();
        assert!(!selected.is_empty(), "no case is `{selection}`");
        selected
    }

    pub fn table(&self, recipe: &str) -> Grid {
        match recipe.split_once(' ').unwrap_or((recipe, "")) {
            ("headlines", _) => self.tallies(HEADLINES),
            ("tallies", selections) => {
                self.tallies(&selections.split("; ").map(|cases| (cases, cases)).collect::<Vec<_>>())
            }
            ("variants", _) => self.variants(),
            ("peaks", _) => self.peaks(),
            ("cases", selection) => self.cases(selection),
            ("quantized", selection) => self.quantized(selection),
            ("rivals", selection) => self.rivals(selection),
            ("stages", selection) => self.stages(selection),
            ("means", rest) => {
                let (selection, keys) = rest.split_once(" by ").expect("means SELECTION by KEY KEY…");
                self.means(selection, &keys.split(' ').collect::<Vec<_>>())
            }
            _ => panic!("`{recipe}` is no recipe"),
        }
    }

    pub fn overview(&self, [ours, _, peer]: &[Results; 3]) -> Grid {
        let speedups = over_fastest_peer(&Vec::from_iter(&ours.rows), &Vec::from_iter(&peer.rows));
        let of_model = |(title, cases): (&str, &str)| {
            (
                title.to_owned(),
                speedups.iter().copied().filter(|speedup| is_among(speedup.row, cases)).collect(),
            )
        };
        let of_operator = |(title, cases): (&str, &str)| (title.to_owned(), self.select(cases));
        Self::tally_rows(MODEL_OVERVIEW.map(of_model).into_iter().chain(OVERVIEW.map(of_operator)).collect())
    }

    fn tallies(&self, selections: &[(&str, &str)]) -> Grid {
        Self::tally_rows(
            selections.iter().map(|&(title, cases)| (title.to_owned(), self.select(cases))).collect(),
        )
    }

    fn variants(&self) -> Grid {
        let title = |speedup: &Speedup| format!("{}: {}", speedup.row.suite, speedup.row.variant);
        Self::tally_rows(group_by(self.of_every_variant.clone(), title))
    }

    fn tally_rows(rows: Vec<(String, Vec<Speedup>)>) -> Grid {
        let mut grid = Grid::default();
        grid.text("workload", &rows, |row| Some(row.0.clone()));
        grid.text("fastest peer", &rows, |row| {
            let peers: BTreeSet<_> = row.1.iter().map(|speedup| peer_name(speedup.baseline)).collect();
            Some(join_present(peers, ", "))
        });
        let tallies: Vec<Tally> = rows.iter().map(|row| Tally::of(&row.1)).collect();
        grid.numbers("speed-up", &tallies, |tally| Some(factor(tally.mean)));
        grid.numbers("worst", &tallies, |tally| Some(factor(tally.worst)));
        grid.numbers("best", &tallies, |tally| Some(factor(tally.best)));
        grid.numbers("won", &tallies, |tally| Some(tally.won.to_string()));
        grid.numbers("lost", &tallies, |tally| Some((tally.cases - tally.won).to_string()));
        grid
    }

    fn peaks(&self) -> Grid {
        let (devices, mut grid) = (&self.ours.devices, Grid::default());
        grid.text("GPU", devices, |device| Some(device.name.clone()));
        grid.text("driver", devices, |device| Some(device.driver.clone()));
        grid.numbers("copy, GB/s", devices, |device| device.copy_gb_per_s.map(significant));
        for dtype in devices[0].peak_tflop_per_s.keys() {
            let peak = |device: &Device| Some(significant(device.peak_tflop_per_s[dtype]));
            grid.numbers(&format!("{dtype}, TFLOP/s"), devices, peak);
        }
        grid
    }

    /// A line for each case, which its dimensions start.
    fn by_case(&self, selection: &str) -> (Vec<Speedup<'a>>, Grid) {
        let (rows, mut grid) = (self.select(selection), Grid::default());
        for key in Dimensions::of(rows.iter().map(|speedup| &speedup.row.case)).varying {
            grid.text(key, &rows, |speedup| Some(speedup.row.case.get(key).cloned().unwrap_or_default()));
        }
        (rows, grid)
    }

    fn cases(&self, selection: &str) -> Grid {
        let (rows, mut grid) = self.by_case(selection);
        grid.numbers("ours", &rows, |speedup| shown_time(speedup.row));
        grid.text("fastest peer", &rows, |speedup| Some(peer_name(speedup.baseline).to_owned()));
        grid.numbers("its time", &rows, |speedup| shown_time(speedup.baseline));
        grid.numbers("speed-up", &rows, |speedup| Some(factor(speedup.factor)));
        grid.numbers("Vulkan floor", &rows, |&Speedup { row, .. }| {
            Some(time(row.median_ms()? * share_of_floor(row, &self.ours.devices[row.device])?))
        });
        grid
    }

    /// Each case beside ggml on the same format, and beside PyTorch and ourselves on plain weights.
    fn quantized(&self, selection: &str) -> Grid {
        let least = |rows: &[Row], own: &Row, is_wanted: &dyn Fn(&Row) -> bool| {
            let alike =
                rows.iter().filter(|row| row.suite == own.suite && row.case["tokens"] == own.case["tokens"]);
            alike.filter(|row| is_wanted(row)).filter_map(Row::median_ms).reduce(f64::min)
        };
        let is_plain = |row: &Row| value_of(row, "weights") == "plain";
        let ggml =
            |own: &Row| least(&self.peers.rows, own, &|row| row.variant == "ggml" && row.case == own.case);
        let over = |other: Option<f64>, own: &Row| Some(factor(other? / own.median_ms()?));
        let (rows, mut grid) = self.by_case(selection);
        grid.numbers("ours", &rows, |speedup| speedup.row.median_ms().map(time));
        grid.numbers("ggml", &rows, |speedup| ggml(speedup.row).map(time));
        grid.numbers("over ggml", &rows, |speedup| over(ggml(speedup.row), speedup.row));
        for (title, results) in [("over PyTorch's bf16", self.peers), ("over our bf16", self.ours)] {
            grid.numbers(title, &rows, |speedup| {
                over(least(&results.rows, speedup.row, &is_plain), speedup.row)
            });
        }
        grid
    }

    /// Each case beside every other variant, a peer's or our own.
    fn rivals(&self, selection: &str) -> Grid {
        let rivals = |own: &'a Row| {
            let all = self.peers.rows.iter().chain(&self.ours.rows);
            all.filter(move |row| {
                row.suite == own.suite && row.case == own.case && row.variant != own.variant
            })
        };
        let (rows, mut grid) = self.by_case(selection);
        grid.numbers("ours", &rows, |speedup| shown_time(speedup.row));
        for name in distinct(rows.iter().flat_map(|speedup| rivals(speedup.row)).map(peer_name)) {
            grid.numbers(name, &rows, |speedup| {
                let other = rivals(speedup.row).find(|row| peer_name(row) == name)?;
                Some(format!(
                    "{} ({})",
                    shown_time(other)?,
                    factor(other.median_ms()? / speedup.row.median_ms()?)
                ))
            });
        }
        grid
    }

    fn stages(&self, selection: &str) -> Grid {
        let stages = |row: &'a Row| row.timed().into_iter().flat_map(|timing| &timing.stages);
        let (rows, mut grid) = self.by_case(selection);
        for name in distinct(rows.iter().flat_map(|speedup| stages(speedup.row)).map(|stage| &stage.name)) {
            grid.numbers(name, &rows, |speedup| {
                let times = stages(speedup.row).filter(|stage| stage.name == *name).map(|stage| stage.ms);
                times.reduce(|sum, ms| sum + ms).map(time)
            });
        }
        grid.numbers("scratch", &rows, |speedup| {
            Some(format!(
                "{} MB",
                significant(speedup.row.facts.get("scratch bytes")?.parse::<f64>().ok()? / 1e6)
            ))
        });
        grid
    }

    /// Mean speed-ups, with the last of `keys` across and the others down.
    fn means(&self, selection: &str, keys: &[&str]) -> Grid {
        let (speedups, (&across, down)) = (self.select(selection), keys.split_last().unwrap());
        let rows = group_by(speedups.clone(), |speedup| {
            down.iter().map(|&key| &speedup.row.case[key]).collect::<Vec<_>>()
        });
        let mut grid = Grid::default();
        for (place, key) in down.iter().enumerate() {
            grid.text(key, &rows, |(values, _)| Some(values[place].clone()));
        }
        for value in distinct(speedups.iter().map(|speedup| &speedup.row.case[across])) {
            grid.numbers(&format!("{across} {value}"), &rows, |(_, speedups)| {
                let cell: Vec<_> =
                    speedups.iter().copied().filter(|speedup| speedup.row.case[across] == *value).collect();
                Some(factor(Tally::of(&cell).mean))
            });
        }
        grid
    }
}
