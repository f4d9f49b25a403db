//! Another program as a step: the `run` of a source or a model.

mod code;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, PipeWriter, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal};

use crate::error::{Error, Result, cannot_spill};
use crate::project::Settings;
use crate::stop::Stop;
use crate::time::{Calendar, Period, Span, Template, Zone};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
const ERROR_TAIL_BYTES: u64 = 2000;

pub struct Program {
    arguments: Vec<Template>,
    /// The arguments as the project writes them, without any secret.
    pub written: Vec<String>,
    dir: PathBuf,
    timeout: Duration,
    /// The code that a fingerprint was made of, by path.
    pinned: BTreeMap<PathBuf, String>,
}

/// What a program's rows depend on, beside its input and its arguments as written.
pub(crate) struct Pinned {
    /// The text of the first argument that names a text file in the project.
    pub script: Option<String>,
    /// The texts of its other files, and the arguments that hold a `${NAME}`, filled in.
    pub rest: Vec<String>,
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
            pinned: BTreeMap::new(),
        })
    }

    /// From now on, a run fails if the script or one of its modules has changed.
    pub(crate) fn pin(&mut self) -> Pinned {
        let render = |argument: &Template| argument.render(Span::new(0, 1), &Zone::utc(), String::push_str);
        let arguments: Vec<String> = self.arguments.iter().map(render).collect();
        let paths = arguments.iter().map(|argument| self.dir.join(argument)).filter(|path| path.starts_with(&self.dir));
        let named: Vec<(PathBuf, String)> = paths.filter_map(|path| Some((path.clone(), code::read(&path)?))).collect();
        let modules = code::modules(&self.dir, &arguments, &named);
        let filled = arguments.iter().zip(&self.written).filter(|(_, written)| written.contains("${"));
        let texts = named.iter().skip(1).map(|(_, text)| text).chain(modules.values());
        let rest = filled.map(|(argument, _)| argument).chain(texts).cloned().collect();
        let script = named.first().map(|(_, text)| text.clone());
        // The other arguments may name files that the program writes.
        self.pinned = named.into_iter().take(1).chain(modules).collect();
        Pinned { script, rest }
    }

    /// Runs it for a span, and returns its standard output.
    pub fn run(&self, span: Span, zone: &Zone, input: Option<File>) -> Result<File> {
        let mut arguments = self.arguments.iter().map(|argument| argument.render(span, zone, String::push_str));
        let (name, shown) = (arguments.next().unwrap_or_default(), &self.written[0]);
        let ((output, stdout), (errors, stderr)) = (capture().map_err(cannot_spill)?, capture().map_err(cannot_spill)?);
        let mut command = Command::new(if name.contains('/') { self.dir.join(name) } else { name.into() });
        command.args(arguments).current_dir(&self.dir).env_remove("SPANWISE_TOKEN").process_group(0);
        command.stdin(input.map_or(Stdio::null(), Stdio::from)).stdout(stdout).stderr(stderr);
        // SAFETY: it is one system call, and takes no lock and no memory.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let mut child = command.spawn().map_err(|error| {
            Error::io(format_args!("cannot start {shown}"), error)
                .hint("`run` starts with a program on the PATH, or a path from the project's folder")
        })?;
        // It holds the pipes open.
        drop(command);
        let started = Instant::now();
        let status = wait(started, self.timeout, || child.try_wait().transpose());
        // Whatever it left running could still write to its output.
        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        let _ = child.wait();
        let status = status?.transpose().map_err(|error| Error::io("cannot wait for a program", error))?;
        let tail =
            || errors.recv_timeout(Duration::from_secs(1)).ok().and_then(Result::ok).map(tail).unwrap_or_default();
        let output = match status {
            Some(status) if !status.success() => {
                // A full disk breaks its pipe.
                output.try_recv().ok().transpose().map_err(cannot_spill)?;
                return Err(Error::data(format!("{shown} failed with {status}{}", tail())));
            }
            Some(_) => wait(started, self.timeout + Duration::from_secs(1), || output.try_recv().ok())?,
            None => None,
        };
        let late =
            || Error::data(format!("{shown} did not end within {:?}{}", self.timeout, tail())).hint("raise `timeout`");
        let mut output = output.ok_or_else(late)?.map_err(cannot_spill)?;
        if self.pinned.iter().any(|(path, text)| code::read(path).as_ref() != Some(text)) {
            return Err(Error::data("its script was edited during the run").hint("run again"));
        }
        output.rewind().map(|()| output).map_err(cannot_spill)
    }
}

/// A pipe, and the file that holds all that was written once it is closed. A program that was given the
/// file itself would empty it by opening `/dev/stdout`.
fn capture() -> io::Result<(Receiver<io::Result<File>>, PipeWriter)> {
    let ((mut reader, writer), (sender, copied), mut file) = (io::pipe()?, channel(), tempfile::tempfile()?);
    std::thread::Builder::new().spawn(move || sender.send(io::copy(&mut reader, &mut file).map(|_| file)))?;
    Ok((copied, writer))
}

/// `None` if the time is up.
fn wait<T>(started: Instant, timeout: Duration, mut look: impl FnMut() -> Option<T>) -> Result<Option<T>> {
    loop {
        Stop::check()?;
        match look() {
            None if started.elapsed() < timeout => std::thread::sleep(
                (started.elapsed() / 50).clamp(Duration::from_micros(200), Duration::from_millis(50)),
            ),
            found => return Ok(found),
        }
    }
}

fn tail(mut errors: File) -> String {
    let (length, mut bytes) = (errors.stream_position().unwrap_or(0), Vec::new());
    let _ = errors
        .seek(SeekFrom::Start(length.saturating_sub(ERROR_TAIL_BYTES)))
        .and_then(|_| errors.read_to_end(&mut bytes));
    let text = String::from_utf8_lossy(&bytes);
    // A line that was cut could start with the end of a secret, which would no longer be recognised.
    text.trim_end().lines().skip(usize::from(length > ERROR_TAIL_BYTES)).map(|line| format!("\n  | {line}")).collect()
}
