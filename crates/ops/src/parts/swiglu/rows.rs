//! The rows that the SwiGLU products run over: sorted pairs, or in the dense block just the tokens.

use serde::Serialize;
use std::ops::Range;
use wgsparse_gpu::{Call, DType, Kernel, Launch, Planner, Result, Shader, Tensor};

use super::{Options, Shape};
use crate::parts::gemm::{Operands, Problem, Product};
use crate::parts::groups::{Matrix, TileMap};
use crate::parts::routing::Sort;

pub(super) struct Rows {
    pub shape: Shape,
    options: Options,
    pub max_rows: usize,
    /// The columns of `w_down`, or of its padded copy, from one group to the next.
    group_cols: usize,
    has_ragged_rows: bool,
    scales_partials: bool,
    pub sort: Option<Sort>,
    /// One for each tile height in use.
    tile_maps: Vec<TileMap>,
}

/// What the SwiGLU products know besides the constants of every product.
#[derive(Serialize)]
pub(super) struct Constants {
    /// The groups that a token uses, or zero in the dense block.
    choices: usize,
    /// Whether the rows of hidden values end within a chunk whose largest value matters.
    has_ragged_rows: bool,
    /// Whether `partial` is scaled to keep its range. In the dense block it is the output itself.
    scales_partials: bool,
    /// Whether a weight will multiply it.
    is_weighted: bool,
    /// The bound of the clamped activation.
    limit: Option<f32>,
    has_biases: bool,
    weights: Vec<Matrix>,
}

impl Rows {
    pub fn plan(
        planner: &mut Planner,
        shape: Shape,
        options: Options,
        microbatch_tokens: usize,
        group_cols: usize,
    ) -> Result<Self> {
        let max_rows = microbatch_tokens * shape.rows_per_token();
        let sort = (shape.choices > 0)
            .then(|| Sort::plan(planner, max_rows, shape.groups, options.allows_absent, !shape.experts))
            .transpose()?;
        let has_ragged_rows = planner.dtype() == DType::F16 && shape.width != shape.padded_width();
        let is_partial = sort.is_some() || options.is_shared;
        let scales_partials = is_partial && planner.dtype() == DType::F16;
        let tile_maps = Vec::new();
        Ok(Self { shape, options, max_rows, group_cols, has_ragged_rows, scales_partials, sort, tile_maps })
    }

    /// The tables that a routed kernel binds besides its tensors.
    pub fn table_bindings(&self) -> usize {
        if self.sort.is_some() { 2 } else { 0 }
    }

    /// A product's shader with its constants. `weights` are those that it takes through `lib/weights.wgsl`.
    pub fn shader(&self, shader: Shader, weights: Vec<Matrix>) -> (Shader, Constants) {
        let Options { limit, has_biases, .. } = self.options;
        let (choices, has_ragged_rows, scales_partials) =
            (self.shape.choices, self.has_ragged_rows, self.scales_partials);
        let shader = Matrix::declare(&weights, shader);
        let is_weighted = self.shape.experts;
        (
            shader,
            Constants { choices, has_ragged_rows, scales_partials, is_weighted, limit, has_biases, weights },
        )
    }

    /// The terms of a sum over one group's neurons, if rows are routed to groups. Experts are never narrow.
    pub fn group_terms(&self) -> Option<usize> {
        (self.sort.is_some() && !self.shape.experts).then_some(self.shape.width)
    }

    /// The name of a kernel's tuning class.
    pub fn class(&self, kernel: &str) -> String {
        format!("{} {kernel}", if self.sort.is_some() { "routed" } else { "dense" })
    }

    /// Plans a product that gives `cols` results a row, each a sum of that many `terms`.
    pub fn plan_product(
        &mut self,
        planner: &mut Planner,
        class: String,
        shader: (Shader, Constants),
        operands: Operands,
        [cols, terms]: [usize; 2],
    ) -> Result<Product> {
        let groups = self.shape.groups.min(self.max_rows).max(1);
        let mut problem = Problem::new([self.max_rows.div_ceil(groups), cols, terms], groups);
        if self.sort.is_some() {
            problem = problem.ragged_to(0);
        }
        let operands = Operands { is_in_chain: true, ..operands };
        let product = Product::plan(planner, class, shader, operands, problem)?;
        product.check_sum(planner, terms * operands.sum_parts())?;
        if let (Some(sort), None) = (&self.sort, self.tile_map(&product)) {
            let (tile_rows, all_rows_grouped) = (product.tiling.block_m, !self.options.allows_absent);
            let map = TileMap::plan(planner, &sort.spans, self.max_rows, tile_rows, all_rows_grouped)?;
            self.tile_maps.push(map);
        }
        Ok(product)
    }

    fn tile_map(&self, product: &Product) -> Option<&TileMap> {
        self.tile_maps.iter().find(|map| map.tile_rows == product.tiling.block_m)
    }

    /// Sorts a microbatch's pairs, and lists the tiles of `products`. The dense block has nothing to do.
    pub fn add_routing(
        &self,
        call: &mut Call,
        indices: Option<&Tensor>,
        load: Option<(&Tensor, bool)>,
        products: [&Product; 2],
    ) -> Result<()> {
        let (Some(sort), Some(indices)) = (&self.sort, indices) else {
            return Ok(());
        };
        let used = self
            .tile_maps
            .iter()
            .filter(|map| products.iter().any(|product| product.tiling.block_m == map.tile_rows));
        sort.add(call, indices, load, &used.collect::<Vec<_>>())
    }

    /// Starts a dispatch of a product from `plan_product`, over the rows of `tokens` tokens in `groups`.
    pub fn launch_product<'c, 'a>(
        &'a self,
        call: &'c mut Call,
        product: &'a Product,
        tokens: usize,
        cols: usize,
        groups: Range<usize>,
    ) -> Launch<'c, 'a> {
        let rows = tokens * self.shape.rows_per_token();
        let tile_map = self.tile_map(product);
        let workgroups =
            tile_map.map_or(product.tiles(rows, cols), |map| map.slots(rows) * product.col_tiles(cols));
        self.launch(call, &product.kernel, workgroups, rows)
            .bind_optional("tiles", tile_map.map(|map| &*map.tiles))
            .param("first_group", groups.start)
            .param("end_group", groups.end)
    }

    /// Starts a dispatch of any kernel that includes `params.wgsl`. Later parameters override these.
    pub fn launch<'c, 'a>(
        &'a self,
        call: &'c mut Call,
        kernel: &'a Kernel,
        workgroups: usize,
        rows: usize,
    ) -> Launch<'c, 'a> {
        call.launch(kernel, workgroups)
            .bind_optional("order", self.sort.as_ref().map(|sort| &*sort.order))
            .param("rows", rows)
            .param("d", self.shape.d)
            .param("width", self.shape.width)
            .param("padded_width", self.shape.padded_width())
            .param("first_group", 0u32)
            .param("end_group", self.shape.groups)
            .param("group_rows", self.shape.width)
            .param("group_cols", self.group_cols)
            .param("saves", false)
            .param("split_rows", 0u32)
            .param("scratch_rows", self.max_rows)
    }
}
