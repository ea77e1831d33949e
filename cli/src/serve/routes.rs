//! `POST /parse` and `GET /health`. Every response is JSON, the refusals too.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use espalier_common::limits::{MAX_K_BEST, MAX_REQUEST_BYTES, MAX_REQUEST_TREES};
use serde::Deserialize;
use serde_json::json;

use super::queue::Queue;
use crate::answer::Question;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const EXPECTED: &str = r#"send {"text": "..."} or {"texts": ["...", "..."]}"#;
const ROUTES: &str = "use POST /parse or GET /health";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct Request {
    text: Option<String>,
    texts: Option<Vec<String>>,
    #[serde(default)]
    tokenized: bool,
    k_best: Option<usize>,
}

struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let retry =
            (self.0 == StatusCode::SERVICE_UNAVAILABLE).then_some([(header::RETRY_AFTER, "1")]);
        (self.0, retry, Json(json!({ "error": self.1 }))).into_response()
    }
}

pub fn router(queue: Queue) -> Router {
    Router::new()
        .route("/parse", post(parse))
        .route("/health", get(async || Json(json!({ "status": "ok" }))))
        .fallback(async || Refusal(StatusCode::NOT_FOUND, ROUTES.to_owned()))
        .method_not_allowed_fallback(async || {
            Refusal(StatusCode::METHOD_NOT_ALLOWED, ROUTES.to_owned())
        })
        .with_state(queue)
}

async fn parse(State(queue): State<Queue>, body: Body) -> Result<impl IntoResponse, Refusal> {
    let Request { text, texts, tokenized, k_best } = read(body).await?;
    let (texts, is_list) = match (text, texts) {
        (Some(text), None) => (vec![text], false),
        (None, Some(texts)) => (texts, true),
        _ => return Err(Refusal(StatusCode::BAD_REQUEST, EXPECTED.to_owned())),
    };
    let question = Question { tokenized, k_best };
    if !(1..=MAX_K_BEST).contains(&question.trees()) {
        return Err(Refusal(
            StatusCode::BAD_REQUEST,
            format!("k_best must be from 1 to {MAX_K_BEST}"),
        ));
    }
    if texts.len() * question.trees() > MAX_REQUEST_TREES {
        return Err(too_large(format!("{MAX_REQUEST_TREES} trees (texts times k_best)")));
    }
    let full = || {
        Refusal(StatusCode::SERVICE_UNAVAILABLE, "the queue is full; try again shortly".to_owned())
    };
    let answers = queue.ask(texts, question).await.ok_or_else(full)?.join(",");
    let body = if is_list { format!(r#"{{"results":[{answers}]}}"#) } else { answers };
    Ok(([(header::CONTENT_TYPE, "application/json")], body))
}

/// The body is JSON whatever its content type says, so that a bare `curl -d` works.
async fn read(body: Body) -> Result<Request, Refusal> {
    let late = |_| {
        Refusal(
            StatusCode::REQUEST_TIMEOUT,
            "the body of the request did not arrive in time".to_owned(),
        )
    };
    let bytes = tokio::time::timeout(BODY_TIMEOUT, to_bytes(body, MAX_REQUEST_BYTES))
        .await
        .map_err(late)?;
    let bytes = bytes.map_err(|_| too_large(format!("{MAX_REQUEST_BYTES} bytes")))?;
    serde_json::from_slice(&bytes)
        .map_err(|error| Refusal(StatusCode::BAD_REQUEST, format!("{error}; {EXPECTED}")))
}

fn too_large(limit: String) -> Refusal {
    Refusal(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the request is past the limit of {limit}; split it"),
    )
}
