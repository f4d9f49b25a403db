//! Commands in the background, for callers that must not block, such as async code.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use futures::channel::{mpsc, oneshot};
use futures::executor::{block_on, block_on_stream};
use futures::{FutureExt, SinkExt, Stream, StreamExt};

use crate::error::{Error, Result, guarded};
use crate::plan::Request;
use crate::project::Project;
use crate::run::{Event, Options, Report, STACK_BYTES};
use crate::stop::Stop;

/// A command on a thread of its own. Await it on any runtime, or `wait` for it. Dropping it cancels it.
#[must_use = "dropping a task cancels it"]
pub struct Task<T> {
    result: oneshot::Receiver<Result<T>>,
    events: mpsc::UnboundedReceiver<Event>,
    stop: Stop,
}

impl Project {
    /// Starts a run.
    pub fn submit(self: &Arc<Self>, request: Request, options: &Options) -> Task<Report> {
        self.spawn(options, move |project, options| project.run(&request, options))
    }

    /// Starts any command: `project.spawn(&options, move |project, options| project.plan(&request, options))`.
    pub fn spawn<T: Send + 'static>(
        self: &Arc<Self>,
        options: &Options,
        command: impl FnOnce(&Self, &Options) -> Result<T> + Send + 'static,
    ) -> Task<T> {
        let ((finish, result), (tell, events)) = (oneshot::channel(), mpsc::unbounded());
        let (project, stop, on_event, end) =
            (self.clone(), options.stop.child(), options.on_event.clone(), tell.clone());
        let on_event = Arc::new(move |event: Event<&str>| {
            on_event(event);
            let _ = tell.unbounded_send(event.into());
        });
        let options = Options { stop: stop.clone(), on_event, ..options.clone() };
        // A thread that cannot start drops `finish`, which is reported as any other early end.
        let _ = std::thread::Builder::new().stack_size(4 * STACK_BYTES).spawn(move || {
            let outcome = guarded(|| command(&project, &options));
            end.close_channel();
            finish.send(outcome)
        });
        Task { result, events, stop }
    }

    /// A query's batches, computed as the stream is read. Dropping it ends the query.
    pub fn sql_stream(
        self: &Arc<Self>,
        sql: &str,
        options: &Options,
    ) -> impl Stream<Item = Result<RecordBatch>> + Send + Unpin + use<> {
        let ((mut sender, batches), sql) = (mpsc::channel(1), sql.to_owned());
        let task = self.spawn(options, move |project, options| {
            project.sql(&sql, options)?.try_for_each(|batch| {
                block_on(sender.send(batch?)).map_err(|error| Error::io("nobody reads the rows", error))
            })
        });
        batches.map(Ok).chain(task.into_stream().filter_map(|ended| std::future::ready(ended.err().map(Err))))
    }
}

impl<T> Task<T> {
    /// A run then commits what it has finished, and its report says that it `stopped`.
    pub fn cancel(&self) {
        self.stop.request();
    }

    /// `None` once the command has ended.
    pub async fn next_event(&mut self) -> Option<Event> {
        self.events.next().await
    }

    /// Blocks for each event in turn, until the command has ended.
    pub fn events(&mut self) -> impl Iterator<Item = Event> {
        block_on_stream(&mut self.events)
    }

    pub fn wait(self) -> Result<T> {
        block_on(self)
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<T>> {
        self.result
            .poll_unpin(context)
            .map(|sent| sent.map_err(|error| Error::io("the command's thread ended early", error))?)
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.cancel();
    }
}
