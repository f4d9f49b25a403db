//! A keyed table that is the copy of a database's. The connector says which ids to replace.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use rayon::prelude::*;

use super::arrivals::Arrival;
use super::upsert::Upsert;
use crate::connector::Piece;
use crate::error::{Error, Result, guarded};
use crate::mirror::{Mirror, Pull, Replica};
use crate::plan::Graph;
use crate::project::{Keying, Project, SourceRole, Table};
use crate::run::gather::Gather;
use crate::run::job::came_back_empty;
use crate::run::{Event, Ledger, Options};
use crate::table::{Loaded, Manifest, ORIGIN, Snapshot, hidden_columns, read_file};
use crate::time::Span;
use crate::values::grow;

struct Copy<'a> {
    project: &'a Project,
    options: &'a Options,
    table: &'a Table,
    stored: &'a Snapshot,
    wants_everything: bool,
    keeps_deleted: bool,
}

fn describe_all(stored: &Snapshot) -> String {
    stored.describe_spans(|_| true).unwrap_or_else(|| "0 rows".into())
}

impl Replica for Copy<'_> {
    fn name(&self) -> String {
        self.project.store.describe(&self.stored.folder)
    }

    fn position(&self) -> Option<&str> {
        Some(&self.stored.manifest.keyed.as_ref()?.position.as_ref()?.0)
    }

    fn wants_everything(&self) -> bool {
        self.wants_everything
    }

    fn keeps_deleted(&self) -> bool {
        self.keeps_deleted
    }

    fn stamps(&self, visit: &mut dyn FnMut(&[i64], &[i64])) -> Result<()> {
        let [origin, stamp] = hidden_columns().map(|column| column.name);
        let files =
            self.stored.receipts.values().flat_map(|receipt| &receipt.files).chain(self.stored.manifest.shadows());
        let hint = format!("restore it, or `spanwise rebuild {} --all`", self.table.name);
        let read = |file| {
            read_file(&*self.project.store, &self.stored.folder, file, &[&origin, &stamp], hint.clone())?.collect()
        };
        for files in files.collect::<Vec<_>>().chunks(4 * self.cores()) {
            for batch in files.par_iter().copied().map(read).collect::<Result<Vec<Vec<_>>>>()?.iter().flatten() {
                let [ids, stamps] = [0, 1].map(|at| &batch.column(at).as_primitive::<Int64Type>().values()[..]);
                visit(ids, stamps);
            }
        }
        Ok(())
    }

    fn describe_rows(&self) -> String {
        describe_all(self.stored)
    }

    fn cores(&self) -> usize {
        self.options.workers()
    }

    fn warn(&self, warning: &str) {
        let warning = self.project.secrets.hide_in(&format!("{}: {warning}", self.table.name));
        (self.options.on_event)(Event::Warning(&warning));
    }
}

impl Graph<'_> {
    pub(in crate::run) fn pull(
        &mut self,
        index: usize,
        source: &SourceRole,
        mirror: &dyn Mirror,
        ledger: &mut Ledger,
    ) -> Result<()> {
        let node = &self.nodes[index];
        let (table, stored) = (node.table, &node.stored);
        let extent = Span::new(table.start.unwrap_or(i64::MIN), table.end.unwrap_or(i64::MAX));
        let limited_by = table.layout.time.as_ref().filter(|_| extent != Span::ALL);
        let settings = xxhash_rust::xxh3::xxh3_64(
            serde_json::json!([table.fingerprint, extent, limited_by]).to_string().as_bytes(),
        );
        let last = stored.manifest.keyed.as_ref().and_then(|keyed| keyed.position.as_ref());
        let is_marked = stored.receipts.values().all(|receipt| receipt.is_keyed());
        let had: u64 = stored.receipts.values().map(|receipt| receipt.digest.rows).sum();
        let (is_forced, is_foreign) = (node.slots.iter().any(|slot| slot.forced), last.is_none() || !is_marked);
        let keeps_deleted = mirror.keeps_deleted() && !(self.request.allow_loss && (is_forced || is_foreign));
        if had > 0 && !self.request.allow_loss && (last.is_none() || (keeps_deleted && is_foreign)) {
            return Err(Error::data("it has stored rows that are not known to be from this database")
                .hint(format!("with --allow-loss, the database's rows replace {}", describe_all(stored))));
        }
        let wants_everything = is_forced || is_foreign || last.is_none_or(|(_, then)| *then != settings);
        let copy =
            Copy { project: self.project, options: self.options, table, stored, wants_everything, keeps_deleted };
        let Pull { replaced, inputs, has_versions, position } = guarded(|| mirror.pull(&copy))?;

        let mut gather = Gather::new(self, index, source);
        let piece = Piece { id: source.connector.origin(), version: String::new(), bytes: 0, arrived: None };
        let wanted = (0..inputs.len() as u32)
            .map(|owner| Loaded::new(&*source.connector, piece.clone(), owner, Span::ALL))
            .collect();
        gather.fetched.get_mut().extend((0..).zip(inputs.into_iter().map(Ok)));
        let mut gathered = gather.run((self, index), wanted, |wanted| wanted)?;
        gathered.failures.pop_first().map_or(Ok(()), |(_, error)| Err(error))?;
        let mut columns = std::mem::take(&mut gathered.columns);
        columns.retain(|column| !hidden_columns().contains(column));
        if keeps_deleted || columns.is_empty() {
            columns = grow(&node.columns, &columns);
        }
        table.add_declared(&mut columns);

        let cursor = source.keying.as_ref().and_then(|keying| keying.cursor.clone());
        let keying = if has_versions { Keying { key: vec![ORIGIN.into()], cursor } } else { Keying::default() };
        let tags = gathered.sound().map(|read| read.tag).collect();
        let mut upsert = Upsert::new(self, index, columns, &keying)?;
        upsert.mirrored = Some(extent);
        upsert.retracted = if keeps_deleted {
            let mut ids = Vec::new();
            for arrival in Arrival::all(&gathered.fragments, Some(&tags)) {
                ids.extend_from_slice(
                    arrival.read(&upsert, &hidden_columns()[..1])?.column(0).as_primitive::<Int64Type>().values(),
                );
            }
            ids.into_iter().map(|id| id..=id).collect()
        } else {
            replaced.into_iter().collect()
        };
        let mut upserted = upsert.run(&gathered.fragments, &tags)?;
        upserted.state.position = Some((position.clone(), settings));
        let mut load = self.receipts_of(index, upserted, Manifest::default(), ledger.run);
        let is_changed = |span: &Span| load.receipts.binary_search_by_key(span, |receipt| receipt.span).is_ok();
        let mut left = stored.receipts.values().filter(|old| !is_changed(&old.span)).chain(&load.receipts);
        if had > 0 && !self.request.allow_loss && left.all(|receipt| receipt.digest.rows == 0) {
            self.abandon(index, &load);
            return Err(came_back_empty(had, &describe_all(stored)));
        }
        if !wants_everything {
            load.receipts.retain(|new| {
                stored
                    .receipts
                    .get(&new.span.start)
                    .is_none_or(|old| old.files != new.files || !old.fits(&load.columns))
            });
        }
        self.check(index, &load).pop_first().map_or(Ok(()), |(_, error)| Err(error))?;
        if self.commit_load(index, load, true, ledger)? {
            ledger.finish_split(index);
            let outside = Arrival::all(&gathered.fragments, Some(&tags)).filter(|arrival| !extent.covers(arrival.span));
            ledger.leave_out(index, String::new, outside.map(|arrival| arrival.rows).sum());
            if let Err(error) = mirror.acknowledge(&position) {
                (self.options.on_event)(Event::Warning(
                    &self.project.hide_secrets(error.about(&table.name)).to_string(),
                ));
            }
        }
        Ok(())
    }
}
