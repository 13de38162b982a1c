//! The three products on the unstaged loop, which takes whole tiles of tensors in one binding each.

mod product;
mod rules;
mod tables;

use wgsparse_gpu::{Call, Kernel, Planner, Result, Scratch, Shader, Tensor};

use super::{MatmulConfig, Mode};
use crate::parts::gemm::Operands;
use product::Product;

pub(super) struct Unstaged {
    kernel: Kernel,
    table: Scratch,
    grid: [u32; 3],
}

impl Unstaged {
    /// `None` where the staged loop is to take the product.
    pub fn plan(
        planner: &mut Planner,
        config: &MatmulConfig,
        shader: impl Fn(&'static str) -> Shader,
        mode: Mode,
        operands: Operands,
    ) -> Result<Option<Self>> {
        let product = Product { config, mode, operands };
        let Some((teams, grid)) = product.choose(planner) else { return Ok(None) };
        let (sparsity, tables, block) = (product.sparsity(), &config.layout.tables, config.layout.block());
        let [m, n] = sparsity.extent();
        let mut params = Vec::new();
        let (path, table) = if mode == Mode::Sdd {
            let (height, parts) =
                (teams.rows.div_ceil(block), block.div_ceil(teams.rows) * (block / teams.cols));
            let stacks = (grid[0] as usize * teams.grid[0] * teams.grid[1]).div_ceil(parts);
            params.extend([("m", m), ("n", n), ("k", config.size)]);
            let name = format!("{stacks} stacks of {height} blocks");
            let table = planner.table(tables, &name, || tables::stacks(sparsity, height, stacks))?;
            ("blocksparse/unstaged_sparse_result.wgsl", table)
        } else {
            let [breadth, depth] = if product.is_by_column() { [n, m] } else { [m, n] };
            let covered = product.oriented([teams.rows * teams.grid[0], teams.cols * teams.grid[1]])[0];
            let lines = breadth.next_multiple_of(covered) / block;
            params.extend([("breadth", breadth), ("depth", depth), ("size", config.size)]);
            params.push(("first_steps", lines * teams.slices));
            let kind = if product.is_by_column() { "columns" } else { "rows" };
            let name = format!("{lines} block {kind} in {} slices of steps of {}", teams.slices, teams.depth);
            let table =
                planner.table(tables, &name, || tables::steps(sparsity, product.lines(), lines, teams))?;
            ("blocksparse/unstaged_dense_result.wgsl", table)
        };
        let shader = params
            .into_iter()
            .fold(shader(path), |shader, (name, value)| shader.param(name, value))
            .with("block", block)
            .with("sparse_left", mode == Mode::Dsd)
            .with("overlaps", product.overlaps(teams))
            .with("is_batched", config.batch * sparsity.heads > 1);
        let terms = product.terms();
        let shader = teams.complete(shader, planner.capabilities(), config.dtype, operands, terms);
        crate::parts::gemm::note_missing_matrices(planner);
        let kernel = planner.kernel(shader)?;
        let trips = terms.div_ceil(teams.depth * teams.slices) + 1;
        planner.check_loops(&kernel, &[trips], format_args!("a sum of {terms} terms"))?;
        Ok(Some(Self { kernel, table, grid }))
    }

    pub fn add(&self, call: &mut Call, [a, b, c]: [&Tensor; 3]) -> Result<()> {
        let launch = call.launch_grid(&self.kernel, self.grid);
        launch
            .bind("steps", &self.table)
            .bind("stacks", &self.table)
            .bind("a", a)
            .bind("b", b)
            .bind("c", c)
            .add()
    }
}
