//! A real Slurm cluster of one node, on loopback.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
};

use super::{Run, Running, script, tools, wait_until, write};

pub(crate) struct Slurm {
    daemons: Vec<Running>,
    bin: PathBuf,
}

impl Slurm {
    pub(crate) fn start(folder: &Path) -> Self {
        let usr = tools::folder("GPU_TEST_SLURM").join("usr");
        let libraries = usr.join(format!("lib/{}-linux-gnu", std::env::consts::ARCH));
        let (at, libraries) = (folder.display(), libraries.display());
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [controller, node] = listeners.map(|listener| listener.local_addr().unwrap().port());
        let [host, user] = ["uname -n", "id -un"].map(|line| {
            Run::new("env").line(line).ok().stdout.trim().split('.').next().unwrap().to_owned()
        });
        let config = format!(
            "ClusterName=test\nSlurmctldHost={host}(127.0.0.1)\nSlurmctldPort={controller}\n\
             SlurmdPort={node}\nCommunicationParameters=NoCtldInAddrAny,NoInAddrAny\n\
             SlurmUser={user}\nSlurmdUser={user}\nAuthType=auth/none\nCredType=cred/none\n\
             ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\n\
             PluginDir={libraries}/slurm-wlm\nSlurmdParameters=config_overrides\n\
             StateSaveLocation={at}/state\nSlurmdSpoolDir={at}/spool\n\
             SlurmctldPidFile={at}/controller.pid\nSlurmdPidFile={at}/node.pid\n\
             NodeName=gpu NodeHostname={host} NodeAddr=127.0.0.1 CPUs=1\n\
             PartitionName=gpu Nodes=gpu Default=YES State=UP\n"
        );
        write(&folder.join("slurm.conf"), config);
        ["state", "spool"].iter().for_each(|name| fs::create_dir(folder.join(name)).unwrap());

        let bin = folder.join("bin");
        let wrap = |name: &str, program: &str, redirection: &str| {
            let path =
                format!("{libraries}:{libraries}/slurm-wlm${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}");
            let exports = format!("export SLURM_CONF={at}/slurm.conf LD_LIBRARY_PATH={path}");
            let program = usr.join(program);
            script(&bin.join(name), &format!("{exports}\nexec {program:?} \"$@\" {redirection}"))
        };
        wrap("srun", "bin/srun", "");
        let to_log = format!(">>{at}/log 2>&1");
        let slurmctld = Run::new(wrap("slurmctld", "sbin/slurmctld-wlm", &to_log)).arg("-D");
        let slurmd = Run::new(wrap("slurmd", "sbin/slurmd-wlm", &to_log)).line("-D -N gpu -d");
        let daemons = vec![slurmctld.start(), slurmd.arg(usr.join("sbin/slurmstepd-wlm")).start()];
        let slurm = Self { daemons, bin };
        wait_until("Slurm listens", || {
            let log = fs::read_to_string(folder.join("log")).unwrap_or_default();
            assert!(!log.contains("fatal") && !log.contains("error while loading"), "{log}");
            [controller, node].iter().all(|port| TcpStream::connect(("127.0.0.1", *port)).is_ok())
        });
        slurm
    }

    /// Puts this cluster's `srun` on the path.
    pub(crate) fn reach(&self, run: Run) -> Run {
        run.first_on_path(&self.bin)
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        self.daemons.drain(..).for_each(Running::kill);
    }
}
