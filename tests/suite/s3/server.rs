//! A private S3 server, started at its first use and stopped when the test process ends.
//!
//! It is moto, unless `TAILRACE_TEST_MINIO` names MinIO's program.

use std::fs::File;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::HttpRequestBody;
use tempfile::TempDir;

use crate::support::{Outcome, Scratch, tools_python, wait_until};

/// It starts as Amazon's lasting keys do, which is how moto knows that no session token goes with it.
pub const ACCESS_KEY: &str = "AKIA-for-tests";
pub const SECRET_KEY: &str = "s3cr3t/of+the-tests";

pub static SERVER: LazyLock<Server> = LazyLock::new(Server::start);

pub struct Server {
    /// Such as `http://127.0.0.1:9000`.
    pub endpoint: String,
    _folder: TempDir,
    /// Holds the pipe whose closing stops the server.
    _watcher: Child,
}

pub fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

impl Server {
    fn start() -> Self {
        let (folder, address) = (tempfile::Builder::new().prefix("tailrace-s3").tempdir().unwrap(), free_address());
        let (root, log) = (folder.path().to_owned(), File::create(folder.path().join("log")).unwrap());
        let mut shell = Command::new("bash");
        shell.args(["-c", include_str!("../databases/serve.sh"), "serve.sh"]).arg(&root).arg("KILL");
        if let Some(minio) = std::env::var_os("TAILRACE_TEST_MINIO") {
            shell.arg(minio).args(["server", "data", "--address", &address, "--certs-dir", "certs"]);
            shell.envs([("MINIO_ROOT_USER", ACCESS_KEY), ("MINIO_ROOT_PASSWORD", SECRET_KEY)]);
            shell.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off"), ("MINIO_CALLHOME_ENABLE", "off")]);
        } else {
            shell.arg(tools_python()).args(["-c", include_str!("moto_server.py"), &address]);
            shell.envs([("ACCESS_KEY", ACCESS_KEY), ("SECRET_KEY", SECRET_KEY)]);
        }
        shell.current_dir(&root).env("HOME", &root);
        shell.process_group(0).stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
        let server = Self { endpoint: format!("http://{address}"), _watcher: shell.spawn().unwrap(), _folder: folder };
        let is_ready = wait_until(|| server.request("GET", "", b"").is_ok());
        let log = std::fs::read_to_string(root.join("log")).unwrap();
        assert!(is_ready, "the S3 server, which scripts/test installs, did not start:\n{log}");
        server
    }

    /// A signed request, whose path is already escaped.
    fn request(&self, method: &str, path: &str, body: &[u8]) -> Result<Vec<u8>, ureq::Error> {
        let request = ureq::http::Request::builder().method(method).uri(format!("{}/{path}", self.endpoint));
        let mut request = request.body(HttpRequestBody::from(body.to_vec())).unwrap();
        let keys = AwsCredential { key_id: ACCESS_KEY.into(), secret_key: SECRET_KEY.into(), token: None };
        AwsAuthorizer::new(&keys, "s3", "us-east-1").authorize(&mut request, None);
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        let mut answer =
            if method == "PUT" { agent.run(request.map(|_| body))? } else { agent.run(request.map(drop))? };
        answer.body_mut().with_config().limit(u64::MAX).read_to_vec()
    }

    /// Gives a child process this server and its keys, and none of the user's own AWS settings.
    pub fn configure<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("AWS_")) {
            command.env_remove(name);
        }
        // Even a fault in the choice of credentials must not lead off this machine.
        command.env("AWS_ENDPOINT_URL", &self.endpoint).env("AWS_METADATA_ENDPOINT", &self.endpoint);
        command.envs([
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
            ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
            ("AWS_CONFIG_FILE", "/dev/null"),
            ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
            ("NO_PROXY", "127.0.0.1"),
        ])
    }
}

/// A fresh bucket, and a scratch folder to run scripts in.
pub struct Bucket {
    pub name: String,
    pub scratch: Scratch,
}

fn elements(answer: Vec<u8>, name: &str) -> Vec<String> {
    let text = String::from_utf8(answer).unwrap();
    text.split(&format!("<{name}>")).skip(1).map(|rest| rest.split('<').next().unwrap().to_owned()).collect()
}

impl Bucket {
    pub fn new() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("bucket-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        SERVER.request("PUT", &name, b"").unwrap();
        Self { name, scratch: Scratch::new() }
    }

    pub fn url(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.name)
    }

    /// The binary, about to run a script in which `${s3}` is the bucket's URL, with JSON Lines as its output.
    pub fn command(&self, script: &str) -> Command {
        let mut command = self.scratch.command();
        SERVER.configure(&mut command).args(["run", "--format", "jsonl", "-c", script]);
        command.args(["--set", &format!("s3=s3://{}", self.name)]);
        command
    }

    pub fn run(&self, script: &str) -> Outcome {
        self.command(script).output().unwrap().into()
    }

    #[track_caller]
    fn request(&self, method: &str, key: &str, body: &[u8]) -> Vec<u8> {
        SERVER.request(method, &format!("{}/{}", self.name, key.replace('=', "%3D")), body).unwrap()
    }

    pub fn put(&self, key: &str, content: impl AsRef<[u8]>) {
        self.request("PUT", key, content.as_ref());
    }

    pub fn get(&self, key: &str) -> Vec<u8> {
        self.request("GET", key, b"")
    }

    pub fn delete(&self, key: &str) {
        self.request("DELETE", key, b"");
    }

    /// The first thousand keys, as any other tool sees them.
    pub fn keys(&self) -> Vec<String> {
        elements(SERVER.request("GET", &format!("{}?list-type=2", self.name), b"").unwrap(), "Key")
    }

    /// How many uploads to a key are neither completed nor aborted.
    pub fn open_uploads(&self, key: &str) -> usize {
        let answer = SERVER.request("GET", &format!("{}?prefix={key}&uploads=", self.name), b"");
        elements(answer.unwrap(), "UploadId").len()
    }
}
