//! A scratch tensor of hidden values: the host's side of `shaders/swiglu/scaled_rows.wgsl`.

use serde::Serialize;
use wgsparse_gpu::{Call, DType, Filler, Kernel, Planner, Result, Scratch, Shader};

use crate::parts::team::Team;

/// The chunks of a row for each thread that rescales it.
const LANE_CHUNKS: usize = 4;

pub(super) struct Hidden {
    pub tensor: Scratch,
    /// In f16 only.
    scaling: Option<Scaling>,
}

struct Scaling {
    team: Team,
    rescale: Kernel,
    /// For a sum over rows: the kernel that gives them one shift, that shift, and what clears it.
    alignment: Option<(Kernel, Scratch, Filler)>,
}

#[derive(Serialize)]
struct Constants {
    #[serde(flatten)]
    team: Team,
    aligns: bool,
    has_common_shift: bool,
}

impl Hidden {
    /// The bytes for each row of `cols` values. In f16 each chunk has a mark, each row a shift, and all a summary.
    pub fn row_bytes(dtype: DType, cols: usize) -> usize {
        if dtype == DType::F16 { 4 * cols.max(8) + 16 } else { cols * dtype.size() }
    }

    /// `cols` are whole eights. `aligns` says whether some product sums over the rows.
    pub fn plan(planner: &mut Planner, name: &str, [rows, cols]: [usize; 2], aligns: bool) -> Result<Self> {
        let dtype = planner.dtype();
        if dtype != DType::F16 {
            return Ok(Self { tensor: planner.scratch(name, dtype, &[rows, cols])?, scaling: None });
        }
        let (chunks, stored_chunks) = (cols / 8, (cols / 8).max(1));
        let shape = [2 * rows + (1 + rows).div_ceil(stored_chunks), 8 * stored_chunks];
        let tensor = planner.scratch(name, dtype, &shape)?;
        let team = Team::covering(chunks / LANE_CHUNKS, Team::SUBGROUP_LANES);
        let kernel = |planner: &mut Planner, name, is_aligning: bool| {
            let shader = Shader::new(name, "swiglu/rescale.wgsl")
                .constants(Constants { team, aligns: is_aligning, has_common_shift: aligns })
                .param("scratch_rows", rows)
                .param("chunks", chunks);
            planner.kernel(shader)
        };
        let rescale = kernel(planner, "rescale rows", false)?;
        planner.check_loops(
            &rescale,
            &[chunks.div_ceil(team.lanes)],
            format_args!("a row of {cols} hidden values"),
        )?;
        let alignment = aligns.then(|| {
            let common_shift = planner.scratch("common shift", DType::I32, &[1])?;
            Result::<_>::Ok((kernel(planner, "align rows", true)?, common_shift, Filler::constant(planner)?))
        });
        Ok(Self { tensor, scaling: Some(Scaling { team, rescale, alignment: alignment.transpose()? }) })
    }

    /// Must follow each kernel that writes these `rows`, before any reads them. `will_align` says that
    /// [`align`](Self::align) comes later.
    pub fn rescale(&self, call: &mut Call, rows: usize, will_align: bool) -> Result<()> {
        let Some(Scaling { rescale, alignment, .. }) = &self.scaling else { return Ok(()) };
        if let Some((_, common_shift, filler)) = alignment.as_ref().filter(|_| will_align) {
            filler.zero(call, common_shift)?;
        }
        self.launch(call, rescale, rows)
    }

    /// Gives all `rows` one scale, after which only a sum over them may read them.
    pub fn align(&self, call: &mut Call, rows: usize) -> Result<()> {
        let mut alignment = self.scaling.iter().flat_map(|scaling| &scaling.alignment);
        alignment.try_for_each(|(align, ..)| self.launch(call, align, rows))
    }

    fn launch(&self, call: &mut Call, kernel: &Kernel, rows: usize) -> Result<()> {
        let Scaling { team, alignment, .. } = self.scaling.as_ref().expect("only f16 has such kernels");
        call.launch(kernel, team.groups(rows))
            .bind("hidden", &self.tensor)
            .bind_optional("common_shift", alignment.as_ref().map(|(_, common_shift, _)| &**common_shift))
            .param("rows", rows)
            .add()
    }
}
