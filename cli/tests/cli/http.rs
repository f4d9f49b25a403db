//! `http` sources against a server on loopback, and the demo.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tiny_http::{Header, Response, Server};

use crate::shell;

#[derive(Clone)]
struct Seen {
    url: String,
    authorization: Option<String>,
}

type Reply = (u16, Vec<(&'static str, String)>, String);

struct Api {
    server: Arc<Server>,
    origin: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Api {
    /// `answer` gets the request's URL, and how many requests came before it.
    fn start(answer: impl Fn(&str, usize) -> Reply + Send + 'static) -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").unwrap());
        let api =
            Self { origin: format!("http://{}", server.server_addr()), server: server.clone(), seen: Arc::default() };
        let seen = api.seen.clone();
        std::thread::spawn(move || {
            for (count, request) in server.incoming_requests().enumerate() {
                let authorization = request.headers().iter().find(|header| header.field.equiv("authorization"));
                seen.lock().push(Seen {
                    url: request.url().into(),
                    authorization: authorization.map(|header| header.value.to_string()),
                });
                let (status, headers, body) = answer(request.url(), count);
                let mut response = Response::from_data(body).with_status_code(status);
                headers
                    .into_iter()
                    .for_each(|(name, value)| response.add_header(Header::from_bytes(name, value).unwrap()));
                request.respond(response).unwrap();
            }
        });
        api
    }

    fn take_urls(&self) -> Vec<String> {
        let mut urls: Vec<_> = self.seen.lock().drain(..).map(|seen| seen.url).collect();
        urls.sort();
        urls
    }

    fn project(&self, more: &str) -> TempDir {
        let dir = tempfile::tempdir().unwrap();
        let source = format!(
            "[sources.orders]\ntype = 'http'\nurl = '{}/{{{{ ds }}}}'\ntime = 't'\nevery = 'day'\nstart = '2025-01-01'\nretry_delay = '1ms'\n{more}",
            self.origin
        );
        std::fs::write(dir.path().join("spanwise.toml"), source).unwrap();
        dir
    }
}

impl Drop for Api {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

fn ok(body: Value) -> Reply {
    (200, Vec::new(), body.to_string())
}

fn one_order(url: &str, n: impl Into<Value>) -> Value {
    json!([{"t": format!("{}T12:00:00", &url[1..11]), "n": n.into()}])
}

fn report(dir: &TempDir, arguments: &str) -> (Value, i32) {
    let (output, status) = shell(dir.path(), &format!("TOKEN=s3cr3t-t0ken spanwise {arguments} --json 2>/dev/null"));
    (serde_json::from_str::<Value>(&output).unwrap()["tables"].take(), status)
}

fn numbers(dir: &TempDir) -> String {
    shell(dir.path(), "TOKEN=none spanwise sql --format csv 'SELECT n FROM orders ORDER BY t' | tail -n +2 | xargs")
        .0
        .trim()
        .into()
}

#[test]
fn each_span_is_fetched_once_even_after_an_edit() {
    let api = Api::start(|url, _| ok(one_order(url, 1)));
    let dir = api.project("[models.total]\nsql = 'SELECT sum(n) AS n FROM orders'");
    assert_eq!(report(&dir, "run --now 2025-01-04").0["total"]["built"], json!(["all"]));
    assert_eq!(api.take_urls(), ["/2025-01-01", "/2025-01-02", "/2025-01-03"]);
    shell(dir.path(), "sed -i 's/ }}/ }}?v=2/' spanwise.toml; spanwise status --now 2025-01-05");
    assert_eq!(report(&dir, "run --now 2025-01-05").0["orders"]["built"], json!(["2025-01-04"]));
    assert_eq!(api.take_urls(), ["/2025-01-04?v=2"]);
}

#[test]
fn template_values_are_escaped() {
    let api = Api::start(|_, _| ok(json!([])));
    let dir = api.project("timezone = 'Asia/Kolkata'");
    shell(dir.path(), "sed -i 's/{{ ds }}/?from={{ ts }}/' spanwise.toml; spanwise run --now 2025-01-02T12:00Z");
    assert_eq!(api.take_urls(), ["/?from=2025-01-01T00%3A00%3A00%2B05%3A30"]);
}

#[test]
fn lookback_and_partial_spans_are_fetched_again() {
    let api = Api::start(|url, _| ok(one_order(url, 1)));
    let dir = api.project("partial = true");
    for (now, fetched) in [
        ("01-02T13", vec!["01", "02"]),
        ("01-02T14", vec!["02"]),
        ("01-03T13", vec!["02", "03"]),
        ("01-03T14", vec!["03"]),
    ] {
        assert_eq!(report(&dir, &format!("run --now 2025-{now}Z")).1, 0);
        assert_eq!(
            api.take_urls(),
            fetched.iter().map(|day| format!("/2025-01-{day}")).collect::<Vec<_>>(),
            "at {now}"
        );
    }
    shell(dir.path(), "sed -i 's/partial = true/lookback = 2/' spanwise.toml; spanwise run --now 2025-01-05");
    assert_eq!(report(&dir, "run --now 2025-01-05").0["orders"]["unchanged"], json!(["2025-01-03", "2025-01-04"]));
}

#[test]
fn passing_faults_are_retried_and_others_are_not() {
    let api = Api::start(|url, count| match count {
        0 => (503, Vec::new(), "busy".into()),
        1 => (429, vec![("Retry-After", "0".into())], String::new()),
        2 => ok(one_order(url, 7)),
        3 => (404, Vec::new(), "no such day".into()),
        _ => (500, Vec::new(), "down".into()),
    });
    let dir = api.project("retries = 2");
    assert_eq!((report(&dir, "run --now 2025-01-02").1, api.take_urls().len()), (0, 3));
    for (said, requests) in [("404 Not Found: \"no such day\"", 1), ("500 Internal Server Error: \"down\"", 3)] {
        let (tables, status) = report(&dir, "rebuild orders 2025-01-01");
        let error = tables["orders"]["failed"][0]["error"].as_str().unwrap();
        assert!(
            error.starts_with(&format!(
                "orders 2025-01-01: the server answered {said}\n  --> {}/2025-01-01",
                api.origin
            )),
            "{error}"
        );
        assert_eq!((status, api.take_urls().len(), &*numbers(&dir)), (1, requests, "7"));
    }
}

#[test]
fn a_reply_without_rows_swaps_nothing() {
    let errors = json!({"errors": [{"message": "quota"}], "data": null});
    let cases = [
        ("", errors.to_string(), "expected a JSON array of objects"),
        ("records = '/data'", errors.to_string(), "there is no array at /data"),
        ("", "[]".into(), "came back empty"),
        ("", String::new(), "it is empty"),
        ("", "<html>Sign in</html>".into(), "expected a JSON array of objects"),
        ("", r#"[{"t": "2025-01-01T01:00:00", "n": 1}, {"t": "2025-"#.into(), "cut short"),
    ];
    for (more, body, cause) in cases {
        let wrap = move |rows: Value| if more.is_empty() { rows } else { json!({"meta": {"data": 1}, "data": rows}) };
        let api = Api::start(
            move |url, count| if count == 0 { ok(wrap(one_order(url, 7))) } else { (200, Vec::new(), body.clone()) },
        );
        let dir = api.project(more);
        assert_eq!(report(&dir, "run --now 2025-01-02").1, 0);
        let (tables, status) = report(&dir, "rebuild orders 2025-01-01");
        assert!(tables["orders"]["failed"][0]["error"].as_str().unwrap().contains(cause), "{tables}");
        assert_eq!((status, &tables["orders"]["version"], &*numbers(&dir)), (1, &json!(0), "7"));
    }
}

#[test]
fn secrets_reach_their_origin_and_nothing_else() {
    let elsewhere = Api::start(|_, _| (403, Vec::new(), "the token s3cr3t-t0ken is not valid".into()));
    let target = elsewhere.origin.clone();
    let api = Api::start(move |url, count| {
        if count == 0 { ok(one_order(url, 1)) } else { (302, vec![("Location", target.clone())], String::new()) }
    });
    let dir = api.project("headers = { Authorization = 'Bearer ${TOKEN}' }\nconcurrency = 1");
    let script = "sed -i 's/ }}/ }}?key=${TOKEN}/' spanwise.toml; export TOKEN=s3cr3t-t0ken
        spanwise run --now 2025-01-02; for command in run status plan; do spanwise $command --now 2025-01-03; done; grep -r s3cr3t warehouse";
    let (output, _) = shell(dir.path(), script);
    assert!(output.contains("the token ${TOKEN} is not valid") && !output.contains("s3cr3t"), "{output}");
    assert!(api.seen.lock().iter().all(|seen| seen.authorization.as_deref() == Some("Bearer s3cr3t-t0ken")));
    assert_eq!(elsewhere.seen.lock().iter().map(|seen| seen.authorization.clone()).collect::<Vec<_>>(), [None]);
}

/// The value of a query parameter.
fn parameter(url: &str, name: &str) -> Option<usize> {
    url.split(['?', '&']).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
}

#[test]
fn every_kind_of_paging_gets_all_rows() {
    let cases = [
        ("'page'", "page", &["page=1", "page=2", "page=3", "page=4"][..]),
        ("{ type = 'offset', param = 'skip' }", "skip", &["skip=0", "skip=2", "skip=4", "skip=5"]),
        ("{ type = 'cursor', next = '/meta/after' }", "cursor", &["", "cursor=2", "cursor=4"]),
        ("'link'", "cursor", &["", "cursor=2", "cursor=4"]),
        ("{ type = 'link', next = '/meta/url' }", "cursor", &["", "cursor=2", "cursor=4"]),
    ];
    for (paginate, name, queries) in cases {
        let api = Api::start(move |url, _| {
            let first = parameter(url, name).map_or(0, |given| if name == "page" { 2 * given - 2 } else { given });
            let rows: Vec<_> =
                (first..5).take(2).map(|n| json!({"t": format!("2025-01-01T0{n}:00:00"), "n": n})).collect();
            let (after, next) = (first + 2 < 5).then(|| (first + 2, format!("?cursor={}", first + 2))).unzip();
            let link = next
                .iter()
                .map(|next| ("Link", format!("</first>; title=\"a, rel=next\"; rel=first, <{next}>; rel=\"next\"")));
            (200, link.collect(), json!({"data": rows, "meta": {"after": after, "url": next}}).to_string())
        });
        let dir = api.project(&format!("records = '/data'\npaginate = {paginate}\nkeep_raw = 'raw/{{{{ ds }}}}.json'"));
        shell(dir.path(), "mkdir raw; touch raw/2025-01-01.{2,3,4,5}.json");
        assert_eq!((report(&dir, "run --now 2025-01-02").1, &*numbers(&dir)), (0, "0 1 2 3 4"), "{paginate}");
        assert_eq!(api.take_urls().iter().map(|url| url[11..].trim_start_matches('?')).collect::<Vec<_>>(), queries);
        let kept = shell(dir.path(), "ls raw | wc -l; cut -c-15 raw/2025-01-01.2.json").0;
        assert_eq!(kept, format!("{}\n{{\"data\":[{{\"n\":2\n", queries.len()));
    }
}

#[test]
fn paging_that_would_not_end_fails_promptly() {
    let cases = [
        ("{ type = 'cursor', next = '/next' }", false, "had sent already", 2),
        ("'page'", true, "the same page twice", 2),
        ("{ type = 'page', max_pages = 5 }", false, "more than max_pages = 5", 5),
    ];
    for (paginate, repeats, cause, requests) in cases {
        let api = Api::start(move |url, count| {
            ok(json!({"data": one_order(url, if repeats { 0 } else { count }), "next": "again"}))
        });
        let (tables, status) =
            report(&api.project(&format!("records = '/data'\npaginate = {paginate}")), "run --now 2025-01-02");
        assert!(tables["orders"]["failed"][0]["error"].as_str().unwrap().contains(cause), "{tables}");
        assert_eq!((status, &tables["orders"]["version"], api.take_urls().len()), (1, &Value::Null, requests));
    }
}

#[test]
fn a_token_is_fetched_once_renewed_when_refused_and_never_shown() {
    let issuer = Api::start(|_, count| ok(json!({"access_token": format!("issued-{count}"), "expires_in": 3600})));
    let api = Api::start(|url, count| {
        if count == 2 || count > 3 { (401, Vec::new(), "issued-2 has expired".into()) } else { ok(one_order(url, 1)) }
    });
    let auth = format!(
        "{{ type = 'oauth2', token_url = '{}', client_id = 'me', client_secret = '${{TOKEN}}' }}",
        issuer.origin
    );
    let dir = api.project(&format!("concurrency = 1\nauth = {auth}"));
    assert_eq!(report(&dir, "run --now 2025-01-04").1, 0);
    let sent = |api: &Api| api.seen.lock().drain(..).map(|seen| seen.authorization.unwrap()).collect::<Vec<_>>();
    assert_eq!(sent(&api), ["Bearer issued-0", "Bearer issued-0", "Bearer issued-0", "Bearer issued-1"]);
    assert_eq!(sent(&issuer), ["Basic bWU6czNjcjN0LXQwa2Vu"; 2]);
    let (tables, _) = report(&dir, "run --now 2025-01-05");
    assert!(tables["orders"]["failed"][0]["error"].as_str().unwrap().contains("\"*** has expired\""), "{tables}");
}

#[test]
fn a_password_does_not_follow_a_link_to_another_origin() {
    let elsewhere = Api::start(|url, _| ok(one_order(url, 2)));
    let link = format!("<{}/2025-01-01>; rel=next", elsewhere.origin);
    let api = Api::start(move |url, _| (200, vec![("Link", link.clone())], one_order(url, 1).to_string()));
    let dir = api.project("paginate = 'link'\nauth = { type = 'basic', user = 'me', password = '${TOKEN}' }");
    assert_eq!((report(&dir, "run --now 2025-01-02").1, &*numbers(&dir)), (0, "1 2"));
    let sent = [&api, &elsewhere].map(|server| server.seen.lock()[0].authorization.clone());
    assert_eq!(sent, [Some("Basic bWU6czNjcjN0LXQwa2Vu".into()), None]);
}

#[test]
fn a_compressed_reply_is_read_and_a_silent_server_is_given_up_on() {
    let dir = tempfile::tempdir().unwrap();
    shell(dir.path(), r#"echo '[{"t": "2025-01-01T12:00:00", "n": 7}]' | gzip > body"#);
    let body = std::fs::read(dir.path().join("body")).unwrap();
    let server = Arc::new(Server::http("127.0.0.1:0").unwrap());
    let api = Api { origin: format!("http://{}", server.server_addr()), server: server.clone(), seen: Arc::default() };
    std::thread::spawn(move || {
        let gzip = Header::from_bytes("Content-Encoding", "gzip").unwrap();
        server.recv().unwrap().respond(Response::from_data(body).with_header(gzip)).unwrap();
    });
    let dir = api.project("retries = 0");
    assert_eq!((report(&dir, "run --now 2025-01-02").1, &*numbers(&dir)), (0, "7"));
    shell(dir.path(), "printf '\\ntimeout = \"100ms\"' >> spanwise.toml");
    let (tables, _) = report(&dir, "run --now 2025-01-03");
    assert!(tables["orders"]["failed"][0]["error"].as_str().unwrap().contains("timed out"), "{tables}");
}

#[test]
fn a_widening_that_would_respell_fetched_values_is_refused() {
    let api = Api::start(|url, _| {
        let value = if url.ends_with("01") { "2.50" } else { "\"some\"" };
        (200, Vec::new(), one_order(url, "?").to_string().replace("\"?\"", value))
    });
    let dir = api.project("");
    report(&dir, "run --now 2025-01-02");
    let (tables, status) = report(&dir, "run --now 2025-01-03");
    assert!(
        tables["orders"]["failed"][0]["error"].as_str().unwrap().contains("column n cannot become text"),
        "{tables}"
    );
    assert_eq!((status, &*numbers(&dir)), (1, "2.5"));
    shell(dir.path(), "echo 'columns = { n = \"text\" }' >> spanwise.toml");
    assert_eq!((report(&dir, "run --now 2025-01-03").1, &*numbers(&dir)), (0, "2.5 some"));
}

#[test]
fn the_demo_repairs_one_day_and_can_run_twice() {
    let dir = tempfile::tempdir().unwrap();
    for _ in 0..2 {
        let (output, status) = shell(dir.path(), "spanwise demo");
        assert_eq!(status, 0, "{output}");
        let (_, repair) = output
            .split_once("The backfill made 28 requests and wrote 84 files. The repair made 1 and wrote:\n")
            .unwrap();
        let written: Vec<_> = repair
            .lines()
            .take_while(|line| !line.is_empty())
            .map(|line| line.trim().split('.').next().unwrap())
            .collect();
        assert_eq!(written, ["out/2025-02-14", "warehouse/hourly/2025-02-14", "warehouse/orders/2025-02-14"]);
    }
    let (output, status) =
        shell(dir.path(), "cd donuts; head -1 out/2025-02-14.csv; wc -l < out/2025-02-14.csv; spanwise verify");
    assert_eq!(
        (&*output, status),
        ("date_hour,num_donuts\n25\norders  verified 28 spans\nhourly  verified 28 spans\n", 0)
    );
}

#[test]
fn a_signal_stops_a_run_that_waits_and_keeps_what_is_finished() {
    for (signal, status) in [("INT", 130), ("TERM", 143)] {
        let api = Api::start(|url, _| match url {
            "/2025-01-03" => (503, vec![("retry-after", "200".into())], String::new()),
            _ => ok(one_order(url, 1)),
        });
        let dir = api.project("concurrency = 1");
        let script = format!(
            "set -m; spanwise run --now 2025-01-04 > out & set +m
            until [ $(ls warehouse/orders 2> /dev/null | wc -l) = 2 ]; do sleep 0.05; done; sleep 0.5
            kill -{signal} $!; wait $! 2> /dev/null; echo $?; cat out"
        );
        let printed = shell(dir.path(), &script).0;
        let expected = format!("the next run does the rest.\n{status}\norders  built 2025-01-01, 2025-01-02, 2 rows\n");
        assert!(printed.ends_with(&expected), "{printed}");
        assert_eq!(numbers(&dir), "1 1");
    }
}
