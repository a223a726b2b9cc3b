//! What solving and installing share: the store, the mirror and the client that reaches it.

use std::{
    cell::{Cell, RefCell},
    pin::pin,
    time::{Duration, Instant},
};

use gpu_core::Result;
use gpu_host::{env, store::Store};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};

use crate::{
    channel,
    condarc::Condarc,
    credentials::{self, Login},
    mirror::{self, Mirror},
    reporter::InstallListener,
    retry::Retry,
    shards::ShardRefusals,
    solve::IndexReader,
};

/// How soon Ctrl-C is noticed.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long it waits in silence.
const REMINDER_INTERVAL: Duration = Duration::from_secs(10);

pub struct Installer<'a> {
    pub(crate) store: Store,
    pub(crate) is_offline: bool,
    pub(crate) listener: &'a dyn InstallListener,
    /// A fault in it matters only to what needs the channel.
    pub(crate) mirror: Result<Mirror>,
    pub(crate) client: ClientWithMiddleware,
    pub(crate) shard_refusals: ShardRefusals,
    /// Whether the last failure to read the index was for want of a network.
    pub(crate) is_unreachable: Cell<bool>,
    /// Kept, so that several solves read the index once.
    pub(crate) index_reader: RefCell<Option<IndexReader>>,
    runtime: tokio::runtime::Runtime,
}

impl<'a> Installer<'a> {
    /// Offline, it solves from the index that it fetched before, and installs nothing.
    pub fn new(store: &Store, is_offline: bool, listener: &'a dyn InstallListener) -> Result<Self> {
        let mut files = Vec::new();
        for file in Condarc::read_all() {
            match file {
                Ok(file) => files.push(file),
                Err(error) if mirror::is_named_by_variable() => {
                    listener.warning(&format!("{}, so its settings do not apply", error.message));
                }
                Err(error) => return Err(error),
            }
        }
        let mirror = Mirror::choose(&files, env::text);
        let (client, netrc) = if is_offline {
            (channel::http_client()?, netrc::Netrc::default())
        } else {
            let netrc = credentials::read_netrc().inspect_err(|why| listener.warning(why));
            (channel::client_with_condarc(&files)?, netrc.unwrap_or_default())
        };
        let login = Login::new(&client, mirror.as_ref().ok().map(Mirror::url_with_login), netrc);
        let shard_refusals = ShardRefusals::default();
        let client =
            ClientBuilder::new(client).with(shard_refusals.clone()).with(Retry).with(login);
        Ok(Self {
            store: store.clone(),
            is_offline,
            listener,
            mirror,
            client: client.build(),
            shard_refusals,
            is_unreachable: Cell::new(false),
            index_reader: RefCell::default(),
            runtime: tokio::runtime::Runtime::new()?,
        })
    }

    pub fn is_offline(&self) -> bool {
        self.is_offline
    }

    pub(crate) fn mirror(&self) -> Result<&Mirror> {
        self.mirror.as_ref().map_err(Clone::clone)
    }

    /// Runs `work` until it ends or the user interrupts it. `what` names it for people.
    pub(crate) fn wait_for<T>(&self, what: &str, work: impl Future<Output = T>) -> Result<T> {
        let (start, mut next_reminder) = (Instant::now(), REMINDER_INTERVAL);
        self.runtime.block_on(async {
            let mut work = pin!(work);
            loop {
                self.listener.check_interrupt()?;
                if let Ok(output) = tokio::time::timeout(POLL_INTERVAL, &mut work).await {
                    return Ok(output);
                }
                if start.elapsed() >= next_reminder {
                    self.listener.still_waiting(what, start.elapsed());
                    next_reminder = start.elapsed() + REMINDER_INTERVAL;
                }
            }
        })
    }
}
