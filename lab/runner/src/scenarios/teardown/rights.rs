//! What the chart lets an agent do: write its own report, and nothing else.

use anyhow::{Result, bail, ensure};
use lab_rig::api::{NODE_REPORTS, NODES, Refused};
use lab_rig::{Config, Lab, NAMESPACE, RELEASE, Verdict, eventually};
use serde_json::{Value, json};

use super::stage::{self, NODE};
use crate::table::Run;

const OTHER: &str = "elsewhere";
const EVENTS: &str = "/api/v1/namespaces/default/events";

pub async fn run(run: Run) -> Result<Verdict> {
    let config = Config { nodes: 1, controller: false, node_driver: false, ..run.config() };
    Lab::run(config, async |lab| {
        stage::start_agent(lab, "observe").await?;
        lab.api.post(NODE_REPORTS, &report(OTHER)).await?;
        let account = format!("{RELEASE}-agent");
        let client = async |node| {
            anyhow::Ok(
                lab.api.with_token(&lab.control_plane.token(NAMESPACE, &account, node).await?),
            )
        };
        let (agent, unbound) = (client(Some(NODE)).await?, client(None).await?);
        let (own, other) = (format!("{NODE_REPORTS}/{NODE}"), format!("{NODE_REPORTS}/{OTHER}"));
        let status = json!({"status": {"stuck": 0}});

        agent.patch(&format!("{own}/status"), &status).await?;
        agent.post(EVENTS, &event(NODE)).await?;
        eventually("the policy to take effect", lab.config.patience, async || {
            Ok(is_forbidden(&agent.patch(&format!("{other}/status"), &status).await))
        })
        .await?;
        for (what, outcome) in [
            ("create another node's report", agent.post(NODE_REPORTS, &report("third")).await),
            ("write without a node", unbound.patch(&format!("{own}/status"), &status).await),
            ("ask itself for repairs", agent.patch(&own, &json!({"spec": {}})).await),
            ("delete its report", agent.delete(&own).await.map(|()| Value::Null)),
            ("record another node's Event", agent.post(EVENTS, &event(OTHER)).await),
            ("change its Node", agent.patch(&format!("{NODES}/{NODE}"), &json!({})).await),
            ("read Secrets", agent.get("/api/v1/secrets").await),
        ] {
            if !is_forbidden(&outcome) {
                bail!("the agent was not forbidden to {what}: {outcome:?}");
            }
            lab.note(format!("the agent may not {what}"));
        }

        lab.api.delete(&own).await?;
        stage::await_report(lab, "a deleted report to return", |it| it["mode"] == "observe")
            .await?;
        ensure!(lab.api.get(&own).await?["metadata"]["ownerReferences"][0]["name"] == NODE);
        Ok(())
    })
    .await
}

fn report(name: &str) -> Value {
    json!({"apiVersion": "unmoor.io/v1alpha1", "kind": "NodeReport", "metadata": {"name": name}})
}

fn event(host: &str) -> Value {
    json!({"metadata": {"generateName": "rights-"}, "source": {"host": host},
        "involvedObject": {"kind": "Node", "name": host}})
}

fn is_forbidden(outcome: &Result<Value>) -> bool {
    let refusal = outcome.as_ref().err().and_then(|error| error.downcast_ref::<Refused>());
    refusal.is_some_and(|refusal| refusal.status.as_u16() == 403)
}
