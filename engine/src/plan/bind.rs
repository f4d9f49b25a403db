//! Binds each model to its inputs' columns, and finds the slots that each of its spans reads.

use std::sync::Arc;

use super::{Graph, Node, Read, State, decide};
use crate::connector::Sink;
use crate::error::{Error, ErrorKind, Result};
use crate::project::{ModelRole, Reads};
use crate::run::{Checker, origin_of};
use crate::sql::{BindError, BoundModel, InputTable};
use crate::table::{Meaning, Receipt, Shape};
use crate::time::Span;
use crate::values::Column;

/// What a span is taken to hold when nothing is stored yet: more than a dimension table, usually.
const UNKNOWN_ROWS: u64 = 100_000;

impl Graph<'_> {
    pub(super) fn bind(&mut self) -> Result<()> {
        for index in 0..self.nodes.len() {
            let table = self.nodes[index].table;
            if self.nodes[index].dormant {
                continue;
            } else if let Some(role) = table.model() {
                self.bind_node(index, role)?;
            } else if table.export().is_some() {
                let input = &self.nodes[table.inputs[0]];
                (self.nodes[index].columns, self.nodes[index].unbound) = (input.columns.clone(), input.unbound.clone());
            }
            if table.source().is_none() {
                self.lay_out_derived(index)?;
            }
        }
        Ok(())
    }

    fn bind_node(&mut self, index: usize, role: &ModelRole) -> Result<()> {
        let columns_of = |input: usize| {
            Some(&self.nodes[input]).filter(|node| node.unbound.is_none()).map(|node| node.columns.clone())
        };
        let bound = self.bind_model(index, role, columns_of).and_then(|model| self.plan_checks(index, model));
        let node = &mut self.nodes[index];
        node.model = None;
        node.unbound = None;
        node.columns = node.stored.columns().to_vec();
        match bound {
            Ok(mut model) => {
                node.columns = node.with_kept_places(&model.shape.columns, node.stored.receipts.values());
                Arc::make_mut(&mut model.shape).columns = node.columns.clone();
                node.rewired = node.rewired_shapes(role, &model);
                node.model = Some(Arc::new(model));
            }
            Err(BindError::Columns(error)) => node.unbound = Some(error),
            Err(BindError::Definition(error)) => return Err(error),
            Err(BindError::Internal(error)) => {
                node.error = Some(error.clone());
                node.unbound = Some(error);
            }
        }
        Ok(())
    }

    /// A check that does not suit a model's columns is as much a fault of the project as its SQL would be.
    fn plan_checks(&self, index: usize, model: BoundModel) -> Result<BoundModel, BindError> {
        let table = self.nodes[index].table;
        match Checker::new(self.options.now).plan(self.project, table, &model.shape.columns) {
            Err(error) if error.is_internal() => Err(BindError::Internal(error.about(&table.name))),
            Err(error) if !table.discovers_columns() => {
                Err(BindError::Columns(error.with_kind(ErrorKind::Project).about(&table.name)))
            }
            _ => Ok(model),
        }
    }

    fn bind_model(
        &self,
        index: usize,
        role: &ModelRole,
        columns_of: impl Fn(usize) -> Option<Vec<Column>>,
    ) -> Result<BoundModel, BindError> {
        let table = self.nodes[index].table;
        let mut inputs = Vec::new();
        for input in &table.inputs {
            let node = &self.nodes[*input];
            let columns = if *input == index { Some(table.declared.clone()) } else { columns_of(*input) };
            let is_known = |columns: &Vec<Column>| !columns.is_empty() || node.table.model().is_none();
            let mut columns = columns
                .filter(is_known)
                .ok_or_else(|| BindError::Columns(Error::project(format!("{} has no columns", node.table.name))))?;
            node.table.add_declared(&mut columns);
            let rows = node.stored.receipts.values().rev().map(|receipt| receipt.digest.rows).find(|rows| *rows > 0);
            let rows = rows.unwrap_or(if node.table.calendar().is_whole() { UNKNOWN_ROWS / 10 } else { UNKNOWN_ROWS });
            inputs.push(InputTable::new(
                inputs.len(),
                &node.table.name,
                columns,
                &node.table.layout,
                &table.calendar().zone,
                rows,
            ));
        }
        let mut model = BoundModel::new(table, role, inputs, self.options.now)?;
        // A program's columns are those that it has given so far, as it and its input are now.
        let stored = &self.nodes[index].stored;
        let is_current = |receipt: &Arc<Receipt>| {
            (receipt.definition == table.fingerprint || decide::is_outdated(table, receipt))
                && !model.is_rewired(table, role, &receipt.shape)
        };
        if role.program.is_some() && stored.receipts.values().any(is_current) {
            Arc::make_mut(&mut model.shape).columns = stored.columns().to_vec();
        }
        Ok(model)
    }

    /// The first model that is bound now, and would not be if `source` had these columns.
    pub fn broken_by(&self, source: usize, columns: &[Column]) -> Option<&str> {
        let mut trial: Vec<_> =
            self.nodes.iter().map(|node| node.unbound.is_none().then(|| node.columns.clone())).collect();
        trial[source] = Some(columns.to_vec());
        for (index, _) in self.descendants(source).into_iter().enumerate().filter(|(_, below)| *below) {
            let node = &self.nodes[index];
            if let (Some(role), Some(_)) = (node.table.model(), &node.model) {
                let Ok(model) = self.bind_model(index, role, |input| trial[input].clone()) else {
                    return Some(&node.table.name);
                };
                trial[index] = Some(model.shape.columns.clone());
            }
        }
        None
    }

    fn lay_out_derived(&mut self, index: usize) -> Result<()> {
        let (table, model) = (self.nodes[index].table, self.nodes[index].model.clone());
        let calendar = table.calendar();
        let inputs = || {
            table
                .inputs
                .iter()
                .enumerate()
                .filter(|(_, input)| **input != index)
                .map(|(at, input)| (at, &self.nodes[*input]))
        };
        let mut partitioned = inputs().filter(|(_, input)| !input.table.calendar().is_whole()).peekable();
        let mut inherited = Span::EMPTY;
        if partitioned.peek().is_none() && !calendar.is_whole() {
            let missing = || {
                Error::project(format!("{} has no partitioned input to take its `start` from", table.name))
                    .hint("set `start`")
            };
            inherited = Span::new(table.start.ok_or_else(missing)?, i64::MAX);
        }
        for (at, input) in partitioned.filter(|(_, input)| !input.extent.is_empty()) {
            inherited = inherited.hull(model.as_ref().map_or(input.extent, |model| model.reach(at, input.extent)));
        }
        let inherited =
            if inherited.is_empty() { Span::new(i64::MAX, i64::MAX) } else { calendar.round_out(inherited) };
        let settled =
            inputs().all(|(_, input)| input.error.is_none() && input.unbound.is_none() && !input.extent.is_empty());
        let mut inherited = Span::new(table.start.unwrap_or(inherited.start), table.end.unwrap_or(inherited.end));
        // It takes a job to find the rows that a query has beyond the time of its inputs.
        let has_own_time = |role: &ModelRole| !role.sql.has_templates() && role.program.is_none();
        if inherited.is_empty()
            && settled
            && table.model().is_some_and(has_own_time)
            && model.as_ref().is_some_and(|model| !model.is_carried)
            && let Some(bound) = table.start.or(table.end.map(|end| end - 1))
        {
            inherited = calendar.span_at(bound);
        }
        let node = &mut self.nodes[index];
        node.inherited = node.history().hull(inherited);
        let extent = node.extent_by(node.stored.receipts.values().filter(|_| !node.is_relaid()));
        node.lay_out(extent, self.options.now)?;
        // What a build from nothing would not hold is taken out of a model, and emptied at an export.
        let mut retires = settled && node.involved && node.unbound.is_none() && self.request.retires();
        if let Some(role) = table.model().filter(|_| node.involved)
            && let Err(error) = node.guard_model(role, self.request, retires)
        {
            node.error = Some(error.about(&table.name));
            retires = false;
        }
        let extent = node.extent;
        for slot in node.slots.iter_mut().filter(|slot| retires && slot.span.intersect(extent).is_empty()) {
            if table.export().is_some() { slot.due = true } else { slot.receipt = None }
        }
        if let Some(export) = table.export().filter(|_| node.involved && !node.stored.receipts.is_empty()) {
            let held = match &export.sink {
                Sink::Spans(sink) => sink.held(&node.slots.iter().map(|slot| slot.span).collect::<Vec<_>>()),
                Sink::Table { destination, .. } => destination.identity().map(|identity| {
                    let is_same = identity.map(|identity| origin_of(&identity))
                        == node.stored.root.as_ref().map(|root| root.origin);
                    let is_held = is_same || !node.has_rows();
                    vec![if is_held { table.addressee() } else { Vec::new() }; node.slots.len()]
                }),
            };
            match held {
                Ok(held) => node.slots.iter_mut().zip(held).for_each(|(slot, pieces)| slot.pieces = pieces),
                Err(error) => node.error = Some(error.about(&table.name)),
            }
        }
        for slot in (0..node.slots.len()).filter(|_| self.nodes[index].involved).collect::<Vec<_>>() {
            let span = self.nodes[index].slots[slot].span;
            let read = |(at, input): (usize, &usize)| {
                let declared =
                    || table.model().and_then(|role| role.reads[at]).unwrap_or(Reads::Same).range(span, calendar);
                let mut range = model.as_ref().map_or_else(declared, |model| model.range(table, at, span));
                if *input == index {
                    range.end = range.end.min(span.start);
                }
                Read { range, slots: self.nodes[*input].meeting(range) }
            };
            self.nodes[index].slots[slot].reads = table.inputs.iter().enumerate().map(read).collect();
        }
        Ok(())
    }

    /// A model's SQL is at fault once its sources have rows, and no job left that could change their columns.
    pub(super) fn refuse_unbound(&self) -> Result<()> {
        let mut unsettled = vec![false; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            let inputs = || node.table.inputs.iter().filter(|input| **input != index);
            let may_change = |state: &State| matches!(state, State::Pending { .. } | State::Failed(_));
            unsettled[index] = inputs().any(|input| unsettled[*input])
                || (node.table.model().is_some() && node.unbound.as_ref().is_some_and(Error::is_internal))
                || (node.table.discovers_columns()
                    && (!node.has_rows()
                        || node.has_pieces_to_split()
                        || node.error.is_some()
                        || node.slots.iter().any(|slot| may_change(&slot.state))));
            if let Some(error) = node.unbound.as_ref().filter(|_| node.involved && !unsettled[index]) {
                return Err(self.with_column_hint(error.clone(), index));
            }
        }
        Ok(())
    }

    fn with_column_hint(&self, error: Error, model: usize) -> Error {
        let describe = |input: &usize| {
            let node = &self.nodes[*input];
            let columns: Vec<_> =
                node.columns.iter().take(40).map(|column| format!("{} {}", column.name, column.ty)).collect();
            format!("{} has {}", node.table.name, columns.join(", "))
        };
        let inputs: Vec<_> =
            self.nodes[model].table.inputs.iter().filter(|input| **input != model).map(describe).collect();
        if inputs.is_empty() {
            return error;
        }
        error.hint(inputs.join("; "))
    }
}

impl Node<'_> {
    fn rewired_shapes(&self, role: &ModelRole, model: &BoundModel) -> Vec<Arc<Shape>> {
        let mut shapes: Vec<&Arc<Shape>> = Vec::new();
        let is_comparable = |receipt: &&Arc<Receipt>| {
            receipt.definition == self.table.fingerprint
                && (role.program.is_some() || receipt.shape.meaning == Meaning::CURRENT)
        };
        for Receipt { shape, .. } in self.stored.receipts.values().filter(is_comparable).map(Arc::as_ref) {
            if !shapes.iter().rev().any(|known| Arc::ptr_eq(known, shape) || known.read_as == shape.read_as) {
                shapes.push(shape);
            }
        }
        shapes.into_iter().filter(|shape| model.is_rewired(self.table, role, shape)).cloned().collect()
    }
}
