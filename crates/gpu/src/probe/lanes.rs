//! Learns how wide subgroups really are. Metal reports 4 to 64 lanes for every GPU, but tells each pipeline's.

use crate::{Context, DType, Error, Filler, Planner, Result};

impl Context {
    /// The same device, with matrix kernels sized for the width of a small pipeline.
    pub(crate) fn with_probed_lanes(self) -> Self {
        let probe = || -> Result<_> {
            let mut planner = Planner::new(&self, DType::F32);
            let Filler(kernel) = Filler::constant(&mut planner)?;
            planner.build()?;
            Ok(kernel.program.compiled()?.pipeline.get_subgroup_size())
        };
        let is_told = self.device().features().contains(wgpu::Features::COMPUTE_PIPELINE_SUBGROUP_SIZE);
        // Without it, kernels are sized for the widest subgroup, which is right on any.
        let lanes = if is_told { probe().ok().flatten() } else { None };
        self.with_capabilities(|capabilities| capabilities.learned_lanes = lanes.map(|lanes| lanes as usize))
    }

    /// Fails if a matrix kernel got other subgroups than it was sized for.
    pub(crate) fn check_lanes(&self, path: &str, compiled: Option<u32>) -> Result<()> {
        match (self.capabilities().learned_lanes, compiled) {
            (Some(planned), Some(actual)) if actual as usize != planned => Err(Error::unsupported(format!(
                "{path} was planned for subgroups of {planned} lanes, but the driver gave it {actual}; \
                 use the subgroup tier"
            ))),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{self, assert_error};

    #[test]
    fn a_pipeline_of_another_width_than_was_learned_is_refused() {
        let context =
            testing::context().with_capabilities(|capabilities| capabilities.learned_lanes = Some(32));
        context.check_lanes("product", Some(32)).unwrap();
        assert_error(context.check_lanes("product", Some(64)), &["32 lanes", "gave it 64"]);
    }
}
