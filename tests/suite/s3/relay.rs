//! Stands between the binary and the server, so that a test can count requests, act just before one, or answer it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use super::server::SERVER;
use crate::support::Outcome;

/// What becomes of a request.
pub enum Verdict {
    Pass,
    /// The relay answers with this status and this body, in the server's place.
    Answer(String, String),
    /// The process gets SIGKILL.
    Kill,
}

/// A request's first line, and where to send the verdict on it.
type Held = (String, mpsc::Sender<Verdict>);

fn relay(mut client: TcpStream, hold: mpsc::Sender<Held>) -> Option<()> {
    let mut server = TcpStream::connect(SERVER.endpoint.strip_prefix("http://")?).ok()?;
    let (mut answers, mut back) = (server.try_clone().ok()?, client.try_clone().ok()?);
    [&client, &server].iter().for_each(|socket| socket.set_nodelay(true).unwrap());
    std::thread::spawn(move || {
        std::io::copy(&mut answers, &mut back).ok();
        back.shutdown(Shutdown::Both).ok()
    });
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = client.read(&mut buffer) {
        let line = buffer[..count].split(|&byte| byte == b'\r').next()?;
        if line.ends_with(b" HTTP/1.1") {
            let (pass, passed) = mpsc::channel();
            hold.send((String::from_utf8_lossy(line).into_owned(), pass)).ok()?;
            if let Verdict::Answer(status, body) = passed.recv().ok()? {
                let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
                client.write_all((head + if line.starts_with(b"HEAD") { "" } else { &body }).as_bytes()).ok()?;
                // Closing with a part of the request unread would reset the connection, and could lose the answer.
                std::io::copy(&mut client, &mut std::io::sink()).ok();
                break;
            }
        }
        server.write_all(&buffer[..count]).ok()?;
    }
    server.shutdown(Shutdown::Both).ok()
}

/// Runs the command, and shows each request to `may_pass` first. When that says no, the process gets SIGKILL.
pub fn watch(command: Command, mut may_pass: impl FnMut(&str) -> bool) -> Outcome {
    intercept(command, |request| if may_pass(request) { Verdict::Pass } else { Verdict::Kill })
}

/// Runs the command, and has `judge` decide on each request.
pub fn intercept(mut command: Command, mut judge: impl FnMut(&str) -> Verdict) -> Outcome {
    let (listener, (hold, held)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel::<Held>());
    command.env("AWS_ENDPOINT_URL", format!("http://{}", listener.local_addr().unwrap()));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    listener.set_nonblocking(true).unwrap();
    while child.try_wait().unwrap().is_none() {
        for (client, hold) in listener.incoming().map_while(Result::ok).map(|client| (client, hold.clone())) {
            client.set_nonblocking(false).unwrap();
            std::thread::spawn(move || relay(client, hold));
        }
        let Ok((request, pass)) = held.recv_timeout(Duration::from_millis(2)) else { continue };
        match judge(&request) {
            Verdict::Kill => {
                child.kill().unwrap();
                break;
            }
            verdict => pass.send(verdict).unwrap(),
        }
    }
    child.wait_with_output().unwrap().into()
}

/// Runs the command, and does something else just before its first request that has all the `words`.
pub fn interleave(command: Command, words: &[&str], meanwhile: impl FnOnce()) -> Outcome {
    let mut meanwhile = Some(meanwhile);
    let outcome = watch(command, |request| {
        if let Some(meanwhile) = meanwhile.take_if(|_| words.iter().all(|word| request.contains(word))) {
            meanwhile();
        }
        true
    });
    assert!(meanwhile.is_none(), "no request had {words:?}: {outcome:?}");
    outcome
}
