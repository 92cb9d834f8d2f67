//! Takes the layers off a log line: a runtime's or the journal's prefix, then the program's own header.

use std::borrow::Cow;
use std::fmt::Write;

use jiff::Timestamp;
use serde_json::{Map, Value};
use unmoor_model::evidence::When;

use super::stamp;
use crate::cost;
use crate::text::paste;

#[derive(Debug, Default, PartialEq)]
pub struct Frame<'a> {
    pub when: Option<When>,
    pub host: Option<Cow<'a, str>>,
    /// The pod that `kubectl logs --prefix` names.
    pub pod: Option<&'a str>,
    /// The program that the journal names, or `kernel`.
    pub unit: Option<Cow<'a, str>>,
    /// A runtime or the journal put a prefix on it, as they do on each line of a message.
    pub wrapped: bool,
    /// It has a program's own header, so it starts a message.
    pub headed: bool,
    /// That header is the one of Kubernetes' own programs.
    pub klog: bool,
    /// That header calls it an error, or fatal.
    pub is_error: bool,
    /// It came out of a log store's JSON.
    pub stored: bool,
    pub message: Cow<'a, str>,
}

impl<'a> Frame<'a> {
    pub fn of(line: &'a str) -> Self {
        let mut frame = Self::default();
        frame.peel(line, 0);
        frame
    }

    /// A line that a log store kept, with the time and the node that the store gave it.
    pub fn stored(line: &'a str, time: Option<Timestamp>, node: Option<&'a str>) -> Self {
        let mut frame = Self {
            when: time.map(When::At),
            wrapped: time.is_some(),
            stored: true,
            ..Self::default()
        };
        frame.peel(line, 0);
        frame.host = frame.host.or(node.map(Cow::from));
        frame
    }

    /// Whether a node or one of Kubernetes' own programs wrote it. Any program writes timestamps.
    pub fn is_from_cluster(&self) -> bool {
        self.headed && (self.unit.is_some() || self.klog)
    }

    /// A line that is known not to be from a log.
    pub fn bare(line: &'a str) -> Self {
        Self { message: line.into(), ..Self::default() }
    }

    pub fn is_logged(&self) -> bool {
        self.wrapped || self.headed
    }

    fn peel(&mut self, line: &'a str, depth: usize) {
        let (pod, mut rest) = split_prefix(line);
        self.pod = pod;
        // Two rounds, as in `kubectl logs --timestamps` of a program that writes its own stamp.
        for round in 0..2 {
            let Some(after) = self.outer(rest) else { break };
            self.headed |= round > 0;
            self.wrapped = true;
            rest = after;
        }
        if let Some((when, message)) = stamp::klog(rest) {
            // The program's time beats the journal's, which is in the zone of whoever printed it.
            if !matches!(self.when, Some(When::At(_))) {
                self.when = Some(when);
            }
            (self.headed, self.klog, self.is_error) = (true, true, rest.starts_with(['E', 'F']));
            rest = message.strip_prefix(' ').unwrap_or(message);
        } else if let Some((time, _)) =
            rest.strip_prefix("time=\"").or(rest.strip_prefix("ts=")).and_then(stamp::dated)
        {
            if !matches!(self.when, Some(When::At(_))) {
                self.when = Some(When::At(time));
            }
            self.headed = true;
        } else if rest.starts_with("level=") {
            self.headed = true;
        } else if rest.starts_with("{\"") && depth < 2 && self.json(rest, depth).is_some() {
            return;
        }
        self.headed |= self.unit.as_deref() == Some("kernel");
        self.message = rest.into();
    }

    /// Reads one prefix, and returns what follows it.
    fn outer(&mut self, text: &'a str) -> Option<&'a str> {
        let (when, rest, bracketed) = if let Some(inner) = text.strip_prefix('[') {
            let inner = inner.trim_start();
            let (when, rest) = stamp::seconds(inner)
                .map(|(uptime, rest)| (When::Uptime(uptime), rest))
                .or_else(|| {
                    stamp::ctime(inner)
                        .or_else(|| stamp::dated(inner))
                        .map(|(at, rest)| (When::At(at), rest))
                })?;
            (when, rest.strip_prefix(']')?.trim_start_matches(':'), true)
        } else if let Some((time, rest)) = stamp::dated(text) {
            (When::At(time), rest, false)
        } else if let Some((when, rest)) = stamp::syslog(text) {
            (when, rest, false)
        } else {
            let (since_1970, rest) = stamp::seconds(text)?;
            (When::At(stamp::epoch(since_1970.as_secs_f64())?), rest, false)
        };
        self.when.get_or_insert(when);
        let rest = rest.strip_prefix([' ', '\t']).unwrap_or(rest);
        if let Some(rest) = ["stdout F", "stderr F", "stdout P", "stderr P"]
            .iter()
            .find_map(|tag| rest.strip_prefix(tag))
        {
            return Some(rest.strip_prefix(' ').unwrap_or(rest));
        }
        if self.unit.is_none()
            && let Some((host, unit, message)) = sender(rest, matches!(when, When::Yearless(_)))
        {
            (self.host, self.unit) = (host.map(Cow::from), Some(unit.into()));
            return Some(message);
        }
        if bracketed {
            self.unit.get_or_insert("kernel".into());
        }
        Some(rest)
    }

    /// A record of the journal, of Docker's json-file driver, or of a structured logger.
    fn json(&mut self, text: &str, depth: usize) -> Option<()> {
        if !cost::fits_in_a_tree(text) {
            return None;
        }
        let mut record: Map<String, Value> =
            serde_json::from_str(text.trim_end().trim_end_matches(',')).ok()?;
        let key = ["MESSAGE", "log", "msg", "message"]
            .into_iter()
            .find(|key| record.contains_key(*key))?;
        if ["kind", "involvedObject", "metadata"]
            .iter()
            .filter(|key| record.contains_key(**key))
            .count()
            > 1
        {
            return None;
        }
        let mut message = match record.remove(key)? {
            Value::String(text) => text,
            // The journal writes a message with control characters as an array of bytes.
            bytes => String::from_utf8_lossy(&serde_json::from_value::<Vec<u8>>(bytes).ok()?)
                .into_owned(),
        };
        let time = ["__REALTIME_TIMESTAMP", "time", "ts", "timestamp", "@timestamp"]
            .iter()
            .find_map(|key| match record.remove(*key)? {
                Value::String(text) => stamp::dated(&text)
                    .map(|(time, _)| time)
                    .or_else(|| stamp::epoch(text.parse().ok()?)),
                number => stamp::epoch(number.as_f64()?),
            });
        self.when = time.map(When::At).or(self.when);
        if matches!(key, "msg" | "message") && stamp::klog(&message).is_none() {
            if self.when.is_none() && !record.contains_key("level") {
                return None;
            }
            self.klog = record.contains_key("caller");
            record.iter().for_each(|(key, value)| append_field(&mut message, key, value));
            (self.headed, self.message) = (true, message.into());
            return Some(());
        }
        let text = |key: &str| {
            record.get(key).and_then(Value::as_str).map(|text| Cow::from(text.to_owned()))
        };
        let unit = text("SYSLOG_IDENTIFIER")
            .or_else(|| text("_SYSTEMD_UNIT"))
            .or_else(|| text("_TRANSPORT"));
        let mut inner =
            Frame { when: self.when, host: text("_HOSTNAME"), unit, ..Frame::default() };
        inner.peel(message.trim_end(), depth + 1);
        self.host = inner.host.map(|host| host.into_owned().into()).or(self.host.take());
        self.unit = inner.unit.map(|unit| unit.into_owned().into()).or(self.unit.take());
        (self.when, self.wrapped, self.headed, self.klog) =
            (inner.when, true, inner.headed, inner.klog);
        self.message = inner.message.into_owned().into();
        Some(())
    }
}

/// Words a structured field as klog's text format does, so that one set of patterns reads both.
fn append_field(message: &mut String, key: &str, value: &Value) {
    let _ = match (value, value["name"].as_str(), value["namespace"].as_str()) {
        _ if matches!(key, "caller" | "v" | "level" | "stacktrace") => Ok(()),
        (Value::String(text), ..) => write!(message, " {key}=\"{text}\""),
        (_, Some(name), Some(namespace)) => write!(message, " {key}=\"{namespace}/{name}\""),
        (_, Some(name), None) => write!(message, " {key}=\"{name}\""),
        _ => write!(message, " {key}={value}"),
    };
}

/// Takes off what `kubectl logs --prefix`, `dmesg -r` and `grep -r` put in front. The first names a pod.
fn split_prefix(line: &str) -> (Option<&str>, &str) {
    if let Some((writer, rest)) = line.strip_prefix("[pod/").and_then(|it| it.split_once("] ")) {
        return (writer.split('/').next(), rest);
    }
    let rest = match line.as_bytes() {
        [b'<', b'0'..=b'7', b'>', ..] => &line[3..],
        [b'{', ..] => line,
        _ => without_file_name(line),
    };
    (None, rest)
}

/// Drops the name that `grep -r` gives before each line of a log, and the number that `-n` adds.
fn without_file_name(line: &str) -> &str {
    let first_word = line.split(' ').next().unwrap_or(line);
    let rest = first_word.find(".log:").map(|at| paste::unnumbered(&line[at + ".log:".len()..]));
    rest.filter(|rest| stamp::starts_line(rest.as_bytes())).unwrap_or(line)
}

/// `host unit[pid]: `, or the same without the host. Only `sure` syslog lines may lack the pid.
fn sender(text: &str, sure: bool) -> Option<(Option<&str>, &str, &str)> {
    fn tag(word: &str, sure: bool) -> Option<&str> {
        let word = word.strip_suffix(':')?;
        match word.split_once('[') {
            Some((unit, pid)) => pid.strip_suffix(']')?.parse::<u32>().ok().map(|_| unit),
            None => (sure || word == "kernel").then_some(word),
        }
    }
    let (first, rest) = text.split_once(' ')?;
    if let Some(unit) = tag(first, sure) {
        return Some((None, unit, rest));
    }
    let (second, message) = rest.split_once(' ').unwrap_or((rest, ""));
    let is_host = first.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    Some((
        Some(first).filter(|host| *host != "localhost"),
        tag(second, sure).filter(|_| is_host)?,
        message,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_wrapping_leaves_the_same_message() {
        let klog = "E0603 14:09:12.000000    7 mount.go:9] no disk";
        for (line, host) in [
            (klog.to_owned(), None),
            (format!("Jun  3 14:09:12 w1 kubelet[7]: {klog}"), Some("w1")),
            (format!("Jun 03 14:09:12.000001 w1 kubenswrapper: {klog}"), Some("w1")),
            (format!("2025-06-03T14:09:12+0000 w1 k3s[7]: {klog}"), Some("w1")),
            (format!("1748959752.000000 w1 k3s[7]: {klog}"), Some("w1")),
            (format!("[pod/csi-x/driver] 2025-06-03T14:09:12Z stderr F {klog}"), None),
            (
                format!(r#"{{"log":"{klog}\n","stream":"stderr","time":"2025-06-03T14:09:12Z"}}"#),
                None,
            ),
            (
                format!(
                    r#"{{"MESSAGE":{:?},"_HOSTNAME":"w1","__REALTIME_TIMESTAMP":"1748959752000000"}}"#,
                    klog.as_bytes()
                ),
                Some("w1"),
            ),
            (
                r#"{"ts":1748959752000.1,"caller":"mount.go:9","msg":"no disk","v":0}"#.to_owned(),
                None,
            ),
            ("Jun  3 14:09:12 w1 kernel: [   12.000000] no disk".to_owned(), Some("w1")),
            ("[Tue Jun  3 14:09:12 2025] no disk".to_owned(), None),
            ("<3>[   12.000000] no disk".to_owned(), None),
        ] {
            let frame = Frame::of(&line);
            assert_eq!(
                (&*frame.message, frame.host.as_deref(), frame.headed),
                ("no disk", host, true),
                "{line}"
            );
            assert!(frame.when.is_some(), "{line}");
        }
    }

    #[test]
    fn structured_fields_read_as_in_text() {
        let frame = Frame::of(
            r#"{"ts":1748959752.5,"msg":"Failed","pod":{"name":"db-0","namespace":"shop"},"err":"busy"}"#,
        );
        assert!(
            frame.message.contains(r#"pod="shop/db-0""#) && frame.message.contains(r#"err="busy""#)
        );
    }
}
