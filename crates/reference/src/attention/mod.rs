//! Attention and its gradients, and the rows at which a large case is checked.

mod order;
mod rows;
mod visibility;

use rayon::prelude::*;
use std::collections::BTreeMap;
use std::sync::Arc;
use wgsparse_gpu::{DType, HostTensor, Result};
use wgsparse_ops::attention::{AttentionConfig, Order};

use super::memo::Memo;
use super::{Bound, Exact, Expected};
use crate::Sources;
use order::Rows;
use rows::{Problem, Summary};

pub use visibility::Visibility;

/// Rows that are computed together, and share the decoding of what they meet.
pub const BATCH_ROWS: usize = 16;
/// About how many rows of an output a sampled check takes.
const SAMPLED_ROWS: usize = 512;
/// A key's gradients need the forward pass of every query that sees it. So keys are sampled from only as many
/// heads as have this many multiply-adds in their scores, or from one.
const SAMPLED_HEADS_WORK: usize = 1 << 31;

/// Tensors of the shapes that the configuration states.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub q: &'a HostTensor,
    pub k: &'a HostTensor,
    pub v: &'a HostTensor,
    /// Each is clamped to 0..=N.
    pub lengths: Option<&'a [i32]>,
    pub mask: Option<&'a HostTensor>,
    pub sinks: Option<&'a HostTensor>,
}

impl Inputs<'_> {
    /// `d_o` goes with a configuration that has `backward`.
    pub fn sources(&self, d_o: Option<&HostTensor>) -> Result<Sources> {
        let lengths =
            self.lengths.map(|lengths| HostTensor::from_i32(&[lengths.len()], lengths)).transpose()?;
        let forward = Sources::new().with("q", self.q).with("k", self.k).with("v", self.v);
        let forward = forward.with("mask", self.mask).with("sinks", self.sinks);
        Ok(forward.with("lengths", lengths.as_ref()).with("do", d_o))
    }

    /// M and N.
    pub fn sizes(&self, order: Order) -> [usize; 2] {
        [self.q, self.k].map(|tensor| Rows::of(order, tensor).length)
    }
}

/// `o` and `lse`, and given `d_o` the gradients.
pub fn all_outputs(config: &AttentionConfig, inputs: &Inputs, d_o: Option<&HostTensor>) -> Vec<Expected> {
    let gradients = d_o.into_iter().flat_map(|d_o| backward(config, inputs, d_o));
    forward(config, inputs).into_iter().chain(gradients).collect()
}

/// `o` and `lse`.
pub fn forward(config: &AttentionConfig, inputs: &Inputs) -> [Expected; 2] {
    let outputs = Outputs::new(config, inputs, false);
    [outputs.by_query("o", Problem::o), outputs.lse()]
}

/// `dq`, `dk`, `dv`, and with sinks `dsinks`.
pub fn backward(config: &AttentionConfig, inputs: &Inputs, d_o: &HostTensor) -> Vec<Expected> {
    let outputs = Outputs::new(config, inputs, false);
    let d_o = &outputs.queries.by_heads(d_o);
    let (known, own_d_o) = (Arc::new(Memo::new(d_o.rows().div_ceil(BATCH_ROWS))), d_o.clone());
    let gradients = [
        outputs.by_query("dq", move |problem, queries| problem.dq(queries, &own_d_o)),
        outputs.by_key("dk", d_o, &known, |problem, keys, d_o, summary| problem.dk(keys, d_o, summary)),
        outputs.by_key("dv", d_o, &known, |problem, keys, d_o, summary| problem.dv(keys, d_o, summary)),
    ];
    gradients.into_iter().chain(config.has_sinks.then(|| outputs.dsinks(d_o))).collect()
}

/// `o` from a product, a softmax and a product, each of which rounds its result.
pub fn unfused(config: &AttentionConfig, inputs: &Inputs) -> Expected {
    Outputs::new(config, inputs, true).by_query("o", Problem::o)
}

type KeyRows = fn(&Problem, &[usize], &HostTensor, &dyn Fn(usize) -> Summary) -> Vec<Vec<Exact>>;

struct Outputs {
    problem: Arc<Problem>,
    visible_pairs: u64,
    queries: Rows,
    keys: Rows,
}

impl Outputs {
    fn new(
        config: &AttentionConfig,
        inputs @ &Inputs { q, k, v, lengths, mask, sinks }: &Inputs,
        stores_scores: bool,
    ) -> Self {
        let visibility = Visibility::new(config, inputs.sizes(config.order), lengths).under(mask);
        let visible_pairs = visibility.visible_pairs();
        let [queries, keys] = [q, k].map(|tensor| Rows::of(config.order, tensor));
        let (q, k, v) = (queries.by_heads(q), keys.by_heads(k), keys.by_heads(v));
        let sinks = sinks.map(HostTensor::to_f64).unwrap_or_default();
        let problem = Problem { visibility, sinks, q, k, v, stores_scores };
        Self { problem: Arc::new(problem), visible_pairs, queries, keys }
    }

    /// The visible pairs in a mean row of `tensor`.
    fn terms(&self, tensor: &HostTensor) -> usize {
        self.pairs_for_each(tensor.rows())
    }

    fn pairs_for_each(&self, count: usize) -> usize {
        usize::try_from(self.visible_pairs / count.max(1) as u64).unwrap_or(usize::MAX)
    }

    fn by_query(
        &self,
        name: &'static str,
        rows: impl Fn(&Problem, &[usize]) -> Vec<Vec<Exact>> + Send + Sync + 'static,
    ) -> Expected {
        let (problem, q) = (Arc::clone(&self.problem), &self.problem.q);
        let order = self.queries;
        let block = move |stored: &[usize], cols: &[usize]| {
            in_batches(&order.numbers(stored), cols, |batch| rows(&problem, batch))
        };
        Expected::new(name, q.dtype(), &order.shape(q.cols()), Bound::Chain, self.terms(q), block)
            .sampling_rows(spread(q.rows(), SAMPLED_ROWS))
            .sampling_cols(0..q.cols())
    }

    fn lse(&self) -> Expected {
        let (problem, q) = (Arc::clone(&self.problem), &self.problem.q);
        let (queries, heads) = (problem.visibility.queries, q.shape()[0] * q.shape()[1]);
        let block = move |heads: &[usize], rows: &[usize]| {
            let wanted: Vec<_> =
                heads.iter().flat_map(|head| rows.iter().map(move |m| head * queries + m)).collect();
            in_batches(&wanted, &[0], |batch| problem.lse(batch))
        };
        Expected::new(
            "lse",
            DType::F32,
            &q.shape()[..3],
            Bound::Chain,
            self.terms(q).saturating_mul(q.cols()),
            block,
        )
        .sampling_cols(spread(queries, SAMPLED_ROWS / heads.max(1)))
    }

    fn dsinks(&self, d_o: &HostTensor) -> Expected {
        let (problem, d_o) = (Arc::clone(&self.problem), d_o.clone());
        let AttentionConfig { batch, heads, head_size, .. } = problem.visibility.config;
        let length = self.queries.length;
        let of_head = move |&head: &usize| {
            let queries: Vec<_> =
                (0..batch).flat_map(|sequence| ((sequence * heads + head) * length..).take(length)).collect();
            let summaries =
                queries.par_chunks(BATCH_ROWS).flat_map_iter(|batch| problem.summaries(batch, &d_o));
            problem.dsinks(head, &summaries.collect::<Vec<_>>())
        };
        let block = move |_: &[usize], heads: &[usize]| heads.iter().map(&of_head).collect();
        let terms = self.pairs_for_each(heads).saturating_mul(head_size);
        Expected::new("dsinks", DType::F32, &[heads], Bound::Chain, terms, block)
    }

    /// `known` holds the summaries of each batch of queries.
    fn by_key(
        &self,
        name: &'static str,
        d_o: &HostTensor,
        known: &Arc<Memo<Vec<Summary>>>,
        rows: KeyRows,
    ) -> Expected {
        let (problem, k) = (Arc::clone(&self.problem), &self.problem.k);
        let (d_o, known, order) = (d_o.clone(), Arc::clone(known), self.keys);
        let block = move |stored: &[usize], cols: &[usize]| {
            let keys = &order.numbers(stored);
            let runs = keys.iter().flat_map(|&key| problem.visibility.queries_of(key));
            let mut batches: Vec<_> =
                runs.flat_map(|run| run.start / BATCH_ROWS..run.end.div_ceil(BATCH_ROWS)).collect();
            batches.sort_unstable();
            batches.dedup();
            let summarize = |batch: usize| {
                let queries: Vec<_> = (batch * BATCH_ROWS..d_o.rows()).take(BATCH_ROWS).collect();
                (batch, known.get(batch, || problem.summaries(&queries, &d_o)))
            };
            let summaries: BTreeMap<_, _> = batches.into_par_iter().map(summarize).collect();
            let summary = |query: usize| summaries[&(query / BATCH_ROWS)][query % BATCH_ROWS];
            in_batches(keys, cols, |batch| rows(&problem, batch, &d_o, &summary))
        };
        Expected::new(name, k.dtype(), &order.shape(k.cols()), Bound::Chain, self.terms(k), block)
            .sampling_only_rows(self.sampled_keys().into_iter().map(|key| order.stored_at(key)))
            .sampling_cols(0..k.cols())
    }

    fn sampled_keys(&self) -> Vec<usize> {
        let Problem { visibility, k, .. } = &*self.problem;
        let heads = k.rows().checked_div(visibility.keys).unwrap_or(0);
        let work_of_head = self.pairs_for_each(heads).saturating_mul(k.cols());
        let count = (SAMPLED_HEADS_WORK / work_of_head.max(1)).clamp(1, SAMPLED_ROWS).min(heads);
        let last_key = |head: usize| {
            head * visibility.keys + visibility.length(head / visibility.config.key_heads).saturating_sub(1)
        };
        let of_head = |head: usize| {
            spread(visibility.keys, SAMPLED_ROWS / count)
                .map(move |n| head * visibility.keys + n)
                .chain([last_key(head)])
        };
        let mut keys: Vec<_> = (1..=count).flat_map(|place| of_head(place * heads / count - 1)).collect();
        if visibility.config.causal {
            // Only a head's last query sees its last key, so that one is cheap in every head.
            keys.extend(spread(heads, SAMPLED_ROWS).map(last_key));
        }
        keys
    }
}

/// About `wanted` of `0..count`, and the last. Their step is odd, so that they fall on every row of a tile.
fn spread(count: usize, wanted: usize) -> impl Iterator<Item = usize> {
    (0..count).step_by((count / wanted.max(1)) | 1).chain(count.checked_sub(1))
}

/// The columns `cols` of `rows`, on all cores.
fn in_batches(
    rows: &[usize],
    cols: &[usize],
    compute: impl Fn(&[usize]) -> Vec<Vec<Exact>> + Sync,
) -> Vec<Exact> {
    let whole_rows = rows.par_chunks(BATCH_ROWS).flat_map_iter(&compute);
    whole_rows.flat_map_iter(|row| cols.iter().map(move |&col| row[col])).collect()
}
