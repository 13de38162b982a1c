//! The tables that tell the kernels' teams what to do.

use crate::parts::gemm::Teams;
use crate::parts::sparsity::{Lines, Sparsity};

const NONE: u32 = u32::MAX;
/// The place of the step that follows every list's last. It has no next one, which the place 0 stands for.
const END: u32 = 1;

/// The table of `shaders/blocksparse/dense_result_in_registers.wgsl`. Each head's lines are padded to `padded_lines`.
pub(super) fn steps(sparsity: &Sparsity, lines: &Lines, padded_lines: usize, teams: Teams) -> Vec<u32> {
    let (Teams { block_k, split_k: splits, .. }, block) = (teams, sparsity.block);
    let head_lines = lines.count() / sparsity.heads;
    let first_steps = END as usize + 1;
    let mut table = vec![[0, 0, 0, NONE]; first_steps + sparsity.heads * padded_lines * splits];
    for (rank, line) in lines.longest_first(sparsity.heads).into_iter().enumerate() {
        let first = first_steps + (rank / head_lines * padded_lines + rank % head_lines) * splits;
        let number = (line % head_lines) as u32;
        table[first..first + splits].fill([0, 0, 0, number]);
        let steps = lines.blocks(line).flat_map(|(index, entry)| {
            (0..block).step_by(block_k).map(move |k| [(index * block + k) as u32, entry as u32, END, number])
        });
        // The splits take steps in turn.
        for (count, step) in steps.enumerate() {
            if count < splits {
                table[first + count] = step;
                continue;
            }
            let before = if count < 2 * splits { first + count - splits } else { table.len() - splits };
            table[before][2] = table.len() as u32;
            table.push(step);
        }
    }
    table.into_flattened()
}

/// The stacks of up to `height` blocks that cover the block columns.
pub(super) fn count_stacks(sparsity: &Sparsity, height: usize) -> usize {
    sparsity.lines(true).spans().map(|span| span.len().div_ceil(height)).sum()
}

/// The table of `shaders/blocksparse/sparse_result_in_registers.wgsl`, padded to `padded_stacks`.
pub(super) fn stacks(sparsity: &Sparsity, height: usize, padded_stacks: usize) -> Vec<u32> {
    let (columns, mut table) = (sparsity.lines(true), Vec::new());
    // Padding repeats the block before, whose operands are in the cache.
    let pad_to = |table: &mut Vec<[u32; 4]>, length| {
        let [row, col, _, head] = table.last().copied().unwrap_or_default();
        table.resize(length, [row, col, NONE, head]);
    };
    for line in 0..columns.count() {
        let (head, col) = (line / sparsity.cols, line % sparsity.cols);
        table
            .extend(columns.blocks(line).map(|(row, entry)| [row, col, entry, head].map(|word| word as u32)));
        let whole = table.len().next_multiple_of(height);
        pad_to(&mut table, whole);
    }
    pad_to(&mut table, padded_stacks * height);
    table.into_flattened()
}
