//! Times compute passes with the GPU's own clock.

use wgpu::BufferUsages;
use wgsparse_gpu::{Context, Result};

pub(crate) struct Timestamps {
    context: Context,
    queries: wgpu::QuerySet,
    resolved: wgpu::Buffer,
    readable: wgpu::Buffer,
    passes: u32,
}

impl Timestamps {
    /// The most passes between two reads.
    pub const CAPACITY: usize = 2048;

    /// `None` on a device without timestamps.
    pub fn new(context: &Context) -> Result<Option<Self>> {
        if !context.capabilities().timestamps {
            return Ok(None);
        }
        let bytes = 2 * Self::CAPACITY * size_of::<u64>();
        let count = 2 * Self::CAPACITY as u32;
        context.guarded(|| {
            let device = context.device();
            let usage = BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC;
            Ok(Some(Self {
                context: context.clone(),
                queries: device.create_query_set(&wgpu::QuerySetDescriptor {
                    label: None,
                    ty: wgpu::QueryType::Timestamp,
                    count,
                }),
                resolved: device.create_buffer(&wgpu::BufferDescriptor {
                    label: None,
                    size: bytes as u64,
                    usage,
                    mapped_at_creation: false,
                }),
                readable: context.readable_buffer(bytes)?,
                passes: 0,
            }))
        })
    }

    pub fn timed_pass<'e>(&mut self, encoder: &'e mut wgpu::CommandEncoder) -> wgpu::ComputePass<'e> {
        let first = 2 * self.passes;
        self.passes += 1;
        encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
            label: None,
            timestamp_writes: Some(wgpu::ComputePassTimestampWrites {
                query_set: &self.queries,
                beginning_of_pass_write_index: Some(first),
                end_of_pass_write_index: Some(first + 1),
            }),
        })
    }

    /// Waits for the submitted passes. Gives each one's milliseconds, or `None` where the clock misbehaved.
    pub async fn read(&mut self) -> Result<Vec<Option<f64>>> {
        let count = 2 * std::mem::take(&mut self.passes);
        // Some drivers give zeros unless the passes, the resolve and the copy are submitted apart.
        self.context.submit(|encoder| {
            encoder.resolve_query_set(&self.queries, 0..count, &self.resolved, 0);
            Ok(())
        })?;
        self.context.submit(|encoder| {
            encoder.copy_buffer_to_buffer(&self.resolved, 0, &self.readable, 0, None);
            Ok(())
        })?;
        let ticks: Vec<u64> = self
            .context
            .read_mapped(self.readable.slice(..), |bytes| {
                bytemuck::pod_collect_to_vec(&bytes[..8 * count as usize])
            })
            .await?;
        let tick_ms = f64::from(self.context.queue().get_timestamp_period()) * 1e-6;
        let is_coarse = self.context.capabilities().has_coarse_clocks;
        Ok(ticks.chunks(2).map(|pair| elapsed_ms([pair[0], pair[1]], tick_ms, is_coarse)).collect())
    }
}

/// On a coarse clock, a short pass rightly takes no time.
fn elapsed_ms([start, end]: [u64; 2], tick_ms: f64, is_coarse: bool) -> Option<f64> {
    (start > 0 && (end > start || (is_coarse && end == start))).then(|| (end - start) as f64 * tick_ms)
}

#[cfg(test)]
mod tests {
    #[test]
    fn zero_and_backward_timestamps_are_dropped() {
        let elapsed = |is_coarse| {
            [[4, 10], [0, 10], [10, 0], [10, 4], [4, 4]].map(|ticks| super::elapsed_ms(ticks, 0.5, is_coarse))
        };
        assert_eq!(elapsed(false), [Some(3.0), None, None, None, None]);
        assert_eq!(elapsed(true), [Some(3.0), None, None, None, Some(0.0)]);
    }
}
