// The steps of training that are not operators. Rows have no padding, so tensors are plain arrays.

@group(0) @binding(0) var<storage, read_write> values: array<f32>;
@group(0) @binding(1) var<storage, read> steps: array<f32>;

override RATE: f32;

// With the targets as steps, this turns y into the gradient of half the squared error.
@compute @workgroup_size(64)
fn descend(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < arrayLength(&values) { values[id.x] -= RATE * steps[id.x]; }
}
