//! Another program's Delta table as a source.
//!
//! Each live file is a piece, so a new version costs the files that it adds. One more piece has no rows and stands
//! for the table's columns. Read in place, a file is listed in each span that the log says it may have rows of.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use spanwise_engine::connector::{Context, InPlace, Input, Intake, Listing, Piece, Portion, Source};
use spanwise_engine::store::{Blob, Location};
use spanwise_engine::time::{Calendar, Span, Zone};
use spanwise_engine::{
    DeltaFile, DeltaSnapshot, Error, LiveFile, ParquetFile, PartitionValues, Result, Setting, Settings,
};

use crate::formats::hand_over;

/// The id of the piece that stands for the columns.
const LOG: &str = "_delta_log";
const CLOUD_FETCHES: usize = 16;
/// In place, a file is read once for each of its spans. Past this many in all, storing the rows is far cheaper.
const MAX_LISTED: usize = 1_000_000;

struct Delta {
    /// The path as the project writes it.
    written: String,
    shown: String,
    location: Location,
    calendar: Calendar,
    time: Option<String>,
    input_zone: Zone,
    stores: bool,
    /// As of the last listing.
    schema: Mutex<Option<SchemaRef>>,
}

/// A piece's version. It has all that the log says of a file, because an executor reads pieces that it did not list.
#[derive(Default, Serialize, Deserialize)]
struct Version {
    modified: i64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    partition: PartitionValues,
    /// Whether it is listed for only some of its rows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    straddles: bool,
    /// Where no piece stands for the table's columns: their hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    columns: Option<u64>,
}

pub(super) fn source(settings: &Settings, context: &Context) -> Result<Arc<dyn Source>> {
    let path = settings.require("path")?;
    let folder = path.text()?;
    if folder.contains(['*', '?']) || folder.contains("{{") {
        return Err(path.error("a Delta table's log lists its files").hint("name the folder that holds _delta_log"));
    }
    for (key, value) in [("vanished", "keep"), ("by", "arrival")] {
        if settings.read(key, Setting::text)?.is_some_and(|given| given == value) {
            let error = settings.require(key)?.error("a Delta table moves its rows between files");
            return Err(error.hint(format!("leave `{key}` out")));
        }
    }
    if context.time.is_none() && !context.calendar.is_whole() {
        return Err(settings.error("`time` is missing").hint("name the column that places a row in its span"));
    }
    let input_zone = settings.read("input_timezone", |zone| zone.parse(Zone::parse))?;
    Ok(Arc::new(Delta {
        written: path.written()?.into(),
        shown: folder.trim_end_matches('/').into(),
        location: Location::parse(&folder, context.dir).map_err(|error| path.blame(error))?,
        calendar: context.calendar.clone(),
        time: context.time.map(String::from),
        input_zone: input_zone.unwrap_or_else(|| context.calendar.zone.clone()),
        stores: settings.read("store", Setting::flag)?.unwrap_or(true),
        schema: Mutex::default(),
    }))
}

fn piece(file: &LiveFile, straddles: bool, columns: Option<u64>) -> Piece {
    let version = Version { modified: file.modified, partition: file.partition.clone(), straddles, columns };
    let version = serde_json::to_string(&version).unwrap_or_default();
    Piece { id: file.path.clone(), version, bytes: file.bytes, arrived: None }
}

fn version(piece: &Piece) -> Version {
    serde_json::from_str(&piece.version).unwrap_or_default()
}

fn columns_hash(snapshot: &DeltaSnapshot) -> u64 {
    let columns = snapshot.schema.fields().iter().map(|field| format!("{}\0{}\0", field.name(), field.data_type()));
    xxhash_rust::xxh3::xxh3_64(columns.collect::<String>().as_bytes())
}

fn all_pieces(snapshot: &DeltaSnapshot) -> Vec<Piece> {
    let version = format!("{:x}", columns_hash(snapshot));
    let log = Piece { id: LOG.into(), version, bytes: 0, arrived: None };
    std::iter::once(log).chain(snapshot.files.iter().map(|file| piece(file, false, None))).collect()
}

impl Delta {
    fn snapshot(&self) -> Result<DeltaSnapshot> {
        let snapshot = DeltaSnapshot::read(&self.location).map_err(|error| error.at(&self.shown))?;
        *self.schema.lock() = Some(snapshot.schema.clone());
        Ok(snapshot)
    }

    fn schema(&self) -> Result<SchemaRef> {
        let known = self.schema.lock().clone();
        known.map_or_else(|| Ok(self.snapshot()?.schema), Ok)
    }

    fn fetched(&self, piece: &Piece) -> Result<Fetched> {
        let name = self.describe(piece);
        let blob = match &self.location {
            _ if piece.id == LOG => None,
            Location::Cloud(objects) => Some(objects.open_listed(&piece.id, piece.bytes, None)?),
            Location::Local(root) => {
                let blob = File::open(root.join(&piece.id)).and_then(Blob::of_file);
                Some(blob.map_err(|error| Error::io(format_args!("cannot read {name}"), error))?)
            }
        };
        Ok(Fetched { name, blob, schema: self.schema()?, partition: version(piece).partition })
    }
}

impl Source for Delta {
    fn list(&self, range: Span) -> Result<Listing> {
        let snapshot = self.snapshot()?;
        let Some(time) = self.time.as_ref().filter(|_| !self.calendar.is_whole()) else {
            return Ok(Listing::Pieces([(Span::ALL.start, all_pieces(&snapshot))].into()));
        };
        let mut pieces = BTreeMap::<i64, Vec<Piece>>::new();
        let mut listed = 0;
        let columns = columns_hash(&snapshot);
        for file in &snapshot.files {
            let place = || format!("{}/{}", self.shown, file.path);
            let times = snapshot.times_in(file, time, &self.calendar, &self.input_zone);
            let times = times.map_err(|error| error.at(place()))?;
            let wanted = times.intersect(range);
            if wanted.is_empty() {
                continue;
            }
            let piece = piece(file, !self.calendar.span_at(times.start).covers(times), Some(columns));
            for span in self.calendar.spans(Span::new(self.calendar.span_at(wanted.start).start, wanted.end)) {
                pieces.entry(span.start).or_default().push(piece.clone());
                listed += 1;
                if listed > MAX_LISTED {
                    let error = Error::data(format!("the table's files overlap more than {MAX_LISTED} spans in all"));
                    return Err(error.at(place()).hint("remove store = false, or set a later `start`"));
                }
            }
        }
        Ok(Listing::Pieces(pieces))
    }

    fn is_loose(&self) -> bool {
        self.stores
    }

    fn is_table(&self) -> bool {
        true
    }

    fn list_all(&self) -> Result<Listing> {
        Ok(Listing::Loose(all_pieces(&self.snapshot()?)))
    }

    fn open(&self, piece: &Piece) -> Result<InPlace> {
        self.fetched(piece)?.open().map(|file| InPlace::Delta(file.into()))
    }

    fn straddles(&self, piece: &Piece) -> bool {
        version(piece).straddles
    }

    fn is_portable(&self) -> bool {
        true
    }

    fn fetch(&self, _: Span, pieces: &[Piece]) -> Result<Box<dyn Input>> {
        Ok(Box::new(Files(pieces.iter().map(|piece| self.fetched(piece)).collect::<Result<_>>()?)))
    }

    fn concurrency(&self) -> usize {
        if matches!(self.location, Location::Cloud(_)) { CLOUD_FETCHES } else { 0 }
    }

    fn origin(&self) -> String {
        format!("the Delta table {}", self.written.trim_end_matches('/'))
    }

    fn fingerprint(&self) -> String {
        "delta".into()
    }

    fn describe(&self, piece: &Piece) -> String {
        format!("{}/{}", self.shown, piece.id)
    }
}

struct Fetched {
    name: String,
    blob: Option<Blob>,
    schema: SchemaRef,
    partition: PartitionValues,
}

impl Fetched {
    fn open(&self) -> Result<DeltaFile> {
        let data = self.blob.clone().map(ParquetFile::open).transpose().map_err(|error| error.at(&self.name))?;
        Ok(DeltaFile { schema: self.schema.clone(), partition: self.partition.clone(), data })
    }
}

struct Files(Vec<Fetched>);

impl Input for Files {
    fn read(&self, intake: &mut dyn Intake) -> Result<()> {
        for file in &self.0 {
            let batches = file.open()?.read(&|_| true, Portion::WHOLE).map_err(|error| error.at(&file.name))?;
            if hand_over(file.schema.clone(), batches, &file.name, intake)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}
