//! `||`, which gives NULL for a NULL, and `concat` and `concat_ws`, which skip it.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;

use crate::error::{Error, Result};
use crate::sql::library::rows::Reader;
use crate::sql::library::{Call, Context, Library};
use crate::sql::typed::Typed;
use crate::sql::types::{self, TEXT};

pub(super) fn register(library: &mut Library) {
    library.rewrite("||(text, text) -> text", bind_operator);
    library.rewrite("||(any, any) -> text", bind_operator);
    library.kernel("||(blob, blob) -> blob", |call| {
        call.map(|(a, b): (&[u8], &[u8])| Ok([a, b].concat().into_boxed_slice()))
    });
    library.rewrite("concat(any, any...)", bind_concat);
    library.rewrite("concat_ws(text, any, any...) -> text", bind_concat_ws);
    library.private("||", operator);
    library.private("concat", concat);
    library.private("concat_ws", concat_ws);
}

fn is_list(value: &Typed) -> bool {
    types::item_type(&value.ty).is_some()
}

/// A chain becomes one call, so that each part is copied once.
fn bind_operator(arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    if arguments.iter().any(is_list) {
        return context.call("list_concat", arguments);
    }
    let mut parts = Vec::new();
    for argument in arguments {
        match context.cast(argument, &TEXT)?.expr {
            Expr::ScalarFunction(chain) if chain.name() == "||" => parts.extend(chain.args),
            part => parts.push(part),
        }
    }
    context.private("||", parts.into_iter().map(|part| Typed::new(part, TEXT)).collect(), TEXT)
}

fn bind_concat(arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    if arguments.iter().any(is_list) {
        return context.call("list_concat", arguments);
    }
    let texts = arguments.into_iter().map(|argument| context.cast(argument, &TEXT));
    context.private("concat", texts.collect::<Result<_>>()?, TEXT)
}

/// The items of a list count as arguments.
fn bind_concat_ws(arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let texts = arguments.into_iter().map(|argument| match types::item_type(&argument.ty) {
        Some(DataType::List(_)) => Err(Error::data("concat_ws() does not take lists of lists").hint("flatten them")),
        Some(_) => context.cast(argument, &types::list_of(TEXT)),
        None => context.cast(argument, &TEXT),
    });
    context.private("concat_ws", texts.collect::<Result<_>>()?, TEXT)
}

fn readers<'a>(call: &'a Call) -> Result<Vec<Reader<'a, &'a str>>> {
    (0..call.arguments.len()).map(|at| call.reader(at)).collect()
}

fn operator(call: &Call) -> Result<ArrayRef> {
    let parts = readers(call)?;
    call.write_rows(|row, out| Ok(parts.iter().all(|part| part.get(row).map(|text| out.push_str(text)).is_some())))
}

fn concat(call: &Call) -> Result<ArrayRef> {
    let parts = readers(call)?;
    call.write_rows(|row, out| {
        out.extend(parts.iter().filter_map(|part| part.get(row)));
        Ok(true)
    })
}

enum Part<'a> {
    Text(Reader<'a, &'a str>),
    List(Reader<'a, ArrayRef>),
}

fn concat_ws(call: &Call) -> Result<ArrayRef> {
    let separators = call.reader::<&str>(0)?;
    let part = |at| match call.data_type(at) {
        DataType::List(_) => call.reader(at).map(Part::List),
        _ => call.reader(at).map(Part::Text),
    };
    let parts: Vec<_> = (1..call.arguments.len()).map(part).collect::<Result<_>>()?;
    call.write_rows(|row, out| {
        let Some(separator) = separators.get(row) else { return Ok(false) };
        let mut before = "";
        let mut append = |text: &str| out.extend([std::mem::replace(&mut before, separator), text]);
        for part in &parts {
            match part {
                Part::Text(texts) => texts.get(row).into_iter().for_each(&mut append),
                Part::List(lists) => {
                    lists.get(row).iter().flat_map(|items| items.as_string_view()).flatten().for_each(&mut append);
                }
            }
        }
        Ok(true)
    })
}
