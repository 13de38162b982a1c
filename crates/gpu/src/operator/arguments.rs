//! Structs of a call's tensors, and their conversion from and to names.

use crate::{AnyTensor, Error, Named, Result, Tensor, TensorFault, TensorSpec, WeightFormat};

/// The arguments of a call as a struct. [`tensors!`](crate::tensors) implements it.
pub trait Arguments<'a>: Sized {
    /// Adds every argument to `named`.
    fn add_to(&self, named: Named<'a>) -> Named<'a>;

    /// Finds every argument in `named`.
    fn from_named(named: &'a Named<'a>) -> Result<Self>;
}

/// What a field of such a struct may be: a tensor, weights or a number, or an `Option` of one.
pub trait Field<'a>: Sized {
    /// Adds what the field `name` holds to `named`.
    fn put(&self, name: &'static str, named: Named<'a>) -> Named<'a>;

    /// Finds it in `named`, where `None` means that it is absent.
    fn take(name: &'static str, named: &'a Named<'a>) -> Result<Option<Self>>;

    /// Like [`take`](Self::take), where it must be present.
    fn require(name: &'static str, named: &'a Named<'a>) -> Result<Self> {
        Self::take(name, named)?.ok_or_else(|| TensorFault::Missing.of(name))
    }
}

impl<'a> Field<'a> for &'a dyn AnyTensor {
    fn put(&self, name: &'static str, named: Named<'a>) -> Named<'a> {
        named.with(name, *self)
    }

    fn take(name: &'static str, named: &'a Named<'a>) -> Result<Option<Self>> {
        Ok(named.tensor(name))
    }
}

impl<'a> Field<'a> for &'a Tensor {
    fn put(&self, name: &'static str, named: Named<'a>) -> Named<'a> {
        named.with(name, *self)
    }

    fn take(name: &'static str, named: &'a Named<'a>) -> Result<Option<Self>> {
        let plain = |tensor: &'a dyn AnyTensor| match tensor.format() {
            WeightFormat::Plain => Ok(tensor.storage()),
            found => Err(TensorFault::Format { expected: WeightFormat::Plain, found }.of(name)),
        };
        named.tensor(name).map(plain).transpose()
    }
}

impl<'a> Field<'a> for f64 {
    fn put(&self, name: &'static str, named: Named<'a>) -> Named<'a> {
        named.with_number(name, *self)
    }

    fn take(name: &'static str, named: &'a Named<'a>) -> Result<Option<Self>> {
        Ok(named.number(name))
    }

    fn require(name: &'static str, named: &'a Named<'a>) -> Result<Self> {
        named.number(name).ok_or_else(|| Error::invalid(format!("the call needs the number `{name}`")))
    }
}

impl<'a, T: Field<'a>> Field<'a> for Option<T> {
    fn put(&self, name: &'static str, named: Named<'a>) -> Named<'a> {
        self.iter().fold(named, |named, field| field.put(name, named))
    }

    fn take(name: &'static str, named: &'a Named<'a>) -> Result<Option<Self>> {
        T::take(name, named).map(Some)
    }
}

/// What describes a field: a [`TensorSpec`], or none, or several that have their names.
pub trait Specs {
    /// Adds them to `all`; one without a name takes that of the field.
    fn append(self, field: &'static str, all: &mut Vec<TensorSpec>);
}

impl Specs for TensorSpec {
    fn append(self, field: &'static str, all: &mut Vec<TensorSpec>) {
        all.push(if self.name.is_empty() { self.named(field) } else { self });
    }
}

impl Specs for Option<TensorSpec> {
    fn append(self, field: &'static str, all: &mut Vec<TensorSpec>) {
        self.into_iter().for_each(|spec| spec.append(field, all));
    }
}

impl Specs for Vec<TensorSpec> {
    fn append(self, _: &'static str, all: &mut Vec<TensorSpec>) {
        all.extend(self);
    }
}

impl Specs for () {
    fn append(self, _: &'static str, _: &mut Vec<TensorSpec>) {}
}

/// Declares the tensors of a call, each once: its name, its documentation, and its type and shape.
///
/// ```
/// use wgsparse::{DType, Tensor, TensorSpec};
///
/// wgsparse::operator::tensors! {
///     /// The tensors of one call.
///     pub struct Tensors<'a>(dtype: DType, shape: &[usize]) {
///         /// The input.
///         pub x: &'a Tensor = TensorSpec::input(dtype, shape),
///         /// A factor, if there is one.
///         pub scale: Option<&'a Tensor> = TensorSpec::input(DType::F32, &[1]).optional(),
///         /// The output, like `x`.
///         pub y: &'a Tensor = x.as_output(),
///     }
/// }
///
/// let specs = Tensors::specs(DType::F16, &[2, 3]);
/// assert_eq!((specs[2].name, specs[2].is_output), (Tensors::NAMES.y, true));
/// ```
///
/// It gives the struct, which implements [`Arguments`], and to the declaring crate `specs`, which takes the
/// parameters after the struct's name, and `NAMES`. A description may use those of earlier fields, and may be an
/// `Option` where the configuration decides whether the tensor exists. A number has no description.
/// `field as "name"` is for a name that Rust reserves.
#[macro_export]
macro_rules! tensors {
    (@name $field:ident) => { stringify!($field) };
    (@name $field:ident $name:literal) => { $name };
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $type:ident<$a:lifetime>($($parameter:ident: $parameter_type:ty),* $(,)?) {
            $(
                $(#[$field_attribute:meta])*
                $field_visibility:vis $field:ident $(as $name:literal)?: $field_type:ty $(= $spec:expr)?
            ),+ $(,)?
        }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug)]
        $visibility struct $type<$a> {
            $($(#[$field_attribute])* $field_visibility $field: $field_type),+
        }

        const _: () = {
            pub(crate) struct Names {
                $(pub(crate) $field: &'static str),+
            }

            impl $type<'_> {
                pub(crate) const NAMES: Names = Names { $($field: $crate::tensors!(@name $field $($name)?)),+ };

                pub(crate) fn specs($($parameter: $parameter_type),*) -> Vec<$crate::TensorSpec> {
                    $(let $field = { $($spec)? };)+
                    let mut all = Vec::with_capacity([$(stringify!($field)),+].len());
                    $($crate::Specs::append($field, Self::NAMES.$field, &mut all);)+
                    all
                }
            }

            impl<$a> $crate::Arguments<$a> for $type<$a> {
                fn add_to(&self, named: $crate::Named<$a>) -> $crate::Named<$a> {
                    $(let named = $crate::Field::put(&self.$field, Self::NAMES.$field, named);)+
                    named
                }

                fn from_named(named: &$a $crate::Named<$a>) -> $crate::Result<Self> {
                    Ok(Self { $($field: $crate::Field::require(Self::NAMES.$field, named)?),+ })
                }
            }

            // One such struct may be a field of another.
            impl<$a> $crate::Field<$a> for $type<$a> {
                fn put(&self, _: &'static str, named: $crate::Named<$a>) -> $crate::Named<$a> {
                    $crate::Arguments::add_to(self, named)
                }

                fn take(_: &'static str, named: &$a $crate::Named<$a>) -> $crate::Result<Option<Self>> {
                    $crate::Arguments::from_named(named).map(Some)
                }
            }
        };
    };
}
