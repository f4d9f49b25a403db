//! The functions of Spanwise's SQL, by DuckDB's names and signatures.
//!
//! Each has one or more [signatures](signature), and for each a body: DataFusion's function where that gives
//! DuckDB's answer, else SQL or a rewrite in terms of other functions, else a kernel of our own.

mod aggregates;
mod conditional;
mod context;
mod formatting;
pub(super) mod json;
mod lists;
#[cfg(test)]
mod manual;
mod maps;
mod math;
mod other_dialects;
mod regexes;
mod rows;
mod scalar;
mod signature;
mod structs;
mod text;
pub(super) mod time;
mod writing;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
pub(super) use conditional::choice;
pub(super) use context::Context;
use datafusion::logical_expr::{AggregateUDF, Expr, SortExpr};
pub(super) use rows::{Argument, Call, Output};
pub(super) use scalar::{Description, Scalar, any_arguments};
use signature::Signature;

use super::typed::Typed;
use crate::error::Result;

pub(super) type Kernel = fn(&Call) -> Result<ArrayRef>;
type Rewrite = fn(Vec<Typed>, &Context) -> Result<Typed>;
type Aggregate = fn(Vec<Typed>, &mut dyn Grouping, &Context) -> Result<Typed>;

/// The groups or window frames of one call of an aggregate.
pub(super) trait Grouping {
    /// Has DataFusion compute `part` with the call's own DISTINCT, FILTER and ORDER BY, and gives its value.
    fn add(&mut self, part: Part) -> Result<Typed>;

    /// Whether the call has an ORDER BY whose first key is descending.
    fn is_descending(&self) -> bool;
}

/// One aggregate as DataFusion runs it.
pub(super) struct Part {
    pub function: Arc<AggregateUDF>,
    /// They are cast as the function asks.
    pub arguments: Vec<Typed>,
    /// Holds beside the call's FILTER.
    pub filter: Option<Expr>,
    /// Comes before the call's ORDER BY. Windows can have neither.
    pub order_by: Vec<SortExpr>,
    pub is_distinct: bool,
}

impl Part {
    pub fn new(function: Arc<AggregateUDF>, arguments: Vec<Typed>) -> Self {
        Self { function, arguments, filter: None, order_by: Vec::new(), is_distinct: false }
    }
}

#[derive(Clone, Copy)]
enum Body {
    Kernel(Kernel),
    Stock(&'static str),
    Rewrite(Rewrite),
    Sql(&'static str),
    Aggregate(Aggregate),
    AggregateSql(&'static str),
    Refused(&'static str),
}

struct Overload {
    signature: Signature,
    body: Body,
}

#[derive(Default)]
pub(super) struct Library {
    functions: HashMap<&'static str, Vec<Overload>>,
    /// By signature, or by name if they are private.
    kernels: HashMap<&'static str, Kernel>,
    /// The sections of docs/functions.md. The last one is being registered.
    areas: Vec<(&'static str, Vec<Overload>)>,
}

pub(super) fn library() -> &'static Library {
    static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
        let mut library = Library::default();
        super::casts::register(&mut library);
        super::keys::register(&mut library);
        library.area("Operators on numbers", super::arithmetic::register);
        library.area("Conditions", conditional::register);
        library.area("Numbers", math::register);
        library.area("Text", text::register);
        library.area("Formatting", formatting::register);
        library.area("Regular expressions", regexes::register);
        library.area("Dates and times", time::register);
        library.area("Lists", lists::register);
        library.area("Structs", structs::register);
        library.area("Maps", maps::register);
        library.area("JSON", json::register);
        library.area("Aggregates", aggregates::register);
        library.area("Other dialects", other_dialects::register);
        library
    });
    &LIBRARY
}

impl Library {
    fn area(&mut self, heading: &'static str, register: fn(&mut Self)) {
        self.areas.push((heading, Vec::new()));
        register(self);
    }

    pub fn kernel(&mut self, signature: &'static str, kernel: Kernel) {
        self.kernels.insert(signature, kernel);
        self.add(signature, Body::Kernel(kernel));
    }

    /// A kernel that only rewrites can call, through [`Context::private`].
    pub fn private(&mut self, name: &'static str, kernel: Kernel) {
        self.kernels.insert(name, kernel);
    }

    /// DataFusion's function of that name.
    pub fn stock(&mut self, signature: &'static str, function: &'static str) {
        self.add(signature, Body::Stock(function));
    }

    /// The rewrite gets the arguments in the signature's types, and chooses the result's type itself.
    pub fn rewrite(&mut self, signature: &'static str, rewrite: Rewrite) {
        self.add(signature, Body::Rewrite(rewrite));
    }

    /// An expression in which `$1` is the first argument. Each use of an argument computes it again.
    pub fn sql(&mut self, signature: &'static str, sql: &'static str) {
        self.add(signature, Body::Sql(sql));
    }

    pub fn aggregate(&mut self, signature: &'static str, aggregate: Aggregate) {
        self.add(signature, Body::Aggregate(aggregate));
    }

    /// An expression of other aggregates, such as `sum($1 * $2) / sum($2)`.
    pub fn aggregate_sql(&mut self, signature: &'static str, sql: &'static str) {
        self.add(signature, Body::AggregateSql(sql));
    }

    /// The hint names what works instead.
    pub fn refuse(&mut self, signature: &'static str, hint: &'static str) {
        self.add(signature, Body::Refused(hint));
    }

    fn add(&mut self, signature: &'static str, body: Body) {
        let signature = Signature(signature);
        if let Some((_, overloads)) = self.areas.last_mut() {
            overloads.push(Overload { signature, body });
        }
        for name in signature.names() {
            self.functions.entry(name).or_default().push(Overload { signature, body });
        }
    }

    fn overloads(&self, name: &str) -> &[Overload] {
        self.functions.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn has(&self, name: &str) -> bool {
        self.functions.contains_key(name)
    }

    /// Fails if no signature of this name is supported. Its arguments may make no sense to us either.
    pub fn refuse_by_name(&self, name: &str) -> Result<()> {
        match self.overloads(name) {
            [Overload { body: Body::Refused(hint), .. }] => Err(context::unsupported(name, hint)),
            _ => Ok(()),
        }
    }

    pub fn is_aggregate(&self, name: &str) -> bool {
        self.overloads(name).iter().any(|overload| matches!(overload.body, Body::Aggregate(_) | Body::AggregateSql(_)))
    }
}
