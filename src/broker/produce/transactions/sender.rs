//! Who sent a half message, and so who may be asked how its transaction ended.
//!
//! The sender is kept in properties of the half message, which no client is given.

use crate::broker::Context;
use crate::broker::membership::Member;
use crate::wire::properties;
use crate::wire::record::Record;
use std::borrow::Cow;

const USER: &str = "__SENDER_USER";
const CLIENT_ID: &str = "__SENDER_ID";
const LANGUAGE: &str = "__SENDER_LANGUAGE";
const TOPIC_DIGESTS: &str = "__SENDER_TOPICS";
const ALL: [&str; 4] = [USER, CLIENT_ID, LANGUAGE, TOPIC_DIGESTS];

#[derive(Clone, Copy, Debug, Default)]
pub struct Sender<'a> {
    /// Who signed in, if access control is on.
    pub user: Option<&'a str>,
    pub grpc: Option<GrpcSender<'a>>,
}

/// A gRPC producer has no group of its own, so other marks must tell its application.
#[derive(Clone, Copy, Debug)]
pub struct GrpcSender<'a> {
    pub client_id: &'a str,
    pub language: &'a str,
    /// As in `Member`. `None` if its settings have not come.
    pub topic_digests: Option<[u64; 2]>,
}

/// A half message's properties as clients are to see them.
pub(super) fn without_sender(text: &str) -> Cow<'_, str> {
    if !properties::iter(text).any(|(name, _)| ALL.contains(&name)) {
        return text.into();
    }
    let mut rest = String::with_capacity(text.len());
    properties::push_all_but(&mut rest, text, &ALL);
    rest.into()
}

impl<'a> Sender<'a> {
    /// The properties with which this sender's half message is to be stored.
    pub fn added_to(&self, text: &str) -> String {
        let mut text = without_sender(text).into_owned();
        if let Some(user) = self.user {
            properties::push(&mut text, USER, user);
        }
        if let Some(GrpcSender { client_id, language, topic_digests }) = self.grpc {
            properties::push(&mut text, CLIENT_ID, client_id);
            properties::push(&mut text, LANGUAGE, language);
            if let Some([first, latest]) = topic_digests {
                properties::push(&mut text, TOPIC_DIGESTS, &format!("{first} {latest}"));
            }
        }
        text
    }

    pub(super) fn of(half: &Record<'a>) -> Self {
        let get = |name| properties::get(half.properties, name);
        let topic_digests = get(TOPIC_DIGESTS).and_then(|text| {
            let (first, latest) = text.split_once(' ')?;
            Some([first.parse().ok()?, latest.parse().ok()?])
        });
        let grpc = get(CLIENT_ID).zip(get(LANGUAGE));
        let grpc =
            grpc.map(|(client_id, language)| GrpcSender { client_id, language, topic_digests });
        Self { user: get(USER), grpc }
    }
}

impl GrpcSender<'_> {
    /// Whether the producer looks like another instance of the sender's application.
    fn is_like(&self, producer: &Member) -> bool {
        let has_same_topics = |theirs: [u64; 2]| {
            self.topic_digests.is_none_or(|ours| ours.iter().any(|it| theirs.contains(it)))
        };
        producer.client.language == self.language
            && producer.topic_digests.is_some_and(has_same_topics)
    }
}

pub(super) enum Choice<'a> {
    Ask(&'a Member),
    /// The gRPC sender is away, and this producer is like it.
    StandIn(&'a Member),
    Nobody,
}

/// A producer that does not know the transaction would roll it back. So only the sender's user
/// is asked, for as long as that user exists. `checks` have been made so far.
pub(super) fn choose_producer<'a>(
    cx: &Context<'_>,
    half: &Record<'_>,
    producers: &'a [Member],
    checks: u32,
) -> Choice<'a> {
    let sender = Sender::of(half);
    let access = &cx.settings.access;
    let user =
        sender.user.filter(|name| access.is_on && access.find_user(cx.catalog, name).is_some());
    let is_of_user = |it: &&Member| user.is_none() || it.client.user.as_deref() == user;
    let mut candidates: Vec<_> = producers.iter().filter(is_of_user).collect();
    if let Some(grpc) = sender.grpc {
        if let Some(sender) = candidates.iter().find(|it| *it.client.id == *grpc.client_id) {
            return Choice::Ask(sender);
        }
        candidates.retain(|producer| grpc.is_like(producer));
    }
    // The checks go round from the sender's connection, in case one producer cannot answer.
    let first = candidates.iter().position(|it| it.client.address == half.born_host);
    let spread = || crc32fast::hash(&half.stamp.position.0.to_be_bytes()) as usize;
    let turn = first.unwrap_or_else(spread) + checks as usize;
    match turn.checked_rem(candidates.len()) {
        None => Choice::Nobody,
        Some(index) if sender.grpc.is_some() => Choice::StandIn(candidates[index]),
        Some(index) => Choice::Ask(candidates[index]),
    }
}
