//! Checks one entry of the project file.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use super::source::bad_rows_table;
use super::{Checks, ExportRole, Layout, ModelRole, Reads, Role, Setting, Settings, Table};
use crate::connector::{Connectors, Context, Kind, Sink};
use crate::error::{Error, Result, nearest, quote};
use crate::program::{Pinned, Program};
use crate::sql::ModelSql;
use crate::store::Store;
use crate::table::PARTITION_KEY;
use crate::time::{Calendar, Every, Period, Zone};
use crate::values::{Column, Type};

pub(super) const TABLE_KEYS: &[&str] =
    &["time", "every", "offset", "timezone", "start", "through", "partial", "columns", "checks"];
pub(super) const MODEL_KEYS: &[&str] = &["sql", "run", "timeout", "reads", "ignore_changes"];
/// How `ignore_changes` names the run's clock.
const CLOCK: &str = "now()";

pub(super) struct Entry<'a> {
    pub name: String,
    pub settings: &'a Settings,
    pub section: Section,
}

pub(super) enum Section {
    Source,
    /// With the source that sets them aside, whose settings the entry has.
    BadRows(String),
    Model(Box<ModelSql>),
    /// With the table that it is `from`.
    Export(Option<String>),
}

pub(super) struct Surroundings<'a> {
    pub dir: &'a Path,
    pub zone: &'a Zone,
    pub connectors: &'a Connectors,
    pub store: &'a Arc<dyn Store>,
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
            Section::BadRows(source) => std::slice::from_ref(source),
            Section::Model(sql) => sql.tables(),
            Section::Export(from) => from.as_slice(),
        }
    }

    pub fn check(self, around: &Surroundings) -> Result<Table> {
        let position = |name: &String| around.earlier.iter().position(|table| table.name.eq_ignore_ascii_case(name));
        let inputs: Vec<_> =
            self.input_names().iter().map(|name| position(name).unwrap_or(around.earlier.len())).collect();
        match &self.section {
            Section::Source => self.source(around),
            Section::BadRows(_) => Ok(bad_rows_table(inputs[0], around.earlier, around.store)),
            Section::Model(sql) => self.model(sql, inputs, around),
            Section::Export(_) => self.export(inputs, around),
        }
    }

    /// The connector that `type` names, once every key is known to it or to `common`.
    pub(super) fn kind<'k, T>(&self, kinds: &'k BTreeMap<&str, Kind<T>>, common: &[&[&str]]) -> Result<&'k Kind<T>> {
        let choices: Vec<_> = kinds.iter().map(|(name, kind)| (*name, kind)).collect();
        let chosen = self.settings.read("type", |name| name.choice(&choices))?;
        let own = chosen.map_or_else(|| kinds.values().map(|kind| kind.keys).collect(), |kind| vec![kind.keys]);
        self.settings.allow(&[common, &own].concat())?;
        chosen.map_or_else(|| self.settings.require("type")?.choice(&choices), Ok)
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

    pub(super) fn layout(&self, inputs: &[&Table], project_zone: &Zone) -> Result<Layout> {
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
    pub(super) fn table(
        &self,
        layout: Layout,
        inputs: Vec<usize>,
        own: &serde_json::Value,
        role: Role,
    ) -> Result<Table> {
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
            name: self.name.clone(),
            start,
            end,
            partial: settings.read("partial", Setting::flag)?.unwrap_or(false),
            checks: settings.read("checks", |checks| Checks::parse(checks.table()?, &self.name))?.unwrap_or_default(),
            fingerprint: fingerprint(&json!([own, by_name(&declared)])),
            layout,
            declared,
            inputs,
            role,
        })
    }
}
