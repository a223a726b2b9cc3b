//! RunPod on loopback, written from the OpenAPI document of version 2 of its API.
//!
//! Each pod is a real sshd with the driver double, and lets in only the request's `PUBLIC_KEY`.

use std::{
    collections::VecDeque,
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::SystemTime,
};

use gpu_core::{vars, version::Version};
use gpu_host::files;
use serde_json::{Value, json};

use super::{Run, sshd::Sshd, tools};

pub(crate) const API_KEY: &str = "rpa_key_of_the_mock";
/// A valid key of an account that has no pods, and may rent none.
pub(crate) const OTHER_ACCOUNTS_KEY: &str = "rpa_key_of_another_account";
/// A valid key that may do nothing.
pub(crate) const POWERLESS_KEY: &str = "rpa_key_with_no_access";
/// The key that a pod is given, which can only end a pod.
pub(crate) const POD_KEY: &str = "rpa_key_of_a_pod";
/// The only GPU type in stock, and the CUDA release of its driver.
pub(crate) const H100: &str = "NVIDIA H100 80GB HBM3";
const DRIVER: Version = Version::new(13, 0);

/// The properties of `CreatePodRequest` and `CreateGpuConfig`, which allow no others.
const POD_FIELDS: &str = "args disk env image ports registry name cloud cpu dataCenterIds \
    globalNetworking gpu mounts startJupyter startSsh templateId";
const GPU_FIELDS: &str = "id count allowedCudaVersions minCudaVersion";

/// What goes wrong with the next request for a pod.
pub(crate) enum RentalFault {
    /// It is answered with this status, and makes no pod.
    Status(u16),
    /// It makes a pod, and the connection closes with no answer.
    LostAnswer,
    /// The same, but the pod is not listed until the test shows it.
    LostAnswerAndLatePod,
    /// It makes a pod, and is answered with 500.
    FailureAndPod,
    /// The same, but the pod is not listed until the next request for one.
    FailureAndLatePod,
    /// The pod stays in this status.
    Stuck(&'static str),
    /// The pod runs, but its sshd lets nobody in.
    DeafSshd,
}

pub(crate) struct MockPod {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) is_listed: bool,
    request: Value,
    created: SystemTime,
    /// It goes through these, one for each time that it is asked for, and stays in the last.
    statuses: VecDeque<&'static str>,
    sshd: Option<Sshd>,
}

#[derive(Default)]
pub(crate) struct MockAccount {
    pub(crate) pods: Vec<MockPod>,
    pub(crate) faults: VecDeque<RentalFault>,
    /// How many of the next deletions fail.
    pub(crate) failing_deletions: u32,
    /// The body of each request for a pod.
    pub(crate) requests: Vec<Value>,
    folder: PathBuf,
    on_pod: Vec<(String, String)>,
    pods_made: u32,
    is_closed: bool,
}

pub(crate) struct MockRunPod {
    account: Arc<Mutex<MockAccount>>,
    address: SocketAddr,
    bin: PathBuf,
}

struct MockRequest {
    method: String,
    path: String,
    authorization: String,
    body: Value,
}

impl MockRunPod {
    /// Sessions on a pod get these variables.
    pub(crate) fn start(folder: &Path, on_pod: &[(&str, &str)]) -> Self {
        let bin = folder.join("bin");
        for name in ["ssh", "ssh-keygen"] {
            let program = tools::folder("GPU_TEST_TOOLS").join("bin").join(name);
            files::link(&bin.join(name), &program).unwrap();
        }
        let on_pod = on_pod.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let account = MockAccount { folder: folder.to_owned(), on_pod, ..MockAccount::default() };
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let mock = Self { account: Arc::new(Mutex::new(account)), address, bin };
        let account = Arc::clone(&mock.account);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let request = read_request(&stream);
                let mut account = account.lock().unwrap_or_else(PoisonError::into_inner);
                if account.is_closed {
                    return;
                }
                if let Some((status, body)) = request.and_then(|request| account.answer(&request)) {
                    write_answer(&stream, status, &body);
                }
            }
        });
        mock
    }

    pub(crate) fn account(&self) -> MutexGuard<'_, MockAccount> {
        self.account.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn pod_ids(&self) -> Vec<String> {
        self.account().pods.iter().map(|pod| pod.id.clone()).collect()
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Makes the command use this mock.
    pub(crate) fn reach(&self, run: Run) -> Run {
        run.first_on_path(&self.bin)
            .env(vars::RUNPOD_URL, self.url())
            .env(vars::RUNPOD_KEY, API_KEY)
            .env("NO_PROXY", "127.0.0.1")
    }
}

impl Drop for MockRunPod {
    fn drop(&mut self) {
        self.account().is_closed = true;
        self.account().pods.clear();
        let _ = TcpStream::connect(self.address);
    }
}

impl MockAccount {
    /// A pod that somebody else made. Gives its id.
    pub(crate) fn add_pod(&mut self, name: &str) -> String {
        self.pods_made += 1;
        let id = format!("pod{}", self.pods_made);
        self.pods.push(MockPod {
            id: id.clone(),
            name: name.to_owned(),
            is_listed: true,
            request: json!({ "gpu": { "id": H100 } }),
            created: SystemTime::now(),
            statuses: ["RUNNING"].into(),
            sshd: None,
        });
        id
    }

    /// `None` closes the connection with no answer.
    fn answer(&mut self, request: &MockRequest) -> Option<(u16, Value)> {
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let id = path.strip_prefix("/v2/pods/").map(|rest| rest.trim_end_matches("/action"));
        let method = request.method.as_str();
        match (request.authorization.strip_prefix("Bearer ").unwrap_or_default(), method, id) {
            (API_KEY, ..) | (POD_KEY, "DELETE" | "POST", Some(_)) => {}
            (OTHER_ACCOUNTS_KEY, "GET", None) => return Some((200, json!({ "pods": [] }))),
            (OTHER_ACCOUNTS_KEY, _, Some(_)) => return problem(404, "pod not found"),
            (OTHER_ACCOUNTS_KEY | POWERLESS_KEY | POD_KEY, ..) => return problem(403, "no access"),
            _ => return problem(401, &format!("{} is not valid", request.authorization)),
        }
        let index = self.pods.iter().position(|pod| Some(pod.id.as_str()) == id);
        match (method, path, index) {
            ("POST", "/v2/pods", _) => self.create(&request.body),
            ("GET", "/v2/pods", _) => self.list(query),
            ("POST", _, Some(index)) if path.ends_with("/action") => {
                if request.body != json!({ "action": "stop" }) {
                    return problem(422, "the body does not match the contract");
                }
                self.pods[index].statuses = ["EXITED"].into();
                Some((200, self.pods[index].describe()))
            }
            ("GET", _, Some(index)) => {
                let pod = &mut self.pods[index];
                if pod.statuses.len() > 1 {
                    pod.statuses.pop_front();
                }
                Some((200, pod.describe()))
            }
            ("DELETE", _, Some(_)) if self.failing_deletions > 0 => {
                self.failing_deletions -= 1;
                problem(503, "the upstream failed")
            }
            ("DELETE", _, Some(index)) => {
                self.pods.remove(index).sshd.inspect(Sshd::drop_connections);
                Some((204, Value::Null))
            }
            _ => problem(404, "pod not found"),
        }
    }

    /// A page has one pod, and a cursor has a character that a URL must escape.
    fn list(&self, query: &str) -> Option<(u16, Value)> {
        let start = match query.strip_prefix("cursor=at%2B") {
            Some(number) => number.parse().unwrap(),
            None if query.is_empty() => 0,
            None => return problem(422, "the cursor is malformed"),
        };
        let mut rest = self.pods.iter().filter(|pod| pod.is_listed).skip(start);
        let pods = Vec::from_iter(rest.next().map(MockPod::describe));
        let cursor = rest.next().map(|_| format!("at+{}", start + 1));
        let pagination = json!({ "hasNextPage": cursor.is_some(), "nextCursor": cursor });
        Some((200, json!({ "pods": pods, "pagination": pagination })))
    }

    fn create(&mut self, body: &Value) -> Option<(u16, Value)> {
        self.requests.push(body.clone());
        self.pods.iter_mut().for_each(|pod| pod.is_listed = true);
        if !follows_the_contract(body) {
            return problem(422, "the body does not match the contract");
        }
        let floor = body["gpu"]["minCudaVersion"].as_str().and_then(Version::leading);
        if body["gpu"]["id"] != H100 || floor > Some(DRIVER) {
            return problem(400, "no machine has capacity for this pod");
        }
        let fault = self.faults.pop_front();
        if let Some(RentalFault::Status(status)) = fault {
            return problem(status, "the mock was told to refuse");
        }

        let id = self.add_pod(body["name"].as_str().unwrap());
        let on_pod = Vec::from_iter(self.on_pod.iter().map(|(name, value)| (&**name, &**value)));
        let sshd = Sshd::start(&self.folder.join(id), &on_pod);
        if body["startSsh"] == true && !matches!(fault, Some(RentalFault::DeafSshd)) {
            sshd.authorize(body["env"]["PUBLIC_KEY"].as_str().unwrap_or_default());
        }
        let pod = self.pods.last_mut().unwrap();
        (pod.request, pod.sshd) = (body.clone(), Some(sshd));
        pod.is_listed = !matches!(
            fault,
            Some(RentalFault::LostAnswerAndLatePod | RentalFault::FailureAndLatePod)
        );
        pod.statuses = match fault {
            Some(RentalFault::Stuck(status)) => ["PROVISIONING", status].into(),
            _ => ["PROVISIONING", "STARTING", "RUNNING"].into(),
        };
        match fault {
            Some(RentalFault::LostAnswer | RentalFault::LostAnswerAndLatePod) => None,
            Some(RentalFault::FailureAndPod | RentalFault::FailureAndLatePod) => {
                problem(500, "the upstream failed")
            }
            _ => Some((201, pod.describe())),
        }
    }
}

impl MockPod {
    pub(crate) fn status(&self) -> &str {
        self.statuses[0]
    }

    fn describe(&self) -> Value {
        let (request, status) = (&self.request, self.status());
        let has_port =
            request["ports"].as_array().is_some_and(|all| all.contains(&"22/tcp".into()));
        let direct = self.sshd.as_ref().filter(|_| has_port && status == "RUNNING").map(|sshd| {
            let user = Run::new("id").arg("-un").ok().stdout;
            json!({ "host": "127.0.0.1", "port": sshd.port, "username": user.trim(), "command": "" })
        });
        json!({
            "id": self.id, "name": self.name, "status": status, "actions": ["terminate"],
            "image": request["image"], "args": request["args"], "disk": request["disk"],
            "ports": request["ports"], "env": request["env"], "registry": null, "mounts": {},
            "gpu": { "id": request["gpu"]["id"], "count": 1 }, "cloud": "SECURE",
            "dataCenterId": null, "cudaVersion": DRIVER, "template": null, "cost": 2.69,
            "ssh": { "proxy": null, "direct": direct }, "locked": false, "runtime": null,
            "globalNetworking": { "enabled": false }, "startedAt": null,
            "createdAt": humantime::format_rfc3339_millis(self.created).to_string(),
        })
    }
}

fn follows_the_contract(body: &Value) -> bool {
    let has_only = |value: &Value, fields: &str| {
        let is_known = |key: &String| fields.split_whitespace().any(|field| field == key);
        value.as_object().is_some_and(|object| object.keys().all(is_known))
    };
    let floor = &body["gpu"]["minCudaVersion"];
    has_only(body, POD_FIELDS)
        && has_only(&body["gpu"], GPU_FIELDS)
        && [&body["name"], &body["image"], &body["gpu"]["id"]].iter().all(|text| text.is_string())
        && (floor.is_null() || floor.as_str().is_some_and(|text| text.split('.').count() == 2))
}

fn problem(status: u16, detail: &str) -> Option<(u16, Value)> {
    Some((status, json!({ "title": "Error", "status": status, "detail": detail })))
}

fn read_request(stream: &TcpStream) -> Option<MockRequest> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| {
        let mut headers = head.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    };
    let mut body = vec![0; header("content-length").map_or(0, |text| text.parse().unwrap())];
    reader.read_exact(&mut body).ok()?;
    let is_json = header("content-type") == Some("application/json");
    let mut words = head.first()?.split(' ').map(str::to_owned);
    Some(MockRequest {
        method: words.next()?,
        path: words.next()?,
        authorization: header("authorization").unwrap_or_default().to_owned(),
        body: if is_json { serde_json::from_slice(&body).ok()? } else { Value::Null },
    })
}

/// `Retry-After: 0` spares the tests the pauses.
fn write_answer(mut stream: &TcpStream, status: u16, body: &Value) {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let headers = format!("Content-Length: {}\r\nRetry-After: 0\r\nConnection: close", body.len());
    let _ =
        stream.write_all(format!("HTTP/1.1 {status} Mock\r\n{headers}\r\n\r\n{body}").as_bytes());
}
