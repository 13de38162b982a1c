//! The layouts `tn` and `tt`, whose sums run over each group's rows.

use serde::Serialize;
use wgsparse_gpu::{Call, Planner, Result, Shader};

use super::{Config, Layout, Offsets, Tensors};
use crate::parts::gemm::{Operands, Problem, Product, Tiling, longest_sum};
use crate::parts::groups::{Spans, WeightBindings};

pub(super) struct WeightProducts {
    spans: Spans,
    bindings: WeightBindings,
    product: Product,
    long: Option<LongGroups>,
}

/// Takes the groups that are too long for the usual kernel. Only the GPU knows which those are, so both are launched.
struct LongGroups {
    product: Product,
    /// The most groups that can be long.
    most: usize,
}

#[derive(Serialize)]
struct Constants {
    /// The most rows of a group that is not long, or zero if none can be.
    row_limit: usize,
    takes_long_groups: bool,
}

impl WeightProducts {
    pub fn plan(planner: &mut Planner, config: &Config) -> Result<Self> {
        let Config { groups, max_rows, n, k, .. } = *config;
        let spans = Spans::plan(planner, groups, config.offsets != Offsets::Packed, 0)?;
        let [a_shape, b_shape, c_shape] = config.shapes(max_rows);
        let (a_pieces, b_pieces) = (planner.pieces("a", &a_shape)?, planner.pieces("b", &b_shape)?);
        let bindings =
            WeightBindings::plan(planner, "c", &c_shape, [groups, n], [1, a_pieces + b_pieces + 1])?;

        let shader = Shader::new("product", "grouped_gemm/weights.wgsl")
            .spanning("a", a_pieces)
            .spanning("b", b_pieces);
        let is_tt = config.layout == Layout::Tt;
        let operands =
            Operands { left_mn_major: true, right_mn_major: !is_tt, skips: is_tt, ..Operands::default() };
        let problem = Problem::new([n, k, config.mean_group_rows()], groups);
        let shader = shader.spanning("c", bindings.pieces);
        let tiling = Tiling::choose(planner, "grouped", operands, problem)?;
        let longest = longest_sum(planner.capabilities(), config.dtype, tiling.mma_size.is_some());
        // Where even the mean is longer, the one kernel takes them all.
        let limit = Some(longest).filter(|longest| (problem.k..max_rows).contains(longest));
        let row_limit = limit.unwrap_or(0);
        let shader = |takes_long_groups| (shader.clone(), Constants { row_limit, takes_long_groups });

        let terms = limit.unwrap_or(max_rows);
        let product = Product::with_tiling(planner, shader(false), operands, tiling, terms)?;
        // In tt a sum may start up to a chunk early.
        let lead = usize::from(is_tt) * (config.dtype.per_chunk() - 1);
        product.check_sum(planner, terms + lead)?;
        let plan_long = |planner: &mut Planner, limit: usize| {
            planner.note(format!(
                "groups of over {limit} rows take the FMA loop with compensated sums, to keep their bound"
            ));
            let most = groups.min(max_rows / (limit + 1));
            let (operands, problem) =
                (Operands { avoids_matrices: true, ..operands }, Problem::new([n, k, max_rows], most));
            let product = Product::plan(planner, "long groups", shader(true), operands, problem)?;
            let trips = [groups.div_ceil(most), product.trips(max_rows) + 2 * most];
            planner.check_loops(&product.kernel, &trips, format_args!("a sum of {max_rows} terms"))?;
            Result::<_>::Ok(LongGroups { product, most })
        };
        let long =
            limit.map(|limit| planner.for_other_calls(|planner| plan_long(planner, limit))).transpose()?;
        Ok(Self { spans, bindings, product, long })
    }

    pub fn add(
        &self,
        call: &mut Call,
        config: &Config,
        &Tensors { a, b, sizes, offsets, c }: &Tensors,
    ) -> Result<()> {
        self.spans.add(call, sizes, offsets, a.rows(), 0)?;
        for (groups, [matrices]) in self.bindings.split([c])? {
            let long = self.long.as_ref().map(|long| (&long.product, long.most.min(groups.len())));
            for (product, stride) in [(&self.product, groups.len())].into_iter().chain(long) {
                call.launch(&product.kernel, stride * product.tiles(config.n, config.k))
                    .bind("a", a)
                    .bind("b", b.storage())
                    .bind("spans", &self.spans.table)
                    .bind("c", &matrices)
                    .param("n", config.n)
                    .param("k", config.k)
                    .param("first_group", groups.start)
                    .param("groups", groups.len())
                    .param("stride", stride)
                    .add()?;
            }
        }
        Ok(())
    }
}
