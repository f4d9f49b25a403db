//! A model's SQL, bound to its inputs' columns: what it yields, and what each span reads.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};

use super::proof::{Route, prove};
use super::{InputTable, Query, Session};
use crate::error::{Error, ErrorKind, Result, nearest, quote};
use crate::project::{ModelRole, Reads, Table};
use crate::table::{PARTITION_KEY, Shape};
use crate::time::Span;
use crate::values::{Column, Type, find_column};

pub(crate) struct BoundModel {
    session: Arc<Session>,
    query: Arc<Query>,
    pub shape: Arc<Shape>,
    /// For each input.
    needs: Vec<Need>,
}

enum Need {
    Declared(Reads),
    Proven(Vec<Route>),
}

pub(crate) enum BindError {
    /// The SQL does not suit its inputs' columns as they are now.
    Columns(Error),
    /// No columns could make it right.
    Definition(Error),
}

impl From<BindError> for Error {
    fn from((BindError::Columns(error) | BindError::Definition(error)): BindError) -> Self {
        error
    }
}

impl BoundModel {
    /// `inputs` are in the order of the table's inputs.
    pub fn new(table: &Table, role: &ModelRole, inputs: Vec<InputTable>) -> Result<Self, BindError> {
        let blame = |error: Error| error.with_kind(ErrorKind::Project).about(&table.name).at(role.sql.place());
        let (unsuited, wrong) = (|error| BindError::Columns(blame(error)), |error| BindError::Definition(blame(error)));
        let calendar = table.calendar();
        let session = Session::new(inputs, &calendar.zone, &role.functions, 0).map_err(wrong)?;
        let any_span = calendar.span_at(table.start.unwrap_or(0));
        let query = session.plan(role.sql.for_span(any_span, &calendar.zone).map_err(wrong)?).map_err(unsuited)?;
        refuse_varying(&query.analysed).map_err(wrong)?;
        query.try_planning().map_err(unsuited)?;
        let found = query.names.iter().zip(query.analysed.schema().fields().iter().map(|field| field.data_type()));
        // A program's columns are for its jobs to find.
        let columns =
            if role.program.is_some() { Vec::new() } else { result_columns(table, found).map_err(unsuited)? };
        let scans = prove(&query.analysed, table.layout.time_index(&columns), calendar);
        let need = |(index, input): (usize, &InputTable)| match role.reads[index] {
            _ if input.calendar.is_whole() => Ok(Need::Declared(Reads::All)),
            Some(reads) => Ok(Need::Declared(reads)),
            None if calendar.is_whole() => Ok(Need::Declared(Reads::All)),
            None => {
                let routes = scans.iter().filter(|(scanned, _)| *scanned == index).map(|(_, route)| route.clone());
                routes
                    .collect::<Result<_, _>>()
                    .map(Need::Proven)
                    .map_err(|why| unproven(&table.name, &input.name, why))
            }
        };
        let needs = session.inputs.iter().enumerate().map(need).collect::<Result<_>>().map_err(wrong)?;
        let shape = Arc::new(Shape { columns, evidence: Vec::new(), read_as: columns_read(&query.optimised, role) });
        Ok(Self { session, query, shape, needs })
    }

    pub fn inputs(&self) -> &[InputTable] {
        &self.session.inputs
    }

    /// The time of input number `input` that `span` reads.
    pub fn range(&self, table: &Table, input: usize, span: Span) -> Span {
        match &self.needs[input] {
            Need::Declared(reads) => reads.range(span, table.calendar()),
            Need::Proven(routes) => routes.iter().fold(Span::EMPTY, |hull, route| hull.hull(route.follow(span))),
        }
    }

    /// The model's time that an input's `extent` gives rows to.
    pub fn reach(&self, input: usize, extent: Span) -> Span {
        match &self.needs[input] {
            Need::Declared(_) => extent,
            Need::Proven(routes) => routes.iter().fold(extent, |hull, route| hull.hull(route.reverse(extent))),
        }
    }

    /// Whether a result row outside its span is an error: `reads` promised that there are none.
    pub fn is_confined(&self, partitioned: impl Fn(usize) -> bool) -> bool {
        let mut needs = self.needs.iter().enumerate().filter(|(input, _)| partitioned(*input)).map(|(_, need)| need);
        needs.clone().any(|need| matches!(need, Need::Declared(Reads::Same)))
            && needs.all(|need| matches!(need, Need::Declared(Reads::Same) | Need::Proven(_)))
    }

    pub fn query(&self, table: &Table, role: &ModelRole, span: Span) -> Result<Arc<Query>> {
        if !role.sql.has_templates() {
            return Ok(self.query.clone());
        }
        self.session.plan(role.sql.for_span(span, &table.calendar().zone)?)
    }
}

fn unproven(model: &str, input: &str, why: &str) -> Error {
    Error::project(format!("cannot prove what one span needs of {input}: {why}")).hint(format!(
        "add one of these to [models.{model}]:\n    \
         reads = {{ {input} = \"same\" }}                 # only rows of the same span\n    \
         reads = {{ {input} = {{ before = \"6 days\" }} }}  # and some time before it\n    \
         reads = {{ {input} = \"all\" }}                  # its whole history"
    ))
}

fn refuse_varying(plan: &LogicalPlan) -> Result<()> {
    let check = |expr: &Expr| match expr {
        Expr::ScalarFunction(call)
            if call.func.signature().volatility != Volatility::Immutable || call.name() == "version" =>
        {
            Err(Error::project(format!("{}() varies from run to run, so a model cannot use it", call.name()))
                .hint("for the span's own time, use {{ data_interval_start }} or {{ data_interval_end }}")
                .into())
        }
        _ => Ok(TreeNodeRecursion::Continue),
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(check)))?;
    Ok(())
}

pub(crate) fn result_columns<'a>(
    table: &Table,
    found: impl Iterator<Item = (&'a String, &'a DataType)>,
) -> Result<Vec<Column>> {
    let mut columns: Vec<Column> = Vec::new();
    for (name, data_type) in found {
        if find_column(&columns, name).is_some() || name.eq_ignore_ascii_case(PARTITION_KEY) {
            return Err(
                Error::project(format!("the column name {} is taken", quote(name))).hint("give it another with AS")
            );
        }
        let ty = match (table.declared_type(name), data_type) {
            (Some(declared), _) => declared.clone(),
            // Ranks and row numbers.
            (None, DataType::UInt64) => Type::BigInt,
            (None, other) => {
                Type::of(other).map_err(|error| error.about(format_args!("column {name}")).hint("cast it"))?
            }
        };
        columns.push(Column::new(name, ty));
    }
    let named = table.declared.iter().map(|column| ("columns", &column.name));
    for (key, name) in named.chain(table.layout.time.iter().map(|time| ("time", time))) {
        let Some(index) = find_column(&columns, name) else {
            let nearest = nearest(name, columns.iter().map(|column| &*column.name)).unwrap_or_default();
            return Err(Error::project(format!("`{key}` names {}, which the query does not select", quote(name)))
                .hint(format!("the nearest column is `{nearest}`")));
        };
        if key == "time" && !columns[index].ty.is_time() {
            return Err(Error::project(format!(
                "the time column {name} is {}, not a timestamp or a date",
                columns[index].ty
            )));
        }
    }
    Ok(columns)
}

fn columns_read(plan: &LogicalPlan, role: &ModelRole) -> Vec<Column> {
    let mut read = Vec::new();
    let _ = plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(input) = InputTable::of(scan).filter(|input| !role.ignored[input.index])
        {
            let used = |index: &usize| scan.projection.as_ref().is_none_or(|projection| projection.contains(index));
            let columns = (0..input.columns.len()).filter(used).map(|index| &input.columns[index]);
            read.extend(
                columns.map(|column| Column::new(format!("{}.{}", input.name, column.name), column.ty.clone())),
            );
        }
        Ok(TreeNodeRecursion::Continue)
    });
    read
}
