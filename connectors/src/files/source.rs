use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::Arc;

use foldhash::HashMap;
use percent_encoding::percent_decode_str;
use rayon::prelude::*;
use spanwise_engine::connector::{Context, InPlace, Input, Intake, Listing, Piece, Source};
use spanwise_engine::store::{Blob, Location};
use spanwise_engine::time::{Calendar, DAY, Span};
use spanwise_engine::{Error, Result, Settings};

use super::pattern::{Pattern, fixed_folders};
use super::{listing, tables};
use crate::formats::{Dialect, Format, Section, unknown_format, with_dialect_keys};

pub(crate) const SOURCE_KEYS: &[&str] = with_dialect_keys!["path"];

/// Up to this many spans' folders are listed one by one; for more, listing their parent is quicker.
const FEW_FOLDERS: usize = 64;
/// Small files in a cloud are fetched ahead of their jobs, this many spans at once.
const CLOUD_FETCHES: usize = 48;
/// A smaller file is not worth cutting into sections.
const DIVISIBLE_BYTES: u64 = 8 << 20;
const FETCHED_AHEAD_BYTES: u64 = 2 << 20;

struct Files {
    /// The path as the project writes it.
    written: String,
    pattern: Pattern,
    calendar: Calendar,
    folder: Arc<Folder>,
}

/// Where the pieces lie, and how to read them.
struct Folder {
    location: Location,
    shown: String,
    dialect: Dialect,
    is_executor: bool,
}

pub(crate) fn source(settings: &Settings, context: &Context) -> Result<Arc<dyn Source>> {
    let path = settings.require("path")?;
    let pattern = Pattern::new(path.template(context.calendar)?).map_err(|error| path.blame(error))?;
    let folder = Folder {
        location: Location::parse(&pattern.base, context.dir).map_err(|error| path.blame(error))?,
        shown: pattern.base.clone(),
        dialect: Dialect::from_settings(settings, context)?,
        is_executor: context.is_executor,
    };
    Ok(Arc::new(Files {
        written: path.written()?.into(),
        pattern,
        calendar: context.calendar.clone(),
        folder: Arc::new(folder),
    }))
}

impl Files {
    /// The matching files in order, with what their fields stand for; or the listing that says there are none.
    fn matches(&self, range: Span) -> Result<Result<Vec<(String, Piece)>, Listing>> {
        let list = |folder: &str| listing::list(&self.folder.location, folder, &self.pattern);
        let spans = self.calendar.spans(range).take(if range.start == i64::MIN { 0 } else { FEW_FOLDERS + 1 });
        let folders: Vec<String> = spans.map(|span| self.pattern.folder_for(span, &self.calendar.zone)).collect();
        let mut found = Vec::new();
        if folders.len() <= FEW_FOLDERS && folders.iter().all(|folder| !folder.is_empty()) {
            let listed =
                BTreeSet::from_iter(folders).into_par_iter().map(|folder| list(&folder)).collect::<Result<Vec<_>>>()?;
            found.extend(listed.into_iter().flatten().flatten());
        }
        // Only the whole listing can tell spans without files from a path that is wrong.
        if found.is_empty() {
            found = list("")?.ok_or_else(|| self.no_match(range))?;
        }
        tables::refuse(&self.folder.location, &self.pattern.base, found.iter().map(|(_, piece)| &*piece.id))?;
        found.sort_by(|a, b| a.1.id.cmp(&b.1.id));
        Ok(if found.is_empty() { Err(Listing::Nothing(self.no_match(range))) } else { Ok(found) })
    }

    fn no_match(&self, range: Span) -> Error {
        const A_DAY_IN_2025: i64 = 20_133 * DAY;
        let span = self.calendar.span_at(if range.start == i64::MIN { A_DAY_IN_2025 } else { range.start });
        let example = self.pattern.example(span, &self.calendar.zone);
        Error::data(format!("no file matches {}", self.written))
            .at("spanwise.toml")
            .hint(format!("check `path`: it is relative to the project file, and stands for names such as {example}"))
    }
}

impl Source for Files {
    fn list(&self, mut range: Span) -> Result<Listing> {
        let mut pieces = HashMap::<_, Vec<_>>::default();
        match self.matches(range)? {
            Ok(found) => found
                .into_iter()
                .for_each(|(key, piece)| pieces.entry(key).or_default().push(Piece { arrived: None, ..piece })),
            Err(nothing) => return Ok(nothing),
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

    /// A whole table of one file is simply read again when that changes.
    fn is_loose(&self) -> bool {
        !self.pattern.has_fields() && (!self.calendar.is_whole() || self.pattern.has_wildcards())
    }

    fn list_all(&self) -> Result<Listing> {
        Ok(self.matches(Span::ALL)?.map_or_else(
            |nothing| nothing,
            |found| Listing::Loose(found.into_iter().map(|(_, piece)| piece).collect()),
        ))
    }

    fn open(&self, piece: &Piece) -> Result<InPlace> {
        self.folder.open(piece).map(InPlace::Parquet)
    }

    fn is_portable(&self) -> bool {
        true
    }

    fn constants(&self, piece: &Piece) -> Vec<(String, String)> {
        self.folder.constants(piece)
    }

    fn fetch(&self, _: Span, pieces: &[Piece]) -> Result<Box<dyn Input>> {
        let ahead =
            self.concurrency() > 0 && pieces.iter().map(|piece| piece.bytes).sum::<u64>() <= FETCHED_AHEAD_BYTES;
        let files = pieces
            .iter()
            .map(|piece| Ok((piece.clone(), ahead.then(|| self.folder.open(piece)).transpose()?, Section::Whole)));
        Ok(Box::new(Listed { folder: self.folder.clone(), files: files.collect::<Result<_>>()? }))
    }

    fn concurrency(&self) -> usize {
        if matches!(self.folder.location, Location::Cloud(_)) { CLOUD_FETCHES } else { 0 }
    }

    fn origin(&self) -> String {
        self.written.clone()
    }

    fn fingerprint(&self) -> String {
        self.folder.dialect.fingerprint()
    }

    fn identity(&self, piece: &Piece) -> String {
        let folders = fixed_folders(self.written.split("{{").next().unwrap_or_default());
        format!("{}{}", folders.trim_start_matches("./"), piece.id)
    }

    fn describe(&self, piece: &Piece) -> String {
        self.folder.name(piece)
    }
}

impl Folder {
    fn name(&self, piece: &Piece) -> String {
        format!("{}{}", self.shown, piece.id)
    }

    fn open(&self, piece: &Piece) -> Result<Blob> {
        match &self.location {
            Location::Cloud(objects) => objects.open_listed(
                &piece.id,
                piece.bytes,
                Some(piece.version.clone()).filter(|version| !version.starts_with('@')),
            ),
            Location::Local(root) => {
                let failed = |error| Error::io(format_args!("cannot read {}", self.name(piece)), error);
                let file = File::open(root.join(&piece.id)).map_err(failed)?;
                if self.is_executor && listing::version(&file.metadata().map_err(failed)?) != piece.version {
                    return Err(Error::data(format!(
                        "the executor has another {} than the submitter listed",
                        self.name(piece)
                    ))
                    .hint("keep source files in a cloud or on a shared disk; if it just changed, run again"));
                }
                Blob::of_file(file).map_err(failed)
            }
        }
    }

    fn format(&self, piece: &Piece) -> Result<Format> {
        self.dialect
            .file_format()
            .or_else(|| Format::of_file(&piece.id))
            .ok_or_else(|| unknown_format(&self.name(piece)))
    }

    /// The `name=value` folders of a piece's path, as Hive and Spark write them.
    fn constants(&self, piece: &Piece) -> Vec<(String, String)> {
        let decode =
            |text: &str| percent_decode_str(text).decode_utf8_lossy().replace("__HIVE_DEFAULT_PARTITION__", "");
        let name = self.name(piece);
        let folders = name.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
        folders
            .filter_map(|folder| folder.split_once('='))
            .filter(|(name, _)| !name.is_empty())
            .map(|(name, value)| (decode(name), decode(value)))
            .collect()
    }
}

struct Listed {
    folder: Arc<Folder>,
    /// Each with its bytes, if they were fetched ahead.
    files: Vec<(Piece, Option<Blob>, Section)>,
}

impl Input for Listed {
    fn read(&self, intake: &mut dyn Intake) -> Result<()> {
        let folder = &*self.folder;
        for (piece, fetched, section) in &self.files {
            let (format, blob) = (folder.format(piece)?, fetched.clone().map_or_else(|| folder.open(piece), Ok)?);
            intake.constants(folder.constants(piece));
            if folder.dialect.read_section(format, &folder.name(piece), (blob, section), intake)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn divide(&self, count: usize) -> Vec<Box<dyn Input>> {
        let (folder, total) = (&self.folder, self.files.iter().map(|(piece, ..)| piece.bytes).sum::<u64>());
        let (mut parts, mut before) = (vec![Vec::new(); count], 0);
        for (piece, ..) in &self.files {
            let is_large = piece.bytes >= DIVISIBLE_BYTES.max(total / 4 / count as u64);
            let blob = is_large.then(|| folder.open(piece).ok()).flatten();
            let cut = || folder.dialect.sections(folder.format(piece).ok()?, &piece.id, blob.as_ref()?, count);
            let sections = cut().unwrap_or_else(|| vec![Section::Whole]);
            // All sections must be of one version, even if the file is replaced. In a cloud, the ETag sees to that.
            let blob = blob.filter(|_| matches!(folder.location, Location::Local(_)));
            let bytes = piece.bytes / sections.len() as u64;
            for section in sections {
                parts[((before + bytes / 2) * count as u64 / (total + 1)) as usize].push((
                    piece.clone(),
                    blob.clone(),
                    section,
                ));
                before += bytes;
            }
        }
        parts.retain(|files| !files.is_empty());
        parts.into_iter().map(|files| Box::new(Self { folder: folder.clone(), files }) as _).collect()
    }
}
