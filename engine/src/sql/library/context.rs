//! Binds calls: chooses a signature, casts the arguments, and works out calls on constants.

use std::cell::Cell;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{ScalarUDF, Volatility};

use super::scalar::Scalar;
use super::{Body, Grouping, Overload, library};
use crate::error::{Error, Result};
use crate::sql::casts::{OnFailure, cast};
use crate::sql::optimise::evaluate;
use crate::sql::typed::Typed;
use crate::sql::types;
use crate::time::{Calendar, Every, Zone};

/// What the functions of one statement are bound with.
pub(in crate::sql) struct Context<'a> {
    pub state: &'a SessionState,
    pub zone: &'a Zone,
    /// The project's own.
    functions: &'a [Arc<ScalarUDF>],
    now: i64,
    /// The finest reading of the clock that the statement has used.
    clock: Cell<Option<i64>>,
}

impl<'a> Context<'a> {
    pub fn new(state: &'a SessionState, zone: &'a Zone, now: i64) -> Self {
        Self { state, zone, functions: &[], now, clock: Cell::new(None) }
    }

    pub fn with_functions(self, functions: &'a [Arc<ScalarUDF>]) -> Self {
        Self { functions, ..self }
    }

    /// The project's function of this name, which goes before the library's.
    pub fn own_function(&self, name: &str) -> Option<&'a Arc<ScalarUDF>> {
        let is_named = |function: &&Arc<ScalarUDF>| {
            function.name() == name || function.aliases().iter().any(|alias| alias == name)
        };
        self.functions.iter().rfind(is_named)
    }

    /// The run's clock, which makes it an input of the statement.
    pub fn now(&self) -> i64 {
        self.clock.set(Some(self.now));
        self.now
    }

    /// The first instant of the run's day, which makes the date an input of the statement.
    pub fn today(&self) -> i64 {
        let start = Calendar::new(Every::Day, self.zone.clone()).span_at(self.now).start;
        self.clock.update(|reading| reading.or(Some(start)));
        start
    }

    pub fn clock(&self) -> Option<i64> {
        self.clock.get()
    }

    pub fn cast(&self, value: Typed, to: &DataType) -> Result<Typed> {
        cast(value, to, OnFailure::Error, self)
    }

    /// Calls a scalar function or an operator of the library, or else one that only DataFusion has.
    pub fn call(&self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        if !library().has(name) {
            return self.stock(name, arguments, None);
        }
        let (overload, arguments, output) = self.choose(name, arguments)?;
        let declared = || output.clone().ok_or_else(|| Error::internal(format!("{name}() has no result type")));
        match overload.body {
            Body::Kernel(kernel) => {
                Ok(self
                    .apply(Scalar::kernel(overload.signature.0, kernel, &arguments, declared()?, self.zone), arguments))
            }
            Body::Stock(function) => self.stock(function, arguments, output),
            Body::Rewrite(rewrite) => rewrite(arguments, self),
            Body::Sql(sql) => crate::sql::bind::expand(sql, arguments, self, None),
            Body::Refused(hint) => Err(unsupported(name, hint)),
            Body::Aggregate(_) | Body::AggregateSql(_) => Err(Error::data(format!("{name}() is an aggregate"))),
        }
    }

    pub fn aggregate(&self, name: &str, arguments: Vec<Typed>, grouping: &mut dyn Grouping) -> Result<Typed> {
        let (overload, arguments, _) = self.choose(name, arguments)?;
        match overload.body {
            Body::Aggregate(aggregate) => aggregate(arguments, grouping, self),
            Body::AggregateSql(sql) => crate::sql::bind::expand(sql, arguments, self, Some(grouping)),
            _ => Err(Error::data(format!("{name}() is no aggregate"))),
        }
    }

    /// Calls a kernel that was registered with [`super::Library::private`], on the arguments as they are.
    pub fn private(&self, name: &str, arguments: Vec<Typed>, output: DataType) -> Result<Typed> {
        let kernel =
            library().kernels.get(name).ok_or_else(|| Error::internal(format!("there is no kernel {name}")))?;
        Ok(self.apply(Scalar::kernel(name, *kernel, &arguments, output, self.zone), arguments))
    }

    /// Calls DataFusion's function of this name. Its result is cast to `output`, or to a canonical type.
    pub fn stock(&self, name: &str, arguments: Vec<Typed>, output: Option<DataType>) -> Result<Typed> {
        let function = self.state.scalar_functions().get(name).ok_or_else(|| {
            Error::data(format!("there is no function {name}()")).hint("the manual lists them, in docs/functions.md")
        })?;
        self.call_foreign(name, function, arguments, output)
    }

    /// Calls a function that has a signature of DataFusion's.
    pub fn call_foreign(
        &self,
        name: &str,
        function: &Arc<ScalarUDF>,
        arguments: Vec<Typed>,
        output: Option<DataType>,
    ) -> Result<Typed> {
        let scalar = Scalar::stock(function, &arguments, output, self.zone).map_err(|_| mismatch(name, &arguments))?;
        Ok(self.apply(scalar, arguments))
    }

    fn apply(&self, scalar: Scalar, arguments: Vec<Typed>) -> Typed {
        let output = scalar.output().clone();
        self.call_function(scalar.into(), arguments, output)
    }

    pub fn call_function(&self, function: ScalarUDF, arguments: Vec<Typed>, output: DataType) -> Typed {
        let is_constant = function.signature().volatility != Volatility::Volatile
            && arguments.iter().all(|argument| argument.constant().is_some());
        let call = Typed::new(function.call(arguments.into_iter().map(|argument| argument.expr).collect()), output);
        if is_constant { self.fold(call) } else { call }
    }

    /// Works out an expression of constants. One that fails is left, because no row may ever reach it.
    pub fn fold(&self, value: Typed) -> Typed {
        evaluate(&value.expr).ok().filter(|folded| folded.data_type() == value.ty).map_or(value, Typed::of)
    }

    /// The cheapest overload, the first among equals; the arguments in its types; and its result's type.
    fn choose(&self, name: &str, arguments: Vec<Typed>) -> Result<(&'static Overload, Vec<Typed>, Option<DataType>)> {
        let overloads = library().overloads(name);
        let fitting = overloads.iter().filter_map(|one| Some((one, one.signature.matches(&arguments, self.zone)?)));
        let Some((overload, found)) = fitting.min_by_key(|(_, found)| found.cost) else {
            let usable = overloads.iter().filter(|overload| !matches!(overload.body, Body::Refused(_)));
            let shapes: Vec<_> =
                usable.filter_map(|overload| overload.signature.shape().split(" -> ").next()).collect();
            let error = mismatch(name, &arguments);
            return Err(if is_operator(name) { error } else { error.hint(format!("it takes {}", shapes.join(", "))) });
        };
        let cast = |(argument, ty): (Typed, &DataType)| {
            if argument.ty == *ty { Ok(argument) } else { self.cast(argument, ty) }
        };
        Ok((overload, arguments.into_iter().zip(&found.types).map(cast).collect::<Result<_>>()?, found.output))
    }
}

fn is_operator(name: &str) -> bool {
    !name.starts_with(char::is_alphabetic)
}

pub(super) fn unsupported(name: &str, hint: &str) -> Error {
    Error::data(format!("{name}() is not supported")).hint(hint)
}

fn mismatch(name: &str, arguments: &[Typed]) -> Error {
    let given: Vec<_> = arguments.iter().map(|argument| types::name(&argument.ty)).collect();
    match is_operator(name) {
        true => Error::data(format!("the operator {name} does not take {}", given.join(" and "))).hint("cast one side"),
        false => Error::data(format!("{name}() does not take ({})", given.join(", "))),
    }
}
