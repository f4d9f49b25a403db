//! The files that are served to anyone. None of them holds anything of the project.

use axum::Router;
use axum::http::header;
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("../page/index.html")),
    ("/page.css", "text/css; charset=utf-8", include_str!("../page/page.css")),
    ("/main.js", SCRIPT, include_str!("../page/main.js")),
    ("/api.js", SCRIPT, include_str!("../page/api.js")),
    ("/dom.js", SCRIPT, include_str!("../page/dom.js")),
    ("/graph.js", SCRIPT, include_str!("../page/graph.js")),
    ("/calendar.js", SCRIPT, include_str!("../page/calendar.js")),
    ("/table.js", SCRIPT, include_str!("../page/table.js")),
    ("/jobs.js", SCRIPT, include_str!("../page/jobs.js")),
    ("/sql.js", SCRIPT, include_str!("../page/sql.js")),
    ("/openapi.json", "application/json", include_str!("../openapi.json")),
    ("/health", "application/json", r#"{"status":"ok"}"#),
];

pub(crate) fn routes() -> Router {
    FILES.iter().fold(Router::new(), |routes, (path, media_type, text)| {
        routes.route(path, get(([(header::CONTENT_TYPE, *media_type)], *text)))
    })
}
