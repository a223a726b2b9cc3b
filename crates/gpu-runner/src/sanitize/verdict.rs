//! Judges how a test program ended. gpu-sanitizer judges its log. This file does no IO.

use gpu_core::{Error, ending::Ending};

use crate::{child::ChildReply, process::EndedProcess};

/// The names that a program printed for `--list`.
pub(super) fn of_listing(ended: &EndedProcess, program: &str) -> Result<Vec<String>, Error> {
    if ended.ending == Ending::Exited(0) {
        let names = ended.output.lines().filter_map(|line| line.strip_suffix(": test"));
        return Ok(names.map(str::to_owned).collect());
    }
    let message = format!("{program} {ended} when asked for its tests");
    let error = if ended.was_refused_by_loader() {
        Error::machine(message).hint(ended.loader_hint())
    } else {
        Error::input(message)
            .hint("check the arguments after `--`; the program must take libtest's `--list`")
    };
    Err(error.note(&ended.output))
}

/// How the test itself ended, which the sanitizer's own exit status does not say.
pub(super) fn ending_of_test(reply: &ChildReply<Ending>) -> Ending {
    match (reply.answers.first(), reply.ended.ending) {
        (_, Ending::TimedOut) => Ending::TimedOut,
        (Some(own), _) => *own,
        (None, Ending::Signaled(signal)) => Ending::Signaled(signal),
        (None, _) => Ending::NeverStarted,
    }
}

#[cfg(test)]
mod tests {
    use gpu_core::ErrorKind;

    use super::*;
    use crate::fixtures::ended;

    #[test]
    fn the_sanitizers_exit_status_is_never_taken_for_the_tests() {
        let ending = |own: &[Ending], sanitizers| {
            ending_of_test(&ChildReply { answers: own.to_vec(), ended: ended(sanitizers, "") })
        };
        assert_eq!(ending(&[Ending::Exited(101)], Ending::Exited(0)), Ending::Exited(101));
        assert_eq!(ending(&[Ending::Exited(0)], Ending::Exited(255)), Ending::Exited(0));
        assert_eq!(ending(&[Ending::Exited(0)], Ending::TimedOut), Ending::TimedOut);
        assert_eq!(ending(&[], Ending::Exited(0)), Ending::NeverStarted);
        assert_eq!(ending(&[], Ending::Signaled(9)), Ending::Signaled(9));
    }

    #[test]
    fn a_listing_counts_only_if_the_program_succeeded() {
        let listing = |status, output| of_listing(&ended(Ending::Exited(status), output), "demo");
        assert_eq!(listing(0, "a::b: test\nfast: benchmark").unwrap(), ["a::b"]);
        assert_eq!(listing(101, "a: test").unwrap_err().kind, ErrorKind::Input);
        assert_eq!(
            listing(127, "error while loading shared libraries").unwrap_err().kind,
            ErrorKind::Machine
        );
    }
}
