//! One rented pod, from the wait for its ssh until it is released or kept.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use gpu_core::{Error, ErrorKind, vars, version::Version};
use gpu_host::env;
use gpu_process::{Cancel, Deferral};
use gpu_runner::listener::{RunEvent, RunListener};

use super::{
    order::{FailedRequests, PlacedOrder, PodOrder},
    records::{RentalRecord, RentalTerms},
    renter::{PodRenter, bill},
    ssh,
    survey::{FoundRental, PodState},
};
use crate::shell::RemoteShell;

/// Pulling a large image takes minutes.
const DEFAULT_START_SECONDS: u32 = 600;

/// What becomes of a pod after a run that passed or failed a check.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AfterRun {
    Release,
    Keep,
}

/// Dropping it releases the pod, so that an early return or a panic leaves none.
pub(crate) struct Rental<'a> {
    renter: &'a PodRenter,
    listener: &'a dyn RunListener,
    placed: PlacedOrder,
    is_settled: bool,
    // It is dropped first, and so while signals are still held back.
    _failed: FailedRequests<'a>,
    _deferral: Deferral,
}

/// Fails if renting could not work, so that this is known before a build.
pub(crate) fn check_machine() -> Result<(), Error> {
    ssh::require_programs()?;
    start_timeout().map(drop)
}

impl<'a> Rental<'a> {
    /// Takes over the pod that was kept for this host, or else rents one. Gives a shell that answers.
    pub(crate) fn begin(
        renter: &'a PodRenter,
        order: &PodOrder<'_>,
        listener: &'a dyn RunListener,
    ) -> Result<(Self, RemoteShell)> {
        if let Some(mut kept) = Self::take_over(renter, order, listener)? {
            let id = &kept.placed.pod.id;
            if let Ok(shell) = kept.try_shell()? {
                let text = format!("pod {id}, until {}", kept.deadline());
                listener.tell(RunEvent::Status { verb: "Reusing", text });
                return Ok((kept, shell));
            }
            listener.tell(RunEvent::Note(format!("the kept pod {id} does not answer")));
            kept.release()?;
        }
        let mut rental = Self::rent(renter, order, listener)?;
        let shell = rental.wait_for_shell()?;
        Ok((rental, shell))
    }

    /// On the way, it releases what earlier runs have left.
    fn take_over(
        renter: &'a PodRenter,
        order: &PodOrder<'_>,
        listener: &'a dyn RunListener,
    ) -> Result<Option<Self>> {
        let mut survey = renter.survey()?;
        if let Some(error) = survey.listing_error.take() {
            return Err(error.into());
        }
        let mut taken = None;
        for found in survey.rentals.drain(..).filter(|found| found.state.may_be_released()) {
            let kept = found.record.as_ref().and_then(RentalRecord::kept);
            let time_left = found.name.time_left();
            if let (PodState::Kept, Some(terms), Some(pod)) = (found.state, kept, &found.pod) {
                if !time_left.is_zero() && (terms.host != order.host || taken.is_some()) {
                    continue;
                }
                let Some(why) = order.why_unfit(&terms, time_left) else {
                    taken = Self::from_kept(renter, found, terms, listener)?;
                    continue;
                };
                listener
                    .tell(RunEvent::Note(format!("the kept pod {} will not do: {why}", pod.id)));
            }
            if let Err(error) = renter.release_found(&found, listener) {
                listener.tell(RunEvent::Warning(error.to_string()));
            }
        }
        Ok(taken)
    }

    fn from_kept(
        renter: &'a PodRenter,
        found: FoundRental,
        terms: RentalTerms,
        listener: &'a dyn RunListener,
    ) -> Result<Option<Self>> {
        let FoundRental { name, pod: Some(pod), record: Some(record), .. } = found else {
            return Ok(None);
        };
        let _deferral = renter.supervisor.cancel.defer_all();
        // If this run is killed, the pod counts as abandoned.
        record.unmark_kept()?;
        let _failed = FailedRequests::new(renter, listener);
        let placed = PlacedOrder { pod, name, record, terms };
        Ok(Some(Self { renter, listener, placed, is_settled: false, _failed, _deferral }))
    }

    fn rent(
        renter: &'a PodRenter,
        order: &PodOrder<'_>,
        listener: &'a dyn RunListener,
    ) -> Result<Self> {
        let _deferral = renter.supervisor.cancel.defer_all();
        let mut failed = FailedRequests::new(renter, listener);
        let activity = listener.begin("Renting", order.host, None);
        let placed = order.place(renter, &mut failed, listener)?;
        drop(activity);

        let rental =
            Self { renter, listener, placed, is_settled: false, _failed: failed, _deferral };
        let PlacedOrder { pod, terms, record, .. } = &rental.placed;
        let price = pod.cost.map(|rate| format!(" at ${rate:.2} an hour")).unwrap_or_default();
        let text =
            format!("pod {} ({}){price}, until {}", pod.id, terms.gpu_type, rental.deadline());
        listener.tell(RunEvent::Status { verb: "Rented", text });
        record.set_id(&pod.id)?;
        Ok(rental)
    }

    fn wait_for_shell(&mut self) -> Result<RemoteShell> {
        let id = self.placed.pod.id.clone();
        let _activity = self.listener.begin("Waiting", &format!("for pod {id}"), None);
        let (start, timeout) = (Instant::now(), start_timeout()?.min(self.placed.name.time_left()));
        let image_hint =
            "run it again; if you set `image`, it needs bash, curl and RunPod's /start.sh";
        loop {
            let obstacle = match self.renter.api.get(&id) {
                Ok(Some(pod)) if pod.has_stopped() => {
                    let error = Error::machine(format!("pod {id} stopped before it answered"));
                    let error = error.note(format!("its status is {}", pod.status));
                    return Err(error.hint(image_hint).into());
                }
                Ok(Some(pod)) => {
                    self.placed.pod = pod;
                    match self.try_shell()? {
                        Ok(shell) => return Ok(shell),
                        Err(obstacle) => obstacle,
                    }
                }
                Ok(None) => "RunPod does not know it".to_owned(),
                Err(error) => error.message,
            };
            if start.elapsed() >= timeout {
                let message = format!("pod {id} did not answer in {} s", timeout.as_secs());
                return Err(Error::machine(message).note(obstacle).hint(image_hint).into());
            }
            pause(
                &self.renter.supervisor.cancel,
                (start.elapsed() / 8).clamp(Duration::from_millis(200), Duration::from_secs(5)),
            )?;
        }
    }

    /// The inner error says what is in the way.
    fn try_shell(&self) -> Result<Result<RemoteShell, String>> {
        let PlacedOrder { pod, terms, record, .. } = &self.placed;
        let Some(address) = pod.ssh_address() else {
            return Ok(Err(format!("its status is {}, with no port for ssh", pod.status)));
        };
        let shell = ssh::shell(&terms.host, address, &record.folder);
        Ok(ssh::try_login(&shell, &self.renter.supervisor)?.map(|()| shell))
    }

    pub(crate) fn check_time(&self) -> Result<(), Error> {
        let PlacedOrder { pod, terms, name, .. } = &self.placed;
        if name.time_left().is_zero() {
            return Err(Error::machine(format!("pod {} has reached `max-minutes`", pod.id))
                .note("that time covers the whole rental, with the start and any earlier runs")
                .hint(format!("raise `max-minutes` of the host `{}`", terms.host)));
        }
        Ok(())
    }

    /// Keeps or releases the pod. A run that passed fails if its pod cannot be released.
    pub(crate) fn end(mut self, run: Result<()>, after: AfterRun) -> Result<()> {
        let is_pod_sound = run.as_ref().err().is_none_or(|error| {
            error.downcast_ref::<Error>().is_some_and(|error| error.kind == ErrorKind::Check)
        });
        if self.renter.supervisor.cancel.check().is_ok() && after == AfterRun::Keep && is_pod_sound
        {
            return run.and(self.keep());
        }
        match self.release() {
            // An interrupted command prints no error, and a failed one prints its own.
            Err(error) if run.is_err() || self.renter.supervisor.cancel.check().is_err() => {
                self.listener.tell(RunEvent::Warning(error.to_string()));
                run
            }
            released => run.and(released.map_err(Into::into)),
        }
    }

    fn keep(&mut self) -> Result<()> {
        let deadline = self.deadline();
        let PlacedOrder { pod, terms, record, .. } = &mut self.placed;
        let reported = pod.cuda_version.as_deref().and_then(Version::leading);
        terms.driver = reported.unwrap_or(terms.driver);
        record.mark_kept(terms)?;
        self.is_settled = true;
        let (text, host) = (format!("pod {}{}", pod.id, bill(pod)), &terms.host);
        self.listener.tell(RunEvent::Status { verb: "Kept", text });
        self.listener.tell(RunEvent::Note(format!(
            "it waits for the next `--remote {host}` until {deadline}; \
             `cargo gpu hosts --release` ends it sooner"
        )));
        Ok(())
    }

    /// After a failure the record stays, so that a later command tries again.
    fn release(&mut self) -> Result<(), Error> {
        self.is_settled = true;
        self.renter.release(&self.placed.pod, self.listener)?;
        self.placed.record.remove();
        Ok(())
    }

    fn deadline(&self) -> String {
        humantime::format_rfc3339_seconds(self.placed.name.ends_at()).to_string()
    }
}

impl Drop for Rental<'_> {
    fn drop(&mut self) {
        if !self.is_settled
            && let Err(error) = self.release()
        {
            self.listener.tell(RunEvent::Warning(error.to_string()));
        }
    }
}

fn start_timeout() -> Result<Duration, Error> {
    let seconds = env::text(vars::POD_TIMEOUT).map_or(Ok(DEFAULT_START_SECONDS), |text| {
        text.parse().map_err(|_| {
            Error::input(format!("{} is `{text}`", vars::POD_TIMEOUT))
                .hint("set it to a number of seconds, or unset it")
        })
    })?;
    Ok(Duration::from_secs(seconds.into()))
}

fn pause(cancel: &Cancel, time: Duration) -> Result<(), Error> {
    let start = Instant::now();
    while start.elapsed() < time {
        cancel.check()?;
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
