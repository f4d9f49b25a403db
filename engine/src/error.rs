//! One error type, sorted by what the caller should do about it.

use std::fmt;
use std::sync::Arc;

use datafusion::error::DataFusionError;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// Ask for something else.
    Usage,
    /// Edit the project.
    Project,
    /// Fix the input, or the query that met it.
    Data,
    /// Mend the disk, the network or the service, and try again.
    Io,
    /// Restore a stored file that is damaged or missing, or build what it held again.
    Damage,
    /// Give it more memory.
    Memory,
    /// Nothing: the command was asked to stop.
    Stopped,
}

/// What went wrong, where, and what to do about it.
#[derive(Debug, Clone)]
pub struct Error(Box<Details>);

/// An error as it travels between processes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Details {
    kind: ErrorKind,
    message: String,
    place: Option<String>,
    hint: Option<String>,
    #[serde(skip)]
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), place: None, hint: None, cause: None }))
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn project(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Project, message)
    }

    pub fn data(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Data, message)
    }

    /// A fault of Spanwise's own, or of a library's, which fails only the work that met it.
    pub(crate) fn internal(message: impl fmt::Display) -> Self {
        Self::data(format!("internal error: {message}")).hint("this is a bug in Spanwise; please report it")
    }

    /// The error for a panic that was caught, from its payload.
    pub fn from_panic(panic: &(dyn std::any::Any + Send)) -> Self {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Self::internal(message.unwrap_or("a panic"))
    }

    /// A failure of `action`, such as "cannot read orders.csv".
    pub fn io(action: impl fmt::Display, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::new(ErrorKind::Io, format!("{action}: {cause}")).caused_by(cause)
    }

    pub fn caused_by(mut self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.0.cause = Some(Arc::new(cause));
        self
    }

    /// Says where the fault is, unless that is known already.
    pub fn at(mut self, place: impl Into<String>) -> Self {
        self.0.place.get_or_insert_with(|| place.into());
        self
    }

    /// Says what to do, unless that is known already.
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint.get_or_insert_with(|| hint.into());
        self
    }

    /// Starts the message with its subject, such as a table and a span.
    pub fn about(mut self, subject: impl fmt::Display) -> Self {
        self.0.message = format!("{subject}: {}", self.0.message);
        self
    }

    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub(crate) fn is_damage(&self) -> bool {
        self.0.kind == ErrorKind::Damage
    }

    /// Whether it was made by `internal`, whatever it has been said to be about since.
    pub(crate) fn is_internal(&self) -> bool {
        self.0.message.contains("internal error: ")
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub(crate) fn place(&self) -> Option<&str> {
        self.0.place.as_deref()
    }

    /// Rewrites every text. The cause is dropped, because it cannot be rewritten.
    pub fn map_text(mut self, edit: impl Fn(&str) -> String) -> Self {
        self.0.message = edit(&self.0.message);
        self.0.place = self.0.place.as_deref().map(&edit);
        self.0.hint = self.0.hint.as_deref().map(&edit);
        self.0.cause = None;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        if let Some(place) = &self.0.place {
            write!(f, "\n  --> {place}")?;
        }
        if let Some(hint) = &self.0.hint {
            write!(f, "\n  hint: {hint}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.cause.as_deref().map(|cause| cause as _)
    }
}

impl From<Details> for Error {
    fn from(details: Details) -> Self {
        Self(details.into())
    }
}

impl From<Error> for Details {
    fn from(error: Error) -> Self {
        *error.0
    }
}

impl Serialize for Error {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::data(error.to_string()).caused_by(error)
    }
}

impl From<parquet::errors::ParquetError> for Error {
    fn from(error: parquet::errors::ParquetError) -> Self {
        Self::data(error.to_string()).caused_by(error)
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let message = match error.find_root() {
            DataFusionError::External(inner) => match inner.downcast_ref::<Self>() {
                Some(ours) => return ours.clone(),
                None => inner.to_string(),
            },
            DataFusionError::ArrowError(inner, _) => inner.to_string(),
            DataFusionError::ExecutionJoin(task) => return Self::internal(task).caused_by(error),
            DataFusionError::Internal(what) => return Self::internal(what).caused_by(error),
            // The check of a finished plan, which would print all of it.
            DataFusionError::Plan(what) if what.starts_with("Plan: ") => {
                return Self::internal("DataFusion made a plan that it cannot run").caused_by(error);
            }
            DataFusionError::ResourcesExhausted(_) => {
                return Self::new(
                    ErrorKind::Memory,
                    "the query needs more memory than its share, for work that cannot spill",
                )
                .hint("raise --memory, or lower --jobs")
                .caused_by(error);
            }
            root => root.message().into_owned(),
        };
        Self::data(message).caused_by(error)
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

/// Makes a panic fail only this work.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
}

pub(crate) fn cannot_spill(error: std::io::Error) -> Error {
    Error::io(format_args!("cannot write to {}", std::env::temp_dir().display()), error)
        .hint("point TMPDIR at a disk with room for the rows")
}

/// The known name that `name` is most likely a slip for.
pub(crate) fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    known.into_iter().min_by_key(|candidate| strsim::damerau_levenshtein(&name, &candidate.to_lowercase()))
}

/// Quotes a user's value for a message: escaped, and cut if it is long.
pub fn quote(value: &str) -> String {
    const LIMIT: usize = 80;
    // A cut between words leaves no part of a secret that would no longer be recognised as one.
    match value.char_indices().nth(LIMIT) {
        Some((cut, _)) => {
            format!("{:?}…", value[..cut].trim_end_matches(|c: char| !c.is_whitespace() && !"\"',;<>".contains(c)))
        }
        None => format!("{value:?}"),
    }
}
