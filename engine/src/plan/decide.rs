//! The decision for one span: from its definition, its receipt and its inputs, whether to build it
//! and why. Nothing here does any I/O.

use crate::connector::Piece;
use crate::error::{Error, Result};
use crate::project::{SourceRole, Table};
use crate::table::{Digest, Meaning, Receipt};
use crate::time::Span;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    Missing,
    Forced,
    Definition,
    /// Its rows are not what one of its jobs built.
    Foreign,
    /// The piece at this place in the span's listing is new, or has changed.
    NewPiece(usize),
    ChangedPiece(usize),
    MovedPiece(usize),
    Vanished,
    /// An earlier release loaded its files, and read them by other rules.
    Reading,
    Open,
    Lookback,
    /// The input at this place among the table's has other rows.
    Input(usize),
    Columns,
    /// Another release built it, in which its definition meant something else.
    Meaning,
    /// The run's clock reads otherwise than it did.
    Clock,
    Undelivered,
    Resplit,
    /// A piece that it has rows of is to be split again.
    Split,
}

fn by_definition(receipt: &Receipt, fingerprint: u64) -> Option<Reason> {
    match receipt.definition {
        Receipt::UNKNOWN => Some(Reason::Foreign),
        definition => (definition != fingerprint).then_some(Reason::Definition),
    }
}

/// For a source that lists its pieces. With `allow_loss`, the rows of those that are gone may be dropped.
pub(super) fn listed(
    receipt: &Receipt,
    table: &Table,
    source: &SourceRole,
    pieces: &[Piece],
    forced: bool,
    allow_loss: bool,
) -> Result<Option<Reason>> {
    let forced = forced.then_some(Reason::Forced);
    let outdated = || receipt.reading.difference(source).map(|_| Reason::Reading);
    if receipt.pieces == pieces {
        let own = || by_definition(receipt, table.fingerprint).or_else(outdated);
        return Ok(forced.or_else(|| own().filter(|_| !pieces.is_empty())));
    }
    let rows = || table.layout.describe_rows([(receipt.span, receipt.digest.rows)]);
    let may_lose = allow_loss || receipt.digest.rows == 0;
    let is_from_elsewhere =
        receipt.pieces.is_empty() && receipt.definition != Receipt::UNKNOWN && receipt.fetched != Some(0);
    if is_from_elsewhere && source.connector.reads_files() && !may_lose && !source.drop_vanished {
        return Err(Error::data("its stored rows are not from files, and reading the files would lose them")
            .hint(format!("give the source another name; or with --allow-loss, the files replace {}", rows())));
    }
    let mut before: foldhash::HashMap<&str, &Piece> = receipt.pieces.iter().map(|piece| (&*piece.id, piece)).collect();
    let mut change = None;
    for (at, piece) in pieces.iter().enumerate() {
        change = match before.remove(&*piece.id) {
            None => change.or(Some(Reason::NewPiece(at))),
            Some(old) if old.version.is_empty() && old != piece => change.or(Some(Reason::MovedPiece(at))),
            Some(old) => change.or((old != piece).then_some(Reason::ChangedPiece(at))),
        };
    }
    match (before.keys().min(), change.or(forced)) {
        (None, Some(Reason::ChangedPiece(_))) if outdated().is_some() => Ok(outdated()),
        (None, reason) => Ok(reason),
        (Some(_), reason) if source.drop_vanished => Ok(reason.or(Some(Reason::Vanished))),
        // The stored rows are all that is left of the vanished piece, so they stay as they are.
        (Some(_), None) => Ok(None),
        (Some(_), reason) if may_lose => Ok(reason),
        (Some(gone), _) => {
            Err(Error::data(format!("{gone} has vanished, and reading the span again would lose its rows"))
                .hint(format!("restore it; or with --allow-loss, what is there now replaces {}", rows())))
        }
    }
}

/// For a source that cannot tell what changed. Editing it fetches no built span again.
pub(super) fn fetched(receipt: &Receipt, forced: bool, looked_back: bool) -> Option<Reason> {
    [(forced, Reason::Forced), (receipt.open, Reason::Open), (looked_back, Reason::Lookback)]
        .into_iter()
        .find_map(|(applies, reason)| applies.then_some(reason))
}

/// For a model or an export, leaving its inputs aside.
pub(super) fn derived(receipt: &Receipt, table: &Table, forced: bool) -> Option<Reason> {
    (forced.then_some(Reason::Forced))
        .or(receipt.open.then_some(Reason::Undelivered))
        .or(is_outdated(table, receipt).then_some(Reason::Meaning))
        .or(by_definition(receipt, table.fingerprint))
}

/// Whether a model's span was built by today's definition, in a release that made something else of it.
pub(super) fn is_outdated(table: &Table, receipt: &Receipt) -> bool {
    let Some(role) = table.model() else { return false };
    let is_same = receipt.definition == table.fingerprint;
    match role.program {
        None => is_same && receipt.shape.meaning != Meaning::CURRENT,
        Some(_) => !is_same && receipt.shape.meaning.is_first() && receipt.definition == role.first_fingerprint,
    }
}

/// Whether a span was built from these rows of an input.
pub(super) fn has_read(receipt: &Receipt, table: &str, now: (Option<Span>, Digest)) -> bool {
    receipt.input(table).is_some_and(|then| (then.range, then.digest) == now)
}
