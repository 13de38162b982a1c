//! The three products on the loop in registers, which takes whole tiles of tensors in one binding each.

mod product;
mod rules;
mod tables;

use serde::Serialize;
use wgsparse_gpu::{Call, Kernel, Planner, Result, Scratch, Shader, Tensor};

use super::{MatmulConfig, Mode};
use crate::parts::gemm::Operands;
use product::Product;

pub(super) struct InRegisters {
    kernel: Kernel,
    table: Scratch,
    grid: [u32; 3],
}

#[derive(Serialize)]
struct Constants {
    block: usize,
    sparse_left: bool,
    overlaps: bool,
    is_batched: bool,
}

impl InRegisters {
    /// `None` where the loop through shared memory is to take the product.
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
                (teams.block_m.div_ceil(block), block.div_ceil(teams.block_m) * (block / teams.block_n));
            let stacks = (grid[0] as usize * teams.tiles[0] * teams.tiles[1]).div_ceil(parts);
            params.extend([("m", m), ("n", n), ("k", config.size)]);
            let name = format!("{stacks} stacks of {height} blocks");
            let table = planner.table(tables, &name, || tables::stacks(sparsity, height, stacks))?;
            ("blocksparse/sparse_result_in_registers.wgsl", table)
        } else {
            let [extent, k] = if product.is_by_column() { [n, m] } else { [m, n] };
            let covered =
                product.oriented([teams.block_m * teams.tiles[0], teams.block_n * teams.tiles[1]])[0];
            let lines = extent.next_multiple_of(covered) / block;
            params.extend([("extent", extent), ("k", k), ("size", config.size)]);
            params.push(("first_steps", lines * teams.split_k));
            let kind = if product.is_by_column() { "columns" } else { "rows" };
            let name =
                format!("{lines} block {kind} in {} splits of steps of {}", teams.split_k, teams.block_k);
            let table =
                planner.table(tables, &name, || tables::steps(sparsity, product.lines(), lines, teams))?;
            ("blocksparse/dense_result_in_registers.wgsl", table)
        };
        let shader = params.into_iter().fold(shader(path), |shader, (name, value)| shader.param(name, value));
        let constants = Constants {
            block,
            sparse_left: mode == Mode::Dsd,
            overlaps: product.overlaps(teams),
            is_batched: config.batch * sparsity.heads > 1,
        };
        let terms = product.terms();
        let shader = teams.complete((shader, constants), config.dtype, operands, terms);
        crate::parts::gemm::note_missing_matrices(planner);
        let kernel = planner.kernel(shader)?;
        let trips = terms.div_ceil(teams.block_k * teams.split_k) + 1;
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
