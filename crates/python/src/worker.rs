//! The worker processes. A message in either direction is its number of parts, their lengths, and the parts.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use base::{Error, Result, bail, error};
use datafusion::arrow::buffer::{Buffer, MutableBuffer};
use tokio::runtime::{Handle, RuntimeFlavor};

const PROGRAM: &str = "python3";
/// Files in the working folder must not stand in for the modules that the worker imports.
const START: &str =
    "import sys; sys.path = list(filter(None, sys.path)); import os; exec(os.environ.pop('TAILRACE_WORKER'))";
/// How often a call that waits for its worker checks whether it is still wanted.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

static IDLE: Mutex<Vec<Worker>> = Mutex::new(Vec::new());

fn idle() -> MutexGuard<'static, Vec<Worker>> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Sends a request to a worker and returns its answer. The worker is killed if the answer stops being wanted.
pub fn exchange(request: &[Buffer], is_wanted: &dyn Fn() -> bool) -> Result<Vec<Buffer>> {
    if !is_wanted() {
        bail!("the statement was cancelled");
    }
    let work = || {
        let alive = |mut worker: Worker| matches!(worker.process.try_wait(), Ok(None)).then_some(worker);
        let reused = std::iter::from_fn(|| idle().pop()).find_map(alive);
        let mut worker = reused.map_or_else(|| Worker::start(is_wanted), Ok)?;
        let mut connection = Connection { socket: &worker.socket, is_wanted };
        let answer = connection.send(request).and_then(|()| connection.receive()).map_err(|_| worker.kill())?;
        idle().push(worker);
        Ok(answer)
    };
    // The runtime must stay free for signals, timers and other statements.
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

struct Worker {
    /// The worker's standard output is a lifeline: when this end closes, for any reason, the system ends the worker.
    process: Child,
    socket: UnixStream,
}

impl Worker {
    fn start(is_wanted: &dyn Fn() -> bool) -> Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(POLL_INTERVAL))?;
        socket.set_write_timeout(Some(POLL_INTERVAL))?;
        let process = Command::new(PROGRAM)
            .args(["-c", START])
            .env("TAILRACE_WORKER", include_str!("worker.py"))
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::piped())
            // Ctrl-C is for us to act on: a stream finishes its micro-batch first.
            .process_group(0)
            .spawn();
        let advice = format!("functions in Python need version 3.10 or later, as `{PROGRAM}` on the PATH");
        let process = process.map_err(|error| error!("cannot start Python: {error}").hint(&advice))?;
        let mut worker = Self { process, socket };
        // The worker sends a greeting once its lifeline is set up.
        let greeting = Connection { socket: &worker.socket, is_wanted }.receive();
        greeting.map_err(|_| worker.kill().hint(advice))?;
        Ok(worker)
    }

    /// Kills the worker, and returns the error that reports its end.
    fn kill(&mut self) -> Error {
        // The lifeline also ends the processes that the worker has started.
        self.process.stdout = None;
        _ = self.process.kill();
        self.process.wait().map_or_else(Error::from, |status| error!("Python ended without an answer ({status})"))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A socket on which waiting fails once the answer is not wanted.
struct Connection<'a> {
    socket: &'a UnixStream,
    is_wanted: &'a dyn Fn() -> bool,
}

impl Connection<'_> {
    fn send(&mut self, parts: &[Buffer]) -> io::Result<()> {
        let numbers = [parts.len()].into_iter().chain(parts.iter().map(Buffer::len));
        self.write_all(&numbers.flat_map(|number| (number as u64).to_ne_bytes()).collect::<Vec<_>>())?;
        parts.iter().try_for_each(|part| self.write_all(part))
    }

    fn receive(&mut self) -> io::Result<Vec<Buffer>> {
        let count = self.part(8)?.typed_data::<u64>()[0];
        let lengths = self.part(count * 8)?;
        lengths.typed_data::<u64>().iter().map(|length| self.part(*length)).collect()
    }

    /// Reads one part of a message into a buffer that is aligned for any type.
    fn part(&mut self, length: u64) -> io::Result<Buffer> {
        let mut part = MutableBuffer::from_len_zeroed(length as usize);
        self.read_exact(&mut part)?;
        Ok(part.into())
    }

    /// Repeats `transfer` after each timeout, for as long as the answer is wanted.
    fn retry_while_wanted(&self, mut transfer: impl FnMut(&UnixStream) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            match transfer(self.socket) {
                Err(error) if error.kind() == ErrorKind::WouldBlock && (self.is_wanted)() => {}
                outcome => return outcome,
            }
        }
    }
}

impl Read for Connection<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.retry_while_wanted(|mut socket| socket.read(bytes))
    }
}

impl Write for Connection<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry_while_wanted(|mut socket| socket.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
