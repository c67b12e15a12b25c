//! Leader election on a Lease.
//!
//! Every write carries a resourceVersion, so two candidates cannot both win. No replica reads another's clock: a
//! lease has run out when its record has not changed for its duration, by our own monotonic clock.

mod record;

use std::{pin::pin, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, api::PostParams};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tracing::{info, warn};

use self::record::Sighting;
use crate::{client::Fence, metrics::Metrics};

/// The Go operator's Lease, so that the two cannot lead at once.
pub const LEASE_NAME: &str = "3c22c1ae.nvidia.com";

/// How long others wait for a silent leader.
const LEASE_DURATION: Duration = Duration::from_secs(15);
/// How long after its last renewal was sent a leader may write. The rest of the lease is for writes in flight.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RETRY_PERIOD: Duration = Duration::from_secs(2);
/// Short enough that one dead connection leaves time for another try before the renew deadline.
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(5);
/// For each of the two steps of a shutdown; together they fit the pod's grace period.
const SHUTDOWN_STEP: Duration = Duration::from_secs(3);

/// Why this replica stopped leading against its will.
#[derive(Debug, thiserror::Error)]
pub enum Lost {
    #[error("lost the lease {LEASE_NAME}: it was not renewed within {RENEW_DEADLINE:?}")]
    Expired,
    #[error("lost the lease {LEASE_NAME}: {0} holds it")]
    Taken(String),
}

/// One replica's part in the election.
pub struct Candidate {
    api: Api<Lease>,
    identity: String,
    fence: Fence,
    metrics: Metrics,
    /// The record as we last wrote it, which saves a read per renewal.
    written: Option<Lease>,
    rival: Option<Sighting>,
}

enum Claim {
    /// Ours until this renew deadline.
    Won(Instant),
    HeldBy(String),
}

impl Candidate {
    /// `client` must neither retry nor be fenced. `identity` must be unique to this process.
    pub fn new(client: Client, namespace: &str, identity: String, fence: Fence, metrics: Metrics) -> Self {
        Self { api: Api::namespaced(client, namespace), identity, fence, metrics, written: None, rival: None }
    }

    /// Waits for the lease, then runs `work` with the fence open.
    ///
    /// Returns the result of `work`, or `None` after `shutdown`, which hands the lease over once the writes in
    /// flight have been answered.
    pub async fn lead<W: Future>(mut self, work: W, shutdown: impl Future) -> Result<Option<W::Output>, Lost> {
        let (mut work, mut shutdown) = (pin!(work), pin!(shutdown));
        let deadline = tokio::select! {
            deadline = self.acquire() => deadline,
            _ = &mut shutdown => return Ok(None),
        };
        info!(identity = self.identity, "leading");
        let fence = self.fence.clone();
        fence.open_until(deadline);
        self.metrics.set_leader(true);

        let outcome = tokio::select! {
            biased;
            lost = self.keep(deadline) => Err(lost),
            _ = shutdown => Ok(None),
            output = &mut work => Ok(Some(output)),
        };
        // The writes in flight belong to `work`, and finish only while it runs.
        let quiet = matches!(outcome, Ok(None))
            && tokio::select! { drained = timeout(SHUTDOWN_STEP, fence.drain()) => drained.is_ok(), _ = work => false };
        fence.close();
        self.metrics.set_leader(false);
        // A write without an answer may still land, so the next leader has to wait for the lease to run out.
        if quiet {
            match timeout(SHUTDOWN_STEP, self.release()).await {
                Ok(Ok(())) => info!("released the lease"),
                Ok(Err(error)) => warn!(%error, "could not release the lease; it will run out"),
                Err(_) => warn!("releasing the lease timed out; it will run out"),
            }
        }
        outcome
    }

    async fn acquire(&mut self) -> Instant {
        let mut leader = None;
        loop {
            match self.try_claim().await {
                Some(Claim::Won(deadline)) => return deadline,
                Some(Claim::HeldBy(holder)) if leader.as_ref() != Some(&holder) => {
                    info!(leader = holder, "standing by");
                    leader = Some(holder);
                }
                _ => {}
            }
            sleep(RETRY_PERIOD).await;
        }
    }

    async fn keep(&mut self, mut deadline: Instant) -> Lost {
        loop {
            sleep_until(deadline.min(Instant::now() + RETRY_PERIOD)).await;
            if Instant::now() >= deadline {
                return Lost::Expired;
            }
            match timeout_at(deadline, self.try_claim()).await {
                Ok(Some(Claim::Won(next))) => {
                    deadline = next;
                    self.fence.open_until(deadline);
                }
                Ok(Some(Claim::HeldBy(holder))) => return Lost::Taken(holder),
                Ok(None) => {}
                Err(_) => return Lost::Expired,
            }
        }
    }

    async fn try_claim(&mut self) -> Option<Claim> {
        match timeout(ATTEMPT_DEADLINE, self.claim()).await {
            Ok(Ok(claim)) => return Some(claim),
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => info!("the lease changed while we claimed it"),
            Ok(Err(error)) => warn!(%error, lease = LEASE_NAME, "could not claim the lease"),
            Err(_) => warn!(lease = LEASE_NAME, "claiming the lease timed out"),
        }
        None
    }

    async fn claim(&mut self) -> Result<Claim, kube::Error> {
        // Taken, so that after any failure the next attempt reads afresh.
        let current = match self.written.take() {
            Some(lease) => Some(lease),
            None => self.api.get_opt(LEASE_NAME).await?,
        };
        let now = Instant::now();
        self.rival = Sighting::update(self.rival.take(), current.as_ref(), &self.identity, now);
        if let Some(holder) = self.rival.as_ref().and_then(|rival| rival.holder_at(now)) {
            return Ok(Claim::HeldBy(holder.to_owned()));
        }
        let exists = current.is_some();
        let claimed = record::claimed(current, &self.identity, jiff::Timestamp::now());
        self.written = Some(if exists {
            self.api.replace(LEASE_NAME, &PostParams::default(), &claimed).await?
        } else {
            self.api.create(&PostParams::default(), &claimed).await?
        });
        Ok(Claim::Won(now + RENEW_DEADLINE))
    }

    async fn release(&self) -> Result<(), kube::Error> {
        if let Some(released) = record::released(self.api.get(LEASE_NAME).await?, &self.identity) {
            self.api.replace(LEASE_NAME, &PostParams::default(), &released).await?;
        }
        Ok(())
    }
}
