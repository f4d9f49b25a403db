//! Divides a command's memory among its jobs.
//!
//! An eighth holds rows that wait for the jobs that read them. The rest goes to the jobs in equal
//! shares. Half of a share is for a query's sorts, groupings and joins, which spill beyond it; the
//! other half covers the file that is being written, and what nobody counts.

use std::sync::LazyLock;

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::run::Options;

/// Fewer jobs run at once rather than give one less than this.
const LEAST_SHARE: usize = 96 << 20;

/// What one job or query may use.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub cores: usize,
    pub bytes: usize,
}

impl Share {
    pub fn query_bytes(self) -> usize {
        (self.bytes / 2).max(LEAST_SHARE / 4)
    }

    /// A file is held in memory, for a moment twice.
    pub fn file_bytes(self) -> usize {
        (self.bytes / 6).clamp(8 << 20, 64 << 20)
    }

    /// Rows that are gathered to be sorted. One buffer fills while the last is copied and written.
    pub fn buffer_bytes(self) -> usize {
        (self.bytes / 5).min(192 << 20)
    }
}

impl Options {
    /// How many jobs run at once.
    pub fn workers(&self) -> usize {
        self.jobs.get().min(self.memory / LEAST_SHARE).max(1)
    }

    pub(crate) fn kept_bytes(&self) -> usize {
        (self.memory / 8).min(self.workers() * (128 << 20))
    }

    /// The share of each of this many jobs, if no others run.
    pub(crate) fn share_among(&self, jobs: usize) -> Share {
        let jobs = jobs.clamp(1, self.workers());
        Share { cores: self.workers() / jobs, bytes: (self.memory - self.kept_bytes()) / jobs }
    }

    pub(crate) fn share(&self) -> Share {
        self.share_among(self.workers())
    }
}

/// Three quarters of the machine's memory, or of its cgroup's limit.
pub(crate) fn default_memory() -> usize {
    static TOTAL: LazyLock<u64> = LazyLock::new(|| {
        let (mut system, pid) = (System::new(), sysinfo::Pid::from_u32(std::process::id()));
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let nothing = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing);
        let limits = system.process(pid).and_then(sysinfo::Process::cgroup_limits);
        limits.map_or(system.total_memory(), |limits| limits.total_memory)
    });
    usize::try_from(*TOTAL / 4 * 3).ok().filter(|bytes| *bytes > 0).unwrap_or(1 << 30)
}
