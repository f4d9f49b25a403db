//! Counters and gauges, in Prometheus's text format.

use std::collections::BTreeMap;

use parking_lot::Mutex;

/// By name, then by labels. Table names need no escaping.
#[derive(Default)]
pub(crate) struct Metrics(Mutex<BTreeMap<&'static str, BTreeMap<String, u64>>>);

impl Metrics {
    pub fn add(&self, counter: &'static str, labels: &[(&str, &str)], count: u64) {
        self.update(counter, labels, |value| value + count);
    }

    pub fn set(&self, gauge: &'static str, labels: &[(&str, &str)], value: u64) {
        self.update(gauge, labels, |_| value);
    }

    fn update(&self, name: &'static str, labels: &[(&str, &str)], change: impl FnOnce(u64) -> u64) {
        let labels: Vec<_> = labels.iter().map(|(label, value)| format!("{label}={value:?}")).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        let mut all = self.0.lock();
        let value = all.entry(name).or_default().entry(labels).or_default();
        *value = change(*value);
    }

    pub fn text(&self) -> String {
        let family = |(name, series): (&&str, &BTreeMap<String, u64>)| {
            let lines: String =
                series.iter().map(|(labels, value)| format!("spanwise_{name}{labels} {value}\n")).collect();
            format!("# TYPE spanwise_{name} {}\n{lines}", if name.ends_with("_total") { "counter" } else { "gauge" })
        };
        self.0.lock().iter().map(family).collect()
    }
}
