//! Takes over the spans that an earlier release built, and that this one cannot compute again.

use std::sync::Arc;

use super::{Event, Pass};
use crate::table::Kept;

impl Pass<'_> {
    /// Stages receipts that say so, and warns of them this once.
    pub(super) fn keep_irreproducible(&mut self, index: usize) {
        let node = &self.graph.nodes[index];
        let table = node.table;
        let kept: Vec<usize> = (0..node.slots.len())
            .filter(|at| !node.slots[*at].is_pending() && self.graph.is_kept((index, *at)))
            .collect();
        let Some((first, last)) = kept.first().zip(kept.last()) else { return };
        let key = |at: &usize| table.key(node.slots[*at].span);
        let spans =
            if first == last { key(first) } else { format!("{} spans ({} .. {})", kept.len(), key(first), key(last)) };
        let why = node.slots[*first].receipt.as_ref().and_then(|receipt| self.graph.why_irreproducible(index, receipt));
        let warning = format!(
            "{}: kept {spans} from an earlier release, although its rows may be wrong: {}",
            table.name,
            why.unwrap_or_default()
        );
        (self.graph.options.on_event)(Event::Warning(&warning));
        for at in kept {
            if let Some(receipt) = self.graph.restamped((index, at), self.ledger.run, Kept::Upgraded) {
                self.graph.nodes[index].slots[at].receipt = Some(Arc::new(receipt));
            }
        }
    }

    /// Gives decimal columns the places that the kept spans need, now that some have been added or replaced.
    pub(super) fn fit_kept_places(&mut self, index: usize) {
        let node = &mut self.graph.nodes[index];
        let Some(model) = &node.model else { return };
        let own = if node.table.discovers_columns() { &node.columns } else { &model.own_columns };
        let columns = node.with_kept_places(own, node.receipts());
        if columns != node.columns {
            node.columns = columns;
            self.reshape(index);
        }
    }
}
