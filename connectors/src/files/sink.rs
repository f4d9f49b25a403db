use std::fs::{self, Metadata, Permissions};
use std::io::{self, BufWriter};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use chrono::format::StrftimeItems;
use foldhash::HashMap;
use parking_lot::Mutex;
use spanwise_engine::connector::{Context, Delivery, Piece, Sink};
use spanwise_engine::store::Disk;
use spanwise_engine::time::{Calendar, Span, Template};
use spanwise_engine::{Error, Result, Setting, Settings, local_path};
use tempfile::NamedTempFile;

use crate::formats::{Encoder, OutputFormat, Style};

pub(crate) const SINK_KEYS: &[&str] = &["path", "timestamp_format", "keep_formulas"];

struct Files {
    dir: PathBuf,
    written: String,
    path: Template,
    calendar: Calendar,
    format: OutputFormat,
    style: Style,
    unsynced: Arc<Mutex<Vec<PathBuf>>>,
}

pub(crate) fn sink(settings: &Settings, context: &Context) -> Result<Arc<dyn Sink>> {
    let path = settings.require("path")?;
    let strftime = |format: &str| match StrftimeItems::new(format).parse() {
        Ok(_) => Ok(format.to_owned()),
        Err(_) => Err(Error::project("expected a strftime format, such as \"%Y-%m-%d %H:%M:%S\"")),
    };
    let format = |name: &str| {
        local_path(name)?;
        OutputFormat::of_file(name)
            .ok_or_else(|| Error::project("it must end in .csv, .tsv, .json, .jsonl or .parquet"))
    };
    let files = Files {
        dir: context.dir.into(),
        written: path.written()?.into(),
        path: path.template(context.calendar)?,
        calendar: context.calendar.clone(),
        format: path.parse(format)?,
        style: Style {
            timestamp_format: settings.read("timestamp_format", |format| format.parse(strftime))?,
            keep_formulas: settings.read("keep_formulas", Setting::flag)?.unwrap_or(false),
        },
        unsynced: Arc::default(),
    };
    if !files.calendar.is_whole() {
        let first = files.calendar.span_at(0);
        let next = files.calendar.span_at(first.end);
        files.check(&[first, next, files.calendar.span_at(next.end)]).map_err(|_| {
            path.error("spans would share a file")
                .hint("put the span in it, as in \"out/{{ ds }}.csv\", or \"out/{{ ts }}.csv\" for hours")
        })?;
    }
    Ok(Arc::new(files))
}

impl Files {
    fn name(&self, span: Span) -> String {
        self.path.render(span, &self.calendar.zone, |out, value| out.push_str(value))
    }

    fn file(&self, span: Span) -> PathBuf {
        self.dir.join(self.name(span).trim_start_matches("file://"))
    }
}

/// The file's name alone, because its folder may come from the environment.
fn piece(path: &Path, metadata: &Metadata) -> Piece {
    let id = path.file_name().unwrap_or_default().to_string_lossy().into();
    Piece { id, version: format!("{:x}.{:x}", metadata.mtime(), metadata.mtime_nsec()), bytes: metadata.len() }
}

impl Sink for Files {
    fn replace(&self, span: Span, schema: SchemaRef) -> Result<Box<dyn Delivery>> {
        let path = self.file(span);
        let stage = || {
            let folder = path.parent().unwrap_or(&self.dir);
            let missing: Vec<PathBuf> =
                folder.ancestors().take_while(|folder| !folder.exists()).map(Path::to_owned).collect();
            fs::create_dir_all(folder)?;
            self.unsynced.lock().extend(missing);
            tempfile::Builder::new().prefix(".spanwise-").permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
        };
        let staged = BufWriter::with_capacity(256 << 10, stage().map_err(cannot_write(&path))?);
        let encoder = Encoder::new(staged, self.format, schema, &self.style)?;
        Ok(Box::new(Staged { encoder, path, unsynced: self.unsynced.clone() }))
    }

    fn sync(&self) -> Result<()> {
        let mut unsynced = self.unsynced.lock();
        Disk::sync_paths(&unsynced).map_err(|error| Error::io("cannot sync the exported files", error))?;
        unsynced.clear();
        Ok(())
    }

    fn holds(&self, span: Span, pieces: &[Piece]) -> bool {
        let path = self.file(span);
        fs::metadata(&path).is_ok_and(|metadata| pieces == [piece(&path, &metadata)])
    }

    fn check(&self, spans: &[Span]) -> Result<()> {
        let mut owners = HashMap::default();
        for span in spans {
            if let Some(other) = owners.insert(self.name(*span), *span) {
                let [a, b] = [other, *span].map(|span| self.calendar.key(span));
                return Err(Error::data(format!("spans {a} and {b} would share the file {}", self.name(*span)))
                    .hint("put more of the span in `path`; {{ ts }} tells any two apart"));
            }
        }
        Ok(())
    }

    fn fingerprint(&self) -> String {
        format!(
            "{}\0{}\0{}",
            self.written,
            self.style.timestamp_format.as_deref().unwrap_or(""),
            self.style.keep_formulas
        )
    }
}

fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::io(format_args!("cannot write {}", path.display()), error)
}

struct Staged {
    encoder: Encoder<BufWriter<NamedTempFile>>,
    path: PathBuf,
    unsynced: Arc<Mutex<Vec<PathBuf>>>,
}

impl Delivery for Staged {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.encoder.write(batch).map_err(|error| error.at(self.path.display().to_string()))
    }

    fn finish(self: Box<Self>) -> Result<Vec<Piece>> {
        let staged = self.encoder.finish().map_err(|error| error.at(self.path.display().to_string()))?;
        let rename = || staged.into_inner()?.persist(&self.path)?.metadata();
        let metadata = rename().map_err(cannot_write(&self.path))?;
        self.unsynced.lock().push(self.path.clone());
        Ok(vec![piece(&self.path, &metadata)])
    }
}
