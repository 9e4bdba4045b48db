//! The values that are given to a query.

use crate::support::message_id::MessageId;

/// A parameter. A null has a type too, because PostgreSQL needs one.
#[derive(Clone, Copy, Debug)]
pub(in crate::store) enum Param<'a> {
    Integer(Option<i64>),
    /// It is UTF-8, unless it was read from a damaged row.
    Text(Option<&'a [u8]>),
    Blob(Option<&'a [u8]>),
    /// The list of an `IN ?N`.
    List(Option<&'a [i64]>),
}

pub(in crate::store) trait IntoParam<'a> {
    const NULL: Param<'a>;

    fn into_param(self) -> Param<'a>;
}

macro_rules! into_param {
    ($type:ty, $variant:ident, |$value:ident| $convert:expr) => {
        impl<'a> IntoParam<'a> for $type {
            const NULL: Param<'a> = Param::$variant(None);

            fn into_param(self) -> Param<'a> {
                let $value = self;
                Param::$variant(Some($convert))
            }
        }
    };
}

into_param!(i64, Integer, |number| number);
into_param!(u32, Integer, |number| number.into());
into_param!(u8, Integer, |number| number.into());
into_param!(bool, Integer, |flag| flag.into());
into_param!(&'a str, Text, |text| text.as_bytes());
into_param!(&'a String, Text, |text| text.as_bytes());
into_param!(&'a [u8], Blob, |bytes| bytes);
into_param!(&'a Vec<u8>, Blob, |bytes| bytes.as_slice());
into_param!(&'a MessageId, Blob, |id| id.0.as_slice());
into_param!(&'a [i64], List, |list| list);
into_param!(&'a Vec<i64>, List, |list| list.as_slice());

impl<'a, T: IntoParam<'a>> IntoParam<'a> for Option<T> {
    const NULL: Param<'a> = T::NULL;

    fn into_param(self) -> Param<'a> {
        self.map_or(T::NULL, T::into_param)
    }
}

/// The parameters of a query, from `?1` on: `params![id, &key, source.as_deref()]`.
macro_rules! params {
    ($($value:expr),* $(,)?) => {
        &[$($crate::store::sql::IntoParam::into_param($value)),*]
    };
}
pub(in crate::store) use params;
