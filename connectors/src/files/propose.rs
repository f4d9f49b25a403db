//! Looks at data files and writes the source entry that loads them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use regex::Regex;
use spanwise_engine::connector::{Intake, Locate};
use spanwise_engine::store::{Blob, Location};
use spanwise_engine::values::{Cells, looks_like_time};
use spanwise_engine::{DeltaSnapshot, Error, Result};

use super::tables::Kind;
use crate::formats::{Dialect, Format, hand_over};

/// The entry for `data`, a file or a folder, in the project at `project`.
pub fn propose(project: &Path, data: &Path) -> Result<String> {
    let failed = |error| Error::io(format_args!("cannot read {}", data.display()), error);
    let (project, data) = (project.canonicalize().map_err(failed)?, data.canonicalize().map_err(failed)?);
    let as_written = |path: &Path| path.strip_prefix(&project).unwrap_or(path).to_owned();
    match data.ancestors().find_map(|folder| Some((folder, Kind::on_disk(folder)?))) {
        Some((table, Kind::Delta)) => return delta_entry(table, &as_written(table)),
        Some((table, other)) => return Err(other.refusal(&as_written(table).to_string_lossy())),
        None => {}
    }
    let folder = if data.is_dir() { &data } else { data.parent().unwrap_or(&data) };
    let mut files = Vec::new();
    if data.is_dir() {
        find_files(&data, &mut files).map_err(failed)?
    } else {
        files.push(data.clone())
    }
    files.sort();

    // The narrowest pattern that covers the most files names the source.
    let mut by_pattern: BTreeMap<(bool, String, Option<&str>), Vec<&PathBuf>> = BTreeMap::new();
    let dates = Dates::new()?;
    for (file, wide) in files.iter().flat_map(|file| [(file, false), (file, true)]) {
        let name = file.strip_prefix(folder).unwrap_or(file).to_string_lossy();
        let dated = dates.template(&name, wide).map(|(template, every)| (template, Some(every)));
        let (pattern, every) =
            dated.unwrap_or_else(|| (if data.is_dir() { wildcard(&name) } else { name.into() }, None));
        by_pattern.entry((!wide, pattern, every)).or_default().push(file);
    }
    let ((_, pattern, every), covered) =
        by_pattern.into_iter().max_by_key(|(_, files)| files.len()).ok_or_else(|| {
            Error::usage(format!("{} holds no CSV, JSON, Parquet, Arrow or Excel files", data.display()))
                .hint("for a project without data, run `spanwise init` in its folder")
        })?;

    let mut times = Sample::default();
    for file in &covered {
        let name = file.to_string_lossy();
        let format = Format::of_file(&name)
            .ok_or_else(|| Error::usage(format!("{name} is not a CSV, JSON, Parquet, Arrow or Excel file")))?;
        if Dialect::default()
            .read(format, &name, File::open(file).and_then(Blob::of_file).map_err(failed)?, &mut times)?
            .is_break()
        {
            break;
        }
    }
    let named_by = if every.is_some() { folder } else { &data };
    let path = as_written(folder).join(pattern);
    let mut entry = format!(
        "[sources.{}]\ntype = \"files\"\npath = {}\n",
        table_name(named_by),
        toml_text(&path.to_string_lossy())
    );
    entry.extend(times.names.first().map(|time| format!("time = {}\n", toml_text(time))));
    entry.extend(every.or(times.names.first().map(|_| "day")).map(|every| format!("every = \"{every}\"\n")));
    entry.extend(times.has_decimal_commas.then_some("decimal_comma = true\n"));
    if let Some(other) = files.iter().find(|file| covered.binary_search(file).is_err()) {
        let name = toml_text(&other.strip_prefix(folder).unwrap_or(other).to_string_lossy());
        entry += &format!(
            "# `path` leaves out {} of the {} data files, such as {name}.\n",
            files.len() - covered.len(),
            files.len()
        );
    }
    Ok(entry)
}

/// The entry for the Delta table in `folder`, which the project knows as `path`.
fn delta_entry(folder: &Path, path: &Path) -> Result<String> {
    let path = Some(path.to_string_lossy()).filter(|path| !path.is_empty()).unwrap_or(".".into());
    let snapshot = DeltaSnapshot::read(&Location::Local(folder.to_owned())).map_err(|error| error.at(&*path))?;
    let mut times = Sample::default();
    let _ = hand_over(snapshot.schema, std::iter::empty(), &path, &mut times)?;
    let mut entry = format!(
        "[sources.{}]\ntype = \"files\"\npath = {}\nformat = \"delta\"\n",
        table_name(folder),
        toml_text(&path)
    );
    entry.extend(times.names.first().map(|time| format!("time = {}\nevery = \"day\"\n", toml_text(time))));
    Ok(entry)
}

fn toml_text(text: &str) -> String {
    let escape = |c: char| {
        if c.is_control() {
            format!("\\u{:04x}", c as u32)
        } else if "\"\\".contains(c) {
            format!("\\{c}")
        } else {
            c.into()
        }
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn table_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = name.split('.').next().unwrap_or_default().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    Some(name.trim_start_matches(|c: char| !c.is_ascii_alphabetic()))
        .filter(|name| !name.is_empty())
        .unwrap_or("data")
        .into()
}

fn find_files(folder: &Path, found: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name().to_string_lossy().into_owned()))?;
        if name.starts_with(['_', '.']) || name.starts_with("~$") || (path.is_dir() && Kind::on_disk(&path).is_some()) {
            continue;
        } else if path.is_dir() {
            find_files(&path, found)?;
        } else if Format::of_file(&name).is_some() {
            found.push(path);
        }
    }
    Ok(())
}

/// `a/part-1.csv.gz` as `*/*.csv.gz`.
fn wildcard(name: &str) -> String {
    let (folders, file) = (name.matches('/').count(), name.rsplit('/').next().unwrap_or(name));
    let stem = Format::without_packing(file).rfind('.').or(file.rfind('.')).unwrap_or(0);
    format!("{}*{}", "*/".repeat(folders), &file[stem..])
}

/// Finds the date in a file's name.
struct Dates(Regex);

impl Dates {
    fn new() -> Result<Self> {
        let between = "[-_.]?|/(?:[a-z]+=)?";
        let pattern = format!(
            "(?:^|[^0-9])((?:19|20)[0-9]{{2}}({between})(?:0[1-9]|1[0-2])(?:({between})[0-3][0-9](?:([T_]|/(?:[a-z]+=)?)[0-2][0-9])?)?)(?:[^0-9]|$)"
        );
        Regex::new(&pattern).map(Self).map_err(|error| Error::io("cannot compile a pattern", error))
    }

    /// The name with its date as a template, and the span that the date stands for. A `wide` one has
    /// wildcards for the folders before the date and for the text after it.
    fn template(&self, name: &str, wide: bool) -> Option<(String, &'static str)> {
        let found = self.0.captures(name)?;
        let date = found.get(1)?;
        let units = (2..=4).filter_map(|group| found.get(group)).zip([("%m", "month"), ("%d", "day"), ("%H", "hour")]);
        let (format, every) = units.fold(("%Y".to_owned(), "year"), |(format, _), (between, (code, every))| {
            (format + between.as_str() + code, every)
        });
        let field = match &*format {
            "%Y-%m-%d" => "ds".into(),
            "%Y%m%d" => "ds_nodash".into(),
            _ => format!("data_interval_start | strftime('{format}')"),
        };
        let rest = &name[date.end()..];
        let rest = match rest.split_once('/') {
            Some((same_folder, below)) => format!("{same_folder}/{}", wildcard(below)),
            None if wide || rest.contains(|c: char| c.is_ascii_digit()) => wildcard(rest),
            None => rest.into(),
        };
        let before = &name[..date.start()];
        let before = match before.rsplit_once('/') {
            Some((folders, own)) if wide => "*/".repeat(folders.split('/').count()) + own,
            _ => before.into(),
        };
        Some((format!("{before}{{{{ {field} }}}}{rest}"), every))
    }
}

/// What the first rows show.
#[derive(Default)]
struct Sample {
    /// The columns that have a time in every row.
    names: Vec<String>,
    has_decimal_commas: bool,
}

impl Intake for Sample {
    fn text(&mut self, columns: &[(&str, Cells)], rows: usize, _: Locate) -> Result<ControlFlow<()>> {
        // Three digits after the comma could as well be thousands.
        let is_decimal = |text: &str| {
            let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
            text.trim_start_matches('-')
                .split_once(',')
                .is_some_and(|(whole, fraction)| is_digits(whole) && is_digits(fraction) && fraction.len() != 3)
        };
        self.has_decimal_commas =
            columns.iter().any(|(_, cells)| cells.cells.iter().any(|cell| is_decimal(&cells.text[cell.range()])));
        let is_time = |cells: &Cells| cells.cells.iter().all(|cell| looks_like_time(&cells.text[cell.range()]));
        self.names =
            columns.iter().filter(|(_, cells)| rows > 0 && is_time(cells)).map(|(name, _)| (*name).into()).collect();
        Ok(if rows > 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    fn typed(&mut self, batch: &RecordBatch, _: Locate) -> Result<ControlFlow<()>> {
        let times = batch
            .schema_ref()
            .fields()
            .iter()
            .filter(|field| matches!(field.data_type(), DataType::Timestamp(..) | DataType::Date32));
        self.names = times.map(|field| field.name().clone()).collect();
        Ok(ControlFlow::Break(()))
    }
}
