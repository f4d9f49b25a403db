use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::util::display::FormatOptions;
use arrow::util::pretty::pretty_format_batches_with_options;
use rustyline::error::ReadlineError;
use spanwise_connectors::formats::{Encoder, OutputFormat, Style};
use spanwise_engine::{Error, Options, Project, Result, Rows, split_statements};

use crate::arguments::{Global, parse_time};
use crate::progress::Progress;
use crate::{Succeeded, output, signals};

/// A table is aligned in memory, so it is printed this many rows at a time.
const TABLE_ROWS: usize = 10_000;
/// A result that is held back goes to a temporary file beyond this size.
const SPOOLED_BYTES: usize = 16 << 20;

#[derive(clap::Args, Default)]
pub struct Arguments {
    /// Without one, statements are read from standard input
    query: Option<String>,
    /// [default: by the extension of --output, else table]
    #[arg(long)]
    format: Option<Format>,
    /// Write to this file, which is replaced only if the query succeeds
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Query the tables as they were at this time
    #[arg(long, value_name = "TIME")]
    as_of: Option<String>,
    /// In CSV, do not put ' before text that a spreadsheet would run as a formula
    #[arg(long)]
    keep_formulas: bool,
    /// Report a statement that fails, and go on with the next
    #[arg(long)]
    keep_going: bool,
    /// For the server, whose queries must not outlive it
    #[arg(long, hide = true)]
    ends_with_parent: bool,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Format {
    Table,
    Csv,
    Json,
    Jsonl,
    Arrow,
    Parquet,
}

impl Arguments {
    pub fn of(query: &str) -> Self {
        Self { query: Some(query.into()), ..Self::default() }
    }

    /// `None` is a table.
    fn format(&self, global: &Global) -> Option<OutputFormat> {
        match self.format {
            None if global.json => Some(OutputFormat::Json),
            None => OutputFormat::of_file(&self.output.as_ref()?.to_string_lossy()),
            Some(Format::Table) => None,
            Some(Format::Csv) => Some(OutputFormat::Csv(b',')),
            Some(Format::Json) => Some(OutputFormat::Json),
            Some(Format::Jsonl) => Some(OutputFormat::JsonLines),
            Some(Format::Arrow) => Some(OutputFormat::Arrow),
            Some(Format::Parquet) => Some(OutputFormat::Parquet),
        }
    }
}

struct Querier<'a> {
    project: Project,
    options: Options,
    format: Option<OutputFormat>,
    arguments: &'a Arguments,
}

pub fn run(global: &Global, arguments: &Arguments) -> Result<Succeeded> {
    if arguments.ends_with_parent {
        signals::end_with_parent()?;
    }
    let ((project, mut options), progress) = (global.open()?, Progress::default());
    options.on_event = Arc::new(move |event| progress.show(event));
    let querier = Querier { project, options, format: arguments.format(global), arguments };
    let script = match &arguments.query {
        Some(query) => query.clone(),
        None if io::stdin().is_terminal() => return querier.shell().map(|()| true),
        None => io::read_to_string(io::stdin()).map_err(|error| Error::io("cannot read standard input", error))?,
    };
    let (mut statements, rest) = split_statements(&script);
    statements.extend(rest.or(statements.is_empty().then_some("")));
    if statements.len() > 1 && arguments.output.is_some() {
        return Err(Error::usage("--output takes the result of one statement, but there are several"));
    }
    if !arguments.keep_going {
        return statements.into_iter().try_for_each(|statement| querier.answer(statement)).map(|()| true);
    }
    let mut succeeded = true;
    for (at, statement) in statements.into_iter().enumerate() {
        if let Err(error) = querier.answer(statement) {
            output::error(&error.about(format_args!("statement {}", at + 1)));
            succeeded = false;
        }
    }
    Ok(succeeded)
}

fn cannot_write(error: io::Error) -> Error {
    Error::io("cannot write the result", error)
}

impl Querier<'_> {
    fn answer(&self, sql: &str) -> Result<()> {
        let rows = match &self.arguments.as_of {
            Some(time) => self.project.sql_as_of(sql, parse_time("--as-of", time, &self.project)?, &self.options)?,
            None => self.project.sql(sql, &self.options)?,
        };
        let rows = if self.format == Some(OutputFormat::Arrow) { rows } else { rows.with_text_intervals() };
        let Some(path) = &self.arguments.output else { return self.print(rows) };
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            return self.write(rows, File::create(path).map_err(cannot_write)?);
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let staged = tempfile::Builder::new().permissions(std::fs::Permissions::from_mode(0o666)).tempfile_in(folder);
        let staged = staged.map_err(cannot_write)?;
        self.write(rows, staged.as_file())?;
        staged.persist(path).map(drop).map_err(|error| cannot_write(error.error))
    }

    fn print(&self, rows: Rows) -> Result<()> {
        let mut out = Stdout::new().map_err(cannot_write)?;
        if !self.arguments.keep_going {
            return self.write(rows, out);
        }
        // Half a result would run into the next one.
        let mut whole = tempfile::spooled_tempfile(SPOOLED_BYTES);
        self.write(rows, &mut whole)?;
        whole.rewind().and_then(|()| io::copy(&mut whole, &mut out)).map(drop).map_err(cannot_write)
    }

    fn write(&self, mut rows: Rows, out: impl Write + Send) -> Result<()> {
        let mut out = BufWriter::with_capacity(256 << 10, out);
        match self.format {
            None => write_table(rows, &mut out)?,
            Some(format) => {
                let schema = rows.schema();
                // Most failures come with the first batch; those should not leave a header behind.
                let first = rows.next().transpose()?;
                let style = Style { keep_formulas: self.arguments.keep_formulas, ..Style::default() };
                let mut encoder = Encoder::new(&mut out, format, schema, &style)?;
                first.map(Ok).into_iter().chain(rows).try_for_each(|batch| encoder.write(&batch?))?;
                let ending: &[u8] = if format == OutputFormat::Json { b"\n" } else { b"" };
                encoder.finish()?.write_all(ending).map_err(cannot_write)?;
            }
        }
        out.flush().map_err(cannot_write)
    }

    fn shell(&self) -> Result<()> {
        let failed = |error| Error::io("cannot use the terminal", error);
        let mut editor = rustyline::DefaultEditor::new().map_err(failed)?;
        output::note("End each statement with a semicolon. SHOW TABLES lists the tables; Ctrl-D leaves.");
        let mut typed = String::new();
        loop {
            match editor.readline(if typed.is_empty() { "spanwise> " } else { "      ... " }) {
                Ok(line)
                    if typed.is_empty() && ["exit", "quit", "\\q"].contains(&line.trim().trim_end_matches(';')) =>
                {
                    return Ok(());
                }
                Ok(line) => typed = typed + &line + "\n",
                Err(ReadlineError::Interrupted) => typed.clear(),
                Err(ReadlineError::Eof) => return Ok(()),
                Err(error) => return Err(failed(error)),
            }
            if let (statements, None) = split_statements(&typed) {
                editor.add_history_entry(typed.trim()).map_err(failed)?;
                statements
                    .into_iter()
                    .filter_map(|statement| self.answer(statement).err())
                    .for_each(|error| output::error(&error));
                typed.clear();
            }
        }
    }
}

fn write_table(rows: Rows, out: &mut impl Write) -> Result<()> {
    let mut print = |page: &[RecordBatch]| {
        let table = pretty_format_batches_with_options(page, &FormatOptions::new().with_null("NULL"))?;
        writeln!(out, "{}", output::printable(table)).map_err(cannot_write)
    };
    let mut page = vec![RecordBatch::new_empty(rows.schema())];
    for batch in rows {
        if page.iter().map(RecordBatch::num_rows).sum::<usize>() >= TABLE_ROWS {
            print(&std::mem::take(&mut page))?;
        }
        page.push(batch?);
    }
    print(&page)
}

/// Standard output without its line buffer, which ends the query quietly once nobody reads it.
struct Stdout(File);

impl Stdout {
    fn new() -> io::Result<Self> {
        Ok(Self(io::stdout().as_fd().try_clone_to_owned()?.into()))
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect_err(exit_if_closed)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn exit_if_closed(error: &io::Error) {
    if error.kind() == io::ErrorKind::BrokenPipe {
        std::process::exit(0);
    }
}
