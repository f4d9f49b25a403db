//! Functions of structs. A member's name may be written in any letter case.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Fields};

use super::{Call, Context, Library};
use crate::error::{Error, Result};
use crate::sql::typed::Typed;
use crate::sql::types::{self, struct_of};

pub(super) fn register(library: &mut Library) {
    library.rewrite("named_struct(any, any, any...)", |arguments, context| pack(named(arguments)?, context));
    library.rewrite("row(any, any...)", |arguments, context| {
        let output = unnamed(arguments.iter().map(|argument| argument.ty.clone()));
        context.private("struct_pack", arguments, output)
    });
    library.private("struct_pack", pack_columns);

    library.rewrite("struct_extract array_extract(struct, text)", extract_named);
    library.rewrite("struct_extract array_extract struct_extract_at(struct, bigint)", extract_placed);
    library.sql("struct_extract(json, text)", "json_extract($1, $2)");
    library.private("struct_extract", member_column);

    library.rewrite("struct_concat(struct, struct...)", |arguments, context| {
        let members = arguments.iter().map(|one| members(one, context)).collect::<Result<Vec<_>>>()?;
        pack(members.concat(), context)
    });
    library.rewrite("struct_insert(struct, any, any, any...)", |mut arguments, context| {
        pack([members(&arguments.remove(0), context)?, named(arguments)?].concat(), context)
    });
    library.rewrite("struct_update(struct, any, any, any...)", |mut arguments, context| {
        let mut members = members(&arguments.remove(0), context)?;
        for new in named(arguments)? {
            match members.iter_mut().find(|(name, _)| name.eq_ignore_ascii_case(&new.0)) {
                Some(old) => *old = new,
                None => members.push(new),
            }
        }
        pack(members, context)
    });
    library.refuse("union_extract union_tag(any...)", "use a struct");
}

/// The type of a `row(…)`.
pub(super) fn unnamed(members: impl IntoIterator<Item = DataType>) -> DataType {
    struct_of(members.into_iter().map(|ty| (String::new(), ty)))
}

/// From names and values in turn.
fn named(arguments: Vec<Typed>) -> Result<Vec<(String, Typed)>> {
    let member = |pair: &[Typed]| Some((pair[0].constant_text()?.to_owned(), pair.get(1)?.clone()));
    let members: Option<_> = arguments.chunks(2).map(member).collect();
    members.ok_or_else(|| Error::data("each member of a struct needs a name").hint("write {'a': 1, 'b': 2}"))
}

fn pack(members: Vec<(String, Typed)>, context: &Context) -> Result<Typed> {
    let mut names = std::collections::HashSet::new();
    if let Some((name, _)) = members.iter().find(|(name, _)| !names.insert(name.to_ascii_lowercase())) {
        return Err(Error::data(format!("a struct has two members named {name}")));
    }
    let output = struct_of(members.iter().map(|(name, value)| (name.clone(), value.ty.clone())));
    context.private("struct_pack", members.into_iter().map(|(_, value)| value).collect(), output)
}

fn pack_columns(call: &Call) -> Result<ArrayRef> {
    let columns = (0..call.arguments.len()).map(|at| call.array(at)).collect::<Result<_>>()?;
    Ok(Arc::new(StructArray::try_new(fields(call.output), columns, None)?))
}

/// A NULL has none.
fn fields(ty: &DataType) -> Fields {
    if let DataType::Struct(fields) = ty { fields.clone() } else { Fields::empty() }
}

fn member(value: Typed, at: usize, context: &Context) -> Result<Typed> {
    let output = fields(&value.ty)[at].data_type().clone();
    context.private("struct_extract", vec![value, Typed::of(at as i64)], output)
}

fn members(value: &Typed, context: &Context) -> Result<Vec<(String, Typed)>> {
    let fields = fields(&value.ty);
    (0..fields.len()).map(|at| Ok((fields[at].name().clone(), member(value.clone(), at, context)?))).collect()
}

fn member_column(call: &Call) -> Result<ArrayRef> {
    let structs = call.array(0)?;
    let at = call.reader::<i64>(1)?.get(0).unwrap_or_default();
    let column = structs.as_struct().column(at as usize);
    if structs.null_count() == 0 {
        return Ok(column.clone());
    }
    let rows = UInt32Array::new((0..call.rows as u32).collect(), structs.nulls().cloned());
    Ok(take(column, &rows, None)?)
}

fn extract_named(mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let value = arguments.remove(0);
    let name =
        arguments[0].constant_text().ok_or_else(|| Error::data("a struct's member must be named by a constant"))?;
    let fields = fields(&value.ty);
    let exact = fields.iter().position(|field| field.name() == name);
    match exact.or_else(|| fields.iter().position(|field| field.name().eq_ignore_ascii_case(name))) {
        Some(at) => member(value, at, context),
        None if value.ty.is_null() => Ok(value),
        None => Err(Error::data(format!("{} has no member {name}", types::name(&value.ty)))),
    }
}

fn extract_placed(mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let value = arguments.remove(0);
    let count = fields(&value.ty).len();
    match arguments[0].constant_integer().filter(|place| (1..=count as i64).contains(place)) {
        Some(place) => member(value, place as usize - 1, context),
        None if value.ty.is_null() => Ok(value),
        None => Err(Error::data(format!("a member's place must be a constant from 1 to {count}"))),
    }
}
