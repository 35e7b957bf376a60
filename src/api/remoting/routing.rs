//! Which function serves which request code. Sends take a shorter way, in `send`.

use super::request::Request;
use super::response::Answer;
use super::{
    assignment, clients, filters, groups, locks, lookups, pop, pull, routes, status, timers,
    topics, transactions,
};
use crate::wire::codes::request as code;
use std::pin::Pin;

type Handler = fn(Request) -> Pin<Box<dyn Future<Output = Answer>>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    Short,
    /// A long poll.
    Long,
}

pub(super) fn handler(request_code: i32) -> Option<(Handler, Wait)> {
    macro_rules! to {
        ($function:path) => {
            to!($function, Short)
        };
        ($function:path, $wait:ident) => {
            (|request| Box::pin($function(request)), Wait::$wait)
        };
    }
    let found: (Handler, Wait) = match request_code {
        code::PULL | code::LITE_PULL => to!(pull::pull, Long),
        code::READ_OFFSET => to!(pull::read_offset),
        code::COMMIT_OFFSET => to!(pull::commit_offset),
        code::LOCK_QUEUES => to!(locks::lock),
        code::UNLOCK_QUEUES => to!(locks::unlock),
        code::CHECK_FILTER => to!(filters::check),

        code::ASSIGNMENT => to!(assignment::query),
        code::SET_REQUEST_MODE => to!(assignment::set_mode),
        code::POP => to!(pop::pop, Long),
        code::ACK => to!(pop::ack),
        code::BATCH_ACK => to!(pop::batch_ack),
        code::CHANGE_INVISIBILITY => to!(pop::change_invisibility),

        code::SEND_BACK => to!(timers::send_back),
        code::RECALL => to!(timers::recall),
        code::END_TRANSACTION => to!(transactions::end),

        code::HEARTBEAT => to!(clients::heartbeat),
        code::UNREGISTER => to!(clients::unregister),
        code::GROUP_MEMBERS => to!(clients::member_ids),
        code::CONSUMER_CONNECTIONS => to!(clients::consumer_connections),
        code::PRODUCER_CONNECTIONS => to!(clients::producer_connections),

        code::MAX_OFFSET => to!(lookups::max_offset),
        code::MIN_OFFSET => to!(lookups::min_offset),
        code::OLDEST_TIME => to!(lookups::oldest_time),
        code::OFFSET_BY_TIME => to!(lookups::offset_by_time),
        code::QUERY_BY_KEY => to!(lookups::by_key),
        code::VIEW_BY_POSITION => to!(lookups::by_position),

        code::ROUTE => to!(routes::route),
        code::CLUSTER => to!(routes::cluster),
        code::BROKER_STATUS => to!(status::table),

        code::UPDATE_TOPIC => to!(topics::update),
        code::DELETE_TOPIC | code::DELETE_TOPIC_ROUTE => to!(topics::delete),
        code::ALL_TOPICS | code::TOPICS_OF_CLUSTER => to!(topics::names),
        code::ALL_TOPIC_CONFIGS => to!(topics::all_configs),
        code::TOPIC_CONFIG => to!(topics::config),
        code::TOPIC_STATS => to!(topics::stats),
        code::GROUPS_OF_TOPIC => to!(topics::groups),

        code::UPDATE_GROUP => to!(groups::update),
        code::DELETE_GROUP => to!(groups::delete),
        code::ALL_GROUP_CONFIGS => to!(groups::all_configs),
        code::GROUP_CONFIG => to!(groups::config),
        code::CONSUME_STATS => to!(groups::progress),
        _ => return None,
    };
    Some(found)
}
