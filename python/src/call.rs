//! Submits one call by names, and leaves its results on the GPU.

use std::sync::Arc;
use wgsparse_bench::run::{Chosen, Job};
use wgsparse_gpu::host::shape::rows_and_cols;
use wgsparse_gpu::{AnyTensor, Result, TensorSpec, WeightTensor};
use wgsparse_reference::Source;

use crate::arguments::Arguments;
use crate::gpu::{Binding, Gpu};
use crate::tensor::Resident;

type Results = Vec<(&'static str, Arc<Resident>)>;

pub fn call(gpu: &Arc<Gpu>, chosen: &Arc<Chosen>, arguments: &Arguments) -> Result<Results> {
    let job = chosen.operation.job(arguments)?;
    // A CSR tensor without the batch dimension is repeated along it.
    let is_repeated = |spec: &TensorSpec| {
        arguments.shape(spec.name).is_ok_and(|shape| rows_and_cols(shape) != rows_and_cols(&spec.shape))
    };
    let is_given = |spec: &&TensorSpec| job.sources.get(spec.name).is_some();
    if job.needs_host() || job.specs.iter().filter(is_given).any(is_repeated) {
        return through_host(gpu, &chosen.operation.job(&arguments.on_host())?);
    }

    let operator = gpu.plan(&job.subject)?;
    let (mut tensors, mut binding) = (Vec::with_capacity(job.specs.len()), Binding::new(chosen, &operator));
    for spec in &job.specs {
        let resident = match job.sources.get(spec.name) {
            Some(Source::Described { .. }) => arguments.place(spec.name, gpu),
            Some(Source::Tensor(tensor)) => Resident::from_tensor(gpu, tensor),
            Some(Source::Weights(weights)) => Resident::from_weights(gpu, weights, spec.dtype),
            None if spec.is_input => continue,
            None => Resident::empty(gpu, spec.dtype, job.result_shape(&spec.shape)),
        };
        let resident = resident.map_err(|error| error.naming(spec.name))?;
        binding.add(spec.name, &resident.tensor);
        tensors.push((spec, resident));
    }
    gpu.submit(binding, || {
        let views = tensors.iter().map(|(spec, resident)| match &resident.tensor {
            tensor if tensor.shape() == spec.shape => Ok((spec.name, tensor.clone())),
            tensor => Ok((spec.name, tensor.storage().view_as(&spec.shape)?.into())),
        });
        let views: Vec<(_, WeightTensor)> = views.collect::<Result<_>>()?;
        operator
            .prepare(&views.iter().fold(job.sources.numbers(), |named, (name, view)| named.with(name, view)))
    })?;
    let results =
        tensors.into_iter().filter(|(spec, _)| job.results().any(|result| result.name == spec.name));
    Ok(results.map(|(spec, resident)| (spec.name, resident)).collect())
}

fn through_host(gpu: &Arc<Gpu>, job: &Job) -> Result<Results> {
    // While the plan is kept, the job's own operator shares it.
    gpu.plan(job.gpu_subject())?;
    let outputs = job.run(Some(gpu.context()?))?.tensors;
    outputs.iter().map(|(name, tensor)| Ok((*name, Resident::from_tensor(gpu, tensor)?))).collect()
}
