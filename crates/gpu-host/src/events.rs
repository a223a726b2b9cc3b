//! Tells `cargo gpu` what happens, since cargo and other builders hold their children's output back.

use std::{fs::File, io::Write};

use gpu_core::{build_event::BuildEvent, vars};

use crate::{command, env};

/// Whether anyone listens. Under plain cargo nobody does.
pub fn send(event: &BuildEvent) -> bool {
    let append = || {
        let mut file = File::options().append(true).open(env::path(vars::EVENTS)?).ok()?;
        // One write, so that the lines of several processes do not mix.
        file.write_all((serde_json::to_string(event).ok()? + "\n").as_bytes()).ok()
    };
    append().is_some()
}

/// Sends the command line of each program that this process starts, which `-v` shows.
pub fn forward_command_lines() {
    command::set_listener(|line| _ = send(&BuildEvent::Running { command: line.to_owned() }));
}
