//! The chart's CRDs and permissions. The lab runs the workloads itself, under those permissions.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::api::{Api, Json, path_of};
use crate::isolation::outside;
use crate::process::Program;
use crate::wait::{eventually, secs};

pub const NAMESPACE: &str = "unmoor-system";
pub const RELEASE: &str = "unmoor";

pub async fn render(values: &[String]) -> Result<Vec<Value>> {
    let chart = lab_tools::project_root().join("deploy/chart");
    let helm = Program::new(outside(lab_tools::helm).await?)
        .args(["template", RELEASE, &chart.to_string_lossy(), "--namespace", NAMESPACE])
        .args(["--include-crds", "--kube-version=1.34.3", "--set=csi.enabled=true"])
        .arg("--api-versions=admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy")
        .args(["--set=guard.mode=fence", "--set=guard.protectMachines=true"])
        .arg("--set=agent.mode=recover")
        .args(values.iter().map(|value| format!("--set={value}")));
    let yaml = helm.output().await?.success().context("helm template")?;
    Ok(serde_saphyr::from_multiple(&yaml)?)
}

pub async fn apply(api: &Api, objects: &[Value]) -> Result<()> {
    api.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}))
        .await?;
    let left_out = ["", "Deployment", "DaemonSet", "Job", "CSIDriver", "PodDisruptionBudget"];
    for object in objects.iter().filter(|object| !left_out.contains(&object.text("/kind"))) {
        match object.text("/kind") {
            "CustomResourceDefinition" => api.define(object).await?,
            _ => drop(api.apply(object).await?),
        }
    }
    Ok(())
}

impl crate::ControlPlane {
    /// For a cluster that is not a [`crate::Lab`].
    pub async fn install_chart(&self) -> Result<()> {
        apply(&self.api, &render(&[]).await?).await
    }
}

impl Api {
    /// Applies a CustomResourceDefinition, and waits until it is served.
    pub async fn define(&self, definition: &Value) -> Result<()> {
        self.apply(definition).await?;
        let established = |c: &Value| c["type"] == "Established" && c["status"] == "True";
        eventually(&format!("the CRD {}", definition.name()), secs(60), async || {
            let stored = self.get(&path_of(definition)).await?;
            Ok(stored.items("/status/conditions").iter().any(established))
        })
        .await
    }

    /// Defines a namespaced kind that takes any content, as another project's would be.
    pub async fn define_kind(&self, group: &str, version: &str, kind: &str) -> Result<()> {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        self.define(&json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": true, "storage": true,
                    "schema": {"openAPIV3Schema": schema}}]},
        }))
        .await
    }
}
