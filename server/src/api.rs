//! The HTTP API, as openapi.json describes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{Path, Request as HttpRequest, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Json, Router};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use spanwise_engine::{Error, ErrorKind, Options, Project, Request, Result};
use subtle::ConstantTimeEq;
use tokio::sync::OwnedSemaphorePermit;

use crate::jobs::{Job, MOST_QUEUED, Submission};
use crate::{Server, page, query};

const COMMITS_SHOWN: usize = 100;
const POLICY: &str =
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

type Shared = State<Arc<Server>>;
type Answer = Result<Response, Refusal>;
type Posted = Result<Bytes, BytesRejection>;

pub(crate) struct Refusal(pub StatusCode, pub String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status =
            if error.kind() == ErrorKind::Usage { StatusCode::BAD_REQUEST } else { StatusCode::INTERNAL_SERVER_ERROR };
        Self(status, error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
    }
}

pub(crate) fn routes(server: Arc<Server>) -> Router {
    let api = Router::new()
        .route("/api/jobs", get(list_jobs).post(submit))
        .route("/api/jobs/{id}", get(show_job).delete(cancel))
        .route("/api/plan", post(plan))
        .route("/api/sql", post(async |State(server): Shared, body: Posted| query::answer(server, parse(body)?).await))
        .route("/api/tables", get(tables))
        .route("/api/tables/{name}", get(table))
        .route("/api/tables/{name}/log", get(log))
        .route(
            "/api/{*unknown}",
            any(async || Refusal(StatusCode::NOT_FOUND, "there is no such call; see /openapi.json".into())),
        )
        .route("/metrics", get(async |State(server): Shared| server.metrics_text()))
        .route_layer(middleware::from_fn_with_state(server.clone(), require_token));
    api.with_state(server).merge(page::routes()).layer(middleware::map_response(async |mut response: Response| {
        let guards = [
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-store"),
        ];
        response.headers_mut().extend(guards.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }))
}

async fn require_token(State(server): Shared, request: HttpRequest, next: Next) -> Response {
    let given = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.as_bytes().split_at_checked("Bearer ".len()));
    match given {
        Some((scheme, token))
            if scheme.eq_ignore_ascii_case(b"Bearer ") && token.ct_eq(server.settings.token.as_bytes()).into() =>
        {
            next.run(request).await
        }
        _ => {
            let refusal = Refusal(StatusCode::UNAUTHORIZED, "send the header `Authorization: Bearer TOKEN`".into());
            ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response()
        }
    }
}

/// Whatever its content type, since `curl -d` calls everything a form.
fn parse<T: DeserializeOwned>(body: Posted) -> Result<T, Refusal> {
    let body = body.map_err(|rejection| Refusal(rejection.status(), rejection.body_text()))?;
    Ok(serde_json::from_slice(&body).map_err(|error| Error::usage(format!("the request is not valid: {error}")))?)
}

impl Server {
    pub(crate) async fn take_turn(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let turn = tokio::time::timeout(self.settings.query_timeout, self.readers.clone().acquire_owned()).await;
        turn.ok()
            .and_then(Result::ok)
            .ok_or_else(|| Refusal(StatusCode::SERVICE_UNAVAILABLE, "the server is busy; try again".into()))
    }

    async fn with_project<T: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce(&Project, &Options) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let done =
            tokio::task::spawn_blocking(move || self.open().and_then(|(project, options)| work(&project, &options)));
        done.await.map_err(|error| Error::io("internal error", error))?
    }

    async fn read<T: Serialize>(
        self: Arc<Self>,
        work: impl FnOnce(&Project, &Options) -> Result<T> + Send + 'static,
    ) -> Answer {
        let turn = self.take_turn().await?;
        let answer = move |project: &Project, options: &Options| {
            let _turn = turn;
            Ok(Json(work(project, options)?).into_response())
        };
        Ok(self.with_project(answer).await?)
    }

    async fn about(self: Arc<Self>, table: String) -> Result<Request, Refusal> {
        let request = Request { tables: vec![table], ..Request::default() };
        let found =
            self.with_project(|project, _| Ok(project.check_request(&request, false).map(|()| request))).await?;
        found.map_err(|error| Refusal(StatusCode::NOT_FOUND, error.to_string()))
    }

    fn job(&self, id: &str) -> Result<Arc<Job>, Refusal> {
        self.jobs.find(id).ok_or_else(|| Refusal(StatusCode::NOT_FOUND, "there is no such job".into()))
    }
}

fn checked(submission: &Submission, project: &Project) -> Result<Request> {
    let request = submission.request()?;
    project.check_request(&request, submission.all).map(|()| request)
}

async fn submit(State(server): Shared, body: Posted) -> Answer {
    let submission: Submission = parse(body)?;
    let submission =
        server.clone().with_project(|project, _| checked(&submission, project).map(|_| submission)).await?;
    let full = || Refusal(StatusCode::TOO_MANY_REQUESTS, format!("{MOST_QUEUED} jobs are waiting already"));
    Ok((StatusCode::ACCEPTED, Json(json!({"id": server.submit(submission, false).ok_or_else(full)?.id})))
        .into_response())
}

async fn list_jobs(State(server): Shared) -> Response {
    let jobs = server.jobs.newest_first();
    Json(BTreeMap::from([("jobs", jobs.iter().map(|job| job.describe(false)).collect::<Vec<_>>())])).into_response()
}

async fn show_job(State(server): Shared, Path(id): Path<String>) -> Answer {
    Ok(Json(server.job(&id)?.describe(true)).into_response())
}

async fn cancel(State(server): Shared, Path(id): Path<String>) -> Answer {
    server.cancel(&*server.job(&id)?);
    show_job(State(server), Path(id)).await
}

async fn plan(State(server): Shared, body: Posted) -> Answer {
    let submission: Submission = parse(body)?;
    server.read(move |project, options| project.plan(&checked(&submission, project)?, options)).await
}

async fn tables(State(server): Shared) -> Answer {
    let overview = |project: &Project, options: &Options| {
        let summary = |(name, mut table): (String, spanwise_engine::TableStatus)| {
            let mut counts = BTreeMap::new();
            table.spans.drain(..).for_each(|span| *counts.entry(span.state).or_insert(0) += 1);
            let mut summary = json!(table);
            (summary["name"], summary["spans"]) = (name.into(), json!(counts));
            summary
        };
        Ok(
            json!({"tables": project.status(&Request::default(), options)?.tables.into_iter().map(summary).collect::<Vec<_>>()}),
        )
    };
    server.read(overview).await
}

async fn table(State(server): Shared, Path(name): Path<String>) -> Answer {
    let request = server.clone().about(name).await?;
    server
        .read(move |project, options| Ok(project.status(&request, options)?.tables.pop().map(|(_, table)| table)))
        .await
}

async fn log(State(server): Shared, Path(name): Path<String>) -> Answer {
    let request = server.clone().about(name).await?;
    let commits = move |project: &Project, options: &Options| {
        Ok::<_, Error>(project.log(&request.tables, COMMITS_SHOWN, options)?.tables.pop().map(|(_, commits)| commits))
    };
    server.read(move |project, options| Ok(json!({"commits": commits(project, options)?}))).await
}
