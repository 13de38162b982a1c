//! Which queries see which keys. Both are numbered over batch and heads, as the rows of tensors in the default order.

use rayon::prelude::*;
use std::ops::Range;
use wgsparse_gpu::HostTensor;
use wgsparse_ops::attention::AttentionConfig;

/// Ascending runs of rows.
pub(super) type Runs = Vec<Range<usize>>;

pub struct Visibility {
    pub(super) config: AttentionConfig,
    /// M and N.
    pub(super) queries: usize,
    pub(super) keys: usize,
    lengths: Option<Vec<i32>>,
    mask: Option<HostTensor>,
}

impl Visibility {
    pub fn new(config: &AttentionConfig, [queries, keys]: [usize; 2], lengths: Option<&[i32]>) -> Self {
        Self { config: config.clone(), queries, keys, lengths: lengths.map(<[i32]>::to_vec), mask: None }
    }

    /// The same, where the −∞ of a `mask` hides keys too.
    pub fn under(self, mask: Option<&HostTensor>) -> Self {
        Self { mask: mask.cloned(), ..self }
    }

    /// What the mask adds to a score.
    pub(super) fn masked_by(&self, query: usize, key: usize) -> f64 {
        let Some(mask) = &self.mask else { return 0.0 };
        let (matrix, shape) = (query / self.queries, mask.shape());
        let own = matrix / self.config.heads % shape[0] * shape[1] + matrix % shape[1];
        mask.at(own * self.queries + query % self.queries, key % self.keys)
    }

    /// The rows of `runs` at which the mask, as `added` gives it, is not −∞.
    fn shown(&self, runs: Runs, added: impl Fn(usize) -> f64) -> Runs {
        if self.mask.is_none() {
            return runs;
        }
        let rows = runs.into_iter().flatten().filter(|&row| added(row) != f64::NEG_INFINITY);
        rows.map(|row| row..row + 1).collect()
    }

    /// The pairs of a query and a key that it sees.
    pub fn visible_pairs(&self) -> u64 {
        let seen = |query| self.keys_of(query).into_iter().map(|run| run.len() as u64).sum::<u64>();
        (0..self.config.batch * self.config.heads * self.queries).into_par_iter().map(seen).sum()
    }

    /// The keys that some query sees.
    pub fn visible_keys(&self) -> usize {
        let keys = 0..self.config.batch * self.config.key_heads * self.keys;
        keys.into_par_iter().filter(|&key| !self.queries_of(key).is_empty()).count()
    }

    pub(super) fn length(&self, sequence: usize) -> usize {
        self.lengths.as_ref().map_or(self.keys, |lengths| self.keys.min(lengths[sequence].max(0) as usize))
    }

    pub fn keys_of(&self, query: usize) -> Runs {
        let AttentionConfig { heads, causal, window, .. } = self.config;
        let (matrix, m) = (query / self.queries, query % self.queries);
        let length = self.length(matrix / heads);
        let past_position = (length + m + 1).saturating_sub(self.queries);
        let start = window.map_or(0, |window| past_position.saturating_sub(window));
        let end = if causal { past_position } else { length };
        let runs = self.in_layout(false, matrix, m, start..end, matrix / self.config.sharing() * self.keys);
        self.shown(runs, |key| self.masked_by(query, key))
    }

    pub fn queries_of(&self, key: usize) -> Runs {
        let AttentionConfig { key_heads, causal, window, .. } = self.config;
        let (key_matrix, n, sharing) = (key / self.keys, key % self.keys, self.config.sharing());
        let length = self.length(key_matrix / key_heads);
        if n >= length {
            return Runs::new();
        }
        let row_at =
            |position: usize| position.min(length).saturating_add(self.queries).saturating_sub(length);
        let start = if causal { row_at(n) } else { 0 };
        let end = window.map_or(self.queries, |window| row_at(n.saturating_add(window)));
        let runs = (key_matrix * sharing..(key_matrix + 1) * sharing)
            .flat_map(|matrix| self.in_layout(true, matrix, n, start..end, matrix * self.queries));
        self.shown(runs.collect(), |query| self.masked_by(query, key))
    }

    /// What the layout leaves of `span` in one row of a query head's scores, or with `transposed` in one column,
    /// counted from `first`.
    fn in_layout(
        &self,
        transposed: bool,
        matrix: usize,
        line: usize,
        span: Range<usize>,
        first: usize,
    ) -> Runs {
        let within = |run: Range<usize>| {
            Some(first + run.start.max(span.start)..first + run.end.min(span.end))
                .filter(|run| !run.is_empty())
        };
        let Some(layout) = &self.config.layout else { return Runs::from_iter(within(span.clone())) };
        let ([heads, rows, cols], block) = (layout.shape(), layout.block());
        let line = matrix % heads * if transposed { cols } else { rows } + line / block;
        let blocks = layout.sparsity.lines(transposed).blocks(line);
        blocks.filter_map(|(index, _)| within(index * block..(index + 1) * block)).collect()
    }
}
