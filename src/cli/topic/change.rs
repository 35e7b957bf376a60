//! `ringmq topic create` and `update`.

use super::retention::RetentionFlags;
use super::settings::{MESSAGE_TYPE, Perm, Settings, settings_of, settings_on};
use super::{copying, summary};
use crate::cli::changes::pair;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::static_topic::{self, Layout};
use crate::cli::table::{self, Format};
use crate::cli::{group, output};
use crate::client::Request;
use crate::model::names;
use crate::wire::bodies::PERM_INHERIT;
use crate::wire::codes::{request, response};

const TYPES: [&str; 5] = ["normal", "fifo", "delay", "transaction", "mixed"];

#[derive(clap::Args)]
pub(super) struct Change {
    topic: String,
    /// Queues on each broker [default: 8 for a new topic]
    #[arg(short, long, value_name = "N")]
    queues: Option<u32>,
    /// Only on this broker; may be repeated
    #[arg(long, value_name = "NAME")]
    pub broker: Vec<String>,
    /// How many of them take sends; lower it first, and --queues once the others are read
    #[arg(long, value_name = "N")]
    write_queues: Option<u32>,
    /// What clients may do
    #[arg(long, ignore_case = true)]
    perm: Option<Perm>,
    /// The one type of message that it is for
    #[arg(long = "type", ignore_case = true, value_name = "TYPE", value_parser = TYPES)]
    message_type: Option<String>,
    #[command(flatten)]
    retention: RetentionFlags,
    /// Set an attribute, or with no value remove it; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    attribute: Vec<(String, String)>,
}

/// Has the brokers that are down, of `only` or of all, carry out `create` when they return.
pub fn defer_creation(cluster: &mut Cluster, create: &Request, only: &[String]) -> Outcome {
    cluster.defer(&Request { code: request::DEFER_TOPIC_CREATION, ..create.clone() }, only)
}

impl Change {
    fn applied_to(&self, old: &Settings) -> Outcome<Settings> {
        let mut new = Settings {
            read_queue_nums: self.queues.unwrap_or(old.read_queue_nums),
            write_queue_nums: self.write_queues.or(self.queues).unwrap_or(old.write_queue_nums),
            perm: self.perm.map_or(old.perm, |perm| perm as u32 | old.perm & PERM_INHERIT),
            ..old.clone()
        };
        if self.write_queues.is_some_and(|count| count > new.read_queue_nums) {
            return Err(Failure::usage("nobody could read more --write-queues than --queues"));
        }
        self.retention.apply_to(&mut new);
        let typed = self.message_type.iter().map(|name| (MESSAGE_TYPE.into(), name.to_uppercase()));
        for (name, value) in self.attribute.iter().cloned().chain(typed) {
            if name.contains(',') || value.contains(',') {
                return Err(Failure::usage("an attribute holds no comma; repeat --attribute"));
            }
            match value.is_empty() {
                true => new.attributes.remove(&name),
                false => new.attributes.insert(name, value),
            };
        }
        Ok(new)
    }

    /// This is idempotent, so a script can repeat it after an unreachable broker has interrupted
    /// it.
    pub(super) fn create(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let topic = &self.topic;
        names::check_topic(topic).map_err(Failure::usage)?;
        let (mut brokers, mut lacking) = (Vec::new(), Vec::new());
        let (all, absent) = (cluster.brokers()?, cluster.absent()?);
        let is_absent =
            |name: &&String| absent.iter().any(|it| it.known.is_ringmq && it.known.name == **name);
        let named =
            self.broker.iter().filter(|name| !is_absent(name)).map(|name| cluster.broker(name));
        let chosen =
            if self.broker.is_empty() { all.clone() } else { named.collect::<Outcome<_>>()? };
        for node in all {
            match settings_on(cluster, &node, topic)? {
                Some(old) if old.is_static() => {
                    return Err(Failure::new(format!(
                        "topic {topic:?} exists, and is static; use `ringmq topic move`"
                    )));
                }
                Some(old) if !chosen.contains(&node) || self.applied_to(&old)? == old => {
                    brokers.push((node, old))
                }
                Some(_) => {
                    return Err(Failure::new(format!(
                        "topic {topic:?} exists with other settings; use `ringmq topic update`"
                    )));
                }
                None if chosen.contains(&node) => lacking.push(node),
                None => {}
            }
        }
        let default = Settings::of_new_topic();
        let sibling = brokers.first().map(|(_, sibling)| sibling.clone());
        // A wrong flag is to fail before anything is copied.
        self.applied_to(sibling.as_ref().unwrap_or(&default))?;
        let verb = if lacking.is_empty() { "Found" } else { "Created" };
        // First, since a consumer that finds the new queues would create its group with defaults.
        let siblings: Vec<_> = brokers.iter().map(|(node, _)| node.clone()).collect();
        group::copy_readers(cluster, topic, &siblings, &lacking)?;
        let modes = match lacking.is_empty() {
            true => Vec::new(),
            false => group::pop_modes(cluster, &siblings, Some(topic))?,
        };
        let popping = modes.iter().map(|mode| mode.consumer_group.clone()).collect();
        group::copy_groups(cluster, popping, &siblings, &lacking)?;
        for node in lacking {
            let copy = sibling.as_ref().map(|it| copying::topic_for(cluster, &node, topic, it));
            let new = self.applied_to(copy.transpose()?.as_ref().unwrap_or(&default))?;
            cluster.call(&node, &new.request(topic, &default))?;
            for mode in &modes {
                // Apache RocketMQ keeps the mode of a group that is gone.
                cluster.find(&node, &mode.request(), response::NO_GROUP)?;
            }
            brokers.push((node, new));
        }
        let for_absent = sibling.map(|it| copying::topic_for_ringmq(&it).0);
        let for_absent = self.applied_to(for_absent.as_ref().unwrap_or(&default))?;
        defer_creation(cluster, &for_absent.request(topic, &default), &self.broker)?;
        brokers.sort_by(|a, b| a.0.cmp(&b.0));
        if cluster.is_static(topic)? {
            output::note(
                "ringmq: clients will take this for the static topic that had its name, until the name servers are restarted",
            );
        }
        self.report(verb, &brokers, format)
    }

    /// This is idempotent, like `create`.
    pub(super) fn create_static(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let topic = &self.topic;
        names::check_topic(topic).map_err(Failure::usage)?;
        let mut layout = Layout::read(cluster, topic)?;
        for holder in layout.holders.values() {
            let (read_queue_nums, write_queue_nums) = (layout.queues, layout.queues);
            let old = Settings { read_queue_nums, write_queue_nums, ..holder.settings.clone() };
            if self.applied_to(&old)? != old {
                return Err(Failure::new(format!("topic {topic:?} exists with other settings")));
            }
        }
        let brokers = match self.broker.is_empty() {
            true => static_topic::writable(cluster, None)?,
            false => cluster.chosen(&self.broker)?,
        };
        let settings = self.applied_to(&Settings::of_new_topic())?;
        let is_new = static_topic::create(cluster, &mut layout, &settings, &brokers)?;
        self.report(if is_new { "Created" } else { "Found" }, &layout.into_settings(), format)
    }

    pub(super) fn update(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let names_a_number = self.queues.or(self.write_queues).is_some() || self.perm.is_some();
        let names_an_attribute = self.message_type.is_some() || !self.attribute.is_empty();
        if !names_a_number && !names_an_attribute && self.retention.is_empty() {
            return Err(Failure::usage(
                "name a setting to change; see `ringmq topic update --help`",
            ));
        }
        let mut brokers = settings_of(cluster, &self.topic)?;
        if let Some(name) =
            self.broker.iter().find(|name| brokers.iter().all(|on| on.0.name != **name))
        {
            let (topic, node) = (&self.topic, cluster.broker(name)?);
            return Err(Failure::not_found(format!(
                "{node} lacks topic {topic:?}; use `ringmq topic create`"
            )));
        }
        if brokers[0].1.is_static() && self.queues.or(self.write_queues).is_some() {
            return Err(Failure::new(format!(
                "topic {:?} is static, so its count of queues is fixed",
                self.topic
            )));
        }
        let is_chosen = |node: &Node| self.broker.is_empty() || self.broker.contains(&node.name);
        for (node, settings) in brokers.iter_mut().filter(|on| is_chosen(&on.0)) {
            let new = self.applied_to(settings)?;
            cluster.call(node, &new.request(&self.topic, settings))?;
            *settings = new;
        }
        self.report("Updated", &brokers, format)
    }

    fn report(&self, verb: &str, brokers: &[(Node, Settings)], format: Format) -> Outcome {
        let (topic, summary) = (&self.topic, summary(&self.topic, brokers));
        let (queues, brokers) = (&summary["queues"], table::cell(&summary["brokers"]));
        let noun = if queues == 1 { "queue" } else { "queues" };
        format.done(&summary, format_args!("{verb} topic {topic}: {queues} {noun} on {brokers}"))
    }
}
