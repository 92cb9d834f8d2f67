//! The region, the endpoint and the credentials, from the AWS SDKs' standard settings.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use aws_smithy_http_client::{Builder, Connector};
use aws_types::service_config::ServiceConfigKey;
use tokio::sync::Mutex;
use url::Url;

use crate::shared::{causes, read_config};
use crate::{Error, Result};

const RENEW_BEFORE: Duration = Duration::from_secs(300);

pub struct Session {
    pub region: String,
    pub endpoint: Url,
    file: Option<PathBuf>,
    credentials: Mutex<Option<Credentials>>,
}

impl Session {
    pub async fn new(file: Option<&Path>) -> Result<Self> {
        let config = load(file).await?;
        let region = config.region().map(ToString::to_string).filter(|region| !region.is_empty());
        let region = region.ok_or_else(|| {
            Error::invalid("no AWS region: set AWS_REGION, or `region` in the AWS config file")
        })?;
        let endpoint = endpoint(&config, &region);
        let endpoint =
            Url::parse(&endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let endpoint = endpoint.ok_or_else(|| {
            Error::invalid("the EC2 endpoint is no http(s) URL: check AWS_ENDPOINT_URL, endpoint_url and the region")
        })?;
        Ok(Self { region, endpoint, file: file.map(Path::to_owned), credentials: Mutex::default() })
    }

    /// Renews them from the settings as they are now, so a rotated Secret needs no restart.
    pub async fn credentials(&self) -> Result<Credentials> {
        let mut held = self.credentials.lock().await;
        let valid_for = |held: &Option<Credentials>, time: Duration| {
            held.clone()
                .filter(|keys| keys.expiry().is_none_or(|end| end > SystemTime::now() + time))
        };
        if let Some(credentials) = valid_for(&held, RENEW_BEFORE) {
            return Ok(credentials);
        }
        match self.fetch().await {
            Ok(fresh) => Ok(held.insert(fresh).clone()),
            Err(error) => valid_for(&held, Duration::ZERO).ok_or(error),
        }
    }

    /// Drops credentials that EC2 refused, unless they have been renewed since.
    pub async fn forget(&self, refused: &Credentials) {
        self.credentials.lock().await.take_if(|held| held == refused);
    }

    async fn fetch(&self) -> Result<Credentials> {
        let missing = |why: String| {
            let remedy = match &self.file {
                Some(file) => format!("check --cloud-config {}", file.display()),
                None => {
                    "give the pod an IAM role, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                        .into()
                }
            };
            Error::unauthenticated(format!("no AWS credentials: {remedy} ({why})"))
        };
        let provider = load(self.file.as_deref()).await?.credentials_provider();
        let provider = provider.ok_or_else(|| missing("no source is configured".into()))?;
        provider.provide_credentials().await.map_err(|error| missing(causes(&error)))
    }
}

/// With a file, that file is the only source of credentials.
async fn load(file: Option<&Path>) -> Result<SdkConfig> {
    let http = Builder::new().build_with_connector_fn(|settings, runtime| {
        let mut connector = Connector::builder().tls_provider(Provider::Rustls(CryptoMode::Ring));
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(runtime.and_then(|runtime| runtime.sleep_impl()));
        connector.proxy_config(ProxyConfig::from_env()).build()
    });
    let mut loader = aws_config::defaults(BehaviorVersion::latest()).http_client(http.clone());
    if let Some(path) = file {
        let text = read_config("--cloud-config", path)?;
        let files =
            EnvConfigFiles::builder().with_contents(EnvConfigFileKind::Config, text).build();
        aws_config::profile::load(&Default::default(), &Default::default(), &files, None)
            .await
            .map_err(|error| {
                Error::invalid(format!(
                    "--cloud-config {}: {}",
                    path.display(),
                    causes(&error).replace('\n', " ")
                ))
            })?;
        let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
            .or_else(ProfileFileRegionProvider::builder().profile_files(files.clone()).build());
        let context = ProviderConfig::without_region()
            .with_region(region.region().await)
            .with_behavior_version(Some(BehaviorVersion::latest()))
            .with_http_client(http);
        let credentials = ProfileFileCredentialsProvider::builder()
            .configure(&context)
            .profile_files(files.clone());
        loader =
            loader.profile_files(files).region(region).credentials_provider(credentials.build());
    }
    Ok(Box::pin(loader.load()).await)
}

fn endpoint(config: &SdkConfig, region: &str) -> String {
    let key = ServiceConfigKey::builder()
        .service_id("EC2")
        .env("AWS_ENDPOINT_URL")
        .profile("endpoint_url");
    // The first is the EBS driver's own setting.
    let configured = (std::env::var("AWS_EC2_ENDPOINT").ok().filter(|url| !url.is_empty()))
        .or_else(|| config.service_config()?.load_config(key.build().ok()?))
        .or_else(|| config.endpoint_url().map(str::to_owned));
    let (fips, dual_stack) =
        (config.use_fips() == Some(true), config.use_dual_stack() == Some(true));
    configured.unwrap_or_else(|| regional_endpoint(region, fips, dual_stack))
}

fn regional_endpoint(region: &str, fips: bool, dual_stack: bool) -> String {
    let partitions = [
        ("cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn"),
        ("eusc-", "amazonaws.eu", "api.amazonwebservices.eu"),
        ("us-iso-", "c2s.ic.gov", "api.aws.ic.gov"),
        ("us-isob-", "sc2s.sgov.gov", "api.aws.scloud"),
        ("us-isof-", "csp.hci.ic.gov", "api.aws.hci.ic.gov"),
        ("eu-isoe-", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"),
    ];
    let partition = partitions.into_iter().find(|(prefix, ..)| region.starts_with(prefix));
    let (_, ipv4, dual) = partition.unwrap_or(("", "amazonaws.com", "api.aws"));
    // GovCloud's ordinary endpoints are its FIPS endpoints.
    let fips = fips && (dual_stack || !region.starts_with("us-gov-"));
    let service = if fips { "ec2-fips" } else { "ec2" };
    format!("https://{service}.{region}.{}", if dual_stack { dual } else { ipv4 })
}

#[cfg(test)]
mod tests {
    use super::regional_endpoint;

    #[test]
    fn each_partition_has_its_own_host() {
        for (region, fips, dual_stack, host) in [
            ("eu-west-1", false, false, "ec2.eu-west-1.amazonaws.com"),
            ("us-east-1", true, false, "ec2-fips.us-east-1.amazonaws.com"),
            ("us-east-1", false, true, "ec2.us-east-1.api.aws"),
            ("us-gov-west-1", true, false, "ec2.us-gov-west-1.amazonaws.com"),
            ("cn-north-1", false, false, "ec2.cn-north-1.amazonaws.com.cn"),
            ("us-isob-east-1", false, false, "ec2.us-isob-east-1.sc2s.sgov.gov"),
        ] {
            assert_eq!(regional_endpoint(region, fips, dual_stack), format!("https://{host}"));
        }
    }
}
