//! Checks one entry of the project file.

use std::collections::BTreeMap;
use std::path::Path;

use chrono::format::StrftimeItems;
use serde_json::json;

use super::{
    ARRIVED_AT, Checks, ExportRole, Keying, Layout, ModelRole, Reads, Role, Setting, Settings, SourceRole, Table,
};
use crate::connector::{Connectors, Context, Kind, Sink};
use crate::error::{Error, Result, nearest, quote};
use crate::program::{Pinned, Program};
use crate::sql::ModelSql;
use crate::table::PARTITION_KEY;
use crate::time::{Calendar, Every, Period, Zone};
use crate::values::{Column, Spelling, Type};

pub(super) const TABLE_KEYS: &[&str] =
    &["time", "every", "offset", "timezone", "start", "through", "partial", "columns", "checks"];
pub(super) const MODEL_KEYS: &[&str] = &["sql", "run", "timeout", "reads", "ignore_changes"];
/// How `ignore_changes` names the run's clock.
const CLOCK: &str = "now()";
const SOURCE_KEYS: &[&str] = &[
    "type",
    "input_timezone",
    "exclude",
    "lookback",
    "outside",
    "vanished",
    "date_format",
    "decimal_comma",
    "by",
    "store",
    "key",
    "cursor",
];

pub(super) struct Entry<'a> {
    pub name: &'a str,
    pub settings: &'a Settings,
    pub section: Section,
}

pub(super) enum Section {
    Source,
    Model(Box<ModelSql>),
    /// With the table that it is `from`.
    Export(Option<String>),
}

pub(super) struct Surroundings<'a> {
    pub dir: &'a Path,
    pub zone: &'a Zone,
    pub connectors: &'a Connectors,
    /// The tables that are checked already, among them all that this entry reads but itself.
    pub earlier: &'a [Table],
}

/// The hash is stored in receipts, so what goes into it must never change for the same definition.
pub(super) fn fingerprint(parts: &serde_json::Value) -> u64 {
    xxhash_rust::xxh3::xxh3_64(parts.to_string().as_bytes())
}

fn by_name(columns: &[Column]) -> BTreeMap<String, &Type> {
    columns.iter().map(|column| (column.name.to_lowercase(), &column.ty)).collect()
}

impl Entry<'_> {
    pub fn input_names(&self) -> &[String] {
        match &self.section {
            Section::Source => &[],
            Section::Model(sql) => sql.tables(),
            Section::Export(from) => from.as_slice(),
        }
    }

    pub fn check(self, around: &Surroundings) -> Result<Table> {
        let position = |name: &String| around.earlier.iter().position(|table| table.name.eq_ignore_ascii_case(name));
        let inputs = self.input_names().iter().map(|name| position(name).unwrap_or(around.earlier.len())).collect();
        match &self.section {
            Section::Source => self.source(around),
            Section::Model(sql) => self.model(sql, inputs, around),
            Section::Export(_) => self.export(inputs, around),
        }
    }

    /// The connector that `type` names, once every key is known to it or to `common`.
    fn kind<'k, T>(&self, kinds: &'k BTreeMap<&str, Kind<T>>, common: &[&[&str]]) -> Result<&'k Kind<T>> {
        let choices: Vec<_> = kinds.iter().map(|(name, kind)| (*name, kind)).collect();
        let chosen = self.settings.read("type", |name| name.choice(&choices))?;
        let own = chosen.map_or_else(|| kinds.values().map(|kind| kind.keys).collect(), |kind| vec![kind.keys]);
        self.settings.allow(&[common, &own].concat())?;
        chosen.map_or_else(|| self.settings.require("type")?.choice(&choices), Ok)
    }

    fn source(&self, around: &Surroundings) -> Result<Table> {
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
        let date_format = settings.read("date_format", Setting::text)?;
        let items = |format: &str| {
            let items = StrftimeItems::new(format).parse_to_owned().ok().filter(|_| format.contains('%'));
            items.ok_or_else(|| Error::project("expected a strftime format, such as \"%d/%m/%Y %H:%M\""))
        };
        let zone = settings.read("input_timezone", |zone| zone.parse(Zone::parse))?;
        let drops = |key, otherwise| settings.read(key, |value| value.choice(&[(otherwise, false), ("drop", true)]));
        let outside = [("error", (false, false)), ("drop", (true, false)), ("keep", (false, true))];
        let (drop_outside, keep_outside) =
            settings.read("outside", |value| value.choice(&outside))?.unwrap_or_default();
        let connector = (kind.build)(settings, &context)?;
        let role = SourceRole {
            keying: read_keying(settings, connector.mirror().is_some())?,
            connector,
            keep_outside,
            spelling: Spelling {
                zone: zone.unwrap_or_else(|| layout.calendar.zone.clone()),
                date_format: settings.read("date_format", |format| format.parse(items))?,
                depth: 0,
                decimal_comma: settings.read("decimal_comma", Setting::flag)?,
            },
            exclude: settings.read("exclude", Setting::texts)?.unwrap_or_default(),
            lookback: settings.read("lookback", |count| count.number(0..=1_000_000))?.unwrap_or(0) as usize,
            drop_outside,
            drop_vanished: drops("vanished", "keep")?.unwrap_or(false) || !stores,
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
            } else if role.connector.mirror().is_some() && layout.time.is_none() && !layout.calendar.is_whole() {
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
        let mut excluded: Vec<_> = role.exclude.iter().map(|name| name.to_lowercase()).collect();
        excluded.sort();
        let Spelling { zone, decimal_comma, .. } = &role.spelling;
        let mut own =
            json!([role.connector.fingerprint(), zone, date_format, decimal_comma, excluded, role.drop_outside]);
        if let Some(Keying { key, cursor }) = &role.keying {
            own = json!([own, key, cursor, keep_outside]);
        }
        self.table(layout, Vec::new(), &own, Role::Source(role))
    }

    fn model(&self, sql: &ModelSql, inputs: Vec<usize>, around: &Surroundings) -> Result<Table> {
        let settings = self.settings;
        let others: Vec<&Table> = inputs.iter().filter_map(|input| around.earlier.get(*input)).collect();
        let layout = self.layout(&others, around.zone)?;
        let input_named = |name: &str, setting: &Setting| {
            sql.tables().iter().position(|input| input.eq_ignore_ascii_case(name)).ok_or_else(|| {
                let nearest = nearest(name, sql.tables().iter().map(String::as_str)).unwrap_or_default();
                setting.error(format!("the model does not read {}", quote(name))).hint(format!("it reads `{nearest}`"))
            })
        };
        let mut reads = vec![None; inputs.len()];
        if let Some(setting) = settings.get("reads") {
            let entries = setting.table().map_or(&[][..], Settings::entries);
            let is_widening = |entry: &Setting| Reads::WIDENING_KEYS.contains(&entry.key());
            if entries.is_empty() || entries.iter().any(|e| is_widening(e) && input_named(e.key(), e).is_err()) {
                reads.fill(Some(Reads::parse(setting)?));
            } else {
                for entry in entries {
                    reads[input_named(entry.key(), entry)?] = Some(Reads::parse(entry)?);
                }
            }
        }
        let mut ignored = vec![false; inputs.len()];
        let mut ignores_clock = false;
        for item in settings.get("ignore_changes").map_or(&[][..], Setting::items) {
            match &*item.text()? {
                CLOCK => ignores_clock = true,
                name => ignored[input_named(name, item)?] = true,
            }
        }
        if let Some(own) = inputs.iter().position(|input| *input == around.earlier.len()) {
            let declared = matches!(reads[own], Some(Reads::All | Reads::Widened { .. }));
            if !declared || settings.get("columns").is_none() || layout.calendar.is_whole() {
                return Err(settings.error("a model that reads itself needs `time`, `columns` and `reads`").hint(format!(
                    "declare every column's type, and its earlier spans: reads = {{ {} = {{ before = \"1 day\" }} }}",
                    self.name
                )));
            }
        }
        if sql.has_templates() && layout.calendar.is_whole() {
            return Err(settings.error("its SQL has templates, but a whole table has no span").hint("set `time`"));
        }
        // A declared range clips an input by its time column, so that column is part of the meaning.
        let clipped_by = |input: usize| around.earlier.get(input)?.layout.time.as_ref().map(|time| time.to_lowercase());
        let declared: BTreeMap<_, _> = (sql.tables().iter().zip(&reads).zip(&inputs))
            .filter_map(|((name, reads), input)| Some((name, (reads.as_ref()?, clipped_by(*input)))))
            .collect();
        let time = layout.time.as_ref().map(|time| time.to_lowercase());
        let mut own = json!([sql.canonical(), time, layout.calendar, declared]);
        let mut program =
            settings.get("run").map(|_| Program::new(settings, around.dir, &layout.calendar)).transpose()?;
        let mut first_own = own.clone();
        if let Some(program) = &mut program {
            let Pinned { script, rest } = program.pin();
            first_own = json!([own, program.written, script]);
            own = if rest.is_empty() { first_own.clone() } else { json!([first_own, rest]) };
        } else if let Some(timeout) = settings.get("timeout") {
            return Err(timeout.error("only a model with `run` has one"));
        }
        let role = ModelRole {
            sql: sql.clone(),
            program,
            functions: around.connectors.functions.clone(),
            reads,
            ignored,
            ignores_clock,
            first_fingerprint: 0,
        };
        let mut table = self.table(layout, inputs, &own, Role::Model(role.into()))?;
        if let Role::Model(role) = &mut table.role {
            role.first_fingerprint = fingerprint(&json!([first_own, by_name(&table.declared)]));
        }
        Ok(table)
    }

    fn export(&self, inputs: Vec<usize>, around: &Surroundings) -> Result<Table> {
        let kind = self.kind(&around.connectors.sinks, &[&["type", "from"]])?;
        self.settings.require("from")?;
        let from = &around.earlier[inputs[0]];
        let layout = from.layout.clone();
        let context =
            Context { dir: around.dir, calendar: &layout.calendar, time: layout.time.as_deref(), is_executor: false };
        let sink = (kind.build)(self.settings, &context)?;
        let key: Vec<_> = self
            .settings
            .read("key", Setting::names)?
            .unwrap_or_default()
            .iter()
            .map(|name| name.to_lowercase())
            .collect();
        let keeps_deleted =
            self.settings.read("deletes", |deletes| deletes.choice(&[("apply", false), ("ignore", true)]))?;
        let addressee = match &sink {
            Sink::Spans(sink) => json!(sink.fingerprint()),
            Sink::Table { .. } if key.is_empty() && layout.time.is_none() && !layout.calendar.is_whole() => {
                return Err(self
                    .settings
                    .error(format!("{} has no `time` to tell its spans' rows apart by", from.name))
                    .hint("set its `time`, or a `key` here"));
            }
            Sink::Table { .. } if key.is_empty() && keeps_deleted.is_some() => {
                return Err(self.settings.require("deletes")?.error("without a `key`, each span is replaced whole"));
            }
            Sink::Table { address, .. } => json!([address, key]),
        };
        // Such a source stores the rows of the open span at once, and a key's row may have moved there.
        let partial =
            from.partial || (!key.is_empty() && from.source().is_some_and(|source| source.connector.is_loose()));
        let role =
            ExportRole { sink, key, keeps_deleted: keeps_deleted.unwrap_or(false), addressee: fingerprint(&addressee) };
        let own = json!([addressee, layout]);
        Ok(Table { partial, ..self.table(layout, inputs, &own, Role::Export(role))? })
    }

    fn layout(&self, inputs: &[&Table], project_zone: &Zone) -> Result<Layout> {
        let settings = self.settings;
        let time = settings.read("time", Setting::text)?;
        let every = settings.read("every", |every| every.choice(&Every::NAMES))?;
        let zone = settings.read("timezone", |zone| zone.parse(Zone::parse))?;
        let partitioned: Vec<_> = inputs.iter().copied().filter(|input| !input.calendar().is_whole()).collect();
        if time.is_none() && every.is_none() {
            let keys = ["offset", "start", "through", "partial", "lookback"];
            if let Some(setting) = keys.iter().find_map(|key| settings.get(key)) {
                return Err(setting.error("a whole table has no spans").hint("set `time` and `every`"));
            }
            let inherited = self.inherit("timezone", &partitioned, |calendar| calendar.zone.clone()).unwrap_or(None);
            let zone = zone.or(inherited).unwrap_or_else(|| project_zone.clone());
            return Ok(Layout { time, calendar: Calendar::new(Every::Whole, zone) });
        }
        let every = every
            .map_or_else(|| self.inherit("every", &partitioned, |calendar| calendar.every), |own| Ok(Some(own)))?;
        let every = every.ok_or_else(|| settings.error("`every` is missing").hint("add every = \"day\""))?;
        let zone =
            zone.map_or_else(|| self.inherit("timezone", &partitioned, |c| c.zone.clone()), |own| Ok(Some(own)))?;
        let within_span = |text: &str| {
            let offset =
                Period::parse(text)?.fixed().filter(|at| *at < every.shortest() && at % crate::time::MINUTE == 0);
            offset.ok_or_else(|| Error::project("it must be whole minutes, and shorter than a span"))
        };
        let offset = match settings.read("offset", |offset| offset.parse(within_span))? {
            Some(own) => own,
            None => self.inherit("offset", &partitioned, |calendar| calendar.offset % every.shortest())?.unwrap_or(0),
        };
        Ok(Layout { time, calendar: Calendar { every, offset, zone: zone.unwrap_or_else(|| project_zone.clone()) } })
    }

    fn inherit<T: PartialEq>(&self, key: &str, inputs: &[&Table], of: impl Fn(&Calendar) -> T) -> Result<Option<T>> {
        match inputs.windows(2).find(|pair| of(pair[0].calendar()) != of(pair[1].calendar())) {
            Some(pair) => Err(self
                .settings
                .error(format!("its inputs {} and {} differ in `{key}`", pair[0].name, pair[1].name))
                .hint(format!("set `{key}` on the model"))),
            None => Ok(inputs.first().map(|input| of(input.calendar()))),
        }
    }

    /// Reads the keys that all tables share. `own` holds the role's share of the fingerprint.
    fn table(&self, layout: Layout, inputs: Vec<usize>, own: &serde_json::Value, role: Role) -> Result<Table> {
        let (settings, calendar) = (self.settings, &layout.calendar);
        let spans = |key| settings.read(key, |text| Ok(calendar.round_out(text.parse(|text| calendar.parse(text))?)));
        let (start, end) = (spans("start")?.map(|first| first.start), spans("through")?.map(|last| last.end));
        if start.zip(end).is_some_and(|(start, end)| end <= start) {
            return Err(settings.require("through")?.error("it is before `start`"));
        }
        let mut declared: Vec<Column> = Vec::new();
        for entry in settings.read("columns", |columns| Ok(columns.table()?.entries().to_vec()))?.unwrap_or_default() {
            let column = Column::new(entry.key(), entry.parse(Type::parse)?);
            let is_time = layout.time_index(std::slice::from_ref(&column)).is_some();
            if is_time && !column.ty.is_time() {
                return Err(entry.error("the time column must be a timestamp or a date"));
            }
            if crate::values::find_column(&declared, &column.name).is_some() || column.name == PARTITION_KEY {
                return Err(entry.error("this name is taken"));
            }
            declared.push(column);
        }
        Ok(Table {
            name: self.name.into(),
            start,
            end,
            partial: settings.read("partial", Setting::flag)?.unwrap_or(false),
            checks: settings.read("checks", |checks| Checks::parse(checks.table()?, self.name))?.unwrap_or_default(),
            fingerprint: fingerprint(&json!([own, by_name(&declared)])),
            layout,
            declared,
            inputs,
            role,
        })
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
