//! The kernel that turns group sizes into safe spans of rows.

use serde::Serialize;
use wgsparse_gpu::{Call, DType, Kernel, Planner, Result, Scratch, Shader, Tensor};

use super::THREADS;

/// The rows of each group, and after those the rows of no group.
pub(crate) struct Spans {
    kernel: Kernel,
    pub table: Scratch,
    pub groups: usize,
    /// The entries of `table`.
    pub count: usize,
}

#[derive(Serialize)]
struct Constants {
    has_offsets: bool,
    rows_per_slab: usize,
}

impl Spans {
    /// With `rows_per_slab` above zero, it also places each group in whole slabs.
    pub fn plan(
        planner: &mut Planner,
        groups: usize,
        has_offsets: bool,
        rows_per_slab: usize,
    ) -> Result<Self> {
        let count = if has_offsets { 2 * groups + 1 } else { groups + 1 };
        let shader = Shader::new("spans", "groups/spans.wgsl")
            .dtype(DType::F32)
            .constants(Constants { has_offsets, rows_per_slab });
        let kernel = planner.kernel(shader)?;
        planner.check_loops(
            &kernel,
            &[groups.div_ceil(THREADS)],
            format_args!("counting {groups} groups"),
        )?;
        Ok(Self { kernel, table: planner.scratch("spans", DType::I32, &[count, 4])?, groups, count })
    }

    pub fn add(
        &self,
        call: &mut Call,
        sizes: &Tensor,
        offsets: Option<&Tensor>,
        rows: usize,
        slab_rows: usize,
    ) -> Result<()> {
        let launch = call
            .launch(&self.kernel, 1)
            .bind("sizes", sizes)
            .bind_optional("offsets", offsets)
            .bind("spans", &self.table);
        launch.param("groups", self.groups).param("rows", rows).param("slab_rows", slab_rows).add()
    }
}
