//! Prepared and repeated calls.

use wgsparse::dense::{self, Dense};
use wgsparse::{DType, Error, HostTensor, csr};
use wgsparse_reference as reference;

use crate::support::{self, assert_matches, private_context, random, submit};

#[test]
fn a_prepared_call_reads_new_values_on_any_thread_and_in_any_pass() {
    let context = private_context();
    let b = random(DType::F16, &[9, 5], 0);
    let [a, c] = [9, 5].map(|cols| context.zeros(DType::F16, &[3, cols]).unwrap());
    let product = Dense::new(&context, &dense::Config::new(DType::F16, 3, 5, 9)).unwrap();
    let call = product.prepare(&dense::Tensors { a: &a, b: &context.upload(&b).unwrap(), c: &c }).unwrap();
    drop(product);
    assert_eq!(format!("{call:?}"), r#"PreparedCall(["product"])"#);
    for seed in [1, 2] {
        let values = random(DType::F16, a.shape(), seed);
        context.write(&a, &values).unwrap();

        let mut encoder = context.device().create_command_encoder(&Default::default());
        std::thread::scope(|scope| {
            scope.spawn(|| call.clone().encode(&mut encoder.begin_compute_pass(&Default::default())));
        });
        context.queue().submit([encoder.finish()]);

        assert_matches(&context, &c, &reference::dense::product(&values, &b, false, false));
    }
}

#[test]
fn a_prepared_call_keeps_its_tensors_scratch_and_tables_counted() {
    let context = private_context();
    let in_use = || context.allocated_bytes();
    let pattern = csr::Pattern::new(2, &[0, 1, 3], &[1, 0, 1]).unwrap();
    let softmax = csr::Softmax::new(&context, &csr::SoftmaxConfig::new(DType::F32, &pattern)).unwrap();
    let [values, y] = [(); 2].map(|()| context.zeros(DType::F32, &[1, 3]).unwrap());
    let call = softmax.prepare(&csr::SoftmaxTensors { values: &values, y: &y }).unwrap();
    let all = in_use();
    drop((softmax, pattern, values));
    // The table that reduces long rows is empty.
    assert!(all > 0 && in_use() == all);
    submit(&context, |encoder| call.record(encoder));
    assert_eq!(context.download(&y).unwrap().to_f32(), [1.0, 0.5, 0.5]);
    drop((call, y));
    assert_eq!(in_use(), 0);
}

#[test]
fn on_a_lost_borrowed_device_all_but_a_repeated_record_fails() {
    let context = support::new_borrowed_context();
    let device = context.device();
    let config = dense::Config::new(DType::F32, 2, 2, 2);
    let product = Dense::new(&context, &config).unwrap();
    let [a, b, c, other] = &[(); 4].map(|()| context.zeros(DType::F32, &[2, 2]).unwrap());
    let tensors = dense::Tensors { a, b, c };
    product.prepare(&tensors).unwrap();
    device.destroy();
    product.record(&mut device.create_command_encoder(&Default::default()), &tensors).unwrap();
    for result in [
        Dense::new(&context, &config).map(drop),
        Dense::new(&context, &dense::Config::new(DType::F32, 3, 2, 2)).map(drop),
        product.prepare(&dense::Tensors { c: other, ..tensors }).map(drop),
        context.submit(|encoder| product.record(encoder, &tensors)),
        context.wait(),
        context.write_rows(a, 1, &HostTensor::from_f32(DType::F32, &[2], &[0.0; 2]).unwrap()),
        context.download(c).map(drop),
    ] {
        assert!(matches!(result, Err(Error::DeviceLost(_))), "{result:?}");
    }
}
