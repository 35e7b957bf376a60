//! Checks a file's entries, and compares them with what the brokers have. It changes nothing.

use super::current::Current;
use super::file::{File, GroupEntry, RuleEntry, TopicEntry, UserEntry};
use super::step::{Action, Step, Work, differences};
use super::users::{self, ADMINISTRATOR, User};
use crate::broker::access::{Secret, check_user_name};
use crate::broker::catalog::{Attributes, Group, Topic, TopicConfig};
use crate::cli::cluster::Node;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::remote::read_secret;
use crate::cli::topic::Settings;
use crate::cli::{system, user};
use crate::client::Request;
use crate::model::{limits, names};
use crate::wire::bodies::PERM_INHERIT;
use crate::wire::codes::request;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use toml::Spanned;

pub struct Planner<'a> {
    pub current: &'a Current,
    /// The file and line of an offset in its text.
    pub place: &'a dyn Fn(usize) -> String,
    /// Where a relative path starts.
    pub folder: &'a Path,
    pub prunes: bool,
}

fn names_of<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> String {
    Vec::from_iter(nodes.into_iter().map(|node| &*node.name)).join(",")
}

/// Those that a broker has already are not checked again: it may keep one that it would now refuse.
fn new_attributes<'a>(
    wanted: &Attributes,
    old: impl Iterator<Item = &'a Attributes> + Clone,
) -> Attributes {
    let is_new =
        |(name, value): &(String, String)| old.clone().all(|old| old.get(name) != Some(value));
    wanted.clone().into_iter().filter(is_new).collect()
}

impl Planner<'_> {
    /// Groups come before topics, since a consumer that finds a new topic would create its group with
    /// the defaults. Deletions come last.
    pub fn plan(&self, file: &File) -> Outcome<Vec<Step>> {
        let (mut steps, mut placed) = (Vec::new(), BTreeMap::<&str, BTreeSet<String>>::new());
        let (mut groups, mut users) = (BTreeSet::new(), BTreeSet::new());
        let mut add = |at: usize, planned: Outcome<Vec<Step>>| {
            let place = (self.place)(at);
            let planned = planned.map_err(|failure| failure.at(&place))?;
            steps.extend(
                planned.into_iter().map(|step| Step { place: Some(place.clone()), ..step }),
            );
            Outcome::Ok(())
        };
        let twice = |kind: &str, name: &str| {
            Failure::usage(format!("{kind} {name:?} is in the file twice"))
        };
        for entry in &file.group {
            let (at, entry) = (entry.span().start, entry.get_ref());
            let is_first = groups.insert(&*entry.name);
            add(at, if is_first { self.group(entry) } else { Err(twice("group", &entry.name)) })?;
        }
        for entry in &file.topic {
            let (at, entry) = (entry.span().start, entry.get_ref());
            let (brokers, taken) = (self.brokers_of(entry), placed.entry(&entry.name).or_default());
            let is_first = brokers.iter().all(|name| taken.insert(name.clone()));
            add(
                at,
                if is_first {
                    self.topic(entry, &brokers)
                } else {
                    Err(twice("topic", &entry.name))
                },
            )?;
        }
        for entry in &file.user {
            let (at, entry) = (entry.span().start, self.with_checked_rules(entry.get_ref())?);
            let is_first = users.insert(entry.name.clone());
            add(at, if is_first { self.user(&entry) } else { Err(twice("user", &entry.name)) })?;
        }
        let (quotas, mut subjects) = (&self.current.quotas, BTreeSet::new());
        for entry in &file.quota {
            let planned = entry.get_ref().normalized().and_then(|it| {
                match subjects.insert(it.subject.clone()) {
                    true => quotas.plan(&it),
                    false => Err(twice("the quota of", &it.subject)),
                }
            });
            add(entry.span().start, planned)?;
        }
        steps.extend(self.leftovers(&placed, &groups, &users));
        for subject in quotas.all.keys().filter(|subject| !subjects.contains(*subject)) {
            steps.push(self.removal("quota", subject, String::new(), quotas.deletion(subject)));
        }
        steps.sort_by_key(|step| matches!(step.action, Action::Delete | Action::Keep));
        Ok(steps)
    }

    fn brokers_of(&self, entry: &TopicEntry) -> BTreeSet<String> {
        let all = self.current.brokers.iter().map(|node| &node.name).chain(&self.current.absent);
        entry
            .brokers
            .as_ref()
            .map_or_else(|| all.cloned().collect(), |it| it.iter().cloned().collect())
    }

    /// A file that does not name the namespace mode leaves it as it is. Only ringmq has one.
    fn attributes_for(
        &self,
        node: &Node,
        wanted: &Attributes,
        old: Option<&Attributes>,
    ) -> Attributes {
        let mut attributes = wanted.clone();
        if !self.current.ringmq.contains(&node.name) {
            attributes.remove(Topic::NAMESPACE_MODE);
        } else if let Some(mode) = old.and_then(|old| old.get(Topic::NAMESPACE_MODE)) {
            attributes.entry(Topic::NAMESPACE_MODE.into()).or_insert(mode.clone());
        }
        attributes
    }

    fn check_topic(
        &self,
        entry: &TopicEntry,
        brokers: &BTreeSet<String>,
        on: &[(Node, Settings)],
    ) -> Outcome {
        let (name, wrong) = (&entry.name, |cause: String| Err(Failure::usage(cause)));
        let config = TopicConfig {
            write_queues: entry.write_queues.unwrap_or(entry.queues),
            attributes: new_attributes(&entry.attributes, on.iter().map(|it| &it.1.attributes)),
            ..TopicConfig::with_queues(entry.queues)
        };
        config.check_as_new(name).map_err(Failure::usage)?;
        let is_known = |name: &&String| {
            self.current.absent.contains(name)
                || self.current.brokers.iter().any(|it| it.name == **name)
        };
        let old_queues = on.iter().find_map(|it| Some(it.1.mapping_detail.as_ref()?.total_queues));
        if self.current.brokers.iter().any(|node| !system::may_be_users_topic(name, node)) {
            wrong(format!("the brokers look after topic {name:?} themselves"))
        } else if entry
            .attributes
            .iter()
            .any(|(name, value)| name.contains(',') || value.contains(','))
        {
            wrong("an attribute holds no comma".into())
        } else if let Some(unknown) = brokers.iter().find(|name| !is_known(name)) {
            wrong(format!("the cluster has no broker {unknown:?}"))
        } else if brokers.is_empty() {
            wrong("brokers is empty; leave it out for all".into())
        } else if !on.is_empty() && old_queues.is_some() != entry.is_static {
            wrong(format!("topic {name:?} exists, and cannot change between static and plain"))
        } else if entry.keeps_order()
            && !entry.is_static
            && entry.brokers.is_none()
            && (1..self.current.brokers.len()).contains(&on.len())
        {
            wrong(format!(
                "topic {name:?} keeps order, which more queues would break; name its brokers, now {}",
                names_of(on.iter().map(|it| &it.0))
            ))
        } else if !entry.is_static {
            Ok(())
        } else if on.is_empty() && !self.current.all_absent.is_empty() {
            Err(Failure::unreachable(format!(
                "static topic {name:?} may exist on {}, which is down",
                self.current.all_absent.join(", ")
            )))
        } else if entry.brokers.is_some() || entry.write_queues.is_some() {
            wrong("a static topic takes neither brokers nor write-queues".into())
        } else if config.dedup_window().is_some() || entry.queues > limits::LOGIC_QUEUES {
            wrong(format!(
                "a static topic has at most {} queues, and no dedup.window",
                limits::LOGIC_QUEUES
            ))
        } else if let Some(old) = old_queues.filter(|&old| old != entry.queues) {
            wrong(format!("topic {name:?} is static, so its count of queues stays {old}"))
        } else {
            Ok(())
        }
    }

    fn topic(&self, entry: &TopicEntry, brokers: &BTreeSet<String>) -> Outcome<Vec<Step>> {
        let (name, none) = (&entry.name, Settings::default());
        let on = self.current.topics.get(name).map_or(&[][..], Vec::as_slice);
        self.check_topic(entry, brokers, on)?;
        let applied = |attributes, old: &Settings| Settings {
            read_queue_nums: if old.is_static() { old.read_queue_nums } else { entry.queues },
            write_queue_nums: match old.is_static() {
                true => old.write_queue_nums,
                false => entry.write_queues.unwrap_or(entry.queues),
            },
            perm: entry.perm as u32 | old.perm & PERM_INHERIT,
            order: entry.is_ordered,
            attributes,
            ..old.clone()
        };
        let step = |action, detail, work| Step::new(action, "topic", name, detail, work);
        let fresh = applied(entry.attributes.clone(), &none);
        if entry.is_static && on.is_empty() {
            let detail = format!("static, with {} queues", entry.queues);
            return Ok(vec![step(Action::Create, detail, Work::CreateStaticTopic(fresh))]);
        }
        let (mut steps, mut changes) = (Vec::new(), BTreeMap::<String, Vec<_>>::new());
        for (node, old) in on.iter().filter(|(node, _)| brokers.contains(&node.name)) {
            let before = self.current.topic_entry(name, node, old);
            let new = applied(
                self.attributes_for(node, &entry.attributes, Some(&before.attributes)),
                old,
            );
            let detail = differences(&before, &self.current.topic_entry(name, node, &new));
            if !detail.is_empty() {
                changes.entry(detail).or_default().push((node.clone(), new.request(name, old)));
            }
        }
        for (detail, calls) in changes {
            let detail = format!("{detail}, on {}", names_of(calls.iter().map(|call| &call.0)));
            steps.push(step(Action::Change, detail, Work::Calls(calls)));
        }
        let lacks =
            |node: &&Node| brokers.contains(&node.name) && on.iter().all(|it| it.0 != **node);
        let create = |node: &Node| {
            let old =
                on.first().map(|(node, old)| self.current.topic_entry(name, node, old).attributes);
            let attributes = self.attributes_for(node, &entry.attributes, old.as_ref());
            (node.clone(), applied(attributes, &none).request(name, &none))
        };
        let calls: Vec<_> = self.current.brokers.iter().filter(lacks).map(create).collect();
        let absent: Vec<_> =
            self.current.absent.iter().filter(|it| brokers.contains(*it)).cloned().collect();
        if !entry.is_static && (!calls.is_empty() || absent.len() == brokers.len()) {
            let names = calls.iter().map(|call| &call.0.name).chain(&absent).map(String::as_str);
            let detail = format!("{} queues on {}", entry.queues, Vec::from_iter(names).join(","));
            steps.push(step(
                Action::Create,
                detail,
                Work::CreateTopic(calls, fresh.request(name, &none), absent),
            ));
        }
        Ok(steps)
    }

    fn group(&self, entry: &GroupEntry) -> Outcome<Vec<Step>> {
        let (name, default) = (&entry.name, Group::default());
        let on = self.current.groups.get(name).map_or(&[][..], Vec::as_slice);
        if system::is_system_group(name) || name == names::REPLAY_GROUP {
            return Err(Failure::usage(format!(
                "the brokers look after group {name:?} themselves"
            )));
        }
        let attributes = new_attributes(&entry.attributes, on.iter().map(|it| &it.1.attributes));
        // A group that exists may have a longer name than a new one.
        let group_name = if on.is_empty() { name } else { "existing" }.into();
        Group { attributes, group_name, ..entry.applied_to(&default) }
            .check_as_new()
            .map_err(Failure::usage)?;
        let (mut calls, mut details) = (Vec::new(), BTreeSet::new());
        for node in &self.current.brokers {
            let old = on.iter().find(|it| it.0 == *node).map(|it| &it.1);
            let model = old.map(|old| (node, old)).or(on.first().map(|it| (&it.0, &it.1)));
            let before = model.map(|(node, group)| self.current.group_entry(node, group));
            let attributes = self.attributes_for(
                node,
                &entry.attributes,
                before.as_ref().map(|it| &it.attributes),
            );
            let new = Group { attributes, ..entry.applied_to(old.unwrap_or(&default)) };
            let detail = match before.filter(|_| old.is_some()) {
                Some(before) => differences(&before, &GroupEntry::of(&new)),
                None => String::new(),
            };
            if old.is_none() || !detail.is_empty() {
                let removed = old.iter().flat_map(|old| old.attributes.keys());
                let removed = removed.filter(|name| !new.attributes.contains_key(*name));
                let set =
                    new.attributes.iter().map(|(name, value)| (format!("+{name}"), value.clone()));
                let attributes =
                    set.chain(removed.map(|name| (format!("-{name}"), String::new()))).collect();
                let body = Group { attributes, created_at: None, ..new };
                calls.push((node.clone(), Request::new(request::UPDATE_GROUP).json(&body)));
                details.extend(Some(detail).filter(|detail| !detail.is_empty()));
            }
        }
        let (action, detail) = match details.is_empty() {
            true => (Action::Create, format!("on {}", names_of(calls.iter().map(|call| &call.0)))),
            false => (Action::Change, Vec::from_iter(details).join("; ")),
        };
        Ok(Vec::from_iter(
            (!calls.is_empty())
                .then(|| Step::new(action, "group", name, detail, Work::Calls(calls))),
        ))
    }

    fn with_checked_rules(&self, entry: &UserEntry<Spanned<RuleEntry>>) -> Outcome<User> {
        let mut rule = BTreeMap::new();
        for spanned in &entry.rule {
            let wrong =
                |cause: String| Failure::usage(cause).at((self.place)(spanned.span().start));
            let new = spanned.get_ref().normalized().map_err(|error| wrong(error.to_string()))?;
            if let Some(old) = rule.insert((new.is_fallback, new.resource.clone()), new) {
                return Err(wrong(format!("a user has one rule for {}", old.resource)));
            }
        }
        let UserEntry { name, is_super, is_enabled, initial_secret_file, .. } = entry.clone();
        Ok(User {
            name,
            is_super,
            is_enabled,
            initial_secret_file,
            rule: rule.into_values().collect(),
        })
    }

    fn user(&self, entry: &User) -> Outcome<Vec<Step>> {
        let name = &entry.name;
        check_user_name(name).map_err(Failure::usage)?;
        if name == ADMINISTRATOR {
            return Err(Failure::usage("the user admin comes from --admin-secret-file"));
        }
        let on = self.current.users.get(name).map_or(&[][..], Vec::as_slice);
        let (keepers, mut steps) = (&self.current.user_keepers, Vec::new());
        let on_all = |nodes: &[Node], requests: &[Request]| {
            let on_each = |request: &Request| {
                nodes.iter().map(|node| (node.clone(), request.clone())).collect::<Vec<_>>()
            };
            Work::Calls(requests.iter().flat_map(on_each).collect())
        };
        if on.is_empty() {
            let given =
                entry.initial_secret_file.as_ref().map(|path| read_secret(&self.folder.join(path)));
            let made = given.is_none().then(user::random_secret).transpose()?;
            let secret = Secret::new(given.transpose()?.or(made.clone()).unwrap_or_default())
                .map_err(Failure::usage)?;
            let requests =
                [vec![entry.request(Some(secret.reveal()))], users::put_rules(name, &entry.rule)]
                    .concat();
            let (count, work) = (entry.rule.len(), on_all(keepers, &requests));
            let detail = format!("with {count} {}", if count == 1 { "rule" } else { "rules" });
            return Ok(vec![Step {
                secret: made,
                ..Step::new(Action::Create, "user", name, detail, work)
            }]);
        }
        let holders: Vec<_> = on.iter().map(|it| it.0.clone()).collect();
        let bare =
            |user: &User| User { rule: Vec::new(), initial_secret_file: None, ..user.clone() };
        let changes = on.iter().map(|(_, old)| differences(&bare(old), &bare(entry)));
        if let Some(detail) = changes.max().filter(|detail| !detail.is_empty()) {
            steps.push(Step::new(
                Action::Change,
                "user",
                name,
                detail,
                on_all(&holders, &[entry.request(None)]),
            ));
        }
        let mut missing = entry.rule.clone();
        missing.retain(|rule| on.iter().any(|(_, old)| !old.rule.contains(rule)));
        if !missing.is_empty() {
            let detail = Vec::from_iter(missing.iter().map(RuleEntry::describe)).join("; ");
            let work = on_all(&holders, &users::put_rules(name, &missing));
            steps.push(Step::new(Action::Change, "rules", name, detail, work));
        }
        let (mut calls, mut extra) = (Vec::new(), BTreeSet::new());
        for (node, old) in on {
            for rule in
                old.rule.iter().filter(|old| entry.rule.iter().all(|it| it.key() != old.key()))
            {
                calls.push((node.clone(), users::delete_rule(name, rule)));
                extra.insert(rule.describe());
            }
        }
        if !calls.is_empty() {
            steps.push(self.removal(
                "rules",
                name,
                Vec::from_iter(extra).join("; "),
                Work::Calls(calls),
            ));
        }
        Ok(steps)
    }

    fn removal(&self, kind: &'static str, name: &str, detail: String, work: Work) -> Step {
        Step::new(if self.prunes { Action::Delete } else { Action::Keep }, kind, name, detail, work)
    }

    /// What the brokers have and the file has not.
    fn leftovers(
        &self,
        topics: &BTreeMap<&str, BTreeSet<String>>,
        groups: &BTreeSet<&str>,
        users: &BTreeSet<String>,
    ) -> Vec<Step> {
        fn nodes<T>(on: &[(Node, T)]) -> Vec<Node> {
            on.iter().map(|it| it.0.clone()).collect()
        }
        let (mut steps, on) = (Vec::new(), |nodes: &[Node]| format!("on {}", names_of(nodes)));
        for (name, holders) in &self.current.topics {
            let (wanted, mut nodes) = (topics.get(name.as_str()), nodes(holders));
            nodes.retain(|node| wanted.is_none_or(|wanted| !wanted.contains(&node.name)));
            if !nodes.is_empty() {
                steps.push(self.removal(
                    "topic",
                    name,
                    on(&nodes),
                    Work::DeleteTopic(nodes, wanted.is_none()),
                ));
            }
        }
        for (name, holders) in
            self.current.groups.iter().filter(|it| !groups.contains(it.0.as_str()))
        {
            let nodes = nodes(holders);
            steps.push(self.removal("group", name, on(&nodes), Work::DeleteGroup(nodes)));
        }
        for (name, holders) in self.current.users.iter().filter(|it| !users.contains(it.0)) {
            let (delete, nodes) =
                (Request::new(request::DELETE_USER).field("username", name), nodes(holders));
            let calls = nodes.iter().map(|node| (node.clone(), delete.clone())).collect();
            steps.push(self.removal("user", name, on(&nodes), Work::Calls(calls)));
        }
        steps
    }
}
