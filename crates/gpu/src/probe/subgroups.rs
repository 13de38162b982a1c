//! Tries a browser's subgroups before any operator relies on them.
//!
//! The kernels also need WGSL's language extension `subgroup_id`, which is optional, and which wgpu does not report.

use serde::Serialize;
use std::ops::RangeInclusive;

use crate::probe::trial::summary;
use crate::{Call, Context, DType, Error, Planner, Result, Shader};

/// A multiple of every size that WebGPU allows a subgroup.
const THREADS: usize = 128;

impl Context {
    /// The same device, without subgroups if a browser's do not compile or are not as the kernels assume.
    pub(crate) async fn with_tried_subgroups(self) -> Self {
        let capabilities = self.capabilities();
        let Some(sizes) = capabilities.subgroup_sizes.clone().filter(|_| capabilities.compiles_in_browser)
        else {
            return self;
        };
        let Err(cause) = self.try_subgroups(sizes).await.map_err(summary) else { return self };
        self.with_capabilities(|capabilities| {
            capabilities.subgroup_sizes = None;
            capabilities
                .caveats
                .push(format!("subgroups are not used, since a trial of them failed: {cause}"));
        })
    }

    async fn try_subgroups(&self, sizes: RangeInclusive<usize>) -> Result<()> {
        let seen = self.zeros(DType::F32, &[THREADS, 4])?;
        let mut planner = Planner::new(self, DType::F32);
        let kernel = planner.kernel(subgroups_shader())?;
        planner.build()?;
        self.settle().await?;
        let mut call = Call::new(self);
        call.launch(&kernel, 1).bind("seen", &seen).add()?;
        self.submit(|encoder| call.record(encoder))?;

        let seen = self.download_async(&seen).await?.to_f32();
        let size = seen[0] as usize;
        if size == 0 || !sizes.contains(&size) {
            return Err(Error::unsupported(format!(
                "they have {size} lanes, but the adapter reports {sizes:?}"
            )));
        }
        for (thread, found) in seen.chunks(4).enumerate() {
            let exact = [size, THREADS / size, size, thread ^ 1].map(|number| number as f32);
            if found != exact {
                return Err(Error::unsupported(format!("thread {thread} saw {found:?}, not {exact:?}")));
            }
        }
        Ok(())
    }
}

/// The trial's kernel.
pub fn subgroups_shader() -> Shader {
    #[derive(Serialize)]
    struct Constants {
        threads: usize,
    }
    Shader::new("trial", "probe/subgroups.wgsl").dtype(DType::F32).constants(Constants { threads: THREADS })
}
