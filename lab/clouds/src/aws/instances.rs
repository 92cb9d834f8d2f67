//! Stopping, starting and terminating. The books never say "stopped" of a machine that runs.

use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

use super::books::{Ec2, Instance};
use super::request::{Answer, Request, refuse};

fn wrong_state(instance: &Instance, verb: &str) -> Answer {
    refuse(
        "IncorrectInstanceState",
        format!("The instance '{}' is not in a state from which it can be {verb}.", instance.id),
    )
}

impl Ec2 {
    pub fn stop_instances(self: &Arc<Self>, request: &Request) -> Answer {
        let mut books = self.books();
        let instance = books.instance(request.required("InstanceId.1")?)?;
        let graceful = !(request.is_true("Force") && request.is_true("SkipOsShutdown"));
        match instance.state {
            "stopped" => {}
            "stopping" if graceful => {}
            "running" | "stopping" => {
                books.instances.edit(&instance.id, |it| it.state = "stopping");
                let (ec2, id) = (self.clone(), instance.id.clone());
                books.later(self.delay, async move {
                    let still_stopping = ec2.books().instance(&id)?.state == "stopping";
                    if still_stopping {
                        ec2.halt(&id, "Client.UserInitiatedShutdown", graceful).await
                    } else {
                        Ok(())
                    }
                });
            }
            _ => return wrong_state(&instance, "stopped"),
        }
        Ok(
            json!({"instancesSet": [{"instanceId": instance.id, "previousState": {"name": instance.state}}]}),
        )
    }

    pub fn start_instances(self: &Arc<Self>, request: &Request) -> Answer {
        let mut books = self.books();
        let instance = books.instance(request.required("InstanceId.1")?)?;
        match instance.state {
            "pending" | "running" => {}
            "stopped" => {
                books.instances.edit(&instance.id, |it| it.state = "pending");
                let (ec2, id) = (self.clone(), instance.id.clone());
                books.later(self.delay / 2, async move { ec2.boot(&id).await });
            }
            _ => return wrong_state(&instance, "started"),
        }
        Ok(
            json!({"instancesSet": [{"instanceId": instance.id, "previousState": {"name": instance.state}}]}),
        )
    }

    /// Moves to a state, unless the instance is on its way out. Returns its name if it moved.
    fn enter(&self, id: &str, state: &'static str, reason: &'static str) -> Option<String> {
        let mut books = self.books();
        let name = books
            .instances
            .get(id)
            .filter(|it| !matches!(it.state, "shutting-down" | "terminated"))?
            .name
            .clone();
        books.instances.edit(id, |it| (it.state, it.reason) = (state, reason));
        Some(name)
    }

    pub async fn halt(&self, id: &str, reason: &'static str, graceful: bool) -> Result<()> {
        let name = self.books().instance(id)?.name;
        if graceful {
            self.hardware.shut_down(&name).await?
        } else {
            self.hardware.power_off(&name).await?
        }
        self.enter(id, "stopped", reason);
        Ok(())
    }

    pub async fn boot(&self, id: &str) -> Result<()> {
        if let Some(name) = self.enter(id, "pending", "") {
            self.hardware.power_on(&name).await?;
            self.enter(id, "running", "");
        }
        Ok(())
    }

    pub async fn terminate(&self, instance: &Instance) -> Result<()> {
        self.enter(&instance.id, "shutting-down", "Client.UserInitiatedShutdown");
        self.hardware.power_off(&instance.name).await?;
        let attached = self.books().attached_to(&instance.id);
        for (id, attachment) in attached {
            if !self.books().volume(&id)?.boot {
                self.finish_detach(&id, instance).await?;
                if attachment.delete_on_termination {
                    self.hardware.destroy_disk(&id).await?;
                }
            }
            if attachment.delete_on_termination {
                self.books().volumes.set(&id, None);
            }
        }
        self.books().instances.edit(&instance.id, |it| it.state = "terminated");
        Ok(())
    }
}
