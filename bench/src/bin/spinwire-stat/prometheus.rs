//! The Prometheus text format.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::block::{ENDPOINT_LEVELS, POOLS, TRAFFIC, WORKER_LEVELS, each};

/// The lines of each metric, which must stand together.
#[derive(Default)]
struct Metrics(BTreeMap<String, String>);

impl Metrics {
    fn add(&mut self, name: &str, help: &str, labels: &str, value: &Value) {
        let value = match value {
            Value::Number(number) => number.to_string(),
            &Value::Bool(is_set) => u8::from(is_set).to_string(),
            _ => return,
        };
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let head = || format!("# HELP spinwire_{name} {help}.\n# TYPE spinwire_{name} {kind}\n");
        *self.0.entry(name.into()).or_insert_with(head) +=
            &format!("spinwire_{name}{{{labels}}} {value}\n");
    }

    fn add_worker(&mut self, labels: &str, worker: &Value) {
        let stats = &worker["stats"];
        let (since, asleep) = (&worker["since_pass_s"], &worker["is_asleep"]);
        self.add("worker_since_pass_seconds", "Time since it last made progress", labels, since);
        self.add("worker_asleep", "Whether it is armed, and waits for work", labels, asleep);
        let unknown = &stats["unknown_messages"];
        self.add("worker_unknown_messages_total", "Messages dropped for their id", labels, unknown);
        self.add_counts("worker", labels, stats, &WORKER_LEVELS);
        for pool in POOLS {
            let labels = &format!("{labels},{}", label("pool", pool));
            self.add("worker_pool_used", "The part of a pool in use", labels, &stats[pool]["used"]);
            self.add("worker_pool_capacity", "A pool's size", labels, &stats[pool]["capacity"]);
        }
        for endpoint in each(&worker["endpoints"]) {
            self.add_endpoint(labels, endpoint);
        }
    }

    fn add_endpoint(&mut self, labels: &str, endpoint: &Value) {
        let labels = &[
            labels.into(),
            label("endpoint", &endpoint["index"].to_string()),
            text_label(endpoint, "transport"),
            label("peer", &crate::screen::peer(endpoint)),
            text_label(endpoint, "private_data"),
        ]
        .join(",");
        self.add_counts("endpoint", labels, endpoint, &ENDPOINT_LEVELS);
        for (name, help, value) in [
            ("connected", "Whether it carries traffic", (endpoint["state"] == "connected").into()),
            ("blocked", "Whether sends are held up", endpoint["blocked_by"].is_string().into()),
            ("silent", "Whether the peer misses its heartbeats", endpoint["is_silent"].clone()),
            ("since_heard_seconds", "Time since anything came", endpoint["since_heard_s"].clone()),
        ] {
            self.add(&format!("endpoint_{name}"), help, labels, &value);
        }
    }

    fn add_topic(&mut self, labels: &str, topic: &Value) {
        for (field, name, help) in [
            ("published", "publisher_messages_total", "Messages published"),
            ("refusals", "publisher_refusals_total", "Messages refused as full"),
            ("evictions", "publisher_evictions_total", "Subscribers evicted"),
            ("lag", "subscriber_lag", "Messages that it has yet to read"),
            ("missed", "subscriber_missed_total", "Messages that it has missed or skipped"),
        ] {
            self.add(name, help, labels, &topic[field]);
        }
        for it in each(&topic["subscribers"]) {
            let (id, peer) = (label("subscriber", &it["id"].to_string()), crate::screen::peer(it));
            let labels = &[labels.into(), id, label("peer", &peer), text_label(it, "private_data")]
                .join(",");
            self.add(
                "publisher_lag",
                "Messages that a subscriber has yet to read",
                labels,
                &it["lag"],
            );
            self.add(
                "publisher_missed_total",
                "Messages that a subscriber has missed",
                labels,
                &it["missed"],
            );
            self.add(
                "publisher_blocked",
                "Whether a subscriber holds it up",
                labels,
                &it["is_blocking"],
            );
        }
    }

    fn add_counts(&mut self, subject: &str, labels: &str, object: &Value, levels: &[(&str, &str)]) {
        for (name, help) in TRAFFIC {
            self.add(&format!("{subject}_{name}_total"), help, labels, &object["traffic"][name]);
        }
        for &(name, help) in levels {
            self.add(&format!("{subject}_{name}"), help, labels, &object[name]);
        }
    }
}

/// `value` is printable ASCII.
fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
}

fn text_label(object: &Value, name: &str) -> String {
    label(name, object[name].as_str().unwrap_or_default())
}

pub fn metrics(processes: &[Value]) -> String {
    let mut metrics = Metrics::default();
    for process in processes {
        let labels = label("pid", &process["pid"].to_string()) + "," + &text_label(process, "name");
        metrics.add("process_stopped", "Whether it is stopped", &labels, &process["is_stopped"]);
        for (index, topic) in each(&process["topics"]).iter().enumerate() {
            // A process may subscribe to one name several times.
            let name = label("topic", topic["name"].as_str().unwrap_or_default());
            metrics.add_topic(&format!("{labels},{name},index=\"{index}\""), topic);
        }
        for worker in each(&process["workers"]) {
            let id = label("worker", worker["id"].as_str().unwrap_or_default());
            metrics.add_worker(&format!("{labels},{id}"), worker);
        }
    }
    metrics.0.into_values().collect()
}
