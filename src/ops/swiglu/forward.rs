//! The forward pass: gate, up and activation in one kernel, then down, then each token's sum.

use super::rows::Rows;
use super::{Combine, Shape, Weights, partial_dtype};
use crate::gpu::{Call, Kernel, Planner, Scratch, Shader};
use crate::ops::gemm::{Operands, Product};
use crate::ops::groups::Windows;
use crate::ops::routing::Sort;
use crate::{Result, Tensor};

/// The rows of one chunk of tokens, in each tensor that has a row a token.
pub(crate) struct Chunk<'a> {
    pub x: Tensor,
    pub y: Tensor,
    pub indices: Option<Tensor>,
    pub activations: Option<Tensor>,
    /// What each choice's result is multiplied by.
    pub choice_weights: Option<&'a Tensor>,
    /// Where the groups' loads go, and whether an earlier chunk has already counted there.
    pub load: Option<(&'a Tensor, bool)>,
}

pub(crate) struct Forward {
    pub(super) rows: Rows,
    /// For groups that do not start on a chunk's edge: the kernel that copies `w_down`, and the copy.
    padding: Option<(Kernel, Scratch)>,
    pub(super) hidden: Scratch,
    gate_up: (Product, Windows),
    down: (Product, Windows),
    pub(super) combine: Option<Combine>,
}

impl Forward {
    pub fn plan(planner: &mut Planner, shape: Shape, chunk_tokens: usize) -> Result<Self> {
        let Shape { d, groups, width, .. } = shape;
        let dtype = planner.dtype();
        let [up_shape, mut down_shape] = shape.weight_shapes();
        let mut group_cols = if shape.experts { 0 } else { width };
        let mut padding = None;
        if groups > 1 && !group_cols.is_multiple_of(dtype.per_chunk()) {
            let per_chunk = dtype.per_chunk();
            planner.note(format!("the group size {width} is not a multiple of {per_chunk}, so each call copies w_down with padded groups"));
            let shader = Shader::new("pad groups", "ffn/pad_groups.wgsl")
                .spanning("w_down", planner.pieces("w_down", &down_shape)?);
            group_cols = shape.padded_width();
            down_shape = vec![d, groups * group_cols];
            let copy = planner.scratch("padded w_down", dtype, &down_shape)?;
            padding = Some((planner.kernel(shader.spanning("padded", copy.pieces()))?, copy));
        }
        let mut rows = Rows::plan(planner, shape, chunk_tokens, group_cols)?;
        let hidden = planner.scratch("hidden", dtype, &[rows.max_rows, shape.padded_width()])?;

        let other_bindings = rows.table_bindings() + 2;
        let windows = Windows::plan(
            planner,
            "w_gate",
            &up_shape,
            [groups, width],
            [2, other_bindings + usize::from(shape.training)],
        )?;
        let shader = rows.shader("gate and up", "swiglu/gate_up.wgsl").with("may_save", shape.training);
        let shader = windows.declare(shader, &["w_gate", "w_up"]);
        let operands = Operands { two_results: true, result_inputs: shape.training, ..windows.operands() };
        let gate_up = (rows.plan_product(planner, shader, operands, [width, d])?, windows);

        let windows = Windows::plan(
            planner,
            "w_down",
            &down_shape,
            [groups, if shape.experts { d } else { 0 }],
            [1, other_bindings],
        )?;
        let shader = windows.declare(rows.partial_shader(planner, "down", "swiglu/down.wgsl"), &["w_down"]);
        let down = (rows.plan_product(planner, shader, windows.operands(), [d, width])?, windows);

        let sizes = [chunk_tokens, shape.choices, d];
        let combine = |sort: &Sort| {
            Combine::plan(planner, sizes, partial_dtype(dtype), shape.experts, Some(sort.ranks.clone()))
        };
        let combine = rows.sort.as_ref().map(combine).transpose()?;
        Ok(Self { rows, padding, hidden, gate_up, down, combine })
    }

    /// The bindings of the `w_down` that [`Forward::prepare`] gives.
    pub(super) fn down_pieces(&self) -> usize {
        self.down.1.pieces
    }

    /// The weights as the products need them; once for each call.
    pub fn prepare<'a>(&'a self, call: &mut Call, weights: Weights<'a>) -> Result<Weights<'a>> {
        let Some((kernel, copy)) = &self.padding else {
            return Ok(weights);
        };
        let shape = &self.rows.shape;
        call.launch(kernel, (copy.rows() * copy.cols() / 8).div_ceil(256))
            .bind("w_down", weights.down)
            .bind("padded", copy)
            .param("d", shape.d)
            .param("groups", shape.groups)
            .param("width", shape.width)
            .param("padded_width", shape.padded_width())
            .add()?;
        Ok(Weights { down: copy, ..weights })
    }

    pub fn add(&self, call: &mut Call, weights: Weights, chunk: &Chunk) -> Result<()> {
        let (rows, tokens) = (&self.rows, chunk.x.rows());
        rows.add_routing(call, chunk.indices.as_ref(), chunk.load, [&self.gate_up.0, &self.down.0])?;

        let (product, windows) = &self.gate_up;
        for (groups, [w_gate, w_up]) in windows.split([weights.gate, weights.up])? {
            rows.launch_product(call, product, tokens, rows.shape.width, groups)
                .bind("x", &chunk.x)
                .bind("w_gate", &w_gate)
                .bind("w_up", &w_up)
                .bind("hidden", &self.hidden)
                .bind("activations", chunk.activations.as_ref().unwrap_or(&self.hidden))
                .param("saves", chunk.activations.is_some())
                .add()?;
        }
        let (product, windows) = &self.down;
        for (groups, [w_down]) in windows.split([weights.down])? {
            rows.launch_product(call, product, tokens, rows.shape.d, groups)
                .bind("hidden", &self.hidden)
                .bind("w_down", &w_down)
                .bind("partial", self.combine.as_ref().map_or(&chunk.y, |combine| &combine.partial))
                .param("group_rows", windows.group_rows)
                .add()?;
        }
        self.combine.iter().try_for_each(|combine| combine.add(call, chunk.choice_weights, &chunk.y))
    }
}
