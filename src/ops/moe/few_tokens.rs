//! The path for decoding: matrix-vector products that read only the chosen experts.

use serde::Serialize;
use std::fmt;

use super::router::Router;
use super::{Config, Tensors};
use crate::gpu::{Call, Kernel, Planner, Scratch, Shader};
use crate::ops::groups::Windows;
use crate::ops::swiglu::Combine;
use crate::{DType, Result, Tensor};

/// How a workgroup of `shaders/moe/matvec.wgsl` shares out its rows.
#[derive(Clone, Copy, Serialize)]
struct Split {
    teams: usize,
    lanes: usize,
    /// Rows of each matrix that a team walks together.
    rows: usize,
    /// Chunks of each row that a thread loads at once.
    unroll: usize,
}

impl Split {
    const fn new(teams: usize, lanes: usize, rows: usize, unroll: usize) -> Self {
        Self { teams, lanes, rows, unroll }
    }

    const CANDIDATES: [Self; 10] = [
        Self::new(4, 32, 1, 4),
        Self::new(4, 32, 2, 1),
        Self::new(4, 32, 2, 2),
        Self::new(4, 32, 2, 3),
        Self::new(4, 32, 2, 4),
        Self::new(4, 32, 4, 1),
        Self::new(4, 32, 4, 3),
        Self::new(8, 16, 2, 2),
        Self::new(2, 64, 2, 2),
        Self::new(1, 128, 1, 2),
    ];
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{} threads, {} rows, {} deep", self.teams, self.lanes, self.rows, self.unroll)
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Role {
    Router,
    GateUp,
    Down,
}

struct Matvec {
    kernel: Kernel,
    split: Split,
    windows: Windows,
    experts: usize,
    /// The shape of one expert's matrix.
    rows: usize,
    depth: usize,
}

impl Matvec {
    fn plan(planner: &mut Planner, config: &Config, role: Role, tokens: usize) -> Result<Self> {
        let Config { experts, d, intermediate, .. } = *config;
        let (name, weights, shape, built_in) = match role {
            Role::Router => ("logits of few", "w_router", [1, experts, d], Split::new(1, 128, 1, 2)),
            Role::GateUp => {
                ("gate and up of few", "w_gate", [experts, intermediate, d], Split::new(4, 32, 2, 2))
            }
            Role::Down => ("down of few", "w_down", [experts, d, intermediate], Split::new(4, 32, 4, 1)),
        };
        let [experts, rows, depth] = shape;
        let matrices = if matches!(role, Role::GateUp) { 2 } else { 1 };
        let windows = Windows::plan(planner, weights, &shape, [experts, rows], [matrices, 3])?;
        let class = format!(
            "{name} {}x{}x{}",
            tokens.next_power_of_two(),
            rows.next_power_of_two(),
            depth.next_power_of_two()
        );
        // With more tokens planned, this path is not what tuning times.
        let split = if tokens == config.max_tokens {
            planner.choose(class, built_in, Split::CANDIDATES)
        } else {
            built_in
        };
        planner.check_loops(
            depth / (8 * split.lanes) + split.unroll + split.lanes + 3,
            format!("a sum of {depth} terms"),
        )?;
        let shader = Shader::new(name, "moe/matvec.wgsl")
            .with("role", role)
            .with("split", split)
            .with("tile_pieces", windows.tile_pieces())
            .spanning("weights", windows.pieces)
            .spanning("second", windows.pieces)
            .detail(split);
        Ok(Self { kernel: planner.kernel(shader)?, split, windows, experts, rows, depth })
    }

    /// Without `indices`, each row of `vectors` is an item; with them, each pair is.
    fn add(
        &self,
        call: &mut Call,
        vectors: &Tensor,
        matrices: [&Tensor; 2],
        indices: Option<&Tensor>,
        result: &Tensor,
    ) -> Result<()> {
        let items = indices.map_or(vectors.rows(), |indices| indices.rows() * indices.cols());
        for (experts, [weights, second]) in self.windows.split(matrices)? {
            call.launch(&self.kernel, items * self.rows.div_ceil(self.split.teams * self.split.rows))
                .bind("vectors", vectors)
                .bind("weights", &weights)
                .bind("second", &second)
                .bind_optional("indices", indices)
                .bind("result", result)
                .param("items", items)
                .param("k", indices.map_or(1, Tensor::cols))
                .param("rows", self.rows)
                .param("depth", self.depth)
                .param("experts", self.experts)
                .param("first_group", experts.start)
                .param("end_group", experts.end)
                .add()?;
        }
        Ok(())
    }
}

pub(super) struct FewTokens {
    logits: Matvec,
    router: Router,
    gate_up: Matvec,
    hidden: Scratch,
    down: Matvec,
    combine: Combine,
}

impl FewTokens {
    pub fn plan(planner: &mut Planner, config: &Config, tokens: usize) -> Result<Self> {
        Ok(Self {
            logits: Matvec::plan(planner, config, Role::Router, tokens)?,
            router: Router::plan(planner, config, tokens)?,
            gate_up: Matvec::plan(planner, config, Role::GateUp, tokens)?,
            hidden: planner.scratch("hidden", DType::F32, &[tokens * config.top_k, config.intermediate])?,
            down: Matvec::plan(planner, config, Role::Down, tokens)?,
            combine: Combine::plan(planner, [tokens, config.top_k, config.d], DType::F32, true, None)?,
        })
    }

    pub fn add(
        &self,
        call: &mut Call,
        &Tensors { x, w_router, weights, y, indices }: &Tensors,
    ) -> Result<()> {
        self.logits.add(call, x, [w_router; 2], None, self.router.logits())?;
        let choice_weights = self.router.add(call, indices)?;
        self.gate_up.add(call, x, [weights.gate, weights.up], Some(indices), &self.hidden)?;
        self.down.add(call, &self.hidden, [weights.down; 2], Some(indices), &self.combine.partial)?;
        self.combine.add(call, Some(choice_weights), y)
    }
}
