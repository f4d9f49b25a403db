//! Compares the rows that were read with what the replies say of them.
//!
//! Totals drift while a live API is paged, and rows may be alike. So only a mismatch that these cannot explain is an
//! error. Others are warnings.

use foldhash::HashSet;
use spanwise_engine::{Error, Result};

use super::pages::Rows;
use super::signs::{Signs, Total, Trust};

const WAY_PAST: &str = "if the rows are right, set check = false in `paginate`";

/// What a span's pages have held so far.
#[derive(Default)]
pub(super) struct Tally {
    pub pages: u64,
    pub rows: u64,
    /// The pages without rows since the last that had some.
    pub empty_pages: u64,
    largest_page: u64,
    /// The rows that the page before had too.
    repeats: u64,
    last_hashes: HashSet<u64>,
    totals: Vec<Total>,
}

impl Tally {
    pub fn add(&mut self, rows: Rows, signs: &Signs) {
        self.pages += 1;
        self.rows += rows.count;
        self.empty_pages = if rows.count == 0 { self.empty_pages + 1 } else { 0 };
        self.largest_page = self.largest_page.max(rows.count);
        // Past the end, some APIs state a total of 0.
        self.totals.extend(signs.total.clone().filter(|total| total.rows > 0));
        // Where the rows of one page are alike, those of two may be.
        let are_distinct = rows.hashes.len() as u64 == rows.count;
        let hashes = if are_distinct { rows.hashes } else { HashSet::default() };
        self.repeats += hashes.intersection(&self.last_hashes).count() as u64;
        self.last_hashes = hashes;
    }

    /// Returns a warning. A source that `has_key` keeps one of the rows that repeat.
    pub fn check(&self, has_key: bool, is_from_start: bool) -> Result<Option<Error>> {
        let stated = self.stated().filter(|_| is_from_start);
        let read = self.rows - if has_key { self.repeats } else { 0 };
        if self.repeats > 0 && !has_key {
            let error = Error::data("a page repeats rows of the page before").hint(format!(
                "{} of {read} rows came again; check `paginate`, or set `key` to keep one of each; {WAY_PAST}",
                self.repeats
            ));
            if stated.map_or(self.repeats > 1, |(_, most)| read > most.rows) {
                return Err(error);
            } else if stated.is_none_or(|(least, _)| read >= least.rows) {
                return Ok(Some(error));
            }
        }
        let Some((least, most)) = stated else { return Ok(None) };
        let mismatch = |how: &str, total: &Total| {
            Error::data(format!("the pages have {how} rows than {} says", total.place)).hint(format!(
                "{read} of {} were read; check `paginate` and its `start`, or ask for less at once; {WAY_PAST}",
                total.rows
            ))
        };
        if read >= least.rows {
            return Ok((read > most.rows && !has_key).then(|| mismatch("more", most)));
        }
        // The `count` of a lone page may be the size that was asked for.
        let is_sure = least.rows == most.rows && (least.trust > Trust::Count || self.rows > self.largest_page);
        if is_sure { Err(mismatch("fewer", least)) } else { Ok(Some(mismatch("fewer", least))) }
    }

    /// The least and the greatest total, unless they only tell the size of a page.
    fn stated(&self) -> Option<(&Total, &Total)> {
        let least = self.totals.iter().min_by_key(|total| total.rows)?;
        let most = self.totals.iter().max_by_key(|total| total.rows)?;
        (most.rows != self.largest_page).then_some((least, most))
    }
}

/// Judges the one reply of a source without `paginate`. Returns a warning.
pub(super) fn check_unpaged(signs: &Signs, count_rows: impl FnOnce() -> Result<u64>) -> Result<Option<Error>> {
    let hint = "set `paginate` to fetch every page, or paginate = \"none\" if this one is all that you want";
    let Some(sign) = signs.of_more(1, count_rows)? else {
        return Ok(signs.doubt().map(|doubt| doubt.hint(hint)));
    };
    let error = Error::data(format!("only one page was fetched, although {sign} says that more follows")).hint(hint);
    let is_vague = |total: &Total| total.place == sign && total.trust < Trust::Rows && !signs.tells_of_pages;
    if signs.total.as_ref().is_some_and(is_vague) { Ok(Some(error)) } else { Err(error) }
}
