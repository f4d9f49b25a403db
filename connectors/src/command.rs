//! A program's standard output as a source.

use std::sync::Arc;

use spanwise_engine::connector::{Context, Input, Intake, Listing, Piece, Source};
use spanwise_engine::store::Blob;
use spanwise_engine::time::{Span, Zone};
use spanwise_engine::{Error, Program, Result, Settings};

use crate::formats::{Dialect, Format, with_dialect_keys};

pub(crate) const KEYS: &[&str] = with_dialect_keys!["run", "timeout"];

struct Command {
    program: Program,
    zone: Zone,
    reading: Arc<(Dialect, Format)>,
}

pub(crate) fn source(settings: &Settings, context: &Context) -> Result<Arc<dyn Source>> {
    let (program, dialect) =
        (Program::new(settings, context.dir, context.calendar)?, Dialect::from_settings(settings, context)?);
    let missing = || {
        settings
            .error("`format` is missing")
            .hint("say what the program prints: \"csv\", \"json\", \"parquet\" or \"arrow\"")
    };
    let format = dialect.file_format().ok_or_else(missing)?;
    Ok(Arc::new(Command { program, zone: context.calendar.zone.clone(), reading: Arc::new((dialect, format)) }))
}

impl Source for Command {
    fn list(&self, _: Span) -> Result<Listing> {
        Ok(Listing::Unknown)
    }

    fn is_portable(&self) -> bool {
        true
    }

    fn fetch(&self, span: Span, _: &[Piece]) -> Result<Box<dyn Input>> {
        let name = format!("{}'s output", self.program.written[0]);
        let blob = Blob::of_file(self.program.run(span, &self.zone, None)?).map_err(|error| Error::io(&name, error))?;
        Ok(Box::new(Output { name, blob, reading: self.reading.clone() }))
    }

    fn origin(&self) -> String {
        self.program.written.join(" ")
    }
}

struct Output {
    name: String,
    blob: Blob,
    reading: Arc<(Dialect, Format)>,
}

impl Input for Output {
    fn read(&self, intake: &mut dyn Intake) -> Result<()> {
        let (dialect, format) = &*self.reading;
        if self.blob.size() == 0 {
            Ok(())
        } else {
            dialect.read(*format, &self.name, self.blob.clone(), intake).map(drop)
        }
    }
}
