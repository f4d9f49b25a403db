//! Makes JSON of SQL's values.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};

use super::document::{checked, compact, malformed, write_double, write_string};
use crate::error::{Error, Result};
use crate::sql::casts::is_unnamed;
use crate::sql::library::{Call, Context, Library};
use crate::sql::typed::Typed;
use crate::sql::types::{self, JSON, TEXT};

pub(super) fn register(library: &mut Library) {
    library.rewrite("to_json json_quote(any) -> json", |arguments, context| bind("to_json", arguments, context));
    library.sql("array_to_json(list) -> json", "to_json($1)");
    library.sql("row_to_json(struct) -> json", "to_json($1)");
    library.rewrite("json_array(any...) -> json", |arguments, context| bind("json_array", arguments, context));
    library.rewrite("json_object(any...) -> json", bind_object);
    library.aggregate_sql("json_group_array(any) -> json", "to_json(list($1))");
    library.aggregate_sql(
        "json_group_object(any, any) -> json",
        "json('{' || string_agg(left(substring(json_object(CAST($1 AS text), $2), 2), -1), ',') || '}')",
    );
    library.private("to_json", to_json);
    library.private("json_array", json_array);
    library.private("json_object", json_object);
}

fn bind(kernel: &str, arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let values = arguments.into_iter().map(|argument| {
        let ty = writable(&argument.ty);
        context.cast(argument, &ty)
    });
    context.private(kernel, values.collect::<Result<_>>()?, JSON)
}

fn bind_object(arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    if arguments.len() % 2 == 1 || arguments.iter().step_by(2).any(|key| key.ty != TEXT) {
        return Err(
            Error::data("json_object() takes keys of text and their values, in turn").hint("json_object('a', x)")
        );
    }
    bind("json_object", arguments, context)
}

/// The type that [`write`] takes in place of this one.
fn writable(ty: &DataType) -> DataType {
    match ty {
        DataType::Null | DataType::Boolean | DataType::LargeUtf8 => ty.clone(),
        // A double holds 15 digits.
        DataType::Decimal128(16.., _) => ty.clone(),
        _ if ty.is_integer() => DataType::Int64,
        _ if ty.is_numeric() => DataType::Float64,
        DataType::List(item) => types::list_of(writable(item.data_type())),
        DataType::Struct(members) => {
            types::struct_of(members.iter().map(|member| (member.name().clone(), writable(member.data_type()))))
        }
        _ => types::key_and_value_types(ty).map_or(TEXT, |(_, value)| types::map_of(TEXT, writable(value))),
    }
}

fn arrays(call: &Call) -> Result<Vec<ArrayRef>> {
    (0..call.arguments.len()).map(|at| call.array(at)).collect()
}

fn is_null(values: &dyn Array, row: usize) -> bool {
    values.data_type().is_null() || values.is_null(row)
}

fn to_json(call: &Call) -> Result<ArrayRef> {
    let values = call.array(0)?;
    call.write_rows(|row, out| write(&values, row, out).map(|()| !is_null(&values, row)))
}

fn json_array(call: &Call) -> Result<ArrayRef> {
    let columns = arrays(call)?;
    call.write_rows(|row, out| {
        write_all(['[', ']'], &columns, out, |values, out| write(values, row, out)).map(|()| true)
    })
}

fn json_object(call: &Call) -> Result<ArrayRef> {
    let columns = arrays(call)?;
    call.write_rows(|row, out| {
        write_all(['{', '}'], columns.chunks(2), out, |pair, out| write_member(pair, row, out)).map(|()| true)
    })
}

fn write_all<T>(
    [open, close]: [char; 2],
    parts: impl IntoIterator<Item = T>,
    out: &mut String,
    write_part: impl Fn(T, &mut String) -> Result<()>,
) -> Result<()> {
    out.push(open);
    for (at, part) in parts.into_iter().enumerate() {
        out.extend((at > 0).then_some(','));
        write_part(part, out)?;
    }
    out.push(close);
    Ok(())
}

/// `pair` is a column of keys and one of values.
fn write_member(pair: &[ArrayRef], row: usize, out: &mut String) -> Result<()> {
    if pair[0].is_null(row) {
        return Err(Error::data("a key of a JSON object is NULL"));
    }
    write(&pair[0], row, out)?;
    out.push(':');
    write(&pair[1], row, out)
}

fn write(values: &dyn Array, row: usize, out: &mut String) -> Result<()> {
    match values.data_type() {
        _ if is_null(values, row) => out.push_str("null"),
        DataType::Boolean => out.push_str(if values.as_boolean().value(row) { "true" } else { "false" }),
        DataType::Int64 => out.push_str(&values.as_primitive::<Int64Type>().value(row).to_string()),
        DataType::Float64 => write_double(values.as_primitive::<Float64Type>().value(row), out),
        DataType::Decimal128(..) => out.push_str(&values.as_primitive::<Decimal128Type>().value_as_string(row)),
        DataType::Utf8View => write_string(values.as_string_view().value(row), out),
        DataType::LargeUtf8 => {
            let text = values.as_string::<i64>().value(row);
            out.push_str(&compact(&checked(text)?).map_err(|error| malformed(text, &error))?);
        }
        DataType::List(_) => {
            let items = values.as_list::<i32>().value(row);
            write_all(['[', ']'], 0..items.len(), out, |at, out| write(&items, at, out))?;
        }
        DataType::Struct(members) if is_unnamed(members) => {
            write_all(['[', ']'], values.as_struct().columns(), out, |member, out| write(member, row, out))?;
        }
        DataType::Struct(members) => {
            write_all(['{', '}'], members.iter().zip(values.as_struct().columns()), out, |(member, column), out| {
                write_string(member.name(), out);
                out.push(':');
                write(column, row, out)
            })?;
        }
        DataType::Map(..) => {
            let entries = values.as_map().value(row);
            write_all(['{', '}'], 0..entries.len(), out, |at, out| write_member(entries.columns(), at, out))?;
        }
        other => return Err(Error::internal(format!("cannot write {} as JSON", types::name(other)))),
    }
    Ok(())
}
