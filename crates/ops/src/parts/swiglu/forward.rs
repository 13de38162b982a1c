//! The forward pass: gate, up and activation in one kernel, then down, then each token's sum.

use serde::Serialize;
use wgsparse_gpu::{Call, Kernel, Planner, Result, Scratch, Shader, Tensor};

use super::rows::Rows;
use super::{Combine, Extras, Hidden, Options, Shape, THREADS, Weights};
use crate::parts::gemm::{Operands, Product};
use crate::parts::groups::WeightBindings;
use crate::parts::routing::Sort;

/// The rows of one microbatch, in each tensor that has a row a token.
pub(crate) struct Microbatch<'a> {
    pub x: Tensor,
    pub y: Tensor,
    pub indices: Option<Tensor>,
    pub activations: Option<Tensor>,
    /// What each choice's result is multiplied by.
    pub choice_weights: Option<&'a Tensor>,
    /// Where the groups' loads go, and whether an earlier microbatch has already counted there.
    pub load: Option<(&'a Tensor, bool)>,
}

pub(crate) struct Forward {
    pub(super) rows: Rows,
    /// For groups that do not start on a chunk's edge: the kernel that copies `w_down`, and the copy.
    padding: Option<(Kernel, Scratch)>,
    pub(super) hidden: Hidden,
    /// Stands for the activations in a call that saves none, if others may.
    unsaved: Option<Scratch>,
    gate_up: (Product, WeightBindings),
    down: (Product, WeightBindings),
    pub(super) combine: Option<Combine>,
}

#[derive(Serialize)]
struct PadConstants {
    threads: usize,
}

impl Forward {
    pub fn plan(
        planner: &mut Planner,
        shape: Shape,
        options: Options,
        microbatch_tokens: usize,
    ) -> Result<Self> {
        let Shape { d, groups, width, .. } = shape;
        let dtype = planner.dtype();
        let [up_shape, mut down_shape] = shape.weight_shapes();
        let mut group_cols = if shape.experts { 0 } else { width };
        let mut padding = None;
        if groups > 1 && !group_cols.is_multiple_of(dtype.per_chunk()) {
            let per_chunk = dtype.per_chunk();
            planner.note(format!("the group size {width} is not a multiple of {per_chunk}, so each call copies w_down with padded groups"));
            let shader = Shader::new("pad groups", "swiglu/pad_groups.wgsl")
                .constants(PadConstants { threads: THREADS })
                .spanning("w_down", planner.pieces("w_down", &down_shape)?);
            group_cols = shape.padded_width();
            down_shape = vec![d, groups * group_cols];
            let copy = planner.scratch("padded w_down", dtype, &down_shape)?;
            padding = Some((planner.kernel(shader.spanning("padded", copy.pieces()))?, copy));
        }
        let mut rows = Rows::plan(planner, shape, options, microbatch_tokens, group_cols)?;
        let hidden = Hidden::plan(planner, "hidden", [rows.max_rows, shape.padded_width()], shape.training)?;

        let (other_bindings, biases) = (rows.table_bindings() + 2, usize::from(options.has_biases));
        let names =
            if options.is_shared { ["shared gate and up", "shared down"] } else { ["gate and up", "down"] };
        let (formats, besides) =
            (&options.formats[..2], other_bindings + 2 * biases + usize::from(shape.training));
        let bindings =
            WeightBindings::plan_formats(planner, "w_gate", &up_shape, [groups, width], formats, besides)?;
        let shader =
            rows.shader(Shader::new(names[0], "swiglu/gate_up.wgsl"), bindings.matrices(&["w_gate", "w_up"]));
        let operands = Operands { two_rights: true, result_inputs: shape.training, ..bindings.operands() };
        let class = bindings.class(rows.class(names[0]));
        let gate_up = (rows.plan_product(planner, class, shader, operands, [width, d])?, bindings);

        let (formats, group_rows) = (&options.formats[2..], if shape.experts { d } else { 0 });
        let bindings = WeightBindings::plan_formats(
            planner,
            "w_down",
            &down_shape,
            [groups, group_rows],
            formats,
            other_bindings + biases,
        )?;
        let shader = rows.shader(Shader::new(names[1], "swiglu/down.wgsl"), bindings.matrices(&["w_down"]));
        let class = bindings.class(rows.class(names[1]));
        let operands = Operands { most_k: rows.group_terms(), ..bindings.operands() };
        let down = (rows.plan_product(planner, class, shader, operands, [d, width])?, bindings);

        let combine =
            |sort: &Sort| Combine::plan(planner, shape, options, microbatch_tokens, sort.ranks.clone());
        let combine = rows.sort.as_ref().map(combine).transpose()?;
        let unsaved = shape.training.then(|| planner.scratch("activations", dtype, &[1])).transpose()?;
        Ok(Self { rows, padding, hidden, unsaved, gate_up, down, combine })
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
        call.launch(kernel, (copy.rows() * copy.cols() / 8).div_ceil(THREADS))
            .bind("w_down", weights.down)
            .bind("padded", copy)
            .param("d", shape.d)
            .param("groups", shape.groups)
            .param("width", shape.width)
            .param("padded_width", shape.padded_width())
            .add()?;
        Ok(Weights { down: copy, ..weights })
    }

    pub fn add(
        &self,
        call: &mut Call,
        weights: Weights,
        extras: Extras,
        microbatch: &Microbatch,
    ) -> Result<()> {
        let (rows, tokens) = (&self.rows, microbatch.x.rows());
        rows.add_routing(
            call,
            microbatch.indices.as_ref(),
            microbatch.load,
            [&self.gate_up.0, &self.down.0],
        )?;

        let (product, bindings) = &self.gate_up;
        for (groups, [w_gate, w_up]) in bindings.split([weights.gate, weights.up])? {
            rows.launch_product(call, product, tokens, rows.shape.width, groups)
                .bind("x", &microbatch.x)
                .bind("w_gate", &w_gate)
                .bind("w_up", &w_up)
                .bind_optional("gate_bias", extras.biases[0])
                .bind_optional("up_bias", extras.biases[1])
                .bind("hidden", &self.hidden.tensor)
                .bind_optional("activations", microbatch.activations.as_ref().or(self.unsaved.as_deref()))
                .param("saves", microbatch.activations.is_some())
                .add()?;
        }
        self.hidden.rescale(call, tokens * rows.shape.rows_per_token(), false)?;
        let (product, bindings) = &self.down;
        for (groups, [w_down]) in bindings.split([weights.down])? {
            rows.launch_product(call, product, tokens, rows.shape.d, groups)
                .bind("hidden", &self.hidden.tensor)
                .bind("w_down", &w_down)
                .bind_optional("down_bias", extras.biases[2])
                .bind("partial", self.combine.as_ref().map_or(&microbatch.y, |combine| &combine.partial))
                .param("group_rows", bindings.group_rows)
                .add()?;
        }
        self.combine
            .iter()
            .try_for_each(|combine| combine.add(call, microbatch.choice_weights, extras, &microbatch.y))
    }
}
