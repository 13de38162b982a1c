//! The layouts `tn` and `tt`, whose sums run over each group's rows.

use wgsparse_gpu::{Call, Planner, Result, Shader};

use super::{Config, Layout, Offsets, Tensors};
use crate::parts::gemm::{Operands, Problem, Product};
use crate::parts::groups::{Spans, Windows};

pub(super) struct WeightProducts {
    spans: Spans,
    windows: Windows,
    product: Product,
}

impl WeightProducts {
    pub fn plan(planner: &mut Planner, config: &Config) -> Result<Self> {
        let Config { groups, max_rows, n, k, .. } = *config;
        let spans = Spans::plan(planner, groups, config.offsets != Offsets::Packed, 0)?;
        let [a_shape, b_shape, c_shape] = config.shapes(max_rows);
        let (a_pieces, b_pieces) = (planner.pieces("a", &a_shape)?, planner.pieces("b", &b_shape)?);
        let windows = Windows::plan(planner, "c", &c_shape, [groups, n], [1, a_pieces + b_pieces + 1])?;

        let shader = Shader::new("product", "grouped_gemm/weights.wgsl")
            .spanning("a", a_pieces)
            .spanning("b", b_pieces);
        let is_tt = config.layout == Layout::Tt;
        let operands =
            Operands { left_transposed: true, right_transposed: !is_tt, skips: is_tt, ..Operands::default() };
        let problem = Problem::new([n, k, config.mean_group_rows()], groups);
        let product =
            Product::plan(planner, "grouped", shader.spanning("c", windows.pieces), operands, problem)?;
        product.check_depth(planner, max_rows)?;
        Ok(Self { spans, windows, product })
    }

    pub fn add(
        &self,
        call: &mut Call,
        config: &Config,
        &Tensors { a, b, sizes, offsets, c }: &Tensors,
    ) -> Result<()> {
        self.spans.add(call, sizes, offsets, a.rows(), 0)?;
        for (groups, [matrices]) in self.windows.split([c])? {
            call.launch(&self.product.kernel, groups.len() * self.product.tiles(config.n, config.k))
                .bind("a", a)
                .bind("b", b.storage())
                .bind("spans", &self.spans.table)
                .bind("c", &matrices)
                .param("n", config.n)
                .param("k", config.k)
                .param("first_group", groups.start)
                .add()?;
        }
        Ok(())
    }
}
