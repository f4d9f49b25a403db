//! Runs a query as a process of its own, which is killed if it passes its limits or its client leaves.
//! Within the server, a single SQL function could allocate without bound.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use serde::Deserialize;
use spanwise_engine::time::Zone;
use spanwise_engine::{Error, Result, split_statements};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;

use crate::Server;
use crate::api::Refusal;

/// Up to this much of a result is held back, so that a failure can still be answered as one.
const HELD_BYTES: usize = 4 << 20;
const READ_BYTES: usize = 256 << 10;
const FORMATS: [(&str, &str); 5] = [
    ("json", "application/json"),
    ("jsonl", "application/jsonl"),
    ("csv", "text/csv; charset=utf-8"),
    ("arrow", "application/vnd.apache.arrow.stream"),
    ("parquet", "application/vnd.apache.parquet"),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Query {
    query: String,
    format: Option<String>,
}

pub(crate) async fn answer(server: Arc<Server>, Query { query, format }: Query) -> Result<Response, Refusal> {
    let chosen = FORMATS.into_iter().find(|(name, _)| *name == format.as_deref().unwrap_or("json"));
    let (format, media_type) = chosen.ok_or_else(|| Error::usage("`format` is json, jsonl, csv, arrow or parquet"))?;
    let (statements, rest) = split_statements(&query);
    if statements.len() + usize::from(rest.is_some()) != 1 {
        return Err(Error::usage("send one statement").into());
    }
    let (turn, (sender, mut chunks)) = (server.take_turn().await?, mpsc::channel(4));
    tokio::spawn(async move {
        let timeout = server.settings.query_timeout;
        let outcome = tokio::select! {
            outcome = run(&server, &query, format, &sender) => outcome,
            () = sender.closed() => Ok(()),
            () = tokio::time::sleep(timeout) => Err(Error::data(format!("the query passed its limit of {timeout:?}")).hint("narrow it, or raise --query-timeout")),
        };
        drop(turn);
        server.metrics.add("queries_total", &[("outcome", if outcome.is_ok() { "answered" } else { "refused" })], 1);
        if let Err(error) = outcome {
            let _ = sender.send(Err(error)).await;
        }
    });
    let (mut held, content_type) = (Vec::new(), [(header::CONTENT_TYPE, media_type)]);
    while held.len() < HELD_BYTES {
        match chunks.recv().await {
            Some(chunk) => {
                held.extend_from_slice(&chunk.map_err(|error| Refusal(StatusCode::BAD_REQUEST, error.to_string()))?)
            }
            None => return Ok((content_type, held).into_response()),
        }
    }
    // From here on, a failure breaks the connection.
    let rest = futures::stream::poll_fn(move |context| chunks.poll_recv(context));
    Ok((content_type, Body::from_stream(futures::stream::iter([Ok(held.into())]).chain(rest))).into_response())
}

async fn run(server: &Server, query: &str, format: &str, chunks: &mpsc::Sender<Result<Bytes>>) -> Result<()> {
    let (settings, memory, failed) =
        (&server.settings, server.query_memory(), |error| Error::io("cannot run the query", error));
    let mut child = Command::new(&settings.binary)
        .arg("-C")
        .arg(&settings.dir)
        .args([
            "sql",
            "--format",
            format,
            "--jobs",
            &settings.options.jobs.to_string(),
            "--memory",
            &format!("{}MiB", memory >> 20),
        ])
        .args(["--ends-with-parent", "--now", &Zone::utc().show(server.now())])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(failed)?;
    let pid = Pid::from_u32(child.id().unwrap_or_default());
    tokio::select! {
        relayed = relay(&mut child, query, chunks) => relayed.map_err(failed)?,
        // What the engine does not count may take as much again.
        () = outgrow(pid, 2 * memory as u64) => Err(Error::data(format!("the query passed its limit of {} MiB", memory >> 20)).hint("narrow it, or raise --memory")),
    }
}

async fn relay(child: &mut Child, query: &str, chunks: &mpsc::Sender<Result<Bytes>>) -> std::io::Result<Result<()>> {
    let (Some(mut input), Some(mut output), Some(mut errors)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(std::io::ErrorKind::BrokenPipe.into());
    };
    // It does not read the query if the project is at fault, and then says so.
    let _ = input.write_all(query.as_bytes()).await;
    drop(input);
    let mut message = String::new();
    let copy = async {
        let mut chunk = Vec::with_capacity(READ_BYTES);
        while output.read_buf(&mut chunk).await? > 0 && chunks.send(Ok(Bytes::copy_from_slice(&chunk))).await.is_ok() {
            chunk.clear();
        }
        Ok(())
    };
    tokio::try_join!(copy, errors.read_to_string(&mut message))?;
    let (status, message) = (child.wait().await?, message.trim().trim_start_matches("error: "));
    Ok(match message {
        _ if status.success() => Ok(()),
        "" => Err(Error::data(format!("the query ended with {status}"))),
        message => Err(Error::data(message)),
    })
}

/// Ends once a process holds more memory than this.
async fn outgrow(pid: Pid, bytes: u64) {
    let (mut system, memory) = (System::new(), ProcessRefreshKind::nothing().without_tasks().with_memory());
    while system.process(pid).is_none_or(|process| process.memory() <= bytes) {
        tokio::time::sleep(Duration::from_millis(50)).await;
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, memory);
    }
}
