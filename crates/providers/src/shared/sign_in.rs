//! One session, shared by all of a provider's requests.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::{Error, ErrorKind, Result};

/// A few wrong passwords in a row lock an account, for everyone who uses it.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(60);

pub struct SignIn<S>(Mutex<Option<Result<S, (Instant, Error)>>>);

impl<S> Default for SignIn<S> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<S: Clone> SignIn<S> {
    /// The current session if it is `usable`, or else the one that `open` gives.
    pub async fn session(
        &self,
        usable: impl Fn(&S) -> bool,
        open: impl Future<Output = Result<S>>,
    ) -> Result<S> {
        let mut last = self.0.lock().await;
        match &*last {
            Some(Ok(session)) if usable(session) => return Ok(session.clone()),
            Some(Err((at, error))) if at.elapsed() < PAUSE_AFTER_REFUSAL => {
                return Err(error.clone());
            }
            _ => {}
        }
        let opened = open.await.map_err(nothing_sent);
        *last = match &opened {
            Ok(session) => Some(Ok(session.clone())),
            Err(error) if error.is(ErrorKind::Unauthenticated) => {
                Some(Err((Instant::now(), error.clone())))
            }
            Err(_) => None,
        };
        opened
    }
}

/// For a failure on the way to the request that the caller asked for, which was therefore not sent.
pub fn nothing_sent(error: Error) -> Error {
    if error.is(ErrorKind::Unresolved) { Error::unreachable(error.message) } else { error }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_refused_password_is_not_tried_again_for_a_minute() {
        let sign_in = SignIn::default();
        let refused = Err(Error::unauthenticated("wrong"));
        assert_eq!(sign_in.session(|_| true, async { refused.clone() }).await, refused);
        assert_eq!(sign_in.session(|_| true, async { Ok(1) }).await, refused);
        tokio::time::advance(PAUSE_AFTER_REFUSAL).await;
        assert_eq!(sign_in.session(|_| true, async { Ok(2) }).await, Ok(2));
        assert_eq!(sign_in.session(|_| true, async { Ok(3) }).await, Ok(2));
        assert_eq!(sign_in.session(|_| false, async { Ok(4) }).await, Ok(4));
    }
}
