//! A private broker on loopback, with the topics `orders` and `other`.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;

use crate::s3::server::free_address;
use crate::streams::COLUMNS;
use crate::support::{Outcome, Scratch, wait_until};

/// `scripts/test-kafka` sets this variable to the path of the program `tansu`.
const TANSU: &str = "TAILRACE_TEST_KAFKA";

type Mock = MockCluster<'static, DefaultProducerContext>;

enum Broker {
    Mock(Mock),
    /// The server stops when the pipe to its watcher closes.
    Tansu {
        address: String,
        _watcher: Child,
    },
}

pub struct Kafka {
    broker: Broker,
    pub scratch: Scratch,
}

fn start_tansu(program: &str) -> Broker {
    let (folder, address) = (tempfile::tempdir().unwrap().keep(), free_address());
    let url = format!("tcp://{address}");
    let mut shell = Command::new("bash");
    shell.args(["-c", include_str!("../../databases/serve.sh"), "serve.sh"]).arg(&folder).args(["KILL", program]);
    shell.args(["broker", "--listener-url", &url, "--advertised-listener-url", &url]);
    shell.args(["--storage-engine", "memory://tansu/"]).current_dir(&folder);
    let watcher = shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    assert!(wait_until(|| std::net::TcpStream::connect(&address).is_ok()), "{program} did not start");
    Broker::Tansu { address, _watcher: watcher }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(work)
}

impl Kafka {
    /// Starts librdkafka's mock cluster, or a real broker under `scripts/test-kafka`.
    pub fn new(partitions: i32) -> Self {
        match std::env::var(TANSU) {
            Ok(program) => Self::on(start_tansu(&program), partitions),
            Err(_) => Self::mocked(partitions),
        }
    }

    /// Starts the mock cluster, for a test that makes it fail.
    pub fn mocked(partitions: i32) -> Self {
        Self::on(Broker::Mock(MockCluster::new(1).unwrap()), partitions)
    }

    fn on(broker: Broker, partitions: i32) -> Self {
        let kafka = Self { broker, scratch: Scratch::new() };
        assert!(kafka.address().starts_with("127.0.0.1:"));
        kafka.create_topic("orders", partitions);
        kafka.create_topic("other", partitions);
        kafka
    }

    pub fn mock(&self) -> &Mock {
        let Broker::Mock(cluster) = &self.broker else { panic!("start this test with `Kafka::mocked`") };
        cluster
    }

    fn address(&self) -> String {
        match &self.broker {
            Broker::Mock(cluster) => cluster.bootstrap_servers(),
            Broker::Tansu { address, .. } => address.clone(),
        }
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        ClientConfig::new().set("bootstrap.servers", self.address()).create().unwrap()
    }

    pub fn create_topic(&self, name: &str, partitions: i32) {
        if let Broker::Mock(cluster) = &self.broker {
            return cluster.create_topic(name, partitions, 1).unwrap();
        }
        let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        block_on(self.admin().create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
    }

    /// Deletes `orders` and makes it again. The mock cannot delete, so it is replaced, and its address changes.
    pub fn recreate_orders(&mut self, partitions: i32) {
        if let Broker::Mock(cluster) = &mut self.broker {
            *cluster = MockCluster::new(1).unwrap();
        } else {
            block_on(self.admin().delete_topics(&["orders"], &AdminOptions::new())).unwrap().remove(0).unwrap();
        }
        self.create_topic("orders", partitions);
    }

    pub fn servers(&self) -> String {
        format!(r#"`kafka.bootstrap.servers`="{}""#, self.address())
    }

    /// A script that starts by reading `orders` as the table `t`.
    pub fn reading(&self, options: &str, rest: &str) -> String {
        let source = format!(r#"{} and valueFormat="json" and valueSchema="{COLUMNS}" {options}"#, self.servers());
        format!(r#"set streamName="orders"; load kafka.`orders` where {source} as t; {rest};"#)
    }

    pub fn kcat(&self, arguments: &[&str], input: &[u8]) -> String {
        let mut kcat = Command::new("kcat");
        kcat.args(["-q", "-b", &self.address()]).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = kcat.spawn().expect("kcat is missing; scripts/test installs it");
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn produce(&self, partition: i32, messages: impl AsRef<[u8]>) {
        self.kcat(&["-P", "-t", "orders", "-p", &partition.to_string()], messages.as_ref());
    }

    /// Gives a line of kcat's `layout` for each message in `other`.
    pub fn consume(&self, layout: &str) -> Vec<String> {
        self.kcat(&["-C", "-e", "-t", "other", "-f", layout], b"").lines().map(str::to_owned).collect()
    }

    pub fn until_idle(&self, script: &str) -> Outcome {
        self.scratch.until_idle(script)
    }
}
