//! Another program as a step: the `run` of a source or a model.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::error::{Error, Result, cannot_spill};
use crate::project::Settings;
use crate::stop::Stop;
use crate::time::{Calendar, Period, Span, Template, Zone};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
const ERROR_TAIL_BYTES: u64 = 2000;
const LONGEST_SCRIPT: u64 = 1 << 20;

pub struct Program {
    arguments: Vec<Template>,
    /// The arguments as the project writes them, without any secret.
    pub written: Vec<String>,
    dir: PathBuf,
    timeout: Duration,
}

impl Program {
    /// Reads `run` and `timeout`.
    pub fn new(settings: &Settings, dir: &Path, calendar: &Calendar) -> Result<Self> {
        let run = settings.require("run")?;
        if !run.is_list() || run.items().is_empty() {
            return Err(run
                .error("expected a list of the program and its arguments")
                .hint("there is no shell: run = [\"python\", \"step.py\", \"{{ ds }}\"]"));
        }
        let duration = |text: &str| {
            let micros = Period::parse(text)?.fixed().filter(|micros| *micros > 0);
            micros
                .map(|micros| Duration::from_micros(micros as u64))
                .ok_or_else(|| Error::project("expected a time such as \"90s\""))
        };
        Ok(Self {
            arguments: run.items().iter().map(|item| item.template(calendar)).collect::<Result<_>>()?,
            written: run.items().iter().map(|item| Ok(item.written()?.into())).collect::<Result<_>>()?,
            dir: dir.into(),
            timeout: settings.read("timeout", |timeout| timeout.parse(duration))?.unwrap_or(DEFAULT_TIMEOUT),
        })
    }

    /// The text of the first argument that names a text file in the project.
    pub(crate) fn script(&self) -> Option<String> {
        let paths = self.written.iter().filter(|path| Path::new(path).is_relative()).map(|path| self.dir.join(path));
        let is_small =
            |path: &PathBuf| path.metadata().is_ok_and(|about| about.is_file() && about.len() <= LONGEST_SCRIPT);
        paths.filter(is_small).find_map(|path| std::fs::read_to_string(path).ok())
    }

    /// Runs it for a span, and returns its standard output. Files stand in for pipes, so nothing can block.
    pub fn run(&self, span: Span, zone: &Zone, input: Option<File>) -> Result<File> {
        let mut arguments = self.arguments.iter().map(|argument| argument.render(span, zone, String::push_str));
        let (name, shown) = (arguments.next().unwrap_or_default(), &self.written[0]);
        let (mut output, errors) =
            (tempfile::tempfile().map_err(cannot_spill)?, tempfile::tempfile().map_err(cannot_spill)?);
        let mut child = Command::new(if name.contains('/') { self.dir.join(name) } else { name.into() })
            .args(arguments)
            .current_dir(&self.dir)
            .env_remove("SPANWISE_TOKEN")
            .stdin(input.map_or(Stdio::null(), Stdio::from))
            .stdout(output.try_clone().map_err(cannot_spill)?)
            .stderr(errors.try_clone().map_err(cannot_spill)?)
            .process_group(0)
            .spawn()
            .map_err(|error| {
                Error::io(format_args!("cannot start {shown}"), error)
                    .hint("`run` starts with a program on the PATH, or a path from the project's folder")
            })?;
        let ended = self.wait(&mut child);
        // Whatever it left running could still write to its output.
        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        let _ = child.wait();
        match ended? {
            Some(status) if status.success() => output.rewind().map(|()| output).map_err(cannot_spill),
            Some(status) => Err(Error::data(format!("{shown} failed with {status}{}", tail(errors)))),
            None => Err(Error::data(format!("{shown} did not end within {:?}{}", self.timeout, tail(errors)))
                .hint("raise `timeout`")),
        }
    }

    /// `None` if its time is up.
    fn wait(&self, child: &mut Child) -> Result<Option<ExitStatus>> {
        let started = Instant::now();
        loop {
            Stop::check()?;
            match child.try_wait().map_err(|error| Error::io("cannot wait for a program", error))? {
                None if started.elapsed() < self.timeout => std::thread::sleep(
                    (started.elapsed() / 50).clamp(Duration::from_micros(200), Duration::from_millis(50)),
                ),
                status => return Ok(status),
            }
        }
    }
}

fn tail(mut errors: File) -> String {
    let (length, mut bytes) = (errors.stream_position().unwrap_or(0), Vec::new());
    let _ = errors
        .seek(SeekFrom::Start(length.saturating_sub(ERROR_TAIL_BYTES)))
        .and_then(|_| errors.read_to_end(&mut bytes));
    let text = String::from_utf8_lossy(&bytes);
    // A word that was cut could be the end of a secret, which would no longer be recognised.
    let text = if length > ERROR_TAIL_BYTES { text.trim_start_matches(|c: char| !c.is_whitespace()) } else { &text };
    text.trim().lines().map(|line| format!("\n  | {line}")).collect()
}
