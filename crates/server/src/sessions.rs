//! The worker processes: one for each session, one for each script that needs no session, and a spare.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use base::{Result, error};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::process::{Launcher, Link, Process};
use crate::protocol::Task;
use crate::{Config, locked};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The owner of a session, or None for the session that all clients share.
pub type Key = Option<String>;

pub struct Sessions {
    launcher: Launcher,
    max_sessions: usize,
    state: Mutex<State>,
}

struct State {
    kept: HashMap<Key, Kept>,
    /// A process that is started ahead of need, so that no request waits for one to start.
    spare: Process,
    in_use: Vec<Weak<Process>>,
}

struct Kept {
    process: Arc<Process>,
    used: Instant,
}

impl Sessions {
    pub fn new(config: &Config) -> Result<Self> {
        let launcher = Launcher::new(config.setup.clone())?;
        let state = State { kept: HashMap::new(), spare: launcher.launch()?, in_use: Vec::new() };
        Ok(Self { launcher, max_sessions: config.max_sessions, state: state.into() })
    }

    fn fresh(&self, state: &mut State) -> Result<Arc<Process>> {
        let spare = std::mem::replace(&mut state.spare, self.launcher.launch()?);
        let process = Arc::new(if spare.is_alive() { spare } else { self.launcher.launch()? });
        state.in_use.push(Arc::downgrade(&process));
        Ok(process)
    }

    pub fn start(&self, key: Key, job: u64, task: Task) -> Result<Link> {
        let state = &mut *locked(&self.state);
        state.kept.retain(|_, kept| kept.process.is_alive());
        if let Some(kept) = state.kept.get_mut(&key) {
            kept.used = Instant::now();
            return Ok(kept.process.start(job, task));
        }
        if !task.is_kept {
            return Ok(self.fresh(state)?.start(job, Task { is_alone: true, ..task }));
        }
        if state.kept.len() >= self.max_sessions {
            let idle = state.kept.iter().filter(|(_, kept)| kept.process.jobs() == 0);
            let oldest = idle.min_by_key(|(_, kept)| kept.used).map(|(key, _)| key.clone());
            let full = || {
                error!("all {} sessions are busy", self.max_sessions)
                    .hint("try again, or raise --max-sessions")
                    .outage()
            };
            state.kept.remove(&oldest.ok_or_else(full)?);
        }
        let process = self.fresh(state)?;
        state.kept.insert(key, Kept { process: process.clone(), used: Instant::now() });
        Ok(process.start(job, task))
    }

    pub fn start_alone(&self, job: u64, task: Task) -> Result<Link> {
        Ok(self.fresh(&mut locked(&self.state))?.start(job, Task { is_alone: true, ..task }))
    }

    /// Gives up the process of a job that will not stop. The process ends at once, or when its other jobs have ended.
    pub fn retire(&self, link: Link) {
        locked(&self.state).kept.retain(|_, kept| !Arc::ptr_eq(&kept.process, &link.process));
        let process = link.process.clone();
        drop(link);
        if process.jobs() == 0 {
            process.kill(error!("a job would not stop"));
        }
    }

    /// Shares memory among the busy processes, ends the largest whenever all together still hold too much, and ends
    /// idle sessions. It never returns.
    pub async fn watch(&self, config: &Config) -> Result<()> {
        let mut system = System::new()?;
        let max_bytes = config.max_memory.unwrap_or(engine::machine_memory()? / 10 * 9) as u64;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let processes = self.expire(config.session_timeout);
            if processes.iter().all(|process| process.jobs() == 0) {
                continue;
            }
            let ids: Vec<_> = processes.iter().map(|process| Pid::from_u32(process.id)).collect();
            let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
            // Processes that have ended are listed too, or `system` would keep their entries.
            let known: Vec<_> = system.processes().keys().filter(|id| !ids.contains(id)).chain(&ids).copied().collect();
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&known), true, wanted);
            let sizes = ids.iter().map(|id| system.process(*id).map_or(0, sysinfo::Process::memory));
            let busy = processes.iter().filter(|process| process.jobs() > 0).count().max(1) as u64;
            let (held, spill_bytes) = (sizes.clone().sum::<u64>(), max_bytes / 4 * 3);
            for (own, process) in sizes.clone().zip(&processes).filter(|(_, process)| process.jobs() > 0) {
                // A session may use what the others leave, and is always owed an equal part.
                process.share_memory(spill_bytes.saturating_sub(held - own).max(spill_bytes / busy));
            }
            let largest = sizes.zip(&processes).max_by_key(|(bytes, _)| *bytes);
            if let Some((bytes, process)) = largest.filter(|_| held > max_bytes) {
                let own = bytes >> 20;
                let all = max_bytes >> 20;
                process
                    .kill(error!("out of memory: the session held {own} MB, and --max-memory allows {all} MB for all"));
            }
        }
    }

    /// Ends the sessions that have been idle too long, and returns the processes that remain.
    fn expire(&self, idle_timeout: Duration) -> Vec<Arc<Process>> {
        let state = &mut *locked(&self.state);
        for kept in state.kept.values_mut().filter(|kept| kept.process.jobs() > 0) {
            kept.used = Instant::now();
        }
        state.kept.retain(|_, kept| kept.process.jobs() > 0 || kept.used.elapsed() < idle_timeout);
        state.in_use.retain(|process| process.upgrade().is_some_and(|process| process.is_alive()));
        state.in_use.iter().filter_map(Weak::upgrade).collect()
    }
}
