//! Finds the project's entries, and puts each after the ones that it reads.

use super::definition::BAD_ROWS;
use super::entry::{Entry, Section};
use super::{Setting, Settings, unknown_table};
use crate::error::{Error, ErrorKind, Result, guarded};
use crate::sql::{ModelSql, identifier};

/// Reads a file of the project, by its path from the project's folder.
pub(super) type ReadFile<'a> = &'a dyn Fn(&str) -> std::io::Result<String>;

pub(super) fn entries<'a>(project: &'a Settings, read: ReadFile) -> Result<Vec<Entry<'a>>> {
    let mut entries: Vec<Entry> = Vec::new();
    for section in ["sources", "models", "exports"] {
        let Some(tables) = project.get(section) else { continue };
        for header in tables.table()?.entries() {
            check_name(header, &entries)?;
            let (name, settings) = (header.key(), header.table()?);
            let section = match section {
                "sources" => Section::Source,
                "models" => Section::Model(model_sql(name, settings, read)?.into()),
                _ => {
                    let from = settings.get("from").map(Setting::text).transpose()?;
                    Section::Export(from)
                }
            };
            let bad_rows = settings.get("bad_rows").filter(|_| matches!(section, Section::Source));
            entries.push(Entry { name: name.into(), settings, section });
            if let Some(setting) = bad_rows {
                let own = format!("{name}{BAD_ROWS}");
                refuse_taken(&own, setting, &entries)?;
                entries.push(Entry { name: own, settings, section: Section::BadRows(name.into()) });
            }
        }
    }
    let mut order = Vec::new();
    for index in 0..entries.len() {
        visit(index, &entries, &mut Vec::new(), &mut order)?;
    }
    let mut entries: Vec<_> = entries.into_iter().map(Some).collect();
    Ok(order.into_iter().filter_map(|index| entries[index].take()).collect())
}

fn check_name(header: &Setting, earlier: &[Entry]) -> Result<()> {
    let name = header.key();
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || !name.chars().all(allowed) || name.len() > 128 {
        return Err(header.error("a name starts with a letter, and has up to 128 letters, digits, `_` and `-`"));
    }
    refuse_taken(name, header, earlier)
}

fn refuse_taken(name: &str, setting: &Setting, earlier: &[Entry]) -> Result<()> {
    match earlier.iter().find(|entry| entry.name.eq_ignore_ascii_case(name)).map(|entry| &entry.section) {
        None => Ok(()),
        Some(section) if matches!(section, Section::BadRows(_)) || setting.key() != name => {
            Err(setting.error(format!("`bad_rows` needs the name {name} for its table")).hint("rename the other one"))
        }
        Some(_) => {
            Err(setting.error("another source, model or export has this name").hint("letter case does not count"))
        }
    }
}

fn model_sql(name: &str, settings: &Settings, read: ReadFile) -> Result<ModelSql> {
    settings.allow(&[super::entry::TABLE_KEYS, super::entry::MODEL_KEYS])?;
    let file = format!("models/{name}.sql");
    let parse = |text: &str, place: String| guarded(|| ModelSql::parse(text, place));
    let sql = match (settings.get("sql"), settings.get("run"), read(&file)) {
        (Some(inline), Some(_), _) => Err(inline.error("a model has SQL or `run`, not both")),
        (Some(inline), _, Ok(_)) | (_, Some(inline), Ok(_)) => {
            Err(inline.error(format!("{file} exists too; keep one of them")))
        }
        (Some(inline), ..) => parse(inline.written()?, inline.place()),
        (_, Some(run), _) => match settings.get("reads").and_then(|reads| reads.table().ok()).map(Settings::entries) {
            Some([input]) => ModelSql::parse(&format!("SELECT * FROM {}", identifier(input.key())), run.place()),
            _ => Err(run.error("`reads` must name its one input").hint("such as reads = { orders = \"same\" }")),
        },
        (.., Ok(text)) => parse(text.trim_start_matches('\u{feff}'), file),
        (.., Err(error)) => Err(Error::io(format_args!("cannot read {file}"), error)
            .hint("write the model's SQL there, or in `sql = \"…\"` in its entry")),
    };
    sql.map_err(|error| error.with_kind(ErrorKind::Project).about(name))
}

fn visit(index: usize, entries: &[Entry], path: &mut Vec<usize>, order: &mut Vec<usize>) -> Result<()> {
    if order.contains(&index) {
        return Ok(());
    }
    let entry = &entries[index];
    if let Some(first) = path.iter().position(|earlier| *earlier == index) {
        let names: Vec<_> = path[first..].iter().chain([&index]).map(|step| &*entries[*step].name).collect();
        return Err(entry
            .settings
            .error(format!("models read each other in a cycle: {}", names.join(" -> ")))
            .hint("a model may read its own earlier spans, but not a model that reads it"));
    }
    path.push(index);
    let readable = || entries.iter().enumerate().filter(|(_, entry)| !matches!(entry.section, Section::Export(_)));
    for name in entry.input_names() {
        let (input, _) = readable().find(|(_, other)| other.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let error =
                unknown_table(name, readable().map(|(_, other)| &*other.name).filter(|other| *other != entry.name));
            match (&entry.section, entry.settings.get("from")) {
                (Section::Model(sql), _) => error.with_kind(ErrorKind::Project).about(&entry.name).at(sql.place()),
                (_, Some(from)) => from.blame(error),
                _ => error,
            }
        })?;
        if input != index {
            visit(input, entries, path, order)?;
        }
    }
    path.pop();
    order.push(index);
    Ok(())
}
