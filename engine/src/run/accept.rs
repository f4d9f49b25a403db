//! `accept`: keeps a model's built spans although its definition changed.

use std::sync::Arc;

use super::{Ledger, Options, Pass, pool, until_uncontended};
use crate::error::{Error, Result};
use crate::plan::{Graph, Request};
use crate::project::Project;
use crate::table::{Receipt, Shape};

impl Project {
    /// Returns the keys of the accepted spans. One whose inputs changed too stays stale.
    pub fn accept(&self, model: &str, options: &Options) -> Result<Vec<String>> {
        self.accept_spans(model, options).map_err(|error| self.hide_secrets(error))
    }

    fn accept_spans(&self, model: &str, options: &Options) -> Result<Vec<String>> {
        let (index, pool) = (self.find(model)?, pool(options)?);
        self.store.prepare()?;
        let request = Request { tables: vec![model.into()], ..Request::default() };
        let (mut ledger, mut accepted) = (Ledger::new(self), Vec::new());
        until_uncontended(|| {
            let mut graph = pool.install(|| {
                let mut graph = Graph::open(self, &request, options)?;
                graph.assess(&ledger).map(|()| graph)
            })?;
            accepted.extend(graph.restamp(index, ledger.run)?);
            let mut pass = Pass::new(graph, &mut ledger, &pool);
            pass.operation = "accept";
            pass.conclude(index);
            Ok((!pass.again).then_some(()))
        })?;
        accepted.sort();
        accepted.dedup();
        Ok(accepted)
    }
}

impl Graph<'_> {
    /// Stages a receipt under today's definition for each built span that has another.
    fn restamp(&mut self, index: usize, run: u64) -> Result<Vec<String>> {
        let node = &self.nodes[index];
        let table = node.table;
        if let Some(error) = node.error.as_ref().or(node.unbound.as_ref()) {
            return Err(error.clone());
        }
        let model = node.model.clone().ok_or_else(|| Error::usage(format!("{} is not a model", table.name)))?;
        if node.is_relaid() {
            return Err(Error::usage(format!(
                "{} has another calendar or time column, so its spans cannot be kept",
                table.name
            ))
            .hint("run it"));
        }
        let mut accepted = Vec::new();
        for at in 0..node.slots.len() {
            let slot = &self.nodes[index].slots[at];
            let mut receipt = slot.base.clone();
            if let Some(old) = slot.receipt.as_ref().filter(|old| old.definition != table.fingerprint) {
                let inputs_changed = old.inputs.iter().any(|then| {
                    let input = table
                        .inputs
                        .iter()
                        .map(|input| &self.nodes[*input])
                        .find(|input| input.table.name.eq_ignore_ascii_case(&then.table));
                    input.is_some_and(|input| input.digest_of(then.range.unwrap_or(slot.span)) != then.digest)
                });
                let inputs = if inputs_changed { old.inputs.clone() } else { self.inputs_read((index, at)) };
                let shape = Arc::new(Shape { read_as: model.shape.read_as.clone(), ..Shape::clone(&old.shape) });
                receipt = Some(Arc::new(Receipt {
                    run,
                    definition: table.fingerprint,
                    inputs,
                    shape,
                    ..Receipt::clone(old)
                }));
                accepted.push(table.key(slot.span));
            }
            self.nodes[index].slots[at].receipt = receipt;
        }
        Ok(accepted)
    }
}
