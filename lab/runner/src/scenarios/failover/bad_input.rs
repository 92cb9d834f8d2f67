//! Mistakes made against a live cluster get a clear error, no panic, and no change to any disk.

use anyhow::{Context, Result, ensure};
use lab_rig::api::{ATTACHMENTS, CLAIMS, NODE_LEASES, NODES, PODS, VOLUMES};
use lab_rig::{Config, Json, Lab, Program, Spec, Verdict, eventually, free_port, secs, throughout};
use serde_json::json;
use tonic::Code;
use unmoor_proto::csi::controller_client::ControllerClient;
use unmoor_proto::csi::volume_capability::access_mode::Mode;
use unmoor_proto::csi::{self, VolumeCapability};

use super::acts;
use crate::table::Run;

pub async fn run(run: Run) -> Result<Verdict> {
    Lab::run(Config { nodes: 2, ..run.config() }, async |lab| {
        let workload = lab.run_workload(Spec::new("db")).await?;
        let (writer, disks) = (workload.writes().await?, lab.cloud.volumes().await?);
        let handle = workload.handle().await?;
        tokio::try_join!(commands(lab), requests(lab, &handle), foreign_node(lab))?;
        ensure!(lab.cloud.volumes().await? == disks, "a disk changed");
        ensure!(workload.writes().await?.opened == writer.opened, "the writer was restarted");
        Ok(())
    })
    .await
}

async fn commands(lab: &Lab) -> Result<()> {
    let guard = lab.guard_program(lab.api.url()).await?;
    refused(lab, guard.clone().arg("--mode=recovr"), "--mode").await?;
    refused(lab, guard.arg("--fence-after=soon"), "--fence-after").await?;

    let nowhere = format!("127.0.0.1:{}", free_port());
    let guard = lab.guard_program(&format!("https://{nowhere}")).await?;
    refused(lab, guard.arg("--mode=recover"), &nowhere).await?;

    let anonymous = lab.unmoor_program().env("AWS_REGION", "us-east-1");
    let anonymous = anonymous.env("AWS_ENDPOINT_URL", format!("http://{nowhere}"));
    refused(lab, anonymous.clone().args(["guard", "--provider=aws"]), "credentials").await?;
    let endpoint = format!("--endpoint=unix://{}/refused.sock", lab.dir.display());
    let controller = ["csi", "--provider=aws", "--role=controller", &endpoint];
    refused(lab, anonymous.args(controller), "credentials").await
}

/// The command must exit 2 and name the cause.
async fn refused(lab: &Lab, program: Program, cause: &str) -> Result<()> {
    let command = program.args.join(" ");
    let output = tokio::time::timeout(secs(90), program.output()).await;
    let output = output.with_context(|| format!("`unmoor {command}` went on running"))??;
    let said = output.stderr.trim();
    let clear = output.code == Some(2) && said.contains(cause) && !said.contains("panicked");
    ensure!(clear, "`unmoor {command}` ended with {:?} and said: {said}", output.code);
    lab.note(format!(
        "refused: {}",
        said.lines().rfind(|line| line.contains(cause)).unwrap_or(said)
    ));
    Ok(())
}

async fn requests(lab: &Lab, handle: &str) -> Result<()> {
    let mut client = ControllerClient::new(unmoor_proto::connect(lab.controller_socket()).await?);
    let capability = VolumeCapability::filesystem(Mode::SingleNodeWriter, "ext4", &[]);
    let create = |name: &str, required_bytes| csi::CreateVolumeRequest {
        name: name.to_owned(),
        capacity_range: Some(csi::CapacityRange { required_bytes, limit_bytes: 0 }),
        volume_capabilities: vec![capability.clone()],
        ..Default::default()
    };
    let publish = |volume: &str, node: &str| csi::ControllerPublishVolumeRequest {
        volume_id: volume.to_owned(),
        node_id: node.to_owned(),
        volume_capability: Some(capability.clone()),
        ..Default::default()
    };
    let delete =
        |volume: &str| csi::DeleteVolumeRequest { volume_id: volume.into(), ..Default::default() };
    let node = lab.nodes()[0].machine.node_id.clone();
    let (invalid, absent) = (Code::InvalidArgument, Code::NotFound);
    let results = [
        ("no name", invalid, client.create_volume(create("", 1 << 30)).await.err()),
        ("a negative size", invalid, client.create_volume(create("v", -1)).await.err()),
        ("no volume id", invalid, client.delete_volume(delete("")).await.err()),
        (
            "a disk in use",
            Code::FailedPrecondition,
            client.delete_volume(delete(handle)).await.err(),
        ),
        ("no node id", invalid, client.controller_publish_volume(publish(handle, "")).await.err()),
        (
            "a wildcard",
            absent,
            client.controller_publish_volume(publish("vol-*", &node)).await.err(),
        ),
    ];
    for (case, code, error) in results {
        let error = error.with_context(|| format!("a request with {case} succeeded"))?;
        ensure!(error.code() == code, "a request with {case} gave {error}, and not {code:?}");
        lab.note(format!("refused {case}: {code:?}: {}", error.message()));
    }
    Ok(())
}

/// A silent node of another cloud, with a pod and a volume that would otherwise be moved.
async fn foreign_node(lab: &Lab) -> Result<()> {
    const PROVIDER_ID: &str = "gce://project/zone/stranger";
    let guard = lab.start_guard(&["--mode=recover"]).await?;
    let metadata = json!({"name": "stranger"});
    let size = json!({"storage": "1Gi"});
    let annotations = json!({"volumes.kubernetes.io/controller-managed-attach-detach": "true"});
    let objects = [
        (
            NODES,
            json!({"metadata": {"name": "stranger", "annotations": annotations},
            "spec": {"providerID": PROVIDER_ID}}),
        ),
        (
            NODE_LEASES,
            json!({"metadata": metadata, "spec": {"leaseDurationSeconds": 40,
            "holderIdentity": "stranger", "renewTime": "2020-01-01T00:00:00.000000Z"}}),
        ),
        (
            VOLUMES,
            json!({"metadata": metadata, "spec": {"capacity": size,
            "accessModes": ["ReadWriteOnce"], "csi": {"driver": "other.example.com", "volumeHandle": "h"}}}),
        ),
        (
            CLAIMS,
            json!({"metadata": metadata, "spec": {"volumeName": "stranger",
            "accessModes": ["ReadWriteOnce"], "resources": {"requests": size}}}),
        ),
    ];
    for (collection, object) in &objects {
        lab.api.post(collection, object).await?;
    }
    let edit = |pod: &mut serde_json::Value| pod["spec"]["nodeName"] = json!("stranger");
    let spec = Spec { claim: "stranger".into(), edit, ..Spec::new("stranger") };
    let workload = lab.create_workload(spec).await?;
    eventually("the guard to name the foreign providerID", secs(60), async || {
        Ok(guard.process.log().contains(PROVIDER_ID))
    })
    .await?;
    throughout("the guard runs and changes nothing", secs(20), async || {
        Ok(guard.process.is_running() && !guard.api.calls().iter().any(acts))
    })
    .await?;
    lab.note("the guard leaves a node with a foreign providerID alone, and says so");

    workload.delete().await?;
    lab.api.force_delete(&format!("{PODS}/stranger-0")).await?;
    for (collection, _) in objects {
        lab.api.delete(&format!("{collection}/stranger")).await?;
    }
    for attachment in lab.api.list(ATTACHMENTS).await? {
        if attachment["spec"]["nodeName"] == "stranger" {
            lab.api.delete(&format!("{ATTACHMENTS}/{}", attachment.name())).await?;
        }
    }
    Ok(())
}
