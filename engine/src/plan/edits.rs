//! Refuses the edits of a project that would give up stored rows, until the request allows that.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashSet;

use super::open::declared;
use super::{Node, Request};
use crate::connector::Listing;
use crate::error::{Error, Result};
use crate::project::{ModelRole, Project, SourceRole};
use crate::run::Owned;
use crate::table::{Receipt, Snapshot};
use crate::time::Span;

impl Node<'_> {
    /// For a source.
    pub(super) fn guard_source(&mut self, project: &Project, source: &SourceRole, request: &Request) -> Result<()> {
        if source.stores {
            self.clear_rows_of_another_kind(source, request)
        } else {
            self.guard_stored_copy(project, source, request)
        }
    }

    /// A model's rows are no source's history, and the ids of a database's rows would pass for the numbers of files.
    fn clear_rows_of_another_kind(&mut self, source: &SourceRole, request: &Request) -> Result<()> {
        let manifest = &self.stored.manifest;
        let was_database = manifest.keyed.as_ref().is_some_and(|keyed| keyed.position.is_some())
            && manifest.pieces.is_empty()
            && source.keying.is_some()
            && source.connector.is_loose()
            && source.connector.mirror().is_none();
        let is_alien = |receipt: &Receipt| was_database || receipt.is_computed();
        if !self.stored.receipts.values().any(|receipt| is_alien(receipt)) {
            return Ok(());
        }
        if let Some(rows) = self.stored.describe_spans(is_alien).filter(|_| !request.allow_loss) {
            let maker = if was_database { "copied from a database" } else { "built by a model" };
            return Err(Error::data(format!("its stored rows were {maker}"))
                .hint(format!("give the source another name; or --allow-loss gives up {rows}, and loads it afresh")));
        }
        self.remove_receipts(is_alien);
        let table = self.table;
        let stored = self.amend();
        if let Some(root) = stored.root.as_mut().filter(|_| stored.receipts.is_empty()) {
            root.layout = table.layout.clone();
            root.columns.clear();
            table.add_declared(&mut root.columns);
            root.is_loose = false;
            root.seal = None;
            stored.manifest = Arc::default();
        }
        Ok(())
    }

    /// A lake has only the files that are there. Once it has been read in place, that is known to be meant.
    fn guard_stored_copy(&self, project: &Project, source: &SourceRole, request: &Request) -> Result<()> {
        if self.stored.root.is_some() || request.allow_loss || !source.connector.reads_files() {
            return Ok(());
        }
        // Whatever else lies under the table's name is not its history.
        let Ok(stored) = Snapshot::open(&*project.store, self.table.name.clone()) else { return Ok(()) };
        if stored.receipts.is_empty() {
            return Ok(());
        }
        let listed = listed_names(source)?;
        let rows = if stored.manifest.pieces.is_empty() {
            stored.describe_spans(|receipt| receipt.is_fetched() && !is_listed(receipt, source, &listed))
        } else {
            let vanished = stored.manifest.pieces.iter().filter(|loaded| !listed.contains(&loaded.name));
            let owners: BTreeSet<_> = vanished.map(|loaded| loaded.owner).collect();
            let counts = Owned { project, table: self.table, stored: &stored }.count(&owners)?;
            (!counts.is_empty()).then(|| stored.describe_rows(counts))
        };
        rows.map_or(Ok(()), |rows| {
            Err(Error::data("with store = false, it would lack the stored rows whose files are gone")
                .hint(format!("take `store` out; or --allow-loss goes on without {rows}")))
        })
    }

    /// The time that a model keeps, although its inputs may no longer reach there.
    pub(super) fn history(&self) -> Span {
        let is_kept = self.table.model().is_some_and(is_history) && !self.is_relaid();
        let built = self.stored.receipts.values().filter(|receipt| is_kept && receipt.digest.rows > 0);
        built.fold(Span::EMPTY, |hull, receipt| hull.hull(receipt.span.intersect(declared(self.table))))
    }

    /// For a model whose slots have been laid out. With `retires`, its spans outside `start` and `through` go.
    pub(super) fn guard_model(&mut self, role: &ModelRole, request: &Request, retires: bool) -> Result<()> {
        if request.allow_loss {
            for slot in &mut self.slots {
                slot.receipt.take_if(|receipt| receipt.is_fetched());
            }
            return Ok(());
        }
        if let Some(rows) = self.stored.describe_spans(Receipt::is_fetched) {
            return Err(Error::data("its stored rows were loaded by a source")
                .hint(format!("give the model another name; or --allow-loss gives up {rows}")));
        }
        let extent = declared(self.table);
        let is_retired = |receipt: &Receipt| retires && is_history(role) && receipt.span.intersect(extent).is_empty();
        self.stored.describe_spans(is_retired).map_or(Ok(()), |rows| {
            Err(Error::data(
                "spans outside `start` and `through` would go, and with `ignore_changes` they cannot be computed again",
            )
            .hint(format!("take them in again; or --allow-loss gives up {rows}")))
        })
    }
}

/// Whether a model's built spans may be the only record of what an input was.
fn is_history(role: &ModelRole) -> bool {
    role.ignores_clock || role.ignored.contains(&true)
}

fn listed_names(source: &SourceRole) -> Result<HashSet<String>> {
    let Listing::Loose(pieces) = source.connector.list_all()? else { return Ok(HashSet::default()) };
    Ok(pieces.iter().map(|piece| source.connector.identity(piece)).collect())
}

/// Whether all that a span was loaded from is still there.
fn is_listed(receipt: &Receipt, source: &SourceRole, listed: &HashSet<String>) -> bool {
    !receipt.pieces.is_empty() && receipt.pieces.iter().all(|piece| listed.contains(&source.connector.identity(piece)))
}
