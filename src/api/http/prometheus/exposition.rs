//! Collects the samples of one scrape, and has `prometheus-client` print them.
//!
//! The broker keeps its own counters, so none of the library's metrics live between scrapes.

use crate::metrics::Distribution;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text, text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use std::fmt;
use std::time::Duration;

pub(super) use prometheus_text::CONTENT_TYPE;

/// The bounds of a histogram's buckets, as powers of two: from 16 µs to 17 s.
const BUCKET_MICROS: std::ops::RangeInclusive<u32> = 4..=24;

pub(super) type Labels<'a> = &'a [(&'static str, &'a str)];
type OwnedLabels = Vec<(&'static str, String)>;

#[derive(Debug)]
pub(super) enum Value {
    Count(u64),
    Seconds(f64),
    /// Each bucket has its upper bound, and a count that leaves out the earlier buckets.
    Histogram {
        sum: f64,
        count: u64,
        buckets: Vec<(f64, u64)>,
    },
}

impl From<u64> for Value {
    fn from(count: u64) -> Self {
        Self::Count(count)
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Self::Count(count as u64)
    }
}

impl From<bool> for Value {
    fn from(is_true: bool) -> Self {
        Self::Count(is_true.into())
    }
}

impl From<&Distribution> for Value {
    fn from(times: &Distribution) -> Self {
        let mut counted = 0;
        let buckets = BUCKET_MICROS.map(|power| {
            let micros = 1u32 << power;
            let total = times.count_up_to(Duration::from_micros(micros.into()));
            (f64::from(micros) / 1e6, total - std::mem::replace(&mut counted, total))
        });
        let mut buckets: Vec<_> = buckets.collect();
        buckets.push((f64::INFINITY, times.count() - counted));
        Self::Histogram { sum: times.sum().as_secs_f64(), count: times.count(), buckets }
    }
}

impl Value {
    fn encode(&self, kind: MetricType, mut out: MetricEncoder<'_>) -> fmt::Result {
        let is_counter = matches!(kind, MetricType::Counter);
        match self {
            Self::Count(it) if is_counter => out.encode_counter::<NoLabelSet, _, f64>(it, None),
            Self::Seconds(it) if is_counter => out.encode_counter::<NoLabelSet, _, f64>(it, None),
            Self::Count(it) => out.encode_gauge(it),
            Self::Seconds(it) => out.encode_gauge(it),
            Self::Histogram { sum, count, buckets } => {
                out.encode_histogram::<NoLabelSet>(*sum, *count, buckets, None)
            }
        }
    }
}

/// The samples that share a name.
#[derive(Debug)]
pub(super) struct Family {
    kind: MetricType,
    name: &'static str,
    help: &'static str,
    /// These follow each sample's own labels. A registry would print its labels first.
    common_labels: OwnedLabels,
    samples: Vec<(OwnedLabels, Value)>,
}

fn owned(labels: Labels<'_>) -> OwnedLabels {
    labels.iter().map(|&(name, value)| (name, value.to_owned())).collect()
}

impl Family {
    pub fn sample(&mut self, labels: Labels<'_>, value: impl Into<Value>) {
        self.samples.push((owned(labels), value.into()));
    }

    /// Adds the only sample of a family that has no labels of its own.
    pub fn value(&mut self, value: impl Into<Value>) {
        self.sample(&[], value);
    }
}

impl Collector for Family {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let mut out = out.encode_descriptor(self.name, self.help, None, self.kind)?;
        self.samples.iter().try_for_each(|(own_labels, value)| {
            let labels = (&own_labels[..], &self.common_labels[..]);
            value.encode(self.kind, out.encode_family(&labels)?)
        })
    }
}

/// The answer to one scrape.
pub(super) struct Exposition {
    common_labels: OwnedLabels,
    families: Vec<Family>,
}

impl Exposition {
    /// Every sample gets these labels.
    pub fn new(labels: Labels<'_>) -> Self {
        Self { common_labels: owned(labels), families: Vec::new() }
    }

    fn family(&mut self, kind: MetricType, name: &'static str, help: &'static str) -> &mut Family {
        let common_labels = self.common_labels.clone();
        self.families.push(Family { kind, name, help, common_labels, samples: Vec::new() });
        self.families.last_mut().expect("one has just been added")
    }

    /// Takes the name as users see it, which ends in `_total`. The library adds that part back.
    pub fn counter(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(MetricType::Counter, name.trim_end_matches("_total"), help)
    }

    pub fn gauge(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(MetricType::Gauge, name, help)
    }

    pub fn histogram(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(MetricType::Histogram, name, help)
    }

    /// Prints all samples. That can take long, so it must not run on an executor.
    pub fn finish(self) -> String {
        let (mut histograms, mut others) = (Registry::default(), Registry::default());
        for family in self.families {
            match family.kind {
                MetricType::Histogram => histograms.register_collector(Box::new(family)),
                _ => others.register_collector(Box::new(family)),
            }
        }
        // A histogram is valid in both of the library's formats. Only the OpenMetrics encoder
        // writes `le="0.000016"`, and Prometheus 2 would take `le="1.6e-05"` for another series.
        let mut out = String::new();
        prometheus_text::encode(&mut out, &others)
            .and_then(|()| text::encode_registry(&mut out, &histograms))
            .expect("a string takes any text");
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_end_its_quotes_or_its_line() {
        let mut out = Exposition::new(&[("cluster", "c")]);
        out.gauge("lag", "Lag").sample(&[("topic", "a\"} 1\nb\\")], 2u64);
        let last_line = r#"lag{topic="a\"} 1\nb\\",cluster="c"} 2"#;
        assert_eq!(out.finish().lines().skip(2).collect::<Vec<_>>(), [last_line]);
    }

    #[test]
    fn counters_keep_their_names_and_buckets_their_bounds() {
        let times = crate::metrics::Histogram::default();
        times.record(Duration::from_micros(20), 2);
        times.record(Duration::from_secs(60), 1);
        let mut out = Exposition::new(&[("cluster", "c")]);
        out.counter("sends_total", "Sends").value(3u64);
        out.histogram("send_seconds", "Times").value(&Distribution::of(&times));

        let text = out.finish();

        for line in [
            "# TYPE sends_total counter",
            r#"sends_total{cluster="c"} 3"#,
            r#"send_seconds_bucket{le="0.000016",cluster="c"} 0"#,
            r#"send_seconds_bucket{le="16.777216",cluster="c"} 2"#,
            r#"send_seconds_bucket{le="+Inf",cluster="c"} 3"#,
        ] {
            assert!(text.lines().any(|it| it == line), "{line} is not in {text}");
        }
    }
}
