//! The table of which function serves each request code, and who may call it. Sends are not in it:
//! `send` serves them without a task.

use super::guard::{COMMIT, CONSUME, Needs, READ, WRITE_CONFIG};
use super::request::Request;
use super::response::{Answer, Response};
use super::{
    assignment, audit, backup, clients, filters, groups, keys, locks, lookups, maintenance,
    name_server, pop, progress, pull, quotas, relay, replies, retention, routes, send, set_admin,
    sharing, static_topics, status, timers, topics, transactions, users, waiting,
};
use crate::api::quotas::seat;
use crate::broker::access::Action::{Create, Delete, Get, List, Pub, Sub, Update};
use crate::wire::codes::request as code;
use std::pin::Pin;

pub(super) type Handler = fn(Request) -> Pin<Box<dyn Future<Output = Answer>>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RequestKind {
    Short,
    /// The request may wait for messages, so it draws on the budget for polls.
    LongPoll,
}

/// Whether a request code gets anything but "not supported".
pub fn serves(request_code: i32) -> bool {
    handler(request_code).is_some()
        || send::is_send(request_code)
        || replies::is_reply(request_code)
}

pub(super) fn handler(request_code: i32) -> Option<(Handler, RequestKind)> {
    // Every row is made by this macro, so none can lack an access rule.
    macro_rules! to {
        ($function:path, $needs:expr) => {
            to!($function, $needs, Short)
        };
        ($function:path, $needs:expr, $kind:ident) => {
            (
                |request| match $needs.is_checked(&request.broker) {
                    false => Box::pin($function(request)),
                    true => Box::pin(async move {
                        request.check_access($needs).await?;
                        $function(request).await
                    }),
                },
                RequestKind::$kind,
            )
        };
    }
    // `to!`, for a request that `audit::around` records.
    macro_rules! audited {
        ($function:path, $needs:expr) => {
            (
                |request| {
                    Box::pin(async move {
                        let is_checked = $needs.is_checked(&request.broker);
                        if is_checked {
                            request.check_access($needs).await?;
                        }
                        audit::around(request, is_checked, $function).await
                    })
                },
                RequestKind::Short,
            )
        };
    }
    const GROUP: &str = "consumerGroup";
    const CONSUMING: Needs = Needs::GroupAndTopic(GROUP, CONSUME);
    const LISTING: Needs = Needs::Cluster(&[List, Get]);
    const LOCKING: Needs = Needs::InBody(locks::groups_and_topics, CONSUME);
    const ACKING: Needs = Needs::InBody(pop::groups_and_topics, CONSUME);
    const ASSIGNING: Needs = Needs::InBody(assignment::group_and_topic, READ);
    const SETTING_MODE: Needs = Needs::InBody(assignment::group_and_topic, COMMIT);
    const MARKING: Needs = Needs::InBody(retention::replay_group_and_topic, COMMIT);
    const REPLAYING: Needs = Needs::InBody(retention::groups_of_replay, COMMIT);
    let found: (Handler, RequestKind) = match request_code {
        code::PULL | code::LITE_PULL => to!(pull::pull, CONSUMING, LongPoll),
        code::READ_OFFSET => to!(pull::read_offset, Needs::GroupAndTopic(GROUP, READ)),
        code::COMMIT_OFFSET => to!(audit::commit_offset, Needs::GroupAndTopic(GROUP, COMMIT)),
        code::LOCK_QUEUES => to!(locks::lock, LOCKING),
        code::UNLOCK_QUEUES => to!(locks::unlock, LOCKING),
        code::CHECK_FILTER => to!(filters::check, Needs::SigningIn),

        code::ASSIGNMENT => to!(assignment::query, ASSIGNING),
        code::SET_REQUEST_MODE => audited!(assignment::set_mode, SETTING_MODE),
        code::ALL_REQUEST_MODES => to!(assignment::all_modes, LISTING),
        code::POP => to!(pop::pop, CONSUMING, LongPoll),
        code::ACK => to!(pop::ack, CONSUMING),
        code::BATCH_ACK => to!(pop::batch_ack, ACKING),
        code::CHANGE_INVISIBILITY => to!(pop::change_invisibility, CONSUMING),

        code::SEND_BACK => to!(timers::send_back, Needs::FailedMessage),
        code::RECALL => to!(timers::recall, Needs::Topic(&[Pub])),
        code::END_TRANSACTION => to!(transactions::end, Needs::OpenTransaction),

        code::TOPICS_THAT_WAIT => to!(waiting::topics, LISTING),
        code::LIST_TIMERS => to!(waiting::list_timers, Needs::Topic(&[Get, Update])),
        code::CANCEL_TIMERS => to!(waiting::cancel_timers, Needs::Topic(&[Update])),
        code::LIST_TRANSACTIONS => to!(waiting::list_transactions, Needs::Topic(&[Get, Update])),
        code::SETTLE_TRANSACTIONS => to!(waiting::settle_transactions, Needs::Topic(&[Update])),

        code::HEARTBEAT => to!(seated_heartbeat, Needs::Heartbeat),
        code::UNREGISTER => to!(clients::unregister, Needs::Leaving),
        code::GROUP_MEMBERS => to!(clients::member_ids, Needs::Group(GROUP, READ)),
        code::CONSUMER_CONNECTIONS => to!(clients::consumer_connections, Needs::Group(GROUP, READ)),
        code::PRODUCER_CONNECTIONS => to!(clients::producer_connections, Needs::Cluster(&[Get])),
        code::ALL_PRODUCERS => to!(clients::all_producers, Needs::Cluster(&[Get])),
        code::CONSUMER_STATUS => to!(relay::consumer_status, Needs::Group(GROUP, &[Get])),
        code::CONSUME_DIRECTLY => audited!(relay::consume_directly, Needs::ResentMessage),

        code::MAX_OFFSET => to!(lookups::max_offset, Needs::Topic(READ)),
        code::MIN_OFFSET => to!(lookups::min_offset, Needs::Topic(READ)),
        code::OLDEST_TIME => to!(lookups::oldest_time, Needs::Topic(READ)),
        code::OFFSET_BY_TIME => to!(lookups::offset_by_time, Needs::Topic(READ)),
        code::QUERY_BY_KEY => to!(lookups::by_key, Needs::Topic(READ)),
        code::VIEW_BY_POSITION => to!(lookups::by_position, Needs::StoredMessage),
        // The answer leaves out what the user may not read.
        code::INSPECT_MESSAGE => to!(lookups::inspect, Needs::SigningIn),

        code::ROUTE => to!(routes::route, Needs::Routes),
        code::CLUSTER => to!(routes::cluster, Needs::Routes),
        code::WIPE_WRITE_PERM | code::ADD_WRITE_PERM => {
            audited!(routes::change_write_permission, Needs::Cluster(&[Update]))
        }
        code::BROKER_STATUS => to!(status::table, Needs::Cluster(&[Get])),
        code::BROKER_CONFIG => to!(status::config, Needs::Cluster(&[Get])),
        code::UPDATE_BROKER_CONFIG => to!(maintenance::change_settings, Needs::Cluster(&[Update])),
        code::CLEAN_EXPIRED_QUEUES | code::CLEAN_UNUSED_TOPICS | code::DELETE_EXPIRED_LOG => {
            audited!(maintenance::clean, Needs::Cluster(&[Update]))
        }
        code::QUEUE_INDEX => to!(maintenance::queue_index, Needs::TopicAndAnyGroup),
        code::TRAFFIC => to!(status::traffic, Needs::Cluster(&[Get])),
        code::DRAIN_STATUS => to!(status::drain_status, Needs::Cluster(&[Get])),
        code::SET_DRAINING => audited!(status::set_draining, Needs::Cluster(&[Update])),
        code::SET_STATUS => to!(set_admin::status, Needs::Cluster(&[Get])),
        // A backup holds every message and every secret.
        code::BACKUP => audited!(backup::serve, Needs::ChangingUsers),
        code::CHANGE_SET => audited!(set_admin::change, Needs::Cluster(&[Update])),
        code::GET_KEY => to!(keys::get, Needs::Key(&[Get, Create, Update, Delete])),
        code::PUT_KEY => audited!(keys::put, Needs::Key(WRITE_CONFIG)),
        code::DELETE_KEY => audited!(keys::delete, Needs::Key(&[Delete])),

        code::NAME_SERVER_HELLO => to!(name_server::hello, Needs::Registering),
        code::REGISTER_BROKER => to!(name_server::register, Needs::Registering),
        code::REGISTER_TOPIC => to!(name_server::register_topic, Needs::Registering),
        code::UNREGISTER_BROKER => to!(name_server::unregister, Needs::Registering),
        code::DATA_VERSION => to!(name_server::compare_version, Needs::Registering),
        code::BROKER_HEARTBEAT => to!(name_server::heartbeat, Needs::Registering),
        code::BROKER_MEMBERS => to!(name_server::members, Needs::Routes),
        code::CHANGE_ROUTES => to!(name_server::follow_change, Needs::SuperUser),

        code::EXCHANGE_DEFINITIONS => to!(sharing::exchange, Needs::SuperUser),
        code::CLUSTER_STATE => to!(sharing::state, Needs::SigningIn),
        code::DISAGREEMENTS => to!(sharing::disagreements, Needs::SuperUser),
        code::IMPOSE_DEFINITIONS => audited!(sharing::impose, Needs::ChangingUsers),
        code::DEFER_TOPIC_CREATION => audited!(sharing::defer_creation, Needs::Topic(WRITE_CONFIG)),
        code::DEFER_TOPIC_DELETION => audited!(sharing::defer_deletion, Needs::Topic(&[Delete])),
        code::FORGET_BROKER => audited!(sharing::forget_broker, Needs::Cluster(&[Update])),

        code::UPDATE_TOPICS => audited!(topics::update_all, Needs::TopicsInBody),
        code::UPDATE_TOPIC => audited!(topics::update, Needs::Topic(WRITE_CONFIG)),
        code::UPDATE_STATIC_TOPIC => audited!(static_topics::update, Needs::Topic(WRITE_CONFIG)),
        code::HAND_OVER => to!(static_topics::hand_over, Needs::Cluster(&[Get])),
        code::DELETE_TOPIC => audited!(topics::delete, Needs::Topic(&[Delete])),
        code::DELETE_TOPIC_ROUTE => audited!(routes::delete, Needs::Topic(&[Delete])),
        code::ALL_TOPICS | code::TOPICS_OF_CLUSTER => to!(routes::topic_names, LISTING),
        code::NAME_SERVER_SYSTEM_TOPICS => to!(routes::cluster_and_broker_names, LISTING),
        code::SYSTEM_TOPICS => to!(topics::system_names, LISTING),
        code::ALL_TOPIC_CONFIGS => to!(topics::all_configs, LISTING),
        code::TOPIC_CONFIG => to!(topics::config, Needs::Topic(&[Pub, Sub, Get])),
        code::TOPIC_STATS => to!(topics::stats, Needs::Topic(READ)),
        code::GROUPS_OF_TOPIC => to!(topics::groups, Needs::Topic(&[Get])),

        code::UPDATE_GROUP => audited!(groups::update, Needs::GroupInBody),
        code::UPDATE_GROUPS => audited!(groups::update_all, Needs::GroupsInBody),
        code::DELETE_GROUP => audited!(groups::delete, Needs::Group("groupName", &[Delete])),
        code::ALL_GROUP_CONFIGS => to!(groups::all_configs, LISTING),
        code::GROUP_CONFIG => to!(groups::config, Needs::Group("group", READ)),
        code::CONSUME_STATS => to!(progress::of_group, Needs::Progress),
        code::ALL_PROGRESS => to!(progress::of_all_groups, Needs::Cluster(&[Get])),
        code::RESET_OFFSET => audited!(progress::reset, Needs::GroupAndTopic("group", COMMIT)),

        // The answer leaves out the groups that the user may not read.
        code::OVERDUE_HOLDS => to!(retention::overdue_holds, Needs::SigningIn),
        code::RELEASE_HOLD => {
            audited!(retention::release_hold, Needs::GroupAndTopic(GROUP, COMMIT))
        }
        code::MARKED_DEAD_LETTERS => to!(retention::marked_dead_letters, Needs::Topic(READ)),
        code::MARK_DEAD_LETTERS => audited!(retention::mark_dead_letters, MARKING),

        code::REPLAY_DEAD_LETTERS => to!(retention::replay_dead_letters, REPLAYING),

        // The right to change a topic must not be the right to lift its quota.
        code::SET_QUOTA => audited!(quotas::set, Needs::Cluster(&[Update])),
        code::DELETE_QUOTA => audited!(quotas::delete, Needs::Cluster(&[Update])),
        code::LIST_QUOTAS => to!(quotas::list, LISTING),
        code::USAGE => to!(quotas::usage, Needs::Cluster(&[Get])),

        code::CREATE_USER => audited!(users::create, Needs::ChangingUsers),
        code::UPDATE_USER => audited!(users::update, Needs::ChangingUsers),
        code::DELETE_USER => audited!(users::delete, Needs::ChangingUsers),
        code::GET_USER => to!(users::get, Needs::SuperUser),
        code::OLD_SECRET => to!(users::old_secret, Needs::SuperUser),
        code::AUDIT_TRAIL => to!(audit::trail, Needs::SuperUser),
        code::LIST_USERS => to!(users::list, Needs::SuperUser),
        code::CREATE_ACL | code::UPDATE_ACL => audited!(users::put_rules, Needs::ChangingUsers),
        code::DELETE_ACL => audited!(users::delete_rules, Needs::ChangingUsers),
        code::GET_ACL => to!(users::get_rules, Needs::SuperUser),
        code::LIST_ACLS => to!(users::list_rules, Needs::SuperUser),
        _ => return None,
    };
    Some(found)
}

async fn seated_heartbeat(request: Request) -> Answer {
    seat(&request.broker, &request.session, None, request.user_id())?;
    clients::heartbeat(request).await
}

/// Runs a handler, and counts its answer if that is a refusal.
pub(super) async fn run(handler: Handler, request: Request) -> Response {
    let (broker, header) = (request.broker.clone(), request.header.clone());
    let response = handler(request).await.unwrap_or_else(|failure| failure);
    response.count_if_refusal(&broker, &header);
    response
}

pub(super) fn is_long_poll(request_code: i32) -> bool {
    handler(request_code).is_some_and(|found| found.1 == RequestKind::LongPoll)
}
