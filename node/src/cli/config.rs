//! `geminga config`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::{Subcommand, ValueEnum};
use geminga_proto::{Error, Result};
use geminga_raft::blocking;

use super::node_flags::NodeFlags;
use super::output;
use crate::frontend::listen::Credentials;
use crate::settings::{Conversion, Settings, Topology};

/// Pulsar's own has about 100 KiB.
const MAX_BROKER_CONF_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, ValueEnum)]
pub enum Syntax {
    /// Geminga's settings
    Toml,
    /// Pulsar's broker.conf or standalone.conf
    Pulsar,
}

#[derive(Subcommand)]
pub enum Config {
    /// Check settings as `serve` would, or print those that a broker.conf comes to. It needs no running node
    Check {
        file: PathBuf,
        /// What the file is written in [default: pulsar if its name ends in .conf, else toml]
        #[arg(long, value_enum)]
        syntax: Option<Syntax>,
        /// Do not read the certificates, keys and secrets that the settings name
        #[arg(long)]
        skip_key_files: bool,
        #[command(flatten, next_help_heading = "As for `serve`")]
        flags: NodeFlags,
    },
}

impl Config {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self::Check { file, syntax, skip_key_files, flags } = self;
        let is_conf = file.extension().is_some_and(|it| it.eq_ignore_ascii_case("conf"));
        let name = file.display().to_string();
        match syntax.unwrap_or(if is_conf { Syntax::Pulsar } else { Syntax::Toml }) {
            Syntax::Toml => {
                blocking(move || check(file, flags, skip_key_files)).await?;
                output::write(format!("{name} is valid\n").as_bytes()).await
            }
            Syntax::Pulsar if flags != NodeFlags::default() => Err(Error::invalid(
                "a broker.conf is converted as it is; give `serve`'s flags when you check the result",
            )
            .into()),
            Syntax::Pulsar => {
                let conversion = blocking(move || Conversion::of(&read_bounded(&file)?)).await;
                let conversion = conversion.map_err(|error| error.context(&name))?;
                output::write(conversion.to_string().as_bytes()).await?;
                Ok(conversion.check().map_err(|error| error.context(&name))?)
            }
        }
    }
}

/// What a node checks before it takes its ports and its data directory. Blocks.
fn check(file: PathBuf, flags: NodeFlags, skip_key_files: bool) -> Result<()> {
    let (_, settings, topology) = flags.resolve(Some(file))?;
    check_ports(&settings, &topology)?;
    if skip_key_files {
        return Ok(());
    }
    Credentials::load(&settings.security)?;
    crate::auth::open_object_store(&settings.object_store).map(drop)
}

/// Refuses two listeners on one port, which a node finds out only when it tries to listen.
fn check_ports(settings: &Settings, topology: &Topology) -> Result<()> {
    let has_plaintext = settings.security.has_plaintext();
    let has_tls = settings.security.has_tls();
    let mut taken = BTreeMap::new();
    for (key, port, is_used) in [
        ("listen.pulsar_port", settings.pulsar_port, has_plaintext),
        ("listen.http_port", settings.http_port, has_plaintext),
        ("listen.pulsar_tls_port", settings.pulsar_tls_port, has_tls),
        ("listen.https_port", settings.https_port, has_tls),
        ("listen.grpc_port", settings.grpc_port, true),
        ("listen.peer_port", topology.peer_port, true),
    ] {
        if is_used && let Some(other) = taken.insert(port, key) {
            return Err(Error::invalid(format!("{other} and {key} are both {port}")));
        }
    }
    Ok(())
}

/// Blocks.
fn read_bounded(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    (File::open(path)
        .and_then(|it| it.take(MAX_BROKER_CONF_BYTES as u64 + 1).read_to_end(&mut bytes)))
    .map_err(|error| Error::invalid(error.to_string()))?;
    match bytes.len() {
        ..=MAX_BROKER_CONF_BYTES => Ok(bytes),
        _ => Err(Error::invalid("it has over 4 MiB, which no broker.conf does")),
    }
}
