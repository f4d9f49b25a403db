//! Lets a kernel be written for one row: `call.map(|(text, count): (&str, i64)| …)`.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, LargeStringArray, ListArray, PrimitiveArray, StringViewArray,
    make_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{
    DataType, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType,
};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::ColumnarValue;

use crate::error::{Error, Result};
use crate::sql::types::{self, JSON};
use crate::time::Zone;

/// One batch of a kernel's arguments.
pub(in crate::sql) struct Call<'a> {
    pub arguments: &'a [ColumnarValue],
    /// The same as arrays, in which a constant has one row.
    arrays: Vec<ArrayRef>,
    pub rows: usize,
    pub output: &'a DataType,
    pub zone: &'a Zone,
}

impl<'a> Call<'a> {
    pub(super) fn new(
        arguments: &'a [ColumnarValue],
        rows: usize,
        output: &'a DataType,
        zone: &'a Zone,
    ) -> Result<Self> {
        let arrays = arguments.iter().map(|argument| argument.to_array(1)).collect::<Result<_, _>>()?;
        Ok(Self { arguments, arrays, rows, output, zone })
    }

    /// An argument, with a value for each row.
    pub fn array(&self, at: usize) -> Result<ArrayRef> {
        Ok(self.arguments[at].to_array(self.rows)?)
    }

    pub fn constant(&self, at: usize) -> Option<&ScalarValue> {
        if let ColumnarValue::Scalar(value) = self.arguments.get(at)? { Some(value) } else { None }
    }

    pub fn data_type(&self, at: usize) -> &DataType {
        self.arrays[at].data_type()
    }

    /// Applies `function` to the first arguments of each row. A NULL gives NULL, unless it is taken as an `Option`.
    pub fn map<'s, A: Arguments<'s>, R: Output>(
        &'s self,
        mut function: impl FnMut(A) -> Result<R>,
    ) -> Result<ArrayRef> {
        let readers = A::readers(self)?;
        let mut values = Vec::with_capacity(self.rows);
        for row in 0..self.rows {
            values.push(A::read(&readers, row).map(&mut function).transpose()?);
        }
        R::array(values, self.output)
    }

    pub fn reader<'s, A: Argument<'s>>(&'s self, at: usize) -> Result<Reader<'s, A>> {
        let mistyped = || Error::internal(format!("argument {at} of a function is not of its planned type"));
        let array = self.arrays.get(at).ok_or_else(mistyped)?;
        let mask = if self.constant(at).is_some() { 0 } else { usize::MAX };
        Ok(Reader { values: A::open(array).ok_or_else(mistyped)?, nulls: array.logical_nulls(), mask })
    }
}

/// Reads one argument by row.
pub(in crate::sql) struct Reader<'a, A: Argument<'a>> {
    values: A::Values,
    nulls: Option<NullBuffer>,
    /// Zero for a constant, so that every row reads its one value.
    mask: usize,
}

impl<'a, A: Argument<'a>> Reader<'a, A> {
    #[inline]
    pub fn get(&self, row: usize) -> Option<A> {
        let row = row & self.mask;
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            A::null()
        } else {
            Some(A::get(&self.values, row))
        }
    }
}

pub(in crate::sql) trait Argument<'a>: Sized {
    type Values;
    fn open(array: &'a ArrayRef) -> Option<Self::Values>;
    fn get(values: &Self::Values, row: usize) -> Self;
    fn null() -> Option<Self> {
        None
    }
}

pub(in crate::sql) trait Output: Sized {
    fn array(values: Vec<Option<Self>>, ty: &DataType) -> Result<ArrayRef>;
}

/// A native value stands for every type of its width: `i64` also for times, and `i32` for dates.
macro_rules! primitive {
    ($($native:ty: $arrow:ty),*) => {$(
        impl Argument<'_> for $native {
            type Values = ScalarBuffer<$native>;

            fn open(array: &ArrayRef) -> Option<Self::Values> {
                let data = array.to_data();
                let fits = array.data_type().primitive_width() == Some(size_of::<Self>());
                fits.then(|| ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len()))
            }

            #[inline]
            fn get(values: &Self::Values, row: usize) -> Self {
                values[row]
            }
        }

        impl Output for $native {
            fn array(values: Vec<Option<Self>>, ty: &DataType) -> Result<ArrayRef> {
                if ty.primitive_width() != Some(size_of::<Self>()) {
                    return Err(Error::internal(format!("a function's result is no {}", types::name(ty))));
                }
                let data = PrimitiveArray::<$arrow>::from(values).into_data();
                Ok(make_array(data.into_builder().data_type(ty.clone()).build()?))
            }
        }
    )*};
}

primitive!(i32: Int32Type, i64: Int64Type, i128: Decimal128Type, f32: Float32Type, f64: Float64Type);
primitive!(IntervalMonthDayNano: IntervalMonthDayNanoType);

impl<'a> Argument<'a> for bool {
    type Values = &'a BooleanArray;

    fn open(array: &'a ArrayRef) -> Option<Self::Values> {
        array.as_boolean_opt()
    }

    fn get(values: &Self::Values, row: usize) -> Self {
        values.value(row)
    }
}

pub(in crate::sql) enum Texts<'a> {
    Plain(&'a StringViewArray),
    Json(&'a LargeStringArray),
}

impl<'a> Argument<'a> for &'a str {
    type Values = Texts<'a>;

    fn open(array: &'a ArrayRef) -> Option<Self::Values> {
        array.as_string_view_opt().map(Texts::Plain).or_else(|| array.as_string_opt().map(Texts::Json))
    }

    #[inline]
    fn get(values: &Self::Values, row: usize) -> Self {
        match *values {
            Texts::Plain(texts) => texts.value(row),
            Texts::Json(texts) => texts.value(row),
        }
    }
}

impl<'a> Argument<'a> for &'a [u8] {
    type Values = &'a BinaryArray;

    fn open(array: &'a ArrayRef) -> Option<Self::Values> {
        array.as_binary_opt()
    }

    fn get(values: &Self::Values, row: usize) -> Self {
        values.value(row)
    }
}

/// The items of a list.
impl<'a> Argument<'a> for ArrayRef {
    type Values = &'a ListArray;

    fn open(array: &'a ArrayRef) -> Option<Self::Values> {
        array.as_list_opt()
    }

    fn get(values: &Self::Values, row: usize) -> Self {
        values.value(row)
    }
}

impl<'a, A: Argument<'a>> Argument<'a> for Option<A> {
    type Values = A::Values;

    fn open(array: &'a ArrayRef) -> Option<Self::Values> {
        A::open(array)
    }

    fn get(values: &Self::Values, row: usize) -> Self {
        Some(A::get(values, row))
    }

    fn null() -> Option<Self> {
        Some(None)
    }
}

pub(in crate::sql) trait Arguments<'a>: Sized {
    type Readers;
    fn readers(call: &'a Call) -> Result<Self::Readers>;
    fn read(readers: &Self::Readers, row: usize) -> Option<Self>;
}

impl<'a, A: Argument<'a>> Arguments<'a> for A {
    type Readers = Reader<'a, A>;

    fn readers(call: &'a Call) -> Result<Self::Readers> {
        call.reader(0)
    }

    #[inline]
    fn read(reader: &Self::Readers, row: usize) -> Option<Self> {
        reader.get(row)
    }
}

macro_rules! tuples {
    ($(($($name:ident $at:tt),*))*) => {$(
        impl<'a, $($name: Argument<'a>),*> Arguments<'a> for ($($name),*) {
            type Readers = ($(Reader<'a, $name>),*);

            fn readers(call: &'a Call) -> Result<Self::Readers> {
                Ok(($(call.reader($at)?),*))
            }

            #[inline]
            fn read(readers: &Self::Readers, row: usize) -> Option<Self> {
                Some(($(readers.$at.get(row)?),*))
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4, F 5));

impl Output for bool {
    fn array(values: Vec<Option<Self>>, _: &DataType) -> Result<ArrayRef> {
        Ok(Arc::new(BooleanArray::from(values)))
    }
}

macro_rules! texts {
    ($($text:ty),*) => {$(
        impl Output for $text {
            fn array(values: Vec<Option<Self>>, ty: &DataType) -> Result<ArrayRef> {
                Ok(match *ty == JSON {
                    true => Arc::new(LargeStringArray::from_iter(values)),
                    false => Arc::new(StringViewArray::from_iter(values)),
                })
            }
        }
    )*};
}

texts!(&str, String, Cow<'_, str>);

/// A blob.
impl Output for Box<[u8]> {
    fn array(values: Vec<Option<Self>>, _: &DataType) -> Result<ArrayRef> {
        Ok(Arc::new(BinaryArray::from_iter(values)))
    }
}

impl<R: Output> Output for Option<R> {
    fn array(values: Vec<Option<Self>>, ty: &DataType) -> Result<ArrayRef> {
        R::array(values.into_iter().map(Option::flatten).collect(), ty)
    }
}

/// A list.
impl<R: Output> Output for Vec<R> {
    fn array(lists: Vec<Option<Self>>, ty: &DataType) -> Result<ArrayRef> {
        let DataType::List(item) = ty else { return Err(Error::internal("a function's result is no list")) };
        let nulls = lists.iter().map(Option::is_some).collect();
        let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)));
        let items = R::array(lists.into_iter().flatten().flatten().map(Some).collect(), item.data_type())?;
        Ok(Arc::new(ListArray::try_new(item.clone(), offsets, items, Some(nulls))?))
    }
}
