//! `format`, with fields such as `{:.2f}`, and `printf`, with fields such as `%05d`.

mod field;
mod template;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use field::Value;
use template::{Dialect, Piece};

use super::rows::{Argument, Reader};
use super::writing::Growth;
use super::{Call, Context, Library};
use crate::error::{Error, Result, quote};
use crate::sql::typed::Typed;
use crate::sql::types::{HUGEINT, TEXT};

pub(super) fn register(library: &mut Library) {
    library.rewrite("format(text, any...) -> text", |arguments, context| bind(Dialect::Format, arguments, context));
    library.rewrite("printf(text, any...) -> text", |arguments, context| bind(Dialect::Printf, arguments, context));
    library.private(Dialect::Format.name(), |call| run(Dialect::Format, call));
    library.private(Dialect::Printf.name(), |call| run(Dialect::Printf, call));
}

fn bind(dialect: Dialect, arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let values = arguments.into_iter().map(|argument| match &argument.ty {
        DataType::Boolean => Ok(argument),
        ty if ty.is_integer() || *ty == HUGEINT => context.cast(argument, &HUGEINT),
        ty if ty.is_numeric() => context.cast(argument, &DataType::Float64),
        _ => context.cast(argument, &TEXT),
    });
    context.private(dialect.name(), values.collect::<Result<_>>()?, TEXT)
}

type Column<'a> = Box<dyn Fn(usize) -> Option<Value<'a>> + 'a>;

fn column<'a>(call: &'a Call, at: usize) -> Result<Column<'a>> {
    fn boxed<'a, A: Argument<'a> + 'a>(reader: Reader<'a, A>, value: fn(A) -> Value<'a>) -> Column<'a> {
        Box::new(move |row| reader.get(row).map(value))
    }
    Ok(match call.data_type(at) {
        DataType::Boolean => boxed(call.reader(at)?, Value::Boolean),
        DataType::Decimal128(..) => boxed(call.reader(at)?, Value::Integer),
        DataType::Float64 => boxed(call.reader(at)?, Value::Double),
        _ => boxed(call.reader(at)?, Value::Text),
    })
}

fn run(dialect: Dialect, call: &Call) -> Result<ArrayRef> {
    let templates = call.reader::<&str>(0)?;
    let columns: Vec<_> = (1..call.arguments.len()).map(|at| column(call, at)).collect::<Result<_>>()?;
    let mut growth = Growth::of(dialect.name());
    let mut values = Vec::new();
    let mut pieces = Vec::new();
    let mut parsed = "";
    call.write_rows(|row, out| {
        values.clear();
        values.extend(columns.iter().map_while(|column| column(row)));
        let Some(template) = templates.get(row).filter(|_| values.len() == columns.len()) else { return Ok(false) };
        let refusal =
            |cause: &str| Error::data(format!("{}() cannot use {}: {cause}", dialect.name(), quote(template)));
        if template != parsed {
            let unknown = || refusal("a field is not supported").hint(dialect.syntax());
            pieces = dialect.parse(template).ok_or_else(unknown)?;
            parsed = template;
        }
        for piece in &pieces {
            match piece {
                Piece::Text(text) => out.push_str(text),
                Piece::Field(at, field) => {
                    let value = values.get(*at).ok_or_else(|| refusal("it has more fields than there are values"))?;
                    let before = out.len();
                    field.write(*value, out).ok_or_else(|| {
                        refusal(&format!("a field does not suit {}", value.kind()))
                            .hint("d takes integers, f and e take doubles, and s takes text; cast the value")
                    })?;
                    growth.add(1, out.len() - before)?;
                }
            }
        }
        Ok(true)
    })
}
