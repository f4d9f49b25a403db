use std::collections::BTreeMap;
use std::fs::{self, DirEntry, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use rayon::prelude::*;
use spanwise_engine::connector::{Context, Input, Intake, Listing, Piece, Source};
use spanwise_engine::store::Blob;
use spanwise_engine::time::{Calendar, DAY, Span, Template};
use spanwise_engine::{Error, Result, Settings, local_path};

use super::pattern::Pattern;
use crate::formats::{Dialect, Format};

pub(crate) const SOURCE_KEYS: &[&str] = &["path", "format", "delimiter", "encoding", "records"];

/// File systems stamp changes with a clock that ticks this slowly.
const CLOCK_TICK: Duration = Duration::from_millis(10);

struct Files {
    /// The path as the project writes it.
    written: String,
    pattern: Pattern,
    calendar: Calendar,
    folder: Arc<Folder>,
}

/// Where the pieces lie, and how to read them.
struct Folder {
    path: PathBuf,
    shown: String,
    dialect: Dialect,
}

pub(crate) fn source(settings: &Settings, context: &Context) -> Result<Arc<dyn Source>> {
    let path = settings.require("path")?;
    let template: Template = path.template(context.calendar)?;
    if !template.has_fields() && !context.calendar.is_whole() {
        return Err(path
            .error("it must say which files belong to a span")
            .hint("put the date in it: \"data/{{ ds }}.csv\""));
    }
    let pattern = Pattern::new(template).map_err(|error| path.blame(error))?;
    let folder = Folder {
        path: context.dir.join(local_path(&pattern.base).map_err(|error| path.blame(error))?),
        shown: pattern.base.clone(),
        dialect: Dialect::from_settings(settings, context)?,
    };
    Ok(Arc::new(Files {
        written: path.written()?.into(),
        pattern,
        calendar: context.calendar.clone(),
        folder: Arc::new(folder),
    }))
}

impl Files {
    /// Finds the entries that may match, each with its path below the base.
    fn walk(&self, folder: &Path, prefix: &str, depth: usize, found: &mut Vec<(String, DirEntry)>) -> io::Result<()> {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            let name = name.to_string_lossy();
            if self.pattern.skips(&name) {
                continue;
            }
            let kind = entry.file_type()?;
            if !(kind.is_dir() || (kind.is_symlink() && entry.path().is_dir())) {
                found.push((format!("{prefix}{name}"), entry));
            } else if self.pattern.depth.is_none_or(|deepest| depth < deepest) {
                self.walk(&entry.path(), &format!("{prefix}{name}/"), depth + 1, found)?;
            }
        }
        Ok(())
    }

    /// The matching files by what their template fields stand for.
    fn pieces(&self) -> io::Result<HashMap<String, Vec<Piece>>> {
        let mut entries = Vec::new();
        self.walk(&self.folder.path, "", 1, &mut entries)?;
        let matches = entries.into_par_iter().with_min_len(256).filter_map(|(id, entry)| {
            let key = self.pattern.key_of(&id)?;
            let metadata =
                entry.metadata().and_then(|own| if own.is_symlink() { fs::metadata(entry.path()) } else { Ok(own) });
            match metadata {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                metadata => Some(metadata.map(|metadata| (key, changed_at(&metadata), piece(id, &metadata)))),
            }
        });
        let (mut pieces, mut newest) = (HashMap::<_, Vec<_>>::default(), Duration::ZERO);
        for (key, changed, piece) in matches.collect::<io::Result<Vec<_>>>()? {
            pieces.entry(key).or_default().push(piece);
            newest = newest.max(changed);
        }
        pieces.values_mut().for_each(|files| files.sort_by(|a, b| a.id.cmp(&b.id)));
        // A second edit within the same tick would keep the version, so reading starts after the tick.
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        std::thread::sleep((newest + CLOCK_TICK).saturating_sub(now).min(CLOCK_TICK));
        Ok(pieces)
    }

    fn no_match(&self, range: Span) -> Error {
        let error = Error::data(format!("no file matches {}", self.written)).at("spanwise.toml");
        let span = self.calendar.span_at(if range.start == i64::MIN {
            range.end.min(4_000_000_000_000_000) - 1
        } else {
            range.start
        });
        let example = self.pattern.example(span, &self.calendar.zone);
        error.hint(format!("check `path`: it is relative to the project file, and stands for names such as {example}"))
    }
}

fn changed_at(metadata: &Metadata) -> Duration {
    Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
}

/// Tools that restore a file's modification time cannot restore the time of its last change.
fn piece(id: String, metadata: &Metadata) -> Piece {
    let modified = metadata.mtime().wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec());
    Piece { id, version: format!("{modified:x}-{:x}", changed_at(metadata).as_nanos() as u64), bytes: metadata.len() }
}

impl Source for Files {
    fn list(&self, mut range: Span) -> Result<Listing> {
        let pieces = match self.pieces() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(self.no_match(range)),
            pieces => {
                pieces.map_err(|error| Error::io(format_args!("cannot list {}", self.folder.path.display()), error))?
            }
        };
        if pieces.is_empty() {
            return Ok(Listing::Nothing(self.no_match(range)));
        }
        if range.start == i64::MIN && !self.calendar.is_whole() {
            let year = pieces.keys().filter_map(|key| self.pattern.year_of(key)).filter(|year| *year >= 1800).min();
            let year = year.ok_or_else(|| {
                Error::data("the files' names do not tell which year they start in").hint("set `start`")
            })?;
            // A name may give a span's end, so the span can start up to its own length before.
            range.start = self.calendar.span_at(self.calendar.parse(&year.to_string())?.start - 7 * DAY).start;
        }
        let of_span =
            |span: Span| Some((span.start, pieces.get(&self.pattern.key_for(span, &self.calendar.zone))?.clone()));
        Ok(Listing::Pieces(self.calendar.spans(range).filter_map(of_span).collect::<BTreeMap<_, _>>()))
    }

    fn fetch(&self, _: Span, pieces: &[Piece]) -> Result<Box<dyn Input>> {
        Ok(Box::new(Listed { folder: self.folder.clone(), ids: pieces.iter().map(|piece| piece.id.clone()).collect() }))
    }

    fn origin(&self) -> String {
        self.written.clone()
    }

    fn fingerprint(&self) -> String {
        self.folder.dialect.fingerprint()
    }

    fn describe(&self, piece: &Piece) -> String {
        format!("{}{}", self.folder.shown, piece.id)
    }
}

struct Listed {
    folder: Arc<Folder>,
    ids: Vec<String>,
}

impl Input for Listed {
    fn read(&self, intake: &mut dyn Intake) -> Result<()> {
        let Folder { path, shown, dialect } = &*self.folder;
        for id in &self.ids {
            let name = format!("{shown}{id}");
            let declared = dialect.format.map(|format| if format == Format::Json { Format::JsonLines } else { format });
            let format = declared.or_else(|| Format::of_file(id)).ok_or_else(|| {
                Error::data("the file's name does not tell its format")
                    .at(&name)
                    .hint("set format = \"csv\", \"json\" or \"parquet\"")
            })?;
            let file =
                File::open(path.join(id)).map_err(|error| Error::io(format_args!("cannot read {name}"), error))?;
            if dialect.read(format, &name, Blob::File(file), intake)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}
