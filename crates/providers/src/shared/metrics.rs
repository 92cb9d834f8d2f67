//! A count and a duration for every request to a platform.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use unmoor_telemetry::register;

use crate::ErrorKind;

type Labels<const N: usize> = [(&'static str, String); N];

static REQUESTS: LazyLock<Family<Labels<3>, Counter>> = LazyLock::new(|| {
    register("provider_requests", "Requests to the provider, by result", Family::default())
});
static SECONDS: LazyLock<Family<Labels<2>, Histogram>> = LazyLock::new(|| {
    let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.01, 2.5, 10));
    register(
        "provider_request_seconds",
        "How long the provider took",
        Family::new_with_constructor(histogram),
    )
});

pub(super) fn record(provider: &str, operation: &str, error: Option<ErrorKind>, took: Duration) {
    let result = error.map_or_else(|| "Ok".to_owned(), |kind| format!("{kind:?}"));
    tracing::debug!(provider, operation, result, ?took, "provider request");
    let (provider, operation) = (("provider", provider.into()), ("operation", operation.into()));
    SECONDS.get_or_create(&[provider.clone(), operation.clone()]).observe(took.as_secs_f64());
    REQUESTS.get_or_create(&[provider, operation, ("result", result)]).inc();
}
