//! The sources of settings. No file or URL that a setting names is ever opened.

use geminga_proto::Result;

use super::TempFile;
use crate::settings::{Conversion, Settings, Sources, Topology};

fn from_file(content: &[u8]) -> Result<Settings> {
    let file = TempFile::new(content);
    Sources { file: Some(file.0.clone()), ..Sources::default() }.resolve()
}

/// In a form that can be compared.
fn shown(outcome: Result<Settings>) -> Option<String> {
    outcome.ok().map(|settings| format!("{settings:?} {:?}", Topology::of(&settings)))
}

/// A file that is accepted means the same in UTF-16.
pub fn file(input: &[u8]) {
    let Some(settings) = shown(from_file(input)) else { return };
    if let Ok(text) = str::from_utf8(input)
        && !text.starts_with('\u{feff}')
    {
        let marked = format!("\u{feff}{text}\n");
        let wide = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes));
        assert_eq!(shown(from_file(&wide)), Some(settings));
    }
}

pub fn file_seeds() -> Vec<Vec<u8>> {
    [
        "maxMessageSize = 1_000\n[listen]\nbind = '::1'\nconsole_origins = ['https://a.example:443']\n",
        "node.id = 2\n[cluster]\npeers = ['1=a:1', '2=[::1]:2']\nsecret_file = 'secret'\n",
        "[auth]\noidc_issuers = 'https://id.example'\noidc_audiences = ['a', 'b']\n",
        "[object_store]\nurl = 's3://bucket/a'\nkey_id = 'k'\nsecret_file = 's'\n[backup]\nkeep = 3\n",
    ]
    .map(Vec::from)
    .into()
}

/// Lines of `KEY=VALUE` mean the same as flags, in a file and in the environment.
pub fn pairs(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let pairs = || text.lines().filter_map(|line| line.split_once('='));
    let environment = pairs().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    _ = Sources { environment, ..Sources::default() }.resolve();

    // The table settles their order, for all three.
    let table: toml::Table =
        pairs().map(|(key, value)| (key.to_owned(), toml::Value::from(value))).collect();
    let ordered =
        || table.iter().map(|(key, value)| (key.clone(), value.as_str().unwrap().to_owned()));
    let flags = ordered().map(|(key, value)| ("--set", key, value)).collect();
    let settings = shown(Sources { flags, ..Sources::default() }.resolve());
    assert_eq!(shown(from_file(table.to_string().as_bytes())), settings);
    if settings.is_some() {
        let spell = |key: &str| format!("GEMINGA_{}", key.to_uppercase().replace('.', "_"));
        let environment = ordered().map(|(key, value)| (spell(&key), value)).collect();
        assert_eq!(shown(Sources { environment, ..Sources::default() }.resolve()), settings);
    }
}

pub fn pairs_seeds() -> Vec<Vec<u8>> {
    [
        "listen.advertise=::1\ncluster.join=a:1\nlog.level=debug",
        "retention.seconds=7d 12h\nbroker.cache_bytes=64MiB",
        "defaultRetentionTimeInMinutes=-1\ntokenSecretKey=file:///key\nmanagedLedgerCacheSizeMB=2",
        "object_store.url=file:///store\noffload.threshold_bytes=0\nschemas.compatibility=FULL",
        "GEMINGA_LISTEN_HTTP_PORT=81\nGEMINGA_SERVICE_HOST=a\nGEMINGA_PORT_6650_TCP=tcp://a:6650",
    ]
    .map(Vec::from)
    .into()
}

/// A conversion is always TOML. A node takes one that has no faults, but may need a store as well.
pub fn broker_conf(input: &[u8]) {
    let Ok(conversion) = Conversion::of(input) else { return };
    let text = conversion.to_string();
    assert!(text.parse::<toml::Table>().is_ok(), "{text}");
    if conversion.check().is_ok()
        && let Err(error) = from_file(text.as_bytes())
    {
        assert!(error.to_string().contains("need object_store.url"), "{error}");
    }
}

pub fn broker_conf_seeds() -> Vec<Vec<u8>> {
    [
        "# ours\nclusterName : \\u0065u\nmaxMessageSize=10\\\r\n  00\nnumIOThreads=4\nwebServicePort=\n",
        "authenticationEnabled=true\nauthenticationProviders=a.AuthenticationProviderToken\n\
         tokenSecretKey=file:///key\nsuperUserRoles=a,b\n",
        "brokerServicePortTls=6651\ntlsCertificateFilePath=/c\ntlsKeyFilePath=/k\n",
        "allowAutoTopicCreationType=partitioned\ndefaultNumPartitions=4\nmanagedLedgerOffloadDeletionLagMs=-1\n",
    ]
    .map(Vec::from)
    .into()
}
