//! A process with one of Pulsar's own clients. `python/chaos.py` says what it reads and writes.

use std::fs::File;
use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;

use super::{CLASSIC_TOPIC, Clients, Library};
use crate::chaos::history::{Failure, Id, Index};
use crate::programs;

/// Built in, so that a long run does not depend on the source tree staying as it is.
const SCRIPT: &str = include_str!("../../../python/chaos.py");
/// After this it is killed, as an application may be.
const TIME_TO_CLOSE: Duration = Duration::from_secs(2);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Line {
    pub token: usize,
    pub id: Option<Id>,
    pub payload: String,
    error: Option<String>,
}

impl Line {
    pub fn into_result(self) -> Result<Self, Failure> {
        self.error.clone().map_or(Ok(self), |error| Err(Failure::new("Stock", error)))
    }
}

pub fn exited() -> Failure {
    Failure::new("Internal", "the stock client has exited")
}

fn program(library: Library) -> Command {
    match library {
        Library::Python => programs::python(["-c", SCRIPT]),
        Library::Java => programs::java("clients", "geminga.Chaos"),
        Library::Java5 => programs::java("v5", "geminga.v5.Chaos"),
        Library::Go => programs::built("go/chaos"),
        Library::Sdk => unreachable!("the SDK runs in this process"),
    }
}

pub struct Stock(Child);

impl Stock {
    /// Returns once the client has attached, with what it prints from then on. `name` is of its log.
    pub async fn start(
        clients: &Clients,
        library: Library,
        name: Index,
        args: &[&str],
    ) -> Result<(Self, mpsc::UnboundedReceiver<Line>), Failure> {
        let log = File::options()
            .create(true)
            .append(true)
            .open(clients.dir.join(format!("stock-{name}.log")));
        let mut program = program(library);
        clients.members.access.admit(&mut program);
        let mut child = program
            .arg(clients.members.pulsar_url())
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.unwrap())
            .kill_on_drop(true)
            .spawn()
            .expect("the clients of `make setup`");

        // Always read, or the client could block on its output while the runner does on its input.
        let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
        let (sender, mut lines) = mpsc::unbounded_channel();
        let knows_segments = args[0] != CLASSIC_TOPIC;
        tokio::spawn(async move {
            while let Some(Ok(mut line)) =
                output.next_line().await.unwrap().map(|it| serde_json::from_str::<Line>(&it))
            {
                line.id =
                    line.id.map(|id| if knows_segments { id } else { id.in_segment(Id::UNKNOWN) });
                _ = sender.send(line);
            }
        });
        lines.recv().await.ok_or_else(exited)?.into_result()?;
        Ok((Self(child), lines))
    }

    pub async fn tell(&mut self, line: String) -> Result<(), Failure> {
        self.0
            .stdin
            .as_mut()
            .unwrap()
            .write_all((line + "\n").as_bytes())
            .await
            .map_err(|_| exited())
    }

    pub async fn close(mut self) {
        // Waiting closes its input.
        if tokio::time::timeout(TIME_TO_CLOSE, self.0.wait()).await.is_err() {
            self.0.kill().await.unwrap();
        }
    }
}
