//! What the command asked of this process, and the records that it writes back.

use std::{
    collections::HashSet,
    env,
    fs::{self, File},
    io::Write,
    path::PathBuf,
    sync::{LazyLock, PoisonError, RwLock},
};

use crate::record::{DROP_VARIABLE, EVERY_LAUNCH, LOG_VARIABLE, Record, SILENT_VARIABLE};

struct Orders {
    log: Option<PathBuf>,
    dropped: HashSet<String>,
    may_ask_driver: bool,
}

static ORDERS: LazyLock<Orders> = LazyLock::new(|| {
    let dropped = env::var_os(DROP_VARIABLE).and_then(|file| fs::read_to_string(file).ok());
    Orders {
        log: env::var_os(LOG_VARIABLE).map(PathBuf::from),
        dropped: dropped.unwrap_or_default().lines().map(str::to_owned).collect(),
        may_ask_driver: env::var_os(SILENT_VARIABLE).is_none(),
    }
});

static WRITTEN: LazyLock<RwLock<HashSet<Record>>> = LazyLock::new(RwLock::default);

pub(crate) fn may_ask_driver() -> bool {
    ORDERS.may_ask_driver
}

/// `None` is a graph, or a kernel whose symbol is not known.
pub(crate) fn is_dropped(symbol: Option<&str>) -> bool {
    let dropped = &ORDERS.dropped;
    !dropped.is_empty()
        && (dropped.contains(EVERY_LAUNCH) || symbol.is_some_and(|symbol| dropped.contains(symbol)))
}

/// Writes at once, since the process may crash or be killed at any time.
pub(crate) fn write(record: &Record) {
    if WRITTEN.read().unwrap_or_else(PoisonError::into_inner).contains(record) {
        return;
    }
    // The program may close descriptors that it does not know, so none is kept. One write in
    // append mode keeps the lines of threads and processes apart.
    let log = ORDERS.log.as_ref().and_then(|log| File::options().append(true).open(log).ok());
    if log.is_none_or(|mut log| log.write_all(record.to_line().as_bytes()).is_ok()) {
        WRITTEN.write().unwrap_or_else(PoisonError::into_inner).insert(record.clone());
    }
}
