//! BigQuery's REST API: requests that are tried until they are answered, jobs, and uploads.

use std::io::Read;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use spanwise_engine::store::Blob;
use spanwise_engine::{Error, ErrorKind, Result, Settings, Stop};
use url::Url;

use super::login::{self, Login};
use crate::http::client::{Client, Reply, web_url};

const GOOGLE: &str = "https://bigquery.googleapis.com";
const TRIES: u32 = 12;
/// A multiple of 256 KiB, as the API requires.
const CHUNK_BYTES: u64 = 16 << 20;
const PASSING: [&str; 5] =
    ["backendError", "internalError", "rateLimitExceeded", "jobBackendError", "jobRateLimitExceeded"];

pub(super) struct Api {
    client: Client,
    endpoint: Url,
    pub project: String,
    /// Another endpoint gets a token only from credentials that the environment names.
    is_anonymous: bool,
    login: OnceLock<Result<Login>>,
}

fn json_of(reply: &Reply) -> Value {
    reply.bytes().ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

fn refusal(problem: &Value) -> Error {
    Error::new(ErrorKind::Io, format!("BigQuery says: {}", problem["message"].as_str().unwrap_or("nothing")))
}

fn is_passing(problem: &Value) -> bool {
    let collides = problem["message"].as_str().is_some_and(|message| message.contains("due to concurrent update"));
    collides || PASSING.iter().any(|reason| problem["reason"] == *reason)
}

impl Api {
    pub fn new(settings: &Settings) -> Result<Self> {
        let own = settings.read("endpoint", |endpoint| endpoint.parse(web_url))?;
        let endpoint = own.clone().map_or_else(|| web_url(GOOGLE), Ok)?;
        let client = Client::new(settings, &endpoint)?;
        let is_google = endpoint.host_str().is_some_and(|host| host.ends_with(".googleapis.com"));
        let is_anonymous = !is_google && std::env::var_os(login::VARIABLE).is_none();
        if endpoint.scheme() != "https" && !client.is_loopback && !is_anonymous {
            return Err(settings.require("endpoint")?.error("credentials are sent only over https, or on loopback"));
        }
        Ok(Self {
            client,
            endpoint,
            project: settings.require("project")?.text()?,
            is_anonymous,
            login: OnceLock::new(),
        })
    }

    pub fn address(&self) -> String {
        format!("{} {}", self.endpoint.origin().ascii_serialization(), self.project)
    }

    fn login(&self) -> Result<Option<&Login>> {
        let find = || self.login.get_or_init(|| Login::find(&self.client)).as_ref().map_err(Error::clone);
        (!self.is_anonymous).then(find).transpose()
    }

    fn url(&self, root: &[&str], path: &[&str], query: &[(&str, &str)]) -> Url {
        let mut url = self.endpoint.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(root).extend(["bigquery", "v2", "projects", &self.project]).extend(path);
        }
        query.iter().for_each(|(name, value)| _ = url.query_pairs_mut().append_pair(name, value));
        url
    }

    fn once(&self, request: impl Fn(&reqwest::Client) -> RequestBuilder) -> Result<Result<Reply>> {
        let login = self.login()?;
        let token = login.map(|login| login.token(&self.client)).transpose()?;
        let quota_project = login.and_then(|login| login.quota_project.as_ref());
        let reply = self.client.once(|client| {
            let request = token.iter().fold(request(client), RequestBuilder::bearer_auth);
            quota_project.iter().fold(request, |request, project| request.header("x-goog-user-project", *project))
        });
        Ok(reply.and_then(|reply| match (reply.status.as_u16(), &json_of(&reply)["error"]) {
            (408 | 429 | 500.., problem) => Err(refusal(problem)),
            (403, problem) if is_passing(&problem["errors"][0]) => Err(refusal(problem)),
            _ => Ok(reply),
        }))
    }

    /// The inner error is one that may pass.
    fn patiently<T>(&self, mut attempt: impl FnMut(u32) -> Result<Result<T>>) -> Result<T> {
        for tried in 0.. {
            match attempt(tried)? {
                Err(_) if tried + 1 < TRIES => Stop::sleep(self.client.backoff(tried))?,
                outcome => {
                    return outcome.map_err(|error| error.hint(format!("it was tried {TRIES} times; run again later")));
                }
            }
        }
        unreachable!("the last attempt returns")
    }

    /// `None` if there is no such thing or, for an insertion, if there is one already.
    pub fn call(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Option<Value>> {
        let request = |client: &reqwest::Client| {
            let request = client.request(method.clone(), self.url(&[], path, query));
            body.into_iter().fold(request, |request, body| {
                request.header("content-type", "application/json").body(body.to_string())
            })
        };
        let reply = self.patiently(|_| self.once(request))?;
        match reply.status.as_u16() {
            200..300 => Ok(Some(json_of(&reply))),
            404 if method != Method::POST => Ok(None),
            409 if method == Method::POST => Ok(None),
            _ => Err(refusal(&json_of(&reply)["error"])),
        }
    }

    /// Waits for a job's end. Returns its error, which is null if it succeeded; `None` if there is no such job.
    pub fn outcome(&self, id: &str, location: &str) -> Result<Option<Value>> {
        let mut pause = Duration::from_millis(20);
        loop {
            match self.call(Method::GET, &["jobs", id], &[("location", location)], None)? {
                Some(job) if job["status"]["state"] != "DONE" => Stop::sleep(pause)?,
                job => return Ok(job.map(|job| job["status"]["errorResult"].clone())),
            }
            pause = (pause * 2).min(Duration::from_secs(2));
        }
    }

    /// Runs a job, which loads `file` if there is one. Its id is `name` and the number of the attempt, so
    /// a request that is repeated starts nothing new, and only a job that has failed is followed by another.
    pub fn run(&self, name: &str, location: &str, configuration: &Value, file: Option<&Blob>) -> Result<()> {
        self.patiently(|attempt| {
            let id = format!("{name}_{attempt}");
            let job = json!({"jobReference": {"projectId": self.project, "jobId": id, "location": location}, "configuration": configuration});
            match file {
                Some(file) => self.upload(&job, file)?,
                None => drop(self.call(Method::POST, &["jobs"], &[], Some(&job))?),
            }
            match self.outcome(&id, location)?.ok_or_else(|| Error::new(ErrorKind::Io, format!("BigQuery has lost the job {id}")))? {
                Value::Null => Ok(Ok(())),
                problem if is_passing(&problem) => Ok(Err(refusal(&problem))),
                problem => Err(refusal(&problem)),
            }
        })
    }

    fn upload(&self, job: &Value, file: &Blob) -> Result<()> {
        let (start, size) = (self.url(&["upload"], &["jobs"], &[("uploadType", "resumable")]), file.size());
        let reply = self.patiently(|_| {
            self.once(|client| {
                client.post(start.clone()).header("content-type", "application/json").body(job.to_string())
            })
        })?;
        let session = match reply
            .header("location")
            .and_then(|url| start.join(&url).ok())
            .filter(|url| url.origin() == start.origin())
        {
            Some(session) => session,
            None if reply.status == 409 => return Ok(()),
            None => return Err(refusal(&json_of(&reply)["error"])),
        };
        let mut sent = 0;
        loop {
            let mut chunk = Vec::new();
            file.reader_at(sent)
                .take(CHUNK_BYTES)
                .read_to_end(&mut chunk)
                .map_err(|error| Error::io("cannot read a temporary file", error))?;
            let chunk = Bytes::from(chunk);
            // After a failure only the server knows how much it has, so it is asked.
            let reply = self.patiently(|tried| {
                let (range, body) = if tried > 0 || chunk.is_empty() {
                    ("*".into(), Bytes::new())
                } else {
                    (format!("{sent}-{}", sent + chunk.len() as u64 - 1), chunk.clone())
                };
                self.once(|client| {
                    client
                        .put(session.clone())
                        .header("content-range", format!("bytes {range}/{size}"))
                        .header("content-length", body.len())
                        .body(body.clone())
                })
            })?;
            match reply.status.as_u16() {
                308 => {
                    sent = reply
                        .header("range")
                        .and_then(|range| range.rsplit('-').next()?.parse::<u64>().ok())
                        .map_or(0, |last| last + 1)
                }
                200 | 201 | 409 => return Ok(()),
                _ => return Err(refusal(&json_of(&reply)["error"])),
            }
        }
    }
}
