//! Deletes a pod that its kubelet does not, once its node's agent has seen it empty.

use jiff::Timestamp;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use unmoor_cluster::{Cluster, Collection};
use unmoor_model::objects::Meta;
use unmoor_plan::repair::PodIsEmpty;

use super::{Line, agent};

/// The kubelet has until `deadline` to do it by itself.
pub async fn remove(
    cluster: &Cluster,
    node: &str,
    pod: &Meta,
    deadline: Instant,
) -> anyhow::Result<Line> {
    let name = format!("{}/{}", pod.namespace, pod.name);
    let path = Collection::PODS.within(&pod.namespace).object(&pod.name);
    let find = async || {
        let found = cluster.get::<Value>(&path).await?;
        anyhow::Ok(found.filter(|found| found["metadata"]["uid"] == pod.uid))
    };
    loop {
        if find().await?.is_none() {
            return Ok(Line::Done(format!("pod {name} is gone")));
        }
        if Instant::now() >= deadline {
            break;
        }
        sleep(agent::POLL).await;
    }

    let asked = Timestamp::now();
    let Some(answer) = agent::ask(cluster, node, vec![pod.uid.clone()], Vec::new(), true).await?
    else {
        return Ok(agent::silence(node));
    };
    let seen = answer.pods.into_iter().find(|seen| seen.uid == pod.uid).unwrap_or_default();
    let proof = match PodIsEmpty::prove(&seen, asked, Timestamp::now()) {
        Ok(proof) => proof,
        Err(_) if find().await?.is_none() => return Ok(Line::Done(format!("pod {name} is gone"))),
        Err(why) => return Ok(Line::NoProof(format!("pod {name}: {why}"))),
    };
    cluster.delete(&path, proof.uid(), Some(0)).await?;
    Ok(match find().await? {
        None => Line::Done(format!("deleted pod {name}, which had no containers and no mounts")),
        Some(kept) => Line::Pending(format!(
            "pod {name} is empty, and stays for its finalizers {}: their controllers must remove them",
            kept["metadata"]["finalizers"]
        )),
    })
}
