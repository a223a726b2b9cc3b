//! One run on a remote. What goes up is a tar with the bundle, the request and a script. What comes
//! back is a tar with the reply and any logs.

use std::{collections::BTreeMap, fs::File, io::Seek, path::Path};

use anyhow::Result;
use gpu_bundle::Bundle;
use gpu_core::{Error, vars};
use gpu_process::Supervisor;
use gpu_runner::{
    Report,
    listener::{RunEvent, RunListener},
};
use gpu_runpod::ApiKey;

use crate::{
    AfterRun, Remote, RemoteReply, RemoteRequest,
    exchange::{MARKER, exchange},
    pod::{order::PodOrder, rental::Rental},
    protocol::{BUNDLE, COMMAND, LOGS, REPLY, REQUEST},
    remote::Access,
    shell::RemoteShell,
};

pub struct RemoteRun<'a> {
    pub remote: &'a Remote,
    pub request: RemoteRequest,
    pub bundle: &'a Bundle,
    /// For the tests. The values may be secrets.
    pub env: BTreeMap<String, String>,
    /// Matters only if the remote is rented.
    pub after: AfterRun,
    /// Where the sanitizer's logs go on this machine.
    pub log_folder: &'a Path,
}

impl RemoteRun<'_> {
    pub fn run(
        &self,
        listener: &dyn RunListener,
        supervisor: &Supervisor,
        report: &mut Report,
    ) -> Result<()> {
        self.refuse_api_key()?;
        let (name, cancel) = (&self.remote.name, &supervisor.cancel);
        let files = cancel.temporary_folder()?;
        // Everything is ready before a pod starts to cost money.
        let packing = listener.begin("Packing", "the bundle", None);
        let upload = self.upload(files.path())?;
        drop(packing);
        cancel.check()?;

        let run_on = |shell: &RemoteShell, may_go_on: &dyn Fn() -> Result<(), Error>| {
            exchange(shell, upload, files.path(), listener, may_go_on)?;
            let json = std::fs::read(files.path().join(REPLY)).unwrap_or_default();
            let reply = RemoteReply::parse(&json, name)?;
            listener.tell(RunEvent::RemoteWarnings(reply.warnings));
            *report = reply.report;
            report.adopt_logs(&files.path().join(LOGS), self.log_folder)?;
            reply.error.map_or(Ok(()), |error| Err(error.into()))
        };
        match &self.remote.access {
            Access::Standing(shell) => run_on(shell, &|| cancel.check()),
            Access::Rented { renter, config } => {
                let driver = self.bundle.build.driver_for_every_image();
                let order = PodOrder { host: name, config, driver };
                let (rental, shell) = Rental::begin(renter, &order, listener)?;
                let result = run_on(&shell, &|| cancel.check().and(rental.check_time()));
                rental.end(result, self.after)
            }
        }
    }

    fn refuse_api_key(&self) -> Result<(), Error> {
        let Ok(key) = ApiKey::from_env() else { return Ok(()) };
        let Some((name, _)) = self.env.iter().find(|(_, value)| key.is_in(value)) else {
            return Ok(());
        };
        let message = format!(
            "the variable {name} would take the value of {} to the remote",
            vars::RUNPOD_KEY
        );
        Err(Error::input(message).hint("take it out of `env` and `--env`"))
    }

    /// The script holds the variables' values, so on this machine it is only in a file with no name.
    fn upload(&self, scratch: &Path) -> Result<File> {
        let mut tar = tar::Builder::new(tempfile::tempfile()?);
        tar.mode(tar::HeaderMode::Deterministic);
        let own_command = self.bundle.replacement_command(scratch)?;
        let program = if own_command.is_some() { ".." } else { BUNDLE };
        if let Some(file) = own_command {
            tar.append_path_with_name(file, "cargo-gpu")?;
        }
        let request = serde_json::to_string(&self.request)?;
        for (name, text) in [("run.sh", self.script(program)?), (REQUEST, request)] {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o600);
            header.set_uid(0);
            header.set_gid(0);
            // GNU tar warns of a time of zero.
            header.set_mtime(1);
            tar.append_data(&mut header, name, text.as_bytes())?;
        }
        let bundle = scratch.join("bundle.tar.gz");
        self.bundle.write(fs_err::File::create(&bundle)?)?;
        tar.append_path_with_name(bundle, "bundle.tar.gz")?;
        let mut file = tar.into_inner()?;
        file.rewind()?;
        Ok(file)
    }

    /// `export` is built into the shell, so no process has a value among its arguments. The shell
    /// reads on from the deleted script, which a remote that is killed then cannot leave behind.
    /// The run is killed when stdin closes.
    fn script(&self, program_folder: &str) -> Result<String> {
        let mut exports = String::new();
        for (name, value) in &self.env {
            exports += &format!("export {}\n", shlex::try_quote(&format!("{name}={value}"))?);
        }
        Ok(format!(
            "rm run.sh && mkdir bundle out && tar -xzof bundle.tar.gz -C bundle && cd out || exit\n\
             exec 3<&0\n\
             (\n{exports}exec {program_folder}/cargo-gpu {COMMAND} >&2\n) & run=$!\n\
             {{ cat <&3; kill $run; }} >/dev/null 2>&1 & watch=$!\n\
             wait $run\nkill $watch\n\
             echo && echo {MARKER} && test -s {REPLY} && tar -czf - .\n"
        ))
    }
}
