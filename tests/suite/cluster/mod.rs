//! A real scheduler and real executors, each a process on loopback.

mod answers;
mod failures;
mod security;

use std::fs::File;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{BINARY, Outcome, Scratch, TOKEN_FILE, wait_until};

/// What a note says of a statement that could not go to the cluster.
const RAN_HERE: &str = "not on the cluster";
pub const RAN_AGAIN: &str = "an executor was lost, so the statement was run again";

/// A scheduler or an executor. Its folder is its working folder, and holds its log and its temporary files.
pub struct Process {
    child: Child,
    folder: Scratch,
    address: String,
}

impl Process {
    fn start(arguments: &[&str], token: Option<&str>) -> Self {
        Self::at("127.0.0.1:0", arguments, token)
    }

    fn at(address: &str, arguments: &[&str], token: Option<&str>) -> Self {
        let mut command = Command::new(BINARY);
        command.envs([TOKEN_FILE]).envs(token.map(|token| ("TAILRACE_CLUSTER_TOKEN", token)));
        Self::of(command, address, arguments)
    }

    fn of(mut command: Command, address: &str, arguments: &[&str]) -> Self {
        let folder = Scratch::new();
        command.args(arguments).args(["--listen", address]).current_dir(folder.path("")).env("TMPDIR", folder.path(""));
        let child = command.stderr(File::create(folder.path("log")).unwrap()).spawn().unwrap();
        let mut process = Self { child, folder, address: String::new() };
        process.await_log("listening on 127.0.0.1:");
        process.address = process.log().lines().next().unwrap().rsplit(' ').next().unwrap().to_owned();
        process
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path("log")).unwrap()
    }

    #[track_caller]
    fn await_log(&self, words: &str) {
        assert!(wait_until(|| self.log().contains(words) && self.log().ends_with('\n')), "{}", self.log());
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// How many jobs have shuffle files here.
    fn jobs_with_files(&self) -> usize {
        let entries = self.folder.path("").read_dir().unwrap().map(|entry| entry.unwrap().path());
        entries.filter(|path| path.is_dir()).flat_map(|path| path.read_dir().unwrap()).count()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

pub struct Cluster {
    pub scheduler: Process,
    pub executors: Vec<Process>,
}

impl Cluster {
    /// With two executors of one thread.
    pub fn start() -> Self {
        Self::with(&["1", "1"], None)
    }

    fn with(threads: &[&str], token: Option<&str>) -> Self {
        let scheduler = Process::start(&["scheduler"], token);
        let start =
            |threads| Process::start(&["executor", "--scheduler", &scheduler.address, "--threads", threads], token);
        let executors: Vec<_> = threads.iter().copied().map(start).collect();
        executors.iter().for_each(|executor| executor.await_log("joined"));
        Self { scheduler, executors }
    }

    pub fn flags(&self) -> [&str; 2] {
        ["--cluster", &self.scheduler.address]
    }

    /// Runs a script, all of which must go to the cluster.
    #[track_caller]
    pub fn run(&self, scratch: &Scratch, script: &str) -> Outcome {
        let outcome = scratch.run_with(script, &self.flags());
        assert!(!outcome.stderr.contains(RAN_HERE), "{script}\n{}", outcome.stderr);
        outcome
    }

    /// Starts a script that calls the [`Gate`], and returns when both executors are waiting at it.
    pub fn run_to_gate(&self, scratch: &Scratch, script: &str) -> Gate {
        let folder = scratch.path("").display().to_string();
        let function = format!(
            r#"register ScriptUDF.`` as gate where lang="python" and dataType="bigint" and code='''
import os, time
is_open = False
def apply(n):
    global is_open
    while not is_open:
        open(f"{folder}/waiting-{{os.getppid()}}", "w").write(str(os.getpid()))
        is_open = os.path.exists("{folder}/open")
        time.sleep(0.05)
    return n
''';"#
        );
        let mut command = scratch.command();
        command.args(["run", "--format", "jsonl", "-c", &format!("{function}\n{script}")]).args(self.flags());
        let mut driver = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let is_waiting = |executor: &Process| scratch.path(&format!("waiting-{}", executor.child.id())).exists();
        let arrived = wait_until(|| self.executors.iter().all(is_waiting) || driver.try_wait().unwrap().is_some());
        if !arrived || driver.try_wait().unwrap().is_some() {
            driver.kill().unwrap();
            panic!("the executors did not come to the gate: {:?}", Outcome::from(driver.wait_with_output().unwrap()));
        }
        Gate { driver, key: scratch.path("open") }
    }
}

/// A script whose tasks wait inside the function `gate`.
pub struct Gate {
    driver: Child,
    key: std::path::PathBuf,
}

impl Gate {
    /// Lets the tasks go on, and waits for the script to end.
    pub fn open(self) -> Outcome {
        std::fs::write(&self.key, "").unwrap();
        self.outcome()
    }

    fn outcome(self) -> Outcome {
        self.driver.wait_with_output().unwrap().into()
    }
}

/// Four files that are large enough to be shared out. The keys repeat, within files and between them.
pub fn events() -> Scratch {
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(7));
    for file in 0..4 {
        let mut text = "n,id,kind,since,until,note\n".to_owned();
        for row in 0..5000 {
            let (id, since) = (random.u32(..3000), random.u32(..1000));
            let note =
                if row % 7 == 0 { String::new() } else { format!("a note that is longer than most {}", random.u8(..)) };
            text += &format!("{},{id},k{},{since},{},{note}\n", file * 5000 + row, id % 11, since + random.u32(..200));
        }
        scratch.write(&format!("events/{file}.csv"), text);
    }
    scratch
}

pub const EVENTS: &str = r#"load csv.`events` where header="true" and inferSchema="true" as t;"#;
