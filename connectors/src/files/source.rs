use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use rayon::prelude::*;
use spanwise_engine::connector::{Context, InPlace, Input, Listing, Piece, Source};
use spanwise_engine::store::Location;
use spanwise_engine::time::{Calendar, DAY, Span};
use spanwise_engine::{Error, Result, Settings};

use super::folder::{Folder, Listed, ListedFile};
use super::pattern::{Pattern, fixed_folders};
use super::watch::Checksum;
use super::{listing, tables};
use crate::formats::{Dialect, Format, Section, with_dialect_keys};

pub(crate) const SOURCE_KEYS: &[&str] = with_dialect_keys!["path"];

/// Up to this many spans' folders are listed one by one; for more, listing their parent is quicker.
const FEW_FOLDERS: usize = 64;
/// Small files in a cloud are fetched ahead of their jobs, this many spans at once.
const CLOUD_FETCHES: usize = 48;
const FETCHED_AHEAD_BYTES: u64 = 2 << 20;

struct Files {
    /// The path as the project writes it.
    written: String,
    pattern: Pattern,
    calendar: Calendar,
    folder: Arc<Folder>,
}

pub(crate) fn source(settings: &Settings, context: &Context) -> Result<Arc<dyn Source>> {
    let path = settings.require("path")?;
    let pattern = Pattern::new(path.template(context.calendar)?).map_err(|error| path.blame(error))?;
    let folder = Folder {
        location: Location::parse(&pattern.base, context.dir).map_err(|error| path.blame(error))?,
        shown: pattern.base.clone(),
        dialect: Dialect::from_settings(settings, context)?,
        is_executor: context.is_executor,
        downloaded: Mutex::default(),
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

    fn whole_of<'a>(&self, piece: &'a Piece) -> Option<&'a str> {
        self.pattern.folder_named_like_file(&piece.id)
    }

    fn list_all(&self) -> Result<Listing> {
        Ok(self.matches(Span::ALL)?.map_or_else(
            |nothing| nothing,
            |found| Listing::Loose(found.into_iter().map(|(_, piece)| piece).collect()),
        ))
    }

    fn open(&self, piece: &Piece) -> Result<InPlace> {
        self.folder.open(piece, None).map(InPlace::Parquet)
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
        // Without a wildcard, a file has no other name to be moved to.
        let can_move = self.pattern.has_wildcards() || self.is_loose();
        let file = |piece: &Piece| {
            let checksum = can_move.then(|| Arc::new(Checksum::new(piece.bytes)));
            let blob = ahead.then(|| self.folder.open(piece, checksum.clone())).transpose()?;
            Ok(ListedFile { piece: piece.clone(), blob, section: Section::Whole, checksum })
        };
        Ok(Box::new(Listed { folder: self.folder.clone(), files: pieces.iter().map(file).collect::<Result<_>>()? }))
    }

    fn reads_files(&self) -> bool {
        true
    }

    fn checksum(&self, piece: &Piece) -> Result<u64> {
        self.folder.checksum(piece)
    }

    fn concurrency(&self) -> usize {
        if self.folder.is_in_cloud() { CLOUD_FETCHES } else { 0 }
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

    fn unpacked_name<'a>(&self, identity: &'a str) -> &'a str {
        Format::without_packing(identity)
    }

    fn describe(&self, piece: &Piece) -> String {
        self.folder.name(piece)
    }
}
