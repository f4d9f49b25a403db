use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use spanwise_engine::values::parse_instant;
use spanwise_engine::{Error, Options, Project, Request, Result, TimeRange, quote};

use crate::{commands, demo};

/// make for time-partitioned data
#[derive(Parser)]
#[command(
    name = "spanwise",
    version,
    after_help = "Exit status: 0 done, 1 a job or query failed, 2 bad usage or project."
)]
pub struct Arguments {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Make the donut project, build it, corrupt a day at its source and repair that
    Demo(demo::Arguments),
    /// Start a project; given data files, write their source entry
    Init(commands::init::Arguments),
    /// Show what a run would do, why, and the bytes it would read
    Plan(commands::run::Arguments),
    /// Bring tables and what they need up to date
    Run(commands::run::Arguments),
    /// Build spans whatever their receipts say, then what that makes stale
    Rebuild(commands::run::Rebuild),
    /// Query the tables
    Sql(commands::sql::Arguments),
    /// Show a calendar of built, stale, missing and failed spans
    Status(Selection),
    /// List past commits
    Log(commands::log::Arguments),
    /// Give a table back the rows and receipts of an earlier version
    Rollback(commands::rollback::Arguments),
    /// Delete the files that nothing needs
    Vacuum(commands::vacuum::Arguments),
    /// Compare stored rows with a build from nothing
    Verify(Selection),
    /// Keep a model's built spans although its definition changed
    Accept(commands::accept::Arguments),
    /// Run the project as spans close, with a job API and a web page
    Serve(commands::serve::Arguments),
    /// Start a process of a cluster
    #[command(subcommand)]
    Cluster(commands::cluster::Role),
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// The project's folder
    #[arg(short = 'C', global = true, value_name = "DIR", default_value = ".")]
    pub dir: PathBuf,
    /// Act as if it were this time
    #[arg(long, global = true, value_name = "TIME")]
    pub now: Option<String>,
    /// How many cores to use [default: all]
    #[arg(long, short, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub jobs: Option<u16>,
    /// How much memory to use, such as 512MB [default: three quarters of the machine's or its cgroup's]
    #[arg(long, global = true, value_name = "SIZE", value_parser = parse_size)]
    pub memory: Option<usize>,
    /// Run jobs and queries through the scheduler at this address
    #[arg(long, global = true, value_name = "URL")]
    pub cluster: Option<String>,
    /// Print lines of progress although standard error is no terminal
    #[arg(long, global = true)]
    pub progress: bool,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Args)]
pub struct Selection {
    /// Tables or exports [default: all]
    #[arg(value_name = "TABLE")]
    pub tables: Vec<String>,
    #[command(flatten)]
    pub range: Range,
}

#[derive(Args)]
pub struct Range {
    /// Select the spans that end after this
    #[arg(long, value_name = "SPAN|TIME")]
    pub from: Option<String>,
    /// Select up to this span, included
    #[arg(long, value_name = "SPAN", conflicts_with = "until")]
    pub through: Option<String>,
    /// Select the spans that have ended by this time
    #[arg(long, value_name = "TIME")]
    pub until: Option<String>,
}

impl From<Range> for TimeRange {
    fn from(Range { from, through, until }: Range) -> Self {
        Self { from, through, until }
    }
}

impl From<Selection> for Request {
    fn from(selection: Selection) -> Self {
        Self { tables: selection.tables, range: selection.range.into(), ..Self::default() }
    }
}

impl Global {
    pub fn open(&self) -> Result<(Project, Options)> {
        let project = Project::open(&self.dir, &spanwise_connectors::all())?;
        let mut options = self.resources();
        if let Some(now) = &self.now {
            options.now = parse_time("--now", now, &project)?;
        }
        options.cluster = self.cluster.as_deref().map(commands::cluster::connect).transpose()?;
        Ok((project, options))
    }

    pub fn resources(&self) -> Options {
        let default = Options::default();
        let jobs = self.jobs.and_then(|jobs| NonZeroUsize::new(jobs.into())).unwrap_or(default.jobs);
        Options { jobs, memory: self.memory.unwrap_or(default.memory), ..default }
    }
}

pub fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.to_socket_addrs()
        .ok()
        .and_then(|mut found| found.next())
        .ok_or("expected a host and a port, such as 127.0.0.1:8787")
}

pub fn parse_time(option: &str, text: &str, project: &Project) -> Result<i64> {
    parse_instant(text, project.zone()).ok_or_else(|| {
        Error::usage(format!("{option} {} is not a time", quote(text))).hint("write 2025-02-14 or 2025-02-14T05:30Z")
    })
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let unit = match &*unit.to_lowercase() {
        "m" | "mb" => 1e6,
        "mib" => f64::from(1 << 20),
        "g" | "gb" => 1e9,
        "gib" => f64::from(1 << 30),
        _ => 0.0,
    };
    let bytes = number.trim().parse::<f64>().map(|number| number * unit).ok().filter(|bytes| *bytes >= 1e6);
    bytes.map(|bytes| bytes as usize).ok_or("expected a size such as 512MB or 4GiB")
}
