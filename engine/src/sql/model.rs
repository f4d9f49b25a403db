//! A model's SQL, bound to its inputs' columns: what it yields, and what each span reads.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};

use super::needs::Need;
use super::proof::prove;
use super::{InputTable, Query, Session, wiring};
use crate::error::{Error, ErrorKind, Result, guarded, nearest, quote};
use crate::project::{Layout, ModelRole, Reads, Table};
use crate::table::{Meaning, PARTITION_KEY, Shape};
use crate::time::Span;
use crate::values::{Column, Type, find_column};

/// Aggregates whose value does not depend on the order of their rows, float rounding aside.
const ORDERLESS: [&str; 7] = ["count", "sum", "avg", "min", "max", "bool_and", "bool_or"];

pub(crate) struct BoundModel {
    session: Arc<Session>,
    query: Arc<Query>,
    /// The run's clock.
    now: i64,
    pub shape: Arc<Shape>,
    /// As its SQL gives them. The shape's may have more decimal places, for spans that were kept in an upgrade.
    pub own_columns: Vec<Column>,
    /// For each input.
    needs: Vec<Need>,
    /// Whether every row is known to lie in the time that the partitioned inputs `reach`.
    pub is_carried: bool,
}

pub(crate) enum BindError {
    /// The SQL does not suit its inputs' columns as they are now.
    Columns(Error),
    /// No columns could make it right.
    Definition(Error),
    /// A fault of Spanwise's own, which fails this model and no other.
    Internal(Error),
}

impl From<BindError> for Error {
    fn from(
        (BindError::Columns(error) | BindError::Definition(error) | BindError::Internal(error)): BindError,
    ) -> Self {
        error
    }
}

impl BoundModel {
    /// `inputs` are in the order of the table's inputs.
    pub fn new(table: &Table, role: &ModelRole, inputs: Vec<InputTable>, now: i64) -> Result<Self, BindError> {
        let bound = guarded(|| Ok(Self::bind(table, role, inputs, now)));
        let blame = |error: Error| error.about(&table.name).at(role.sql.place());
        bound.map_err(BindError::Internal).flatten().map_err(|error| match error {
            BindError::Columns(error) if !error.is_internal() => {
                BindError::Columns(blame(error).with_kind(ErrorKind::Project))
            }
            BindError::Definition(error) if !error.is_internal() => {
                BindError::Definition(blame(error).with_kind(ErrorKind::Project))
            }
            internal => BindError::Internal(blame(internal.into())),
        })
    }

    fn bind(table: &Table, role: &ModelRole, inputs: Vec<InputTable>, now: i64) -> Result<Self, BindError> {
        let unsuited = BindError::Columns;
        let wrong = BindError::Definition;
        let calendar = table.calendar();
        let session = Session::new(inputs, &calendar.zone, &role.functions, now).map_err(wrong)?;
        let any_span = calendar.span_at(table.start.unwrap_or(0));
        let query = session.plan(role.sql.for_span(any_span, &calendar.zone).map_err(wrong)?).map_err(unsuited)?;
        refuse_varying(&query.analysed).map_err(wrong)?;
        query.try_planning().map_err(unsuited)?;
        let found = query.names.iter().zip(query.analysed.schema().fields().iter().map(|field| field.data_type()));
        // A program's columns are for its jobs to find.
        let columns =
            if role.program.is_some() { Vec::new() } else { result_columns(table, found).map_err(unsuited)? };
        let proof = prove(&query.analysed, table.layout.time_index(&columns), calendar);
        let need = |input: &InputTable| Need::new(table, input, role.reads[input.index], &proof.scans);
        let needs = session.inputs.iter().map(need).collect::<Result<_>>().map_err(wrong)?;
        let shape = Shape {
            columns,
            evidence: Vec::new(),
            headers: Vec::new(),
            read_as: session.inputs.iter().flat_map(qualified_columns).collect(),
            meaning: Meaning::CURRENT,
            clock: query.clock,
        };
        Ok(Self {
            own_columns: shape.columns.clone(),
            session,
            query,
            now,
            shape: shape.into(),
            needs,
            is_carried: proof.is_carried,
        })
    }

    /// The same model, by another reading of the clock.
    pub fn at(&self, table: &Table, role: &ModelRole, now: i64) -> Result<Self> {
        let mut model = Self::new(table, role, self.inputs().to_vec(), now)?;
        Arc::make_mut(&mut model.shape).columns = self.shape.columns.clone();
        Ok(model)
    }

    /// Whether it makes other rows of the same input than it did when its inputs had the columns that `then` records.
    pub fn is_rewired(&self, table: &Table, role: &ModelRole, then: &Shape) -> bool {
        let as_then = |input: &InputTable| {
            let prefix = format!("{}.", input.name);
            let own = |column: &Column| Some(Column::new(column.name.strip_prefix(&prefix)?, column.ty.clone()));
            let columns: Vec<Column> = then.read_as.iter().filter_map(own).collect();
            if role.ignored[input.index] || columns.is_empty() {
                return input.clone();
            }
            let time = input.time.map(|time| input.columns[time].name.clone());
            let layout = Layout { time, calendar: input.calendar.clone() };
            InputTable::new(input.index, &input.name, columns, &layout, &table.calendar().zone, input.rows)
        };
        let inputs: Vec<InputTable> = self.inputs().iter().map(as_then).collect();
        if inputs.iter().zip(self.inputs()).all(|(then, now)| then.columns == now.columns) {
            return false;
        }
        // Nothing tells what a program makes of its input's columns.
        role.program.is_some()
            || !Self::new(table, role, inputs, self.now).is_ok_and(|then| wiring::is_same(&then.query, &self.query))
    }

    pub fn inputs(&self) -> &[InputTable] {
        &self.session.inputs
    }

    /// The time of input number `input` that `span` reads.
    pub fn range(&self, table: &Table, input: usize, span: Span) -> Span {
        self.needs[input].range(table, span)
    }

    /// The model's time that an input's `extent` is known to give rows to.
    pub fn reach(&self, input: usize, extent: Span) -> Span {
        self.needs[input].reach(extent)
    }

    /// Whether a result row outside its span is an error: `reads` promised that there are none.
    pub fn is_confined(&self) -> bool {
        let partitioned = self.inputs().iter().filter(|input| !input.calendar.is_whole());
        let mut declared = partitioned.filter_map(|input| self.needs[input.index].declared).peekable();
        declared.peek().is_some() && declared.all(|reads| reads == Reads::Same)
    }

    /// An input of which a span reads less than everything on the project's word alone.
    pub fn trusted_input(&self) -> Option<&str> {
        let is_trusted =
            |input: &&InputTable| self.needs[input.index].declared.is_some_and(|reads| reads != Reads::All);
        self.inputs().iter().find(is_trusted).map(|input| input.name.as_str())
    }

    pub fn has_windows(&self) -> bool {
        self.has_node(|node| matches!(node, LogicalPlan::Window(_)))
    }

    /// Whether the order in which rows are read could show in the result, as it does among ties.
    pub fn may_depend_on_order(&self) -> bool {
        let is_orderless = |expr: &Expr| match expr.clone().unalias() {
            Expr::AggregateFunction(call) => ORDERLESS.contains(&call.func.name()),
            _ => false,
        };
        let is_float = |field: &FieldRef| field.data_type().is_floating();
        self.has_node(|node| match node {
            LogicalPlan::Window(_) | LogicalPlan::Limit(_) => true,
            LogicalPlan::Aggregate(aggregate) => {
                let mut results = aggregate.schema.fields().iter().rev().take(aggregate.aggr_expr.len());
                !aggregate.aggr_expr.iter().all(is_orderless) || results.any(is_float)
            }
            _ => false,
        })
    }

    fn has_node(&self, is_wanted: impl Fn(&LogicalPlan) -> bool) -> bool {
        let look = |node: &LogicalPlan| {
            Ok(if is_wanted(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        };
        self.query.analysed.apply_with_subqueries(look).is_ok_and(|ended| ended == TreeNodeRecursion::Stop)
    }

    pub fn query(&self, table: &Table, role: &ModelRole, span: Span) -> Result<Arc<Query>> {
        if !role.sql.has_templates() {
            return Ok(self.query.clone());
        }
        self.session.plan(role.sql.for_span(span, &table.calendar().zone)?)
    }
}

fn qualified_columns(input: &InputTable) -> impl Iterator<Item = Column> {
    input.columns.iter().map(|column| Column::new(format!("{}.{}", input.name, column.name), column.ty.clone()))
}

fn refuse_varying(plan: &LogicalPlan) -> Result<()> {
    let check = |expr: &Expr| match expr {
        Expr::ScalarFunction(call)
            if call.func.signature().volatility != Volatility::Immutable || call.name() == "version" =>
        {
            Err(Error::project(format!("{}() varies from run to run, so a model cannot use it", call.name()))
                .hint("derive the value from the row instead, such as with md5() of its key")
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
            // A program's ranks and row numbers.
            (None, DataType::UInt64) => Type::BigInt,
            (None, ty) if has_interval_or_time(ty) => {
                return Err(Error::project(format!("column {name}: intervals and times of day cannot be stored"))
                    .hint("store its seconds with epoch(…), or cast it to text"));
            }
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

fn has_interval_or_time(ty: &DataType) -> bool {
    match ty {
        DataType::List(inner) | DataType::Map(inner, _) => has_interval_or_time(inner.data_type()),
        DataType::Struct(members) => members.iter().any(|member| has_interval_or_time(member.data_type())),
        _ => Type::is_printed(ty),
    }
}
