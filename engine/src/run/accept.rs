//! `accept`: keeps a model's built spans although its definition changed.

use std::sync::Arc;

use super::{Ledger, Options, Pass, pool, until_uncontended};
use crate::error::{Error, Result};
use crate::plan::{Graph, Reason, Request};
use crate::project::Project;
use crate::table::{Kept, Receipt};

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
    /// Stages a receipt under today's definition for each built span that is stale by its definition.
    fn restamp(&mut self, index: usize, run: u64) -> Result<Vec<String>> {
        let node = &self.nodes[index];
        let table = node.table;
        if let Some(error) = node.error.as_ref().or(node.unbound.as_ref()) {
            return Err(error.clone());
        }
        if node.model.is_none() {
            return Err(Error::usage(format!("{} is not a model", table.name)));
        }
        if node.is_relaid() {
            return Err(Error::usage(format!(
                "{} has another calendar or time column, so its spans cannot be kept",
                table.name
            ))
            .hint("run it"));
        }
        let mut accepted = Vec::new();
        for at in 0..node.slots.len() {
            let node = &self.nodes[index];
            let slot = &node.slots[at];
            let is_acceptable = |old: &&Receipt| match node.own_reason(slot, old, false) {
                // A run mends these by itself, unless that would rewrite history.
                Some(Reason::Columns) => self.lost_input_or_clock(index, old).is_some(),
                reason => reason.is_some(),
            };
            let mut receipt = slot.base.clone();
            if let Some(old) = slot.receipt.as_deref().filter(is_acceptable)
                && let Some(mut new) = self.restamped((index, at), run, Kept::Accepted)
            {
                if self.has_new_input(index, old) {
                    new.inputs = old.inputs.clone();
                }
                receipt = Some(Arc::new(new));
                accepted.push(table.key(slot.span));
            }
            self.nodes[index].slots[at].receipt = receipt;
        }
        Ok(accepted)
    }
}
