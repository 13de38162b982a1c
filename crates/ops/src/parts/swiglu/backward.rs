//! The backward pass. Weight gradients are sums of splits in a fixed order, so they need no atomics.

use serde::Serialize;
use wgsparse_gpu::{Call, DType, Kernel, Planner, Result, Scratch, Shader, Tensor};

use super::rows::Rows;
use super::{Extras, Forward, Hidden, Shape, THREADS, Weights};
use crate::parts::gemm::{Operands, Problem, Product};
use crate::parts::groups::{TileMap, WeightBindings};

/// Splits are sized to give about this many tiles of 128 × 128, which fill a large GPU evenly.
const WANTED_TILES: usize = 1024;
/// A shorter split would spend more on storing its f32 sums than on computing them.
const LEAST_SPLIT_ROWS: usize = 512;

/// The rows of one microbatch, in each tensor that has a row a token.
pub(crate) struct GradientMicrobatch {
    pub x: Tensor,
    pub dy: Tensor,
    pub activations: Tensor,
    pub indices: Option<Tensor>,
    pub dx: Tensor,
    pub is_first: bool,
    pub is_last: bool,
}

pub(crate) struct Backward {
    d_hidden: Hidden,
    hidden_gradient: Product,
    input_gradient: (Product, WeightBindings),
    split_rows: usize,
    splits: Option<TileMap>,
    /// `[splits · neurons, D]`, f32.
    sums: Scratch,
    gate_up_gradient: Product,
    down_gradient: Product,
    /// For gate, up and down: the kernel that sums the splits, and the total of the earlier microbatches.
    totals: [(Kernel, Scratch); 3],
}

#[derive(Serialize)]
struct GradientConstants {
    choices: usize,
    /// The weights whose factors lie side by side: gate and up, or down alone.
    sides: usize,
}

#[derive(Serialize)]
struct ReduceConstants {
    threads: usize,
    choices: usize,
    transposed: bool,
}

impl Backward {
    pub fn plan(planner: &mut Planner, forward: &mut Forward) -> Result<Self> {
        let down_pieces = forward.down_pieces();
        let rows = &mut forward.rows;
        let shape @ Shape { d, groups, width, choices, .. } = rows.shape;
        let [up_shape, down_shape] = shape.weight_shapes();
        let neurons = 2 * shape.padded_width();
        let d_hidden = Hidden::plan(planner, "d_hidden", [rows.max_rows, neurons], true)?;

        let shader =
            Shader::new("hidden gradient", "swiglu/hidden_gradient.wgsl").spanning("w_down", down_pieces);
        let operands = Operands { right_mn_major: true, is_in_chain: true, ..Operands::default() };
        let hidden_gradient = rows.plan_product(
            planner,
            rows.class(shader.name()),
            rows.shader(shader, Vec::new()),
            Operands { result_inputs: true, ..operands },
            [width, d],
        )?;

        let bindings = WeightBindings::plan(
            planner,
            "w_gate",
            &up_shape,
            [groups, width],
            [2, rows.table_bindings() + 2],
        )?;
        let shader = Shader::new("input gradient", "swiglu/input_gradient.wgsl");
        let shader = shader.spanning("w_gate", bindings.pieces).spanning("w_up", bindings.pieces);
        let input_gradient = (
            rows.plan_product(
                planner,
                rows.class(shader.name()),
                rows.shader(shader, Vec::new()),
                Operands { two_parts: true, most_k: rows.group_terms(), ..operands },
                [d, width],
            )?,
            bindings,
        );

        let split_rows = choose_split_rows(planner, rows, neurons);
        let splits = rows
            .sort
            .as_ref()
            .map(|sort| TileMap::plan(planner, &sort.spans, rows.max_rows, split_rows, true))
            .transpose()?;
        let most_splits = split_count(splits.as_ref(), rows.max_rows, split_rows);
        let sums = planner.scratch("gradient splits", DType::F32, &[most_splits * neurons, d])?;
        let mut weight_gradient = |name, sides: usize| {
            let shader = Shader::new(name, "swiglu/weight_gradient.wgsl").spanning("sums", sums.pieces());
            let shader = (shader, GradientConstants { choices, sides });
            let operands = Operands { left_mn_major: true, looks_up: rows.sort.is_some(), ..operands };
            let problem = Problem::new(
                [sides * shape.padded_width(), d, split_rows],
                rows.max_rows.div_ceil(split_rows),
            );
            let product = Product::plan(planner, rows.class(name), shader, operands, problem)?;
            product.check_sum(planner, split_rows).map(|()| product)
        };
        let (gate_up_gradient, down_gradient) =
            (weight_gradient("gate and up gradient", 2)?, weight_gradient("down gradient", 1)?);

        let mut total = |name, shape: &[usize], transposed: bool| -> Result<_> {
            let totals = planner.scratch(name, DType::F32, shape)?;
            let shader = Shader::new("reduce splits", "swiglu/reduce_splits.wgsl")
                .constants(ReduceConstants { threads: THREADS, choices, transposed });
            let shader = shader.spanning("sums", sums.pieces()).spanning("totals", totals.pieces());
            let kernel = planner.kernel(shader.spanning("gradient", planner.pieces(name, shape)?))?;
            planner.check_loops(&kernel, &[most_splits], "summing a weight's gradient")?;
            Ok((kernel, totals))
        };
        let totals = [
            total("dw_gate", &up_shape, false)?,
            total("dw_up", &up_shape, false)?,
            total("dw_down", &down_shape, true)?,
        ];
        Ok(Self {
            d_hidden,
            hidden_gradient,
            input_gradient,
            split_rows,
            splits,
            sums,
            gate_up_gradient,
            down_gradient,
            totals,
        })
    }

    /// `weights` come from [`Forward::prepare`].
    pub fn add(
        &self,
        call: &mut Call,
        forward: &Forward,
        weights: Weights,
        gradients: Weights,
        microbatch: &GradientMicrobatch,
    ) -> Result<()> {
        let (rows, tokens) = (&forward.rows, microbatch.x.rows());
        let Shape { d, groups, width, .. } = rows.shape;
        rows.add_routing(
            call,
            microbatch.indices.as_ref(),
            None,
            [&self.hidden_gradient, &self.input_gradient.0],
        )?;
        rows.launch_product(call, &self.hidden_gradient, tokens, width, 0..groups)
            .bind("dy", &microbatch.dy)
            .bind("w_down", weights.down)
            .bind("activations", &microbatch.activations)
            .bind("d_hidden", &self.d_hidden.tensor)
            .bind("hidden", &forward.hidden.tensor)
            .add()?;
        for hidden in [&self.d_hidden, &forward.hidden] {
            hidden.rescale(call, tokens * rows.shape.rows_per_token(), true)?;
        }

        let (product, bindings) = &self.input_gradient;
        for (groups, [w_gate, w_up]) in bindings.split([weights.gate, weights.up])? {
            rows.launch_product(call, product, tokens, d, groups)
                .bind("d_hidden", &self.d_hidden.tensor)
                .bind("w_gate", &w_gate)
                .bind("w_up", &w_up)
                .bind("partial", forward.combine.as_ref().map_or(&microbatch.dx, |combine| &combine.partial))
                .add()?;
        }
        forward
            .combine
            .iter()
            .try_for_each(|combine| combine.add(call, None, Extras::default(), &microbatch.dx))?;

        if let (Some(splits), Some(sort)) = (&self.splits, &rows.sort) {
            splits.add_swizzled(call, &sort.spans, tokens * rows.shape.choices, 1)?;
        }
        let padded = rows.shape.padded_width();
        let [gate, up, down] = &self.totals;
        self.add_splits(call, rows, &self.gate_up_gradient, 2 * padded, &self.d_hidden, &microbatch.x)?;
        self.add_total(call, rows, gate, [2 * padded, 0], gradients.gate, microbatch)?;
        self.add_total(call, rows, up, [2 * padded, padded], gradients.up, microbatch)?;
        self.add_splits(call, rows, &self.down_gradient, padded, &forward.hidden, &microbatch.dy)?;
        self.add_total(call, rows, down, [padded, 0], gradients.down, microbatch)
    }

    fn add_splits(
        &self,
        call: &mut Call,
        rows: &Rows,
        product: &Product,
        neurons: usize,
        factors: &Hidden,
        source: &Tensor,
    ) -> Result<()> {
        let row_count = source.rows() * rows.shape.rows_per_token();
        factors.align(call, row_count)?;
        let workgroups = split_count(self.splits.as_ref(), row_count, self.split_rows)
            * product.tiles(neurons, rows.shape.d);
        rows.launch(call, &product.kernel, workgroups, row_count)
            .bind("factors", &factors.tensor)
            .bind("source", source)
            .bind("sums", &self.sums)
            .bind_optional("tiles", self.splits.as_ref().map(|splits| &*splits.tiles))
            .param("split_rows", self.split_rows)
            .add()
    }

    fn add_total(
        &self,
        call: &mut Call,
        rows: &Rows,
        (kernel, totals): &(Kernel, Scratch),
        [neurons, first_neuron]: [usize; 2],
        gradient: &Tensor,
        microbatch: &GradientMicrobatch,
    ) -> Result<()> {
        let shape = &rows.shape;
        call.launch(kernel, (gradient.rows() * gradient.cols().div_ceil(8)).div_ceil(THREADS))
            .bind("sums", &self.sums)
            .bind("totals", totals)
            .bind("gradient", gradient)
            .bind_optional("spans", rows.sort.as_ref().map(|sort| &*sort.spans.table))
            .bind_optional("first_slots", self.splits.as_ref().map(|splits| &*splits.first_slots))
            .param("f", shape.groups * shape.width)
            .param("d", shape.d)
            .param("width", shape.width)
            .param("neurons", neurons)
            .param("first_neuron", first_neuron)
            .param("rows", microbatch.x.rows())
            .param("split_rows", self.split_rows)
            .param("continues", !microbatch.is_first)
            .param("is_last", microbatch.is_last)
            .add()
    }
}

fn split_count(splits: Option<&TileMap>, rows: usize, split_rows: usize) -> usize {
    splits.map_or(rows.div_ceil(split_rows), |splits| splits.slots(rows))
}

fn choose_split_rows(planner: &mut Planner, rows: &Rows, neurons: usize) -> usize {
    let split_tiles = (neurons.div_ceil(128) * rows.shape.d.div_ceil(128)).max(1);
    let splits = WANTED_TILES.div_ceil(split_tiles);
    let built_in = rows.max_rows.div_ceil(splits).max(LEAST_SPLIT_ROWS).next_power_of_two();
    let class = format!(
        "{} {}",
        rows.class("split rows"),
        Problem::new([neurons, rows.shape.d, rows.max_rows], rows.shape.groups)
    );
    planner.choose(class, built_in, [built_in / 2, 2 * built_in])
}
