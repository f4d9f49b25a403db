//! Checks the library's entries, and that docs/functions.md lists them. `SPANWISE_UPDATE=1` rewrites the page.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, col};

use super::signature::{Signature, named};
use super::{Body, Context, Grouping, Overload, Part, library};
use crate::error::Result;
use crate::sql::bind::expand;
use crate::sql::session::state_in;
use crate::sql::typed::Typed;
use crate::sql::types::{self, TEXT};
use crate::time::Zone;

const INTRODUCTION: &str = "\
# Functions

These have DuckDB's names and meanings; [SQL](sql.md) has the exceptions, and the forms that are syntax, such as window
functions, `unnest` and lambdas. A test generates this page from `engine/src/sql/library/`, and rewrites it under
`SPANWISE_UPDATE=1`.

| In a signature | Means |
|---|---|
| A type, such as `double` or `text[]` | That type, or one that widens to it. `text` also takes JSON, and `hugeint` is `decimal(38,0)`. |
| `any`, `number`, `integer`, `decimal`, `list`, `struct`, `map` | Any value of that kind |
| `T` | Values that are cast to their common type |
| `...` | Any number of these, or none |
| `-> $1` | The result has the first argument's type. Without an arrow, the arguments decide it. |
";

#[test]
fn the_manual_lists_every_function() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/functions.md");
    let page = [INTRODUCTION.into(), supported(), refused(), inherited()].concat();
    if std::env::var_os("SPANWISE_UPDATE").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "docs/functions.md has drifted: set SPANWISE_UPDATE=1");
}

#[test]
fn every_signature_parses_and_every_body_binds() {
    let zone = Zone::utc();
    let state = state_in(&zone).unwrap();
    let context = Context::new(&state, &zone, 0);
    let mut faults = BTreeSet::new();
    for overload in library().functions.values().flatten() {
        if let Err(fault) = check(overload, &context) {
            faults.insert(format!("{}: {fault}", overload.signature.0));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

fn supported() -> String {
    let mut page = String::new();
    for (heading, overloads) in &library().areas {
        let mut by_name: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for overload in overloads.iter().filter(|overload| !matches!(overload.body, Body::Refused(_))) {
            overload.signature.names().for_each(|name| by_name.entry(name).or_default().push(overload.signature.0));
        }
        // Names that have all their signatures in common are one function.
        let mut rows = BTreeSet::new();
        for signatures in by_name.values() {
            let names = Signature(signatures[0]).names().filter(|name| by_name[name] == *signatures);
            rows.insert((names.collect::<Vec<_>>(), signatures));
        }
        page += &format!("\n## {heading}\n\n| Function | Signatures |\n|---|---|\n");
        for (names, signatures) in rows {
            page += &row(&code(names), &code(signatures.iter().map(|signature| Signature(signature).shape())));
        }
    }
    page
}

fn refused() -> String {
    let mut page = String::from("\n## Refused\n\n| Function | Instead |\n|---|---|\n");
    for overload in library().areas.iter().flat_map(|(_, overloads)| overloads) {
        let Body::Refused(hint) = overload.body else { continue };
        // The arguments matter where the name works with others.
        let label = |name| match library().overloads(name).iter().all(|other| matches!(other.body, Body::Refused(_))) {
            true => String::from(name),
            false => format!("{name}{}", overload.signature.shape()),
        };
        page += &row(&code(overload.signature.names().map(label)), hint);
    }
    page
}

fn inherited() -> String {
    let state = state_in(&Zone::utc()).unwrap();
    let names: BTreeSet<_> = state.scalar_functions().keys().filter(|name| !library().has(name)).collect();
    let lines: Vec<_> = Vec::from_iter(names).chunks(6).map(code).collect();
    format!(
        "\n## From DataFusion\n\nThese names have DataFusion's signatures and meanings.\n\n{}.\n",
        lines.join(",\n")
    )
}

fn code(words: impl IntoIterator<Item: AsRef<str>>) -> String {
    words.into_iter().map(|word| format!("`{}`", word.as_ref())).collect::<Vec<_>>().join(", ")
}

fn row(first: &str, second: &str) -> String {
    format!("| {} | {} |\n", first.replace('|', r"\|"), second.replace('|', r"\|"))
}

/// The types that a parameter is tried with.
fn samples(parameter: &str, zone: &Zone) -> Result<Vec<DataType>, String> {
    let any = [DataType::Int64, DataType::Boolean, TEXT];
    Ok(match parameter.trim_end_matches("...") {
        "any" | "T" => any.into(),
        "list" | "T[]" => any.map(types::list_of).into(),
        "number" | "integer" => vec![DataType::Int64],
        "decimal" => vec![types::decimal(8, 2)],
        "struct" => vec![types::struct_of([("a".into(), DataType::Int64)])],
        "map" => any.map(|key| types::map_of(key, TEXT)).into(),
        name => vec![named(name, zone).ok_or_else(|| format!("there is no type {name}"))?],
    })
}

fn check(overload: &Overload, context: &Context) -> Result<(), String> {
    let signature = overload.signature;
    let parameters = signature.parameters();
    let types: Vec<_> = parameters.iter().map(|one| samples(one, context.zone)).collect::<Result<_, _>>()?;
    let result = signature.shape().split_once(" -> ").map(|(_, result)| format!(" -> {result}"));
    if signature.shape() != format!("({}){}", parameters.join(", "), result.as_deref().unwrap_or_default()) {
        return Err("it is malformed".into());
    }
    let mut outcome = Ok(());
    for choice in 0..types.iter().map(Vec::len).max().unwrap_or(1) {
        let column = |types: &Vec<DataType>| Typed::new(col("x"), types[choice % types.len()].clone());
        let arguments: Vec<_> = types.iter().map(column).collect();
        let declared = signature.matches(&arguments, context.zone).ok_or("it does not take its own types")?.output;
        if declared.is_none() && (result.is_some() || matches!(overload.body, Body::Kernel(_))) {
            return Err("its result has no type".into());
        }
        let bound = match overload.body {
            Body::Sql(sql) => expand(sql, arguments, context, None),
            Body::AggregateSql(sql) => expand(sql, arguments, context, Some(&mut Groups)),
            Body::Stock(function) => context.stock(function, arguments, declared.clone()),
            _ => return Ok(()),
        };
        outcome = match bound {
            Ok(value) if declared.is_none_or(|declared| declared == value.ty) => return Ok(()),
            Ok(value) => Err(format!("it gives {}", types::name(&value.ty))),
            Err(error) => Err(error.message().into()),
        };
    }
    outcome
}

/// Gives each aggregate its type, and computes nothing.
struct Groups;

impl Grouping for Groups {
    fn add(&mut self, part: Part) -> Result<Typed> {
        let types: Vec<_> = part.arguments.iter().map(|argument| argument.ty.clone()).collect();
        let ty = part.function.return_type(&types)?;
        Ok(Typed::new(Expr::Column("aggregate".into()), ty))
    }

    fn is_descending(&self) -> bool {
        false
    }
}
