//! Follows a database's log from a lock that it was refused to its start, which shows that it got it.

use unmoor_model::evidence::{Cause, Message, Sign, Signs};
use unmoor_model::fault::Fault;

use super::catalogue::words::{AWAITED_LOCKS, DATABASE_READY};
use super::recognise::Reading;

/// The refused locks in one log, each with the pod that its line named.
#[derive(Default)]
pub struct Locks(Vec<(Option<String>, Message)>);

impl Locks {
    /// Keeps the message if it is of a refused lock that its database waits for.
    pub fn saw(&mut self, pod: Option<&str>, line: &Reading<'_>) {
        let message = &line.message;
        let is_refusal = message.cause == Some(Cause::Fault(Fault::RwoRolloutDeadlock))
            && line.has_any(AWAITED_LOCKS);
        if is_refusal && !self.0.iter().any(|(_, known)| known == message) {
            self.0.push((pod.map(Into::into), message.clone()));
        }
    }

    /// If the line says that its database has started, a message for each refusal that this ends.
    pub fn ended_by(&mut self, pod: Option<&str>, line: &Reading<'_>) -> Vec<Message> {
        let signs = Signs::of(&[Sign::Tentative, Sign::DatabaseReady]);
        let ended = self.0.extract_if(.., |(refused_to, _)| {
            refused_to.as_deref() == pod && line.has_any(DATABASE_READY)
        });
        ended.map(|(_, refusal)| Message { signs, step: None, ..refusal }).collect()
    }
}
