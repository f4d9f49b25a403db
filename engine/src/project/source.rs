//! Checks the entry of a source.

use std::sync::Arc;

use serde_json::json;

use super::entry::{Entry, Surroundings, TABLE_KEYS, fingerprint};
use super::{ARRIVED_AT, Checks, Keying, Layout, Role, Setting, Settings, SourceRole, Table};
use crate::connector::{Context, Source};
use crate::error::{Result, quote};
use crate::store::Store;
use crate::table::BadRows;
use crate::time::{Calendar, Every, Zone};
use crate::values::{DateFormat, Spelling};

const SOURCE_KEYS: &[&str] = &[
    "type",
    "input_timezone",
    "exclude",
    "rename",
    "null",
    "bad_rows",
    "lookback",
    "outside",
    "vanished",
    "date_format",
    "nanoseconds",
    "decimal_comma",
    "by",
    "store",
    "key",
    "cursor",
];
/// A file's receipt holds them.
const MAX_BAD_ROWS: u64 = 100_000;

impl Entry<'_> {
    pub(super) fn source(&self, around: &Surroundings) -> Result<Table> {
        let settings = self.settings;
        let kind = self.kind(&around.connectors.sources, &[TABLE_KEYS, SOURCE_KEYS])?;
        let mut layout = self.layout(&[], around.zone)?;
        let by_arrival = settings.read("by", |by| by.choice(&[("time", false), ("arrival", true)]))?.unwrap_or(false);
        if by_arrival && layout.time.get_or_insert_with(|| ARRIVED_AT.into()) != ARRIVED_AT {
            return Err(settings
                .require("time")?
                .error(format!("by arrival, rows are placed by {ARRIVED_AT}"))
                .hint("leave `time` out"));
        }
        let stores = settings.read("store", Setting::flag)?.unwrap_or(true);
        let context = Context {
            is_executor: around.connectors.is_executor,
            dir: around.dir,
            calendar: &layout.calendar,
            time: layout.time.as_deref().filter(|_| !by_arrival),
        };
        let drops = |key, otherwise| settings.read(key, |value| value.choice(&[(otherwise, false), ("drop", true)]));
        let outside = [("error", (false, false)), ("drop", (true, false)), ("keep", (false, true))];
        let (drop_outside, keep_outside) =
            settings.read("outside", |value| value.choice(&outside))?.unwrap_or_default();
        let connector = (kind.build)(settings, &context)?;
        let is_database = connector.mirror().is_some();
        if let Some(setting) = ["rename", "null", "bad_rows"].iter().find_map(|key| settings.get(key)) {
            if is_database {
                return Err(setting.error("a database is copied as it is").hint("do that in a model"));
            } else if !stores {
                return Err(setting.error("rows that are read in place stay as they are").hint("do that in a model"));
            }
        }
        let is_table = connector.is_table();
        let role = SourceRole {
            keying: read_keying(settings, is_database)?,
            connector,
            keep_outside,
            spelling: read_spelling(settings, &layout.calendar.zone, is_database)?,
            renames: settings.read("rename", read_renames)?.unwrap_or_default(),
            nulls: settings.read("null", Setting::texts)?.unwrap_or_default(),
            bad_rows: settings.read("bad_rows", |count| count.number(0..=MAX_BAD_ROWS))?.unwrap_or(0) as usize,
            secrets: settings.secrets().clone(),
            shows_bad_rows_of: None,
            exclude: settings.read("exclude", Setting::texts)?.unwrap_or_default(),
            lookback: settings.read("lookback", |count| count.number(0..=1_000_000))?.unwrap_or(0) as usize,
            drop_outside,
            drop_vanished: drops("vanished", "keep")?.unwrap_or(false) || !stores || is_table,
            by_arrival,
            stores,
        };
        if layout.time.as_ref().is_some_and(|time| role.excludes(time)) {
            return Err(settings.require("exclude")?.error("the time column cannot be excluded"));
        }
        if let Some(Keying { key, cursor }) = &role.keying {
            if !stores {
                return Err(settings.require("store")?.error("rows that have a key must be stored"));
            } else if let Some(name) = key.iter().chain(cursor).find(|name| role.excludes(name)) {
                return Err(settings
                    .require("exclude")?
                    .error(format!("{} is needed to tell rows apart", quote(name))));
            } else if is_database && layout.time.is_none() && !layout.calendar.is_whole() {
                return Err(settings.error("`time` is missing").hint("name the column that places a row in its span"));
            }
        } else if keep_outside {
            return Err(settings.require("outside")?.error("only a source with a `key` can keep such rows"));
        }
        let (is_loose, is_whole) = (role.connector.is_loose(), layout.calendar.is_whole());
        if by_arrival && (!is_loose || is_whole || !stores) {
            return Err(settings
                .require("by")?
                .error("it needs `every`, and stored files under a `path` without templates"));
        } else if is_loose && !is_whole && (layout.time.is_none() || !stores) {
            return Err(settings.error("its `path` does not say which files belong to a span").hint(if stores {
                "set `time` to split their rows by, or put the date in the path: \"data/{{ ds }}.csv\""
            } else {
                "put the date in the path: \"lake/day={{ ds }}/*.parquet\""
            }));
        } else if let Some(checks) = settings.get("checks").filter(|_| !stores) {
            return Err(checks.error("rows that are read in place are not checked").hint("put the checks on a model"));
        }
        let own = definition(&role, settings)?;
        self.table(layout, Vec::new(), &own, Role::Source(role))
    }
}

/// The table `NAME_bad_rows` of the source at this place.
pub(super) fn bad_rows_table(source: usize, tables: &[Table], store: &Arc<dyn Store>) -> Table {
    let table = &tables[source];
    let zone = table.calendar().zone.clone();
    let hides_text = table.source().is_some_and(|source| !source.exclude.is_empty());
    let connector = BadRows { store: store.clone(), folder: table.folder(), hides_text };
    Table {
        name: table.bad_rows_name(),
        layout: Layout { time: None, calendar: Calendar::new(Every::Whole, zone.clone()) },
        start: None,
        end: None,
        partial: false,
        declared: Vec::new(),
        checks: Checks::default(),
        inputs: Vec::new(),
        fingerprint: fingerprint(&json!(connector.fingerprint())),
        role: Role::Source(SourceRole {
            connector: Arc::new(connector),
            spelling: Spelling::plain(zone),
            exclude: Vec::new(),
            renames: Vec::new(),
            nulls: Vec::new(),
            bad_rows: 0,
            secrets: Default::default(),
            shows_bad_rows_of: Some(source),
            lookback: 0,
            keying: None,
            drop_outside: false,
            keep_outside: false,
            drop_vanished: true,
            by_arrival: false,
            stores: true,
        }),
    }
}

fn read_keying(settings: &Settings, is_database: bool) -> Result<Option<Keying>> {
    let key = settings.read("key", Setting::names)?;
    let cursor = settings.read("cursor", Setting::text)?.map(|name| name.to_lowercase());
    match (key, settings.get("cursor")) {
        (None, Some(cursor)) if !is_database => Err(cursor.error("it ranks the rows of one key").hint("set `key`")),
        (None, _) => Ok(is_database.then(|| Keying { key: Vec::new(), cursor })),
        (Some(key), _) => Ok(Some(Keying { key: key.iter().map(|name| name.to_lowercase()).collect(), cursor })),
    }
}

fn read_spelling(settings: &Settings, zone: &Zone, is_database: bool) -> Result<Spelling> {
    let formats = settings.get("date_format").map_or(&[][..], Setting::items);
    let cuts = settings.read("nanoseconds", |value| value.choice(&[("error", false), ("cut", true)]))?;
    Ok(Spelling {
        zone: settings.read("input_timezone", |zone| zone.parse(Zone::parse))?.unwrap_or_else(|| zone.clone()),
        date_formats: formats.iter().map(|format| format.parse(DateFormat::parse)).collect::<Result<_>>()?,
        cuts_nanoseconds: cuts.unwrap_or(false),
        decimal_comma: settings.read("decimal_comma", Setting::flag)?,
        has_null_markers: settings.get("null").is_none() && !is_database,
        depth: 0,
    })
}

fn read_renames(setting: &Setting) -> Result<Vec<(String, String)>> {
    let rename = |entry: &Setting| match entry.text()?.trim() {
        "" => Err(entry.error("expected a column's name")),
        name => Ok((entry.key().to_owned(), name.to_owned())),
    };
    setting.table()?.entries().iter().map(rename).collect()
}

/// The source's share of its fingerprint. A key that is not set adds nothing, so that no release changes it.
fn definition(role: &SourceRole, settings: &Settings) -> Result<serde_json::Value> {
    let mut excluded: Vec<_> = role.exclude.iter().map(|name| name.to_lowercase()).collect();
    excluded.sort();
    let Spelling { zone, decimal_comma, cuts_nanoseconds, .. } = &role.spelling;
    let formats = settings.read("date_format", Setting::texts)?.map(|formats| formats.join("\n"));
    let mut own = json!([role.connector.fingerprint(), zone, formats, decimal_comma, excluded, role.drop_outside]);
    if let Some(Keying { key, cursor }) = &role.keying {
        own = json!([own, key, cursor, role.keep_outside]);
    }
    if *cuts_nanoseconds || !role.renames.is_empty() || settings.get("null").is_some() {
        own = json!([own, cuts_nanoseconds, role.renames, settings.get("null").map(|_| &role.nulls)]);
    }
    Ok(own)
}
