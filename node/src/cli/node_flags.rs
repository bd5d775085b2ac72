//! The flags that describe a node. Each is short for a setting.

use std::path::PathBuf;

use clap::Args;
use geminga_proto::{Error, Result};

use crate::settings::{Settings, Sources, Topology};

#[derive(Args, Default, PartialEq)]
pub struct NodeFlags {
    /// Where the node keeps its data [default: ./data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// The address to listen on [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    bind: Option<String>,
    /// The host that clients are told to dial [default: this node's in --peers, else --bind]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// This node's number [default: the one in --peers at this host, a free one with --join, else 1]
    #[arg(long, value_name = "N")]
    node_id: Option<String>,
    /// The nodes that found the cluster, the same on each. One with another --node-id joins them [default: this node alone]
    #[arg(long, value_name = "1=HOST:6670,2=HOST:6670,...")]
    peers: Option<String>,
    /// The peer address of any node of a running cluster, to become one more
    #[arg(long, value_name = "HOST:6670")]
    join: Option<String>,
    /// One setting; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl NodeFlags {
    /// The flags that several nodes can have in common.
    pub fn shared(bind: Option<String>, set: Vec<String>) -> Self {
        Self { bind, set, ..Self::default() }
    }

    /// Lays the environment and these flags over `file`. Blocks.
    pub fn resolve(self, file: Option<PathBuf>) -> Result<(Sources, Settings, Topology)> {
        self.resolve_with(file, None)
    }

    /// The same, and last of all a command's own flag, with its key and value. Blocks.
    pub fn resolve_with(
        self,
        file: Option<PathBuf>,
        own: Option<(&'static str, String, String)>,
    ) -> Result<(Sources, Settings, Topology)> {
        let shorthands = [
            ("--data-dir", "node.data_dir", self.data_dir),
            ("--bind", "listen.bind", self.bind),
            ("--advertise", "listen.advertise", self.advertise),
            ("--node-id", "node.id", self.node_id),
            ("--peers", "cluster.peers", self.peers),
            ("--join", "cluster.join", self.join),
        ];
        let mut flags: Vec<_> = (shorthands.into_iter())
            .filter_map(|(flag, key, value)| Some((flag, key.to_owned(), value?)))
            .collect();
        for assignment in self.set {
            let (key, value) = (assignment.split_once('='))
                .ok_or_else(|| Error::invalid(format!("--set {assignment}: expected KEY=VALUE")))?;
            flags.push(("--set", key.trim().to_owned(), value.trim().to_owned()));
        }
        flags.extend(own);
        let environment = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()))
            .collect();
        let sources = Sources { file, environment, flags };
        let settings = sources.clone().resolve()?;
        let topology = Topology::of(&settings)?;
        Ok((sources, settings, topology))
    }
}
