//! Which store a URL names, and how to open it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use geminga_proto::{Error, Result};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{BackoffConfig, ClientOptions, RetryConfig};

use super::ObjectStore;
use super::client::LONGEST_REQUEST;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Folder(PathBuf),
    Cloud { service: Service, bucket: String, prefix: Path },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    S3,
    Google,
    Azure,
}

/// How a cloud's store is reached, and as whom.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// S3's access key id, or Azure's storage account.
    pub key_id: Option<String>,
    /// Holds S3's secret key, Azure's access key or Google's service account.
    pub secret_file: Option<PathBuf>,
    /// Whether credentials may come from the environment, or from the cloud's metadata service.
    pub is_ambient: bool,
}

impl FromStr for Address {
    type Err = String;

    /// The error says what form is expected.
    fn from_str(url: &str) -> Result<Self, String> {
        let parse = || {
            let (scheme, rest) = url.split_once("://")?;
            let service = match scheme {
                "file" => return rest.starts_with('/').then(|| Self::Folder(rest.into())),
                "s3" => Service::S3,
                "gs" => Service::Google,
                "az" => Service::Azure,
                _ => return None,
            };
            let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
            let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it);
            let prefix = Path::parse(prefix).ok()?;
            (!bucket.is_empty() && bucket.chars().all(is_plain)).then(|| Self::Cloud {
                service,
                bucket: bucket.to_owned(),
                prefix,
            })
        };
        parse().ok_or_else(|| {
            "s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///FOLDER".into()
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = match self {
            Self::Folder(folder) => format!("file://{}", folder.display()),
            Self::Cloud { service: Service::S3, bucket, prefix } => {
                format!("s3://{bucket}/{prefix}")
            }
            Self::Cloud { service: Service::Google, bucket, prefix } => {
                format!("gs://{bucket}/{prefix}")
            }
            Self::Cloud { service: Service::Azure, bucket, prefix } => {
                format!("az://{bucket}/{prefix}")
            }
        };
        f.write_str(url.trim_end_matches('/'))
    }
}

impl Address {
    /// Without keys the library would ask the cloud's metadata service, which nobody has allowed.
    pub fn check(&self, access: &Access) -> Result<()> {
        let Access { endpoint, region, key_id, secret_file, is_ambient } = access;
        let service = match self {
            Self::Folder(_) => None,
            Self::Cloud { service, .. } => Some(*service),
        };
        let has_key_id = matches!(service, Some(Service::S3 | Service::Azure));
        let settings = [
            ("endpoint", endpoint.is_some(), service.is_some()),
            ("region", region.is_some(), service == Some(Service::S3)),
            ("key_id", key_id.is_some(), has_key_id),
            ("secret_file", secret_file.is_some(), service.is_some()),
            ("ambient_credentials", *is_ambient, service.is_some()),
        ];
        if let Some((name, ..)) = settings.iter().find(|(_, is_set, applies)| *is_set && !applies) {
            return Err(Error::invalid(format!(
                "object_store.{name} does not apply to the kind of store in object_store.url"
            )));
        }
        let has_keys = secret_file.is_some() && key_id.is_some() == has_key_id;
        if service.is_none() || has_keys || (*is_ambient && secret_file.is_none()) {
            return Ok(());
        }
        let key_id = if has_key_id { "object_store.key_id and " } else { "" };
        Err(Error::invalid(format!(
            "object_store.url needs {key_id}object_store.secret_file, or else \
             object_store.ambient_credentials to take them from the machine"
        )))
    }

    /// `secret` is what the secret file holds. It sends no request, but blocks.
    pub fn open(&self, access: &Access, secret: Option<&str>) -> Result<ObjectStore> {
        self.check(&Access { secret_file: secret.map(|_| PathBuf::new()), ..access.clone() })?;
        let (store, prefix) = match self {
            Self::Folder(folder) if !folder.is_dir() => {
                // It is not created, since it may be a mount that is missing.
                let folder = folder.display();
                return Err(Error::invalid(format!(
                    "object_store.url names {folder}, which is not a folder; create it first"
                )));
            }
            Self::Folder(folder) => {
                let store = LocalFileSystem::new_with_prefix(folder);
                (store.map(|it| Arc::new(it.with_fsync(true)) as _), Path::default())
            }
            Self::Cloud { service, bucket, prefix } => {
                (open_cloud(*service, bucket, access, secret), prefix.clone())
            }
        };
        let refuse = |error| Error::invalid(format!("cannot open object_store.url: {error}"));
        Ok(ObjectStore::new(store.map_err(refuse)?, prefix))
    }
}

fn open_cloud(
    service: Service,
    bucket: &str,
    access: &Access,
    secret: Option<&str>,
) -> object_store::Result<Arc<dyn object_store::ObjectStore>> {
    let Access { endpoint, region, key_id, .. } = access;
    let is_plain_http = endpoint.as_ref().is_some_and(|it| it.starts_with("http://"));
    let options = ClientOptions::new().with_allow_http(is_plain_http).with_timeout(LONGEST_REQUEST);
    // Few, since a reader is waiting, and background work is simply done again.
    let retry = RetryConfig {
        backoff: BackoffConfig::default(),
        max_retries: 3,
        retry_timeout: Duration::from_secs(10),
    };
    macro_rules! builder {
        ($kind:ident) => {
            if secret.is_some() { $kind::new() } else { $kind::from_env() }
                .with_client_options(options)
                .with_retry(retry)
        };
    }
    Ok(match service {
        Service::S3 => {
            let it = builder!(AmazonS3Builder).with_bucket_name(bucket);
            let it = endpoint.iter().fold(it, AmazonS3Builder::with_endpoint);
            let it = region.iter().fold(it, AmazonS3Builder::with_region);
            let it = key_id.iter().fold(it, AmazonS3Builder::with_access_key_id);
            Arc::new(secret.into_iter().fold(it, AmazonS3Builder::with_secret_access_key).build()?)
        }
        Service::Google => {
            let it = builder!(GoogleCloudStorageBuilder).with_bucket_name(bucket);
            let it = endpoint.iter().fold(it, |it, url| it.with_base_url(url));
            let with_key = GoogleCloudStorageBuilder::with_service_account_key;
            Arc::new(secret.into_iter().fold(it, with_key).build()?)
        }
        Service::Azure => {
            let it = builder!(MicrosoftAzureBuilder).with_container_name(bucket);
            let it = endpoint.iter().cloned().fold(it, MicrosoftAzureBuilder::with_endpoint);
            let it = key_id.iter().fold(it, MicrosoftAzureBuilder::with_account);
            Arc::new(secret.into_iter().fold(it, MicrosoftAzureBuilder::with_access_key).build()?)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No store is opened here.
    fn check(url: &str, access: Access) -> Result<(), String> {
        url.parse::<Address>()?.check(&access).map_err(|error| error.to_string())
    }

    #[test]
    fn a_cloud_needs_its_keys_or_leave_to_use_the_machines() {
        let secret = || Access { secret_file: Some("secret".into()), ..Access::default() };
        let keys = || Access { key_id: Some("id".into()), ..secret() };
        for url in ["s3://b", "gs://b/", "az://b/some/prefix"] {
            let refusal = check(url, Access::default()).unwrap_err();
            assert!(refusal.contains("object_store.ambient_credentials"), "{refusal}");
            assert_eq!(check(url, Access { is_ambient: true, ..Access::default() }), Ok(()));
            assert_eq!(check(url, keys()).is_ok(), !url.starts_with("gs"));
            assert_eq!(check(url, secret()).is_ok(), url.starts_with("gs"));
        }
        assert!(check("s3://b", Access { is_ambient: true, ..secret() }).is_err());
        assert_eq!(check("file:///mnt/cold", Access::default()), Ok(()));
        assert!(check("file:///mnt/cold", keys()).unwrap_err().contains("key_id does not apply"));
    }

    #[test]
    fn other_urls_are_refused() {
        for url in ["", "b", "s3://", "s3://key:secret@b", "s3://b/../x", "file://x", "http://b"] {
            assert!(url.parse::<Address>().is_err(), "{url}");
        }
    }
}
