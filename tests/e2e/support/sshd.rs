//! A real sshd on loopback, and an `ssh` whose config calls it `gpu-host`.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use gpu_core::vars;

use super::{Run, doubles, fakes::Fake, script, tools, wait_until, write};

/// As root, sshd wants a user and a folder of its own, which a test must not add to the machine.
const BORROWED_ACCOUNT: &str = r#"
    void* dlsym(void*, const char*);
    int strcmp(const char*, const char*);
    static const char* moved(const char* path) { return strcmp(path, "/var/empty") ? path : EMPTY; }
    #define NEXT(name) ((decltype(&name))dlsym((void*)-1, #name))
    void* getpwnam(const char* name) { return NEXT(getpwnam)(strcmp(name, "sshd") ? name : "nobody"); }
    int chroot(const char* path) { return NEXT(chroot)(moved(path)); }
    int stat(const char* path, void* out) { return NEXT(stat)(moved(path), out); }
    int __xstat(int v, const char* path, void* out) { return NEXT(__xstat)(v, moved(path), out); }
"#;

pub(crate) struct Sshd {
    server: Child,
    folder: PathBuf,
    pub(crate) port: u16,
}

impl Sshd {
    /// Sessions get a GPU double and these variables, and print a greeting as login scripts do.
    pub(crate) fn start(folder: &Path, variables: &[(&str, &str)]) -> Self {
        let bin = tools::folder("GPU_TEST_TOOLS").join("bin");
        let at = |name: &str| folder.join(name).display().to_string();
        ["empty", "tmp"].into_iter().for_each(|name| fs::create_dir_all(at(name)).unwrap());
        for key in ["host", "user"] {
            Run::new(bin.join("ssh-keygen")).line("-q -t ed25519 -N '' -f").arg(at(key)).ok();
        }
        let own = [
            (vars::RUNPOD_URL, "http://127.0.0.1:0"),
            ("LD_LIBRARY_PATH", doubles::folder().to_str().unwrap()),
            ("TMPDIR", &at("tmp")),
            ("CARGO_GPU_HOME", &at("store")),
        ];
        let exports = own
            .iter()
            .chain(variables)
            .map(|(name, value)| format!("export {name}={}\n", shlex::try_quote(value).unwrap()));
        script(
            &folder.join("login"),
            &format!(
                "{}echo Welcome\nexec sh -c \"$SSH_ORIGINAL_COMMAND\"",
                String::from_iter(exports)
            ),
        );

        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let (host, user, login) = (at("host"), at("user"), at("login"));
        write(
            &folder.join("sshd_config"),
            format!(
                "ListenAddress 127.0.0.1:{port}\nHostKey {host}\nAuthorizedKeysFile {user}.pub\n\
             ForceCommand {login}\nStrictModes no\nPidFile none\nPasswordAuthentication no\n"
            ),
        );
        write(
            &folder.join("known"),
            format!("[127.0.0.1]:{port} {}", fs::read_to_string(at("host.pub")).unwrap()),
        );
        write(
            &folder.join("ssh_config"),
            format!(
                "Host gpu-host\nHostName 127.0.0.1\nPort {port}\nIdentityFile {user}\n\
             UserKnownHostsFile {}\nBatchMode yes\nRemoteCommand tmux attach\nRequestTTY yes\n",
                at("known")
            ),
        );
        script(
            &folder.join("bin/ssh"),
            &format!("exec {:?} -F {} \"$@\"", bin.join("ssh"), at("ssh_config")),
        );

        let account = Fake::new("account.so", BORROWED_ACCOUNT)
            .flag(&format!("-DEMPTY={:?}", at("empty")))
            .build(folder);
        let mut server = Command::new(bin.join("sshd"));
        server
            .args(["-D", "-f", &at("sshd_config"), "-E", &at("sshd.log")])
            .env("LD_PRELOAD", account)
            .env_remove(vars::RUNPOD_KEY);
        let sshd = Self {
            server: server.stdin(Stdio::null()).spawn().unwrap(),
            folder: folder.to_owned(),
            port,
        };
        wait_until("sshd listens", || {
            let log = fs::read_to_string(at("sshd.log")).unwrap_or_default();
            assert!(log.is_empty() || log.contains("listening"), "{log}");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        sshd
    }

    /// Makes the command use this server's `ssh`.
    pub(crate) fn reach(&self, run: Run) -> Run {
        run.first_on_path(&self.folder.join("bin")).line("--remote gpu-host")
    }

    /// From now on it lets in this key, and no other.
    pub(crate) fn authorize(&self, public_key: &str) {
        write(&self.folder.join("user.pub"), public_key);
    }

    /// Whether the host's temporary folder is empty.
    pub(crate) fn is_tidy(&self) -> bool {
        fs::read_dir(self.folder.join("tmp")).unwrap().next().is_none()
    }

    /// Ends every session, as a network that fails would.
    pub(crate) fn drop_connections(&self) {
        let children = |id: &str| {
            fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap_or_default()
        };
        let monitors = children(&self.server.id().to_string());
        let sessions = String::from_iter(monitors.split_whitespace().map(children)) + &monitors;
        for id in sessions.split_whitespace() {
            if fs::read_to_string(format!("/proc/{id}/comm"))
                .is_ok_and(|name| name.starts_with("sshd"))
            {
                // SAFETY: `kill` takes plain integers, and this process descends from our own sshd.
                unsafe { libc::kill(id.parse().unwrap(), libc::SIGKILL) };
            }
        }
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
