//! Options as text: by name, and from `SPINWIRE_*` variables.

use std::ffi::OsString;
use std::sync::Once;
use std::{env, mem};

use spinwire_core::Error;

use super::units::{duration, list, optional, parse_size as size, ports, switch};
use crate::common::warn_user;
use crate::{Builder, SetupError, TransportKind};

const PREFIX: &str = "SPINWIRE_";

/// Changes the builder only if the text can be read.
type Apply = fn(&mut Builder, &str) -> Result<(), Error>;

/// Pairs each of the builder's methods with what reads its value.
macro_rules! settings {
    ($($method:ident $(as $name:ident)?: $read:expr,)*) => {
        &[$(([$(stringify!($name),)? stringify!($method)][0], |builder, text| {
            let value = $read(text)?;
            *builder = mem::replace(builder, Builder::ignoring_environment()).$method(value);
            Ok(())
        }),)*]
    };
}

const SETTINGS: &[(&str, Apply)] = settings! {
    peers: size,
    ready_peers: size,
    requests: size,
    regions: size,
    listeners: size,
    credit_messages: size,
    credit_bytes: size,
    reply_slots: size,
    lent_bytes: size,
    lanes: size,
    posts: size,
    grows: switch,
    max_growth_bytes: size,
    may_sleep: switch,
    housekeeping: optional(duration),
    greeting_timeout: duration,
    heartbeat_timeout: optional(duration),
    transports: transports,
    ring_slots: size,
    ring_bytes: size,
    large_rings: size,
    other_users: switch,
    port_range as port: optional(ports),
    interfaces: interfaces,
    network_poll_interval: duration,
    udp_datagram_bytes: size,
    ud_send_queues: size,
    tcp_timeout: duration,
    silence_timeout: optional(duration),
};

fn transports(text: &str) -> Result<Vec<TransportKind>, Error> {
    match list(text)[..] {
        [all] if all.eq_ignore_ascii_case("all") => Ok(TransportKind::ALL.to_vec()),
        ref names => names.iter().map(|name| name.parse()).collect(),
    }
}

fn interfaces(text: &str) -> Result<Vec<&str>, Error> {
    Ok(match list(text)[..] {
        [all] if all.eq_ignore_ascii_case("all") => Vec::new(),
        ref names => names.to_vec(),
    })
}

fn setting(name: &str) -> Option<Apply> {
    SETTINGS.iter().find(|(known, _)| *known == name).map(|&(_, apply)| apply)
}

/// The setting that does the job of a UCX variable, or whose name takes the fewest edits to reach.
fn nearest(name: &str) -> &'static str {
    let name = match name.strip_prefix("spinwire_").unwrap_or(name) {
        "tls" => "transports",
        "net_devices" => "interfaces",
        name => name,
    };
    let distance = |known: &&str| {
        let mut row: Vec<usize> = (0..=known.len()).collect();
        for typed in name.bytes() {
            let mut diagonal = row[0];
            row[0] += 1;
            for (at, letter) in known.bytes().enumerate() {
                let best =
                    (diagonal + usize::from(letter != typed)).min(row[at] + 1).min(row[at + 1] + 1);
                diagonal = mem::replace(&mut row[at + 1], best);
            }
        }
        // A name that was only cut short is nearer than its missing letters suggest.
        (!known.contains(name), row[known.len()])
    };
    SETTINGS.iter().map(|&(known, _)| known).min_by_key(distance).unwrap_or_default()
}

impl Builder {
    /// Sets the option with a method's `name` from text, as a `SPINWIRE_*` variable does.
    ///
    /// Sizes look like `64k` or `1 MiB`, times like `250us` or `10 s`, switches like `yes` or `0`,
    /// lists like `shm, tcp`; `off` stands for `None`. After an error the builder is unchanged.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), SetupError> {
        let clean = name.trim().to_ascii_lowercase().replace('-', "_");
        let Some(apply) = setting(&clean) else {
            let subject = format!("`{name}` (did you mean `{}`?)", nearest(&clean));
            return Err(SetupError::about(subject, Error::Invalid("there is no such setting")));
        };
        apply(self, value).map_err(|cause| SetupError::about(format!("{clean}={value:?}"), cause))
    }

    pub(super) fn from_environment() -> Self {
        static REPORT: Once = Once::new();
        let text = |text: OsString| text.to_string_lossy().into_owned();
        let (builder, warnings) =
            Self::from_variables(env::vars_os().map(|(name, value)| (text(name), text(value))));
        if !warnings.is_empty() {
            REPORT.call_once(|| warnings.iter().for_each(|it| warn_user(format_args!("{it}"))));
        }
        builder
    }

    /// An unknown variable only gives a warning, since it may be meant for a later version.
    fn from_variables(variables: impl Iterator<Item = (String, String)>) -> (Self, Vec<String>) {
        let (mut builder, mut warnings) = (Self::ignoring_environment(), Vec::new());
        for (variable, value) in variables {
            let Some(name) = variable.strip_prefix(PREFIX).map(str::to_ascii_lowercase) else {
                continue;
            };
            let printable = variable.escape_debug();
            match setting(&name) {
                _ if is_service_link(&name, &value) => warnings.push(format!(
                    "ignoring {printable}, which Kubernetes or Docker sets for a service of that name"
                )),
                None => warnings.push(format!(
                    "ignoring the unknown variable {printable} (did you mean {PREFIX}{}?)",
                    nearest(&name).to_ascii_uppercase()
                )),
                Some(_) if value.trim().is_empty() => {}
                Some(apply) => {
                    if let Err(cause) = apply(&mut builder, &value) {
                        let subject = format!("{variable}={value:?}");
                        builder.flaw.get_or_insert(SetupError::about(subject, cause));
                    }
                }
            }
        }
        (builder, warnings)
    }
}

/// Whether a variable is one of those that tell a container where the service `spinwire`, or
/// `spinwire-something`, is: `PORT=tcp://…`, `PORT_9000_TCP_ADDR`, `SERVICE_HOST` and the like.
fn is_service_link(name: &str, value: &str) -> bool {
    const PROTOCOLS: [&str; 3] = ["tcp", "udp", "sctp"];
    let words: Vec<&str> = name.split('_').collect();
    let is_url = value.split_once("://").is_some_and(|(scheme, _)| PROTOCOLS.contains(&scheme));
    (0..words.len()).any(|first| match words[first..] {
        ["port"] => is_url,
        ["port", number, protocol, ..] => {
            number.parse::<u16>().is_ok() && PROTOCOLS.contains(&protocol)
        }
        ["service", "host" | "port", ..] => true,
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<String, String> {
        let mut builder = Builder::ignoring_environment();
        builder.set(name, value).map(|()| format!("{builder:?}")).map_err(|error| error.to_string())
    }

    #[test]
    fn settings_as_people_type_them_equal_clean_ones() {
        let clean =
            Builder::ignoring_environment().transports([TransportKind::Tcp, TransportKind::Shm]);
        for typed in ["tcp,shm", "TCP, shm", " tcp shm\r\n", "\"tcp;shm,\"", "'tcp', 'shm'"] {
            assert_eq!(with("Transports", typed), Ok(format!("{clean:?}")), "{typed:?}");
        }
        assert_eq!(
            with("credit-bytes", "64 KiB"),
            Ok(format!("{:?}", Builder::ignoring_environment().credit_bytes(65536)))
        );
    }

    #[test]
    fn variables_of_a_kubernetes_service_are_ignored_with_a_warning() {
        let read = |variables: &[(&str, &str)]| {
            let owned = |&(name, value): &(&str, &str)| (format!("{PREFIX}{name}"), value.into());
            Builder::from_variables(variables.iter().map(owned))
        };
        let links = [
            ("PORT", "tcp://10.9.0.7:9000"),
            ("PORT", "udp://[fd00::7]:9000"),
            ("SERVICE_HOST", "10.9.0.7"),
            ("SERVICE_PORT_FEED", "9000"),
            ("PORT_9000_TCP_PORT", "9000"),
            ("FEED_PORT", "tcp://10.9.0.8:9000"),
        ];
        let (builder, warnings) = read(&links);
        assert_eq!(builder.flaw, None);
        assert_eq!(format!("{builder:?}"), format!("{:?}", Builder::ignoring_environment()));
        assert_eq!(warnings.iter().filter(|line| line.contains("Kubernetes")).count(), links.len());
        assert!(read(&[("PORT", "ninety")]).0.flaw.is_some());
    }

    #[test]
    fn all_interfaces_is_the_default() {
        assert_eq!(with("interfaces", "All"), Ok(format!("{:?}", Builder::ignoring_environment())));
    }

    #[test]
    fn error_names_the_setting_and_the_nearest_real_one() {
        for (typed, real) in [
            ("transport", "transports"),
            ("pers", "peers"),
            ("sleep", "may_sleep"),
            ("SPINWIRE_PEERS", "peers"),
            ("TLS", "transports"),
            ("net_devices", "interfaces"),
        ] {
            assert!(
                with(typed, "1").unwrap_err().contains(&format!("did you mean `{real}`")),
                "{typed}"
            );
        }
        assert!(
            with("transports", "tpc")
                .unwrap_err()
                .starts_with("transports=\"tpc\": a transport is one of")
        );
    }
}
