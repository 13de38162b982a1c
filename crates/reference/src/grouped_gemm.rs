//! Grouped GEMM.

use std::ops::Range;
use wgsparse_gpu::{HostTensor, HostWeights};
use wgsparse_ops::grouped_gemm::{Config, Layout};

use super::{Bound, Exact, Expected, ReadFailure, products, tile_edges};

/// No tile has fewer rows than this.
const ROW_TILE: usize = 16;

/// `spans` are the groups' rows, ascending. Outside the layout `nt`, `b` is a plain tensor.
pub fn product(config: &Config, a: &HostTensor, b: &HostWeights, spans: &[Range<usize>]) -> Expected {
    match (config.layout, b.tensor()) {
        (Layout::Tn | Layout::Tt, Some(b)) => weight_products(config, a.clone(), b.clone(), spans.to_vec()),
        _ => row_products(config, a.clone(), b.clone(), spans.to_vec()),
    }
}

fn row_products(config: &Config, a: HostTensor, b: HostWeights, spans: Vec<Range<usize>>) -> Expected {
    let failure = ReadFailure::default();
    let reads = failure.clone();
    let (&Config { dtype, n, k, layout, .. }, m) = (config, a.rows());
    let gaps = spans.iter().map(|span| span.end).zip(spans.iter().skip(1).map(|span| span.start).chain([m]));
    let runs = spans.iter().cloned().chain(gaps.map(|(start, end)| start..end));
    let edges: Vec<usize> = runs.flat_map(|rows| tile_edges(rows, ROW_TILE)).collect();
    let expected = Expected::new("c", dtype, &[m, n], Bound::Single, k, move |rows, cols| {
        let group_of = |row: usize| {
            let group = spans.partition_point(|span| span.end <= row);
            spans.get(group).is_some_and(|span| span.contains(&row)).then_some(group)
        };
        let blocks = rows.chunk_by(|&one, &other| group_of(one) == group_of(other)).flat_map(|rows| {
            let Some(group) = group_of(rows[0]) else {
                return vec![Exact::only(0.0); rows.len() * cols.len()];
            };
            let weights = |&col: &usize| match (layout, b.tensor()) {
                (Layout::Nn, Some(b)) => b.column(group * k..(group + 1) * k, col),
                _ => reads.values(&b, dtype, group * n + col..group * n + col + 1),
            };
            let left: Vec<_> = rows.iter().map(|&row| a.row(row)).collect();
            products(dtype, &left, &cols.iter().map(weights).collect::<Vec<_>>())
        });
        blocks.collect()
    });
    expected.sampling_rows(edges).reading(&failure)
}

fn weight_products(config: &Config, a: HostTensor, b: HostTensor, spans: Vec<Range<usize>>) -> Expected {
    let &Config { dtype, groups, n, k, layout, .. } = config;
    let terms = a.rows().div_ceil(groups.max(1));
    let expected = Expected::new("c", dtype, &[groups, n, k], Bound::Single, terms, move |rows, cols| {
        let blocks = rows.chunk_by(|one, other| one / n == other / n).flat_map(|rows| {
            let span = &spans[rows[0] / n];
            let second = |&col: &usize| match layout {
                Layout::Tn => b.column(span.clone(), col),
                _ => span.clone().map(|row| b.at(col, row)).collect(),
            };
            let left: Vec<_> = rows.iter().map(|row| a.column(span.clone(), row % n)).collect();
            products(dtype, &left, &cols.iter().map(second).collect::<Vec<_>>())
        });
        blocks.collect()
    });
    // Rows of c are as many as the weights have, so only every eighth edge is kept.
    expected.sampling_rows((0..groups).flat_map(|group| tile_edges(group * n..(group + 1) * n, 8 * ROW_TILE)))
}
