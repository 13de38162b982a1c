//! The layouts `nt` and `nn`, in the three schedules.

use serde::Serialize;
use wgsparse_gpu::{Call, Kernel, Planner, Result, Scratch, Shader};

use super::{Config, Layout, Offsets, SLAB_ROWS, Schedule, Tensors};
use crate::parts::gemm::{Operands, Problem, Product, suits_matrices};
use crate::parts::groups::{Matrix, Spans, TileMap, WeightBindings};

/// Workgroups that find no tile left just exit, so too many cost little and too few cost much.
const PERSISTENT_WORKGROUPS: usize = 1056;

pub(super) struct RowProducts {
    spans: Spans,
    tile_map: TileMap,
    slabs: Option<(Kernel, Scratch)>,
    bindings: WeightBindings,
    product: Product,
    /// For the persistent schedule: its workgroups, and the most tiles that one may take.
    persistent: Option<(usize, usize)>,
}

#[derive(Serialize)]
struct Constants {
    weights: Vec<Matrix>,
    /// A group is multiplied as a multiple of this many rows.
    pads_to: usize,
    reads_slabs: bool,
    is_persistent: bool,
}

impl RowProducts {
    pub fn plan(planner: &mut Planner, config: &Config) -> Result<Self> {
        let Config { groups, max_rows, n, k, .. } = *config;
        let problem = Problem::new([config.mean_group_rows(), n, k], groups);
        let schedule = match config.schedule {
            Schedule::Auto => {
                planner.choose(format!("grouped schedule {problem}"), Schedule::Nopad, [Schedule::Persistent])
            }
            chosen => chosen,
        };
        let slab = if schedule == Schedule::Padded { SLAB_ROWS } else { 0 };
        let copied = slab > 0 && config.offsets != Offsets::Aligned && groups > 0;
        let spans =
            Spans::plan(planner, groups, config.offsets != Offsets::Packed, if copied { slab } else { 0 })?;

        let [a_shape, b_shape, c_shape] = config.shapes(max_rows);
        let (a_pieces, c_pieces) = (planner.pieces("a", &a_shape)?, planner.pieces("c", &c_shape)?);
        let slabs = copied.then(|| plan_slabs(planner, config, a_pieces)).transpose()?;
        let source_pieces = slabs.as_ref().map_or(a_pieces, |(_, slabs)| slabs.pieces());
        let tables = 1 + usize::from(copied || schedule == Schedule::Persistent);
        let other_bindings = source_pieces + c_pieces + tables;
        let mut bindings = WeightBindings::plan_formats(
            planner,
            "b",
            &b_shape,
            [groups, b_shape[1]],
            &[config.format],
            other_bindings,
        )?;
        let exact = bindings.operands().keeping_weights_exact(planner, config.format, k);
        if exact.avoids_matrices || !suits_matrices(planner, k, 1) {
            bindings = bindings.without_arrays();
        }

        let shader = Shader::new("product", "grouped_gemm/rows.wgsl")
            .spanning("a", source_pieces)
            .spanning("c", c_pieces);
        let constants = Constants {
            weights: bindings.matrices(&["b"]),
            pads_to: slab.max(1),
            reads_slabs: copied,
            is_persistent: schedule == Schedule::Persistent,
        };
        let shader = (Matrix::declare(&constants.weights, shader), constants);
        let operands = Operands {
            right_mn_major: config.layout == Layout::Nn,
            // The persistent kernel keeps the tile it drew in shared memory.
            reserved_bytes: if schedule == Schedule::Persistent { 16 } else { 0 },
            indexes_pieces: bindings.operands().indexes_pieces,
            ..exact
        };
        let problem = Problem { m: problem.m.max(slab), ..problem }.ragged_to(slab);
        let product =
            Product::plan(planner, bindings.class(format!("grouped {schedule}")), shader, operands, problem)?;
        let tiles_per_workgroup = match schedule {
            Schedule::Persistent => tiles_per_workgroup(planner, &product, k)?,
            _ => product.check_sum(planner, k).map(|()| 1)?,
        };
        let tile_map = TileMap::plan(planner, &spans, max_rows, product.tiling.block_m, false)?;

        let persistent = (schedule == Schedule::Persistent).then(|| {
            let workgroups = planner.choose(
                format!("grouped workgroups {problem}"),
                PERSISTENT_WORKGROUPS,
                [132, 264, 528, 2112],
            );
            (workgroups, tiles_per_workgroup)
        });
        Ok(Self { spans, tile_map, slabs, bindings, product, persistent })
    }

    pub fn add(
        &self,
        call: &mut Call,
        config: &Config,
        &Tensors { a, b, sizes, offsets, c }: &Tensors,
    ) -> Result<()> {
        let rows = a.rows();
        let slab_rows = slab_rows(rows, config.groups);
        self.spans.add(call, sizes, offsets, rows, slab_rows)?;
        self.tile_map.add(call, &self.spans, rows)?;
        if let Some((kernel, slabs)) = &self.slabs {
            let launch = call
                .launch(kernel, slab_rows / SLAB_ROWS)
                .bind("a", a)
                .bind("spans", &self.spans.table)
                .bind("slabs", slabs);
            launch
                .param("groups", config.groups)
                .param("chunks", config.k.div_ceil(config.dtype.per_chunk()))
                .add()?;
        }

        let tile_count = self.tile_map.slots(rows) * self.product.col_tiles(config.n);
        let (workgroups, tiles_per_workgroup) = match self.persistent {
            Some((workgroups, tiles_per_workgroup)) => {
                (workgroups.clamp(tile_count.div_ceil(tiles_per_workgroup), tile_count), tiles_per_workgroup)
            }
            None => (tile_count, 1),
        };
        for (groups, [weights]) in self.bindings.split([b.storage()])? {
            call.launch(&self.product.kernel, workgroups)
                .bind("a", self.slabs.as_ref().map_or(a, |(_, slabs)| slabs))
                .bind("b", &weights)
                .bind("c", c)
                .bind("spans", &self.spans.table)
                .bind("tiles", &self.tile_map.tiles)
                .bind("counters", &self.tile_map.counters)
                .param("n", config.n)
                .param("k", config.k)
                .param("groups", config.groups)
                .param("first_group", groups.start)
                // Rows of no group count as group 0, even where there is none.
                .param("end_group", groups.end.max(1))
                .param("group_rows", self.bindings.group_rows)
                .param("tile_count", tile_count)
                .param("tiles_per_workgroup", tiles_per_workgroup)
                .add()?;
        }
        Ok(())
    }
}

/// The tiles that a persistent workgroup may take before the driver would end its loops.
fn tiles_per_workgroup(planner: &Planner, product: &Product, k: usize) -> Result<usize> {
    let Some(budget) = planner.capabilities().loop_budget else { return Ok(u32::MAX as usize) };
    let one_tile = [1, product.trips(k)];
    planner.check_loops(&product.kernel, &one_tile, format_args!("a sum of {k} terms"))?;
    let idle = product.kernel.loop_iterations(&[0, 0])?;
    Ok((budget - 1 - idle) / (product.kernel.loop_iterations(&one_tile)? - idle))
}

fn plan_slabs(planner: &mut Planner, config: &Config, a_pieces: usize) -> Result<(Kernel, Scratch)> {
    #[derive(Serialize)]
    struct Constants {
        rows_per_slab: usize,
        threads: usize,
    }
    let threads = 256;
    planner.note(
        "the offsets are not declared aligned, so the padded schedule first copies the rows into slabs",
    );
    let slabs = planner.scratch(
        "padded copy of a",
        config.dtype,
        &[slab_rows(config.max_rows, config.groups), config.k],
    )?;
    let shader = Shader::new("fill slabs", "grouped_gemm/fill_slabs.wgsl")
        .constants(Constants { rows_per_slab: SLAB_ROWS, threads });
    let kernel = planner.kernel(shader.spanning("a", a_pieces).spanning("slabs", slabs.pieces()))?;
    // It bisects the groups, and then copies a slab.
    let trips = (SLAB_ROWS * config.k.div_ceil(config.dtype.per_chunk())).div_ceil(threads).max(32);
    planner.check_loops(&kernel, &[trips], format_args!("copying rows of {}", config.k))?;
    Ok((kernel, slabs))
}

/// The most rows that `rows` rows in `groups` groups take up in slabs.
fn slab_rows(rows: usize, groups: usize) -> usize {
    TileMap::most_tiles(rows, groups, SLAB_ROWS) * SLAB_ROWS
}
