//! Asks a client for another token when its last expires, so that it can stay connected.

use std::time::Duration;

use geminga_proto::pulsar::{self, Command};
use geminga_proto::{Error, Result};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};

use super::client::Client;
use super::handshake::TOKEN_METHOD;
use crate::audit::{Act, Kind};
use crate::auth::{Caller, Proof, RENEWAL_TIME, allow_renewal};

/// For the audit log.
const RENEWING: &str = "renew a token";
/// What Pulsar's clients take for a request to renew.
const RENEWAL_CHALLENGE: &[u8] = b"PulsarAuthRefresh";
const CHALLENGE_PAUSE: Duration = Duration::from_millis(500);

/// Returns once the client's token has expired, and it has not given another for the same role.
pub async fn until_expiry(
    client: &Client,
    mut caller: Caller,
    mut answers: mpsc::Receiver<Vec<u8>>,
    may_renew: bool,
) -> Error {
    loop {
        let expired = caller.expiry().await;
        if !may_renew {
            return expired;
        }
        // Boxed, so that a connection does not keep its memory.
        caller = match Box::pin(renew(client, &mut answers, expired)).await {
            Ok(next) if next.role == caller.role => next,
            Ok(other) => {
                let error = Error::unauthenticated("a renewed token must be for the same role");
                let act = || Act::new(Kind::SignIn, "sign_in", "").with_detail(RENEWING);
                client.broker.auth.attempt(&other, act).note(Some(&error));
                return error;
            }
            Err(error) => return error,
        };
        metrics::counter!("geminga_token_renewals_total").increment(1);
    }
}

/// The C++ client, and so Python's, counts a token's life from when it got it. So it first answers
/// with the one that has just expired, and must be asked again.
async fn renew(
    client: &Client,
    answers: &mut mpsc::Receiver<Vec<u8>>,
    expired: Error,
) -> Result<Caller> {
    let deadline = Instant::now() + RENEWAL_TIME;
    loop {
        let ask = async {
            client.outbox.send(challenge(client)).await;
            let token = answers.recv().await?;
            let identified = client.broker.auth.identify(Some(Proof::Token(&token)), None).await;
            Some(client.broker.auth.admit(identified, client.caller.source?, RENEWING))
        };
        let Ok(Some(renewed)) = timeout_at(deadline, ask).await else { return Err(expired) };
        match renewed.map_err(allow_renewal) {
            Err(error) if error.is_retryable() && Instant::now() + CHALLENGE_PAUSE < deadline => {
                sleep(CHALLENGE_PAUSE).await;
            }
            outcome => return outcome,
        }
    }
}

fn challenge(client: &Client) -> Command {
    let data = pulsar::AuthData {
        method: Some(TOKEN_METHOD.into()),
        data: Some(RENEWAL_CHALLENGE.into()),
    };
    Command::AuthChallenge(pulsar::AuthChallenge {
        challenge: Some(data),
        protocol_version: Some(client.protocol),
    })
}
