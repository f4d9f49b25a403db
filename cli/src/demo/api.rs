//! The donut shop's API: seeded orders for any range of dates, served on loopback.

use std::sync::Arc;

use axum::http::{StatusCode, Uri, header};
use chrono::{Datelike, NaiveDate, NaiveTime, TimeDelta};
use parking_lot::Mutex;
use serde_json::{Value, json};
use spanwise_engine::{Error, Result};
use tokio::runtime::{Builder, Runtime};

const CUSTOMERS: [&str; 8] = ["johnson", "angela", "miller", "nguyen", "garcia", "okafor", "schmidt", "tanaka"];
const MAX_DAYS: i64 = 366;

pub struct Api {
    /// It serves until this is dropped.
    _runtime: Runtime,
    pub port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    corrupt: Option<NaiveDate>,
    requests: usize,
}

impl Api {
    pub fn start() -> Result<Self> {
        let shared = Arc::new(Mutex::new(State::default()));
        let state = shared.clone();
        let orders = async move |uri: Uri| {
            shared.lock().requests += 1;
            let (status, body) = answer(&uri.to_string(), shared.lock().corrupt);
            (
                StatusCode::from_u16(status).unwrap_or_default(),
                [(header::CONTENT_TYPE, "application/json")],
                body.to_string(),
            )
        };
        let start = || {
            let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
            let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
            let port = listener.local_addr()?.port();
            runtime.spawn(axum::serve(listener, axum::Router::new().fallback(orders)).into_future());
            Ok(Self { _runtime: runtime, port, state })
        };
        start().map_err(|error: std::io::Error| Error::io("cannot serve the donut API", error))
    }

    /// From now on this day, and no other, has a hundred times its donuts.
    pub fn corrupt(&self, day: Option<NaiveDate>) {
        self.state.lock().corrupt = day;
    }

    /// How many requests have come since the last call.
    pub fn take_requests(&self) -> usize {
        std::mem::take(&mut self.state.lock().requests)
    }
}

fn answer(target: &str, corrupt: Option<NaiveDate>) -> (u16, Value) {
    let Some(("/orders", query)) = target.split_once('?').or(Some((target, ""))) else {
        return (404, json!({"error": "try /orders"}));
    };
    let date = |name: &str| {
        url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name)?.1.parse::<NaiveDate>().ok()
    };
    match date("start_date").zip(date("end_date")) {
        Some((start, end)) if (0..=MAX_DAYS).contains(&(end - start).num_days()) => (
            200,
            start.iter_days().take_while(|day| *day < end).flat_map(|day| orders(day, corrupt == Some(day))).collect(),
        ),
        _ => (400, json!({"error": "give start_date and end_date as YYYY-MM-DD, at most a year apart"})),
    }
}

fn orders(day: NaiveDate, corrupt: bool) -> impl Iterator<Item = Value> {
    let mut random = fastrand::Rng::with_seed(day.num_days_from_ce().unsigned_abs().into());
    let mut times: Vec<i64> = (0..random.usize(700..900)).map(|_| random.i64(0..86_400_000_000)).collect();
    times.sort_unstable();
    times.into_iter().map(move |micros| {
        json!({
            "user_name": format!("{}{}", CUSTOMERS[random.usize(..CUSTOMERS.len())], random.u32(1..100)),
            "num_donuts": random.u32(1..=24) * if corrupt { 100 } else { 1 },
            "order_time": (day.and_time(NaiveTime::MIN) + TimeDelta::microseconds(micros)).format("%Y-%m-%dT%H:%M:%S%.6f").to_string(),
        })
    })
}
