//! Lets a kernel write its text into one buffer, and bounds how much it may make.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewBuilder};
use arrow::compute::cast;

use super::Call;
use super::rows::Arguments;
use crate::error::{Error, Result};

impl Call<'_> {
    /// Like [`Call::map`] for a result of text or JSON, which `function` appends to an empty string.
    pub fn write<'s, A: Arguments<'s>>(
        &'s self,
        mut function: impl FnMut(A, &mut String) -> Result<()>,
    ) -> Result<ArrayRef> {
        let readers = A::readers(self)?;
        self.write_rows(|row, text| match A::read(&readers, row) {
            Some(arguments) => function(arguments, text).map(|()| true),
            None => Ok(false),
        })
    }

    /// The same by row number. `function` says whether the row has a value.
    pub fn write_rows(&self, mut function: impl FnMut(usize, &mut String) -> Result<bool>) -> Result<ArrayRef> {
        let mut texts = StringViewBuilder::with_capacity(self.rows);
        let mut text = String::new();
        for row in 0..self.rows {
            text.clear();
            if function(row, &mut text)? {
                texts.try_append_value(&text)?;
            } else {
                texts.append_null();
            }
        }
        let texts: ArrayRef = Arc::new(texts.finish());
        Ok(cast(&texts, self.output)?)
    }
}

/// The bytes that a function has made for one batch, beyond those that it was given.
pub(super) struct Growth {
    function: &'static str,
    bytes: usize,
}

impl Growth {
    const MOST_BYTES: usize = 1 << 30;

    pub fn of(function: &'static str) -> Self {
        Self { function, bytes: 0 }
    }

    pub fn add(&mut self, count: usize, bytes_each: usize) -> Result<()> {
        self.bytes = self.bytes.saturating_add(count.saturating_mul(bytes_each));
        if self.bytes > Self::MOST_BYTES {
            return Err(Error::data(format!("{}() would take more than 1 GiB for one batch of rows", self.function)));
        }
        Ok(())
    }
}

/// A count or a length, for which a negative number means none.
pub(super) fn count(number: i64) -> usize {
    usize::try_from(number).unwrap_or(0)
}
