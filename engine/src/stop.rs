//! Stopping a command early.

use std::cell::RefCell;
use std::pin::pin;

use futures::future::{Either, select};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, ErrorKind, Result};
use crate::store::{io_runtime, wait_for_io};

/// Asks the commands that were given it to stop. A run then commits the jobs that have finished,
/// abandons the others, and reports.
#[derive(Clone, Default)]
pub struct Stop(CancellationToken);

thread_local!(static GOVERNING: RefCell<Option<Stop>> = const { RefCell::new(None) });

fn stopped() -> Error {
    Error::new(ErrorKind::Stopped, "it was stopped")
}

impl Stop {
    pub fn request(&self) {
        self.0.cancel();
    }

    /// One that stops with this, and can also be stopped alone.
    pub fn child(&self) -> Self {
        Self(self.0.child_token())
    }

    pub fn is_requested(&self) -> bool {
        self.0.is_cancelled()
    }

    /// Called on each thread that a command starts, so that no job or connector need pass it on.
    pub fn govern_this_thread(&self) {
        GOVERNING.set(Some(self.clone()));
    }

    /// That of the command which this thread works for.
    pub fn current() -> Self {
        GOVERNING.with_borrow(Clone::clone).unwrap_or_default()
    }

    /// Fails if the command that this thread works for has been asked to stop.
    pub fn check() -> Result<()> {
        if GOVERNING.with_borrow(|stop| stop.as_ref().is_some_and(Self::is_requested)) {
            Err(stopped())
        } else {
            Ok(())
        }
    }

    /// Runs a connector's network I/O and waits for it, unless the command is stopped first.
    pub fn wait_for<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        let stop = Self::current();
        wait_for_io(async move { stop.or_else(work).await? })
    }

    /// Calls `interrupt` if the command is stopped before the returned guard is dropped.
    pub fn on_request(&self, interrupt: Box<dyn FnOnce() + Send>) -> Result<impl Send + use<>> {
        let (stop, done) = (self.clone(), CancellationToken::new());
        let guard = done.clone().drop_guard();
        io_runtime()?.spawn(async move { stop.or_else(done.cancelled()).await.map_err(|_| interrupt()) });
        Ok(guard)
    }

    /// Pauses, unless the command is stopped first.
    pub fn sleep(pause: std::time::Duration) -> Result<()> {
        Self::wait_for(async move {
            tokio::time::sleep(pause).await;
            Ok(())
        })
    }

    /// Waits for some work, unless the command is stopped first.
    pub async fn or_else<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        match select(pin!(self.0.cancelled()), pin!(work)).await {
            Either::Left(_) => Err(stopped()),
            Either::Right((done, _)) => Ok(done),
        }
    }
}
