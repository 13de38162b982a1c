//! Measures a device's ceilings: copy bandwidth and multiply-add rates. They pass the accuracy check like any result.

use wgsparse_formats::say;
use wgsparse_gpu::{Call, Context, DType, Error, HostTensor, Planner, PreparedCall, Result, Shader};
use wgsparse_reference::{Bound, Exact, Expected, Failure, dot};

use super::accuracy;
use super::results::{Device, Mode};
use super::sampler::Sampler;
use super::suite::Trial;

/// Thousands of f32 additions in a row lose about this much.
const LONG_SUM_TOLERANCE: f64 = 1e-3;

/// A trial, and the bytes it moves or the operations it does.
type Peak = Result<(Trial, f64)>;

/// A probe that fails leaves its peak out, with a note. Only a lost device is an error.
pub async fn measure(context: &Context, sampler: &mut Sampler, device: &mut Device) -> Result<()> {
    let mut probe = async |what: &str, peak: Peak| {
        let cause = match per_second(context, sampler, peak).await {
            Ok(rate) => return Ok(rate),
            Err(Failure::Error(loss @ Error::DeviceLost(_))) => return Err(loss),
            Err(Failure::Error(error)) => error.to_string(),
            Err(Failure::Wrong(element)) => format!("its result is wrong: {element}"),
        };
        let note = format!("the peak {what} was not measured: {cause}");
        say!("note: {note}");
        device.notes.push(note);
        Ok(None)
    };
    device.copy_gb_per_s = probe("copy bandwidth", copy(context)).await?.map(|rate| rate / 1e9);
    let fma_rate = probe("FMA rate", fma(context)).await?;
    for dtype in DType::FLOATS {
        let rate = match context.capabilities().fragment_for(dtype) {
            Ok(side) => probe(&format!("{dtype} matrix rate"), matrix(context, dtype, side)).await?,
            Err(_) => fma_rate,
        };
        device.peak_tflop_per_s.extend(rate.map(|rate| (dtype.to_string(), rate / 1e12)));
    }
    Ok(())
}

async fn per_second(context: &Context, sampler: &mut Sampler, peak: Peak) -> Result<Option<f64>, Failure> {
    let (trial, amount) = context.settle().await.and(peak)?;
    accuracy::pass(context, &trial).await?;
    let median_ms = sampler.sample(&[&trial.job], Mode::Hot).await?[0].summary.median_ms;
    accuracy::pass_again(context, &trial).await?;
    Ok((median_ms > 0.0).then(|| amount / median_ms * 1e3))
}

/// An f32 output whose elements are each within `LONG_SUM_TOLERANCE` of the size that `element` gives.
fn long_sums(
    shape: &[usize],
    element: impl Fn(usize, usize) -> (f64, f64) + Send + Sync + 'static,
) -> Expected {
    Expected::new("sums", DType::F32, shape, Bound::Elements, 1 << 14, move |rows, cols| {
        let pairs = rows.iter().flat_map(|&row| cols.iter().map(move |&col| (row, col)));
        let exact = |(value, size): (f64, f64)| Exact::within(value, LONG_SUM_TOLERANCE * size);
        pairs.map(|(row, col)| exact(element(row, col))).collect()
    })
    .sampling_rows([0, shape[0] - 1])
}

fn copy(context: &Context) -> Peak {
    let capabilities = context.capabilities();
    let memory =
        capabilities.memory_bytes.map_or(usize::MAX, |bytes| (bytes / 8).try_into().unwrap_or(usize::MAX));
    let bytes =
        if capabilities.software { 16 << 20 } else { capabilities.binding_bytes.min(memory).min(1 << 30) };
    let shape = [bytes / 4096, 1024];
    let values = HostTensor::random(DType::F32, &shape, 1, 1.0)?;
    let (source, copy) = (context.upload(&values)?, context.zeros(DType::F32, &shape)?);
    let mut planner = Planner::new(context, DType::F32);
    let kernel = planner.kernel(Shader::new("copy", "peaks/copy.wgsl"))?;
    let plan = planner.plan();
    planner.build()?;
    let expected = Expected::new("copy", DType::F32, &shape, Bound::Bits, 1 << 14, move |rows, cols| {
        rows.iter()
            .flat_map(|&row| cols.iter().map(|&col| Exact::only(values.at(row, col))).collect::<Vec<_>>())
            .collect()
    });
    let context = context.clone();
    let trial = Trial::of_calls(plan, copy.clone(), expected.sampling_rows([0, shape[0] - 1]), move || {
        let mut call = Call::new(&context);
        call.launch(&kernel, shape[0]).bind("source", &source).bind("copy", &copy).add()?;
        Ok(PreparedCall::from(call).into())
    });
    Ok((trial, 2.0 * (shape[0] * 4096) as f64))
}

fn fma(context: &Context) -> Peak {
    #[derive(serde::Serialize)]
    struct Constants {
        trip_steps: usize,
    }
    let constants = Constants { trip_steps: 16 };
    let (groups, trips): (usize, usize) =
        if context.capabilities().software { (16, 32) } else { (4096, 128) };
    let (shape, steps) = ([groups * 256, 16], trips * constants.trip_steps);
    let factor = 1.0 - 2f32.powi(-12);
    let values = HostTensor::random(DType::F32, &shape, 2, 1.0)?;
    let (terms, sums) = (context.upload(&values)?, context.zeros(DType::F32, &shape)?);
    let mut planner = Planner::new(context, DType::F32);
    let kernel = planner.kernel(Shader::new("multiply-add", "peaks/fma.wgsl").constants(constants))?;
    let plan = planner.plan();
    planner.build()?;
    let series = (1.0 - f64::from(factor).powi(steps as i32)) / (1.0 - f64::from(factor));
    let expected =
        long_sums(&shape, move |row, col| (values.at(row, col) * series, values.at(row, col).abs() * series));
    let context = context.clone();
    let trial = Trial::of_calls(plan, sums.clone(), expected, move || {
        let mut call = Call::new(&context);
        call.launch(&kernel, groups)
            .bind("terms", &terms)
            .bind("sums", &sums)
            .param("trips", trips)
            .param("factor", factor)
            .add()?;
        Ok(PreparedCall::from(call).into())
    });
    Ok((trial, 2.0 * (shape[0] * shape[1]) as f64 * steps as f64))
}

fn matrix(context: &Context, dtype: DType, side: usize) -> Peak {
    #[derive(serde::Serialize)]
    struct Constants {
        mma_size: usize,
        subgroups: usize,
    }
    const SUBGROUPS: usize = 4;
    let (groups, trips): (usize, usize) =
        if context.capabilities().software { (8, 16) } else { (1584, 1024) };
    let rows = 4 * side;
    let shape = [groups * SUBGROUPS * rows, rows];
    let values = HostTensor::random(dtype, &[rows, side], 3, 1.0)?;
    let (terms, sums) = (context.upload(&values)?, context.zeros(DType::F32, &shape)?);
    let mut planner = Planner::new(context, dtype);
    let constants = Constants { mma_size: side, subgroups: SUBGROUPS };
    let kernel = planner.kernel(Shader::new("multiply-add", "peaks/matrix.wgsl").constants(constants))?;
    let plan = planner.plan();
    planner.build()?;
    let expected = long_sums(&shape, move |row, col| {
        let (value, size) = dot(&values.row(row % rows), &values.row(col));
        (value * trips as f64, size * trips as f64)
    });
    let context = context.clone();
    let trial = Trial::of_calls(plan, sums.clone(), expected, move || {
        let mut call = Call::new(&context);
        call.launch(&kernel, groups).bind("terms", &terms).bind("sums", &sums).param("trips", trips).add()?;
        Ok(PreparedCall::from(call).into())
    });
    Ok((trial, 2.0 * (shape[0] * rows) as f64 * (side * trips) as f64))
}
