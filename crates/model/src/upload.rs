//! Puts a model's weights on the GPU, a few tensors at a time.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use crate::api::{Context, DType, HostWeights, Result, WeightTensor};
use crate::operators::{Configs, LayerConfigs};
use crate::weights::vector;
use crate::{Layer, Projection, Weights};

/// An upload converts on all cores, and then copies on one. With this many at once, the cores stay busy.
/// Each holds a few dozen megabytes.
const UPLOADS_AT_ONCE: usize = 4;

/// Stands for a tensor, given its weights and the type that plain ones are to have.
type Visit<'f, T> = dyn FnMut(&HostWeights, DType) -> Result<T> + 'f;

impl Weights {
    fn map<T>(&self, configs: &Configs, visit: &mut Visit<T>) -> Result<Weights<T>> {
        let embedding = visit(&self.embedding, configs.dtype)?;
        let head = self.head.as_ref().map(|head| visit(head, configs.dtype)).transpose()?;
        let norm = visit(&self.norm, DType::F32)?;
        let layers =
            self.layers.iter().zip(&configs.layers).map(|(layer, configs)| layer.map(configs, visit));
        Ok(Weights {
            architecture: self.architecture.clone(),
            embedding,
            head,
            norm,
            layers: layers.collect::<Result<_>>()?,
        })
    }

    /// Every tensor, with the type that it has on the GPU if it is plain.
    fn tensors(&self, configs: &Configs) -> Result<Vec<(HostWeights, DType)>> {
        let mut tensors = Vec::new();
        self.map(configs, &mut |weights, dtype| {
            tensors.push((weights.clone(), dtype));
            Ok(())
        })?;
        Ok(tensors)
    }

    pub(crate) fn gpu_bytes(&self, configs: &Configs) -> Result<u64> {
        Ok(total_bytes(&self.tensors(configs)?))
    }

    /// `progress` gets the bytes that are done, and all.
    pub(crate) fn upload(
        &self,
        context: &Context,
        configs: &Configs,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<Weights<WeightTensor>> {
        let tensors = self.tensors(configs)?;
        let (all, done) = (total_bytes(&tensors), AtomicU64::new(0));
        let mut uploaded: Vec<Option<WeightTensor>> = vec![None; tensors.len()];
        let queue = Mutex::new(tensors.iter().zip(&mut uploaded));
        let next = || queue.lock().ok()?.next();
        let work = || -> Result<()> {
            while let Some(((weights, dtype), place)) = next() {
                // After a failure the others find nothing left to do.
                let tensor =
                    context.upload_weights(weights, *dtype).inspect_err(|_| while next().is_some() {})?;
                progress(done.fetch_add(tensor.bytes(), Ordering::Relaxed) + tensor.bytes(), all);
                *place = Some(tensor);
            }
            Ok(())
        };
        let helpers = if is_single_threaded(context) { 0 } else { UPLOADS_AT_ONCE - 1 };
        thread::scope(|scope| {
            let others: Vec<_> = (0..helpers).map(|_| scope.spawn(work)).collect();
            let own = work();
            others.into_iter().map(joined).fold(own, Result::and)
        })?;
        let mut uploaded = uploaded.into_iter().flatten();
        self.map(configs, &mut |_, _| Ok(uploaded.next().expect("every tensor was uploaded")))
    }
}

fn total_bytes(tensors: &[(HostWeights, DType)]) -> u64 {
    tensors.iter().map(|(weights, dtype)| weights.gpu_bytes(*dtype)).sum()
}

/// OpenGL has one lock, which wgpu waits for only briefly.
pub(crate) fn is_single_threaded(context: &Context) -> bool {
    context.adapter_info().backend == wgpu::Backend::Gl
}

pub(crate) fn joined<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Layer {
    fn map<T>(&self, configs: &LayerConfigs, visit: &mut Visit<T>) -> Result<Layer<T>> {
        let mut optional =
            |vector: &Option<_>| vector.as_ref().map(|vector| visit(vector, DType::F32)).transpose();
        let (qk_norm, sinks) = (optional(&self.qk_norm)?, optional(&self.sinks)?);
        let mut project = |projection: &Projection, config: &crate::api::linear::Config| {
            // The linear layer scales only its product.
            let bias = projection.bias.as_ref().map(|bias| vector(std::slice::from_ref(bias), config.scale));
            let bias = bias.map(|bias| visit(&bias?, config.output_dtype())).transpose()?;
            Result::<_>::Ok(Projection { w: visit(&projection.w, config.dtype)?, bias })
        };
        let qkv = self.qkv.iter().zip(&configs.qkv).map(|(projection, config)| project(projection, config));
        let (qkv, o) = (qkv.collect::<Result<_>>()?, project(&self.o, &configs.o)?);
        let present = configs.ffn.parameters().into_iter().filter_map(|(parameter, spec)| {
            Some(visit(self.ffn_parameters.get(&parameter)?, spec.dtype).map(|tensor| (parameter, tensor)))
        });
        let ffn_parameters = present.collect::<Result<_>>()?;
        let (norm, ffn) = (visit(&self.norm, DType::F32)?, configs.ffn.clone());
        Ok(Layer { norm, qkv, qk_norm, window: self.window, sinks, o, ffn, ffn_parameters })
    }
}
