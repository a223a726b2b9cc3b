//! Finds and kills the descendants of a process.

use std::{collections::BTreeMap, io, process::Command};

use gpu_core::ending::Ending;
use gpu_host::command::Cmd;
use rustix::process::{self, Pid, Signal};

use crate::output::ending;

/// Kills a live process, its descendants, and the groups that they lead, as mpirun's ranks do.
pub(crate) fn kill(root: u32) {
    for id in [root].into_iter().chain(descendants(root)) {
        kill_group(id);
        signal(id, Signal::KILL);
    }
}

/// Asks a live process and its descendants to end. Cargo, for one, does not pass the signal on.
pub(crate) fn terminate(root: u32) {
    [root].into_iter().chain(descendants(root)).for_each(|id| signal(id, Signal::TERM));
}

/// Does nothing if no group has this id.
pub(crate) fn kill_group(id: u32) {
    let _ = Pid::from_raw(id.cast_signed()).map(|id| process::kill_process_group(id, Signal::KILL));
}

fn signal(id: u32, signal: Signal) {
    let _ = Pid::from_raw(id.cast_signed()).map(|id| process::kill_process(id, signal));
}

/// Runs it in this process's own group and streams, and then kills whatever it left running.
pub fn run_and_kill_orphans(command: &mut Command) -> io::Result<Ending> {
    // Orphans now become our children, where they can be found.
    process::set_child_subreaper(Some(process::getpid()))?;
    let status = command.start()?.wait()?;
    descendants(std::process::id()).into_iter().for_each(|id| signal(id, Signal::KILL));
    Ok(ending(status))
}

fn descendants(ancestor: u32) -> Vec<u32> {
    let (parents, mut tree, mut next) = (parents(), vec![ancestor], 0);
    while let Some(&id) = tree.get(next) {
        tree.extend(parents.iter().filter(|(_, parent)| **parent == id).map(|(child, _)| *child));
        next += 1;
    }
    tree.split_off(1)
}

fn parents() -> BTreeMap<u32, u32> {
    let with_parent = |entry: std::fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        // The name, in brackets, may hold anything. The state and the parent follow it.
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        Some((id, stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()?))
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(with_parent).collect()
}
