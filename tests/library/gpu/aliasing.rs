//! Which tensors of a call may share a buffer.

use wgsparse::operator::{Arguments, Call, Kernel, Operator, Planner, Shader};
use wgsparse::{Context, DType, Named, Op, Result, Tensor, TensorSpec};

use super::views::every_kind;
use crate::support::{self, assert_error};

const OUTPUTS: [&str; 4] = ["first", "second", "third", "fourth"];

/// Takes any of `OUTPUTS` and an input `x`. If it is configured to, it has a kernel read one output and write another.
struct Lenient(Kernel);

struct Any<'a>(&'a Named<'a>);

impl<'a> Arguments<'a> for Any<'a> {
    fn add_to(&self, _: Named<'a>) -> Named<'a> {
        self.0.clone()
    }

    fn from_named(named: &'a Named<'a>) -> Result<Self> {
        Ok(Self(named))
    }
}

impl Operator for Lenient {
    const NAME: &'static str = "lenient";
    type Config = bool;
    type Tensors<'a> = Any<'a>;

    fn dtype(_: &bool) -> DType {
        DType::F32
    }

    fn signature(_: &bool, given: &Named) -> Result<Vec<TensorSpec>> {
        let output = |name| Some(TensorSpec::output(DType::F32, given.shape(name).ok()?).named(name));
        Ok(OUTPUTS.into_iter().filter_map(output).chain(output("x").map(|x| x.as_input())).collect())
    }

    fn plan(planner: &mut Planner, _: &bool) -> Result<Self> {
        planner.kernel(Shader::new("round", "probe/rounding.wgsl")).map(Self)
    }

    fn dispatch(&self, &launches: &bool, call: &mut Call, Any(named): &Any) -> Result<()> {
        if !launches {
            return Ok(());
        }
        let [wide, narrow] = ["first", "second"].map(|name| named.tensor(name).unwrap().storage());
        call.launch(&self.0, 1).bind("wide", wide).bind("narrow", narrow).param("count", 8u32).add()
    }
}

fn call(context: &Context, launches: bool, outputs: &[&Tensor], x: Option<&Tensor>) -> Result<()> {
    let tensors = OUTPUTS.into_iter().zip(outputs.iter().copied()).chain(x.map(|x| ("x", x)));
    let named = tensors.fold(Named::new(), |named, (name, tensor)| named.with(name, tensor));
    Op::<Lenient>::new(context, &launches)?.prepare_named(&named).map(drop)
}

#[test]
fn outputs_may_be_ranges_of_one_buffer_that_holds_no_input() {
    let context = support::default_limits_context();
    let buffer = context.zeros(DType::F32, &[256]).unwrap();
    let [first, overlapping, apart] = &[0, 256, 512]
        .map(|offset| context.wrap(buffer.locate(0).0, offset, 32, DType::F32, &[10, 5]).unwrap());
    assert_error(call(&context, false, &[first], Some(apart)), &["`x`", "shares a buffer with `first`"]);
    assert_error(call(&context, false, &[first, overlapping], None), &["`second`", "overlaps"]);
    call(&context, false, &[first, apart], None).unwrap();
}

#[test]
fn outputs_may_be_views_of_one_tensor_unless_their_rows_meet() {
    let context = support::context();
    for tensor in every_kind(&context) {
        let [middle, before, empty, late, after, last] =
            &[7..23, 0..7, 9..9, 22..40, 23..39, 39..40].map(|rows| tensor.view_rows(rows).unwrap());
        let with = |fourth, x| call(&context, false, &[middle, before, empty, fourth], x);
        assert_error(with(late, None), &["`fourth`", "overlaps the output `first`"]);
        with(after, None).unwrap();
        assert_error(with(after, Some(last)), &["`x`", "shares a buffer"]);
    }
}

#[test]
fn a_dispatch_that_reads_and_writes_one_buffer_is_refused_before_it_is_recorded() {
    let context = support::context();
    let buffer = context.zeros(DType::F32, &[1024]).unwrap();
    let [first, second] =
        &[0, 2048].map(|offset| context.wrap(buffer.locate(0).0, offset, 32, DType::F32, &[8]).unwrap());
    call(&context, false, &[first, second], None).unwrap();
    assert_error(call(&context, true, &[first, second], None), &["`second`", "shares a buffer with `first`"]);
}
