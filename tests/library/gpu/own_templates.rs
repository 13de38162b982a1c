//! The mistakes that an application can make in a template of its own.

use wgsparse::operator::{Call, Kernel, Operator, Planner, Shader, tensors};
use wgsparse::{DType, Named, Op, Result, Tensor, TensorSpec};

use crate::support::{self, assert_error};

/// Each template, and what its error must name.
const MISTAKES: [(&str, &str); 5] = [
    ("{{ output(\"y\") }} @compute @workgroup_size({{ threads }}) fn main() {}", "undefined"),
    ("#include \"lib/absent.wgsl\"\n", "lib/absent.wgsl"),
    ("{{ output(\"y\") }} @compute @workgroup_size(1) fn main() { let row = y_rwo(0u); }", "y_rwo"),
    ("{{ output(\"y\") }} @compute @workgroup_size(1) fn start() { let row = y_row(0u); }", "main"),
    ("{{ output(\"z\") }} @compute @workgroup_size(1) fn main() { let row = z_row(0u); }", "`z`"),
];

tensors! {
    struct Tensors<'a>(shape: &[usize]) {
        y: &'a Tensor = TensorSpec::output(DType::F32, shape),
    }
}

struct Mistaken(Kernel);

impl Operator for Mistaken {
    const NAME: &'static str = "mistaken";
    type Config = usize;
    type Tensors<'a> = Tensors<'a>;

    fn dtype(_: &usize) -> DType {
        DType::F32
    }

    fn signature(_: &usize, given: &Named) -> Result<Vec<TensorSpec>> {
        Ok(Tensors::specs(given.shape(Tensors::NAMES.y)?))
    }

    fn plan(planner: &mut Planner, &mistake: &usize) -> Result<Self> {
        planner.kernel(Shader::from_template("own kernel", MISTAKES[mistake].0)).map(Self)
    }

    fn dispatch(&self, _: &usize, call: &mut Call, tensors: &Tensors) -> Result<()> {
        call.launch(&self.0, 1).bind_all(tensors).add()
    }
}

#[test]
fn each_is_an_error_that_names_the_kernel_and_the_cause() {
    let context = support::context();
    let y = &context.zeros(DType::F32, &[8]).unwrap();
    for (mistake, (_, cause)) in MISTAKES.into_iter().enumerate() {
        let call =
            Op::<Mistaken>::new(&context, &mistake).and_then(|operator| operator.prepare(&Tensors { y }));
        assert_error(call, &["own kernel", cause]);
    }
}
