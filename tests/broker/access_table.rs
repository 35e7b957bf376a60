//! Every Remoting request, and the rights that it takes.

use ringmq::api::remoting::serves;
use ringmq::client::{Connection, Message, Pull, Request};
use ringmq::wire::codes::request::*;
use ringmq::wire::codes::response::{NO_PERMISSION, NOT_SUPPORTED};
use serde_json::json;
use std::collections::BTreeSet;
use support::guarded::{ADMIN, Guarded, credentials, rule};
use support::{by_key, position_of};

/// A resource, and an action on it.
type Right = (&'static str, &'static str);

enum Takes {
    /// All of these. With none, any user will do.
    Rights(Vec<Right>),
    SuperUser,
}

/// A name server serves these by the caller's network; see `cluster/name_server.rs`.
const FROM_BROKERS: [i32; 6] = [
    NAME_SERVER_HELLO,
    REGISTER_BROKER,
    REGISTER_TOPIC,
    UNREGISTER_BROKER,
    DATA_VERSION,
    BROKER_HEARTBEAT,
];

const TOPIC: &str = "Topic:orders";
const GROUP: &str = "Group:billing";
const CLUSTER_GET: Right = ("Cluster:DefaultCluster", "Get");
const CLUSTER_LIST: Right = ("Cluster:DefaultCluster", "List");

/// Its fields all name the same topic and group, under each name that some request uses.
fn request(code: i32) -> Request {
    let groups = ["consumerGroup", "group", "groupName"].into_iter();
    let request = groups.fold(Request::new(code), |request, name| request.field(name, "billing"));
    request.field("topic", "orders").field("queueId", 0)
}

/// In an order in which each works: deletions come last.
fn table(admin: &mut Connection) -> Vec<(Request, Takes)> {
    let message = Message::new("paid").property("UNIQ_KEY", "K");
    let id = admin.send("orders", 0, &message).unwrap().offset_id;
    let half = message.clone().property("TRAN_MSG", true).property("PGROUP", "shop");
    let half = position_of(&admin.send("orders", 0, &half).unwrap().offset_id);
    // What is found by position is judged by its own topic, not by the one that the caller names.
    let lying = |code| request(code).field("topic", "decoy").field("offset", position_of(&id));
    let send = |code| Request { code, ..Request::send("orders", 0, &message) };
    let pull = |code| Request { code, ..Request::pull(&Pull::new("billing", "orders", 0, 0)) };
    let body = json!({
        "consumerGroup": "billing", "groupName": "billing", "topic": "orders", "clientId": "one",
        "mqSet": [{ "topic": "orders", "queueId": 0 }],
        "groupConfigList": [{ "groupName": "billing" }],
        "topicConfigList": [{ "topicName": "orders", "readQueueNums": 1, "writeQueueNums": 1, "perm": 6 }],
        "acks": [{ "c": "billing", "t": "orders", "q": 0, "so": 0, "pt": 1, "b": "AQ==" }],
    });
    let in_body = |code| Request::new(code).field("topic", "decoy").json(&body);

    let mut table = Vec::new();
    let mut add = |requests: &[Request], rights: &[Right]| {
        table.extend(requests.iter().map(|it| (it.clone(), Takes::Rights(rights.to_vec()))));
    };
    add(&[ROUTE, CLUSTER, CHECK_FILTER, OVERDUE_HOLDS].map(request), &[]);
    add(&[CLUSTER_STATE, BROKER_MEMBERS].map(request), &[]);
    add(&[Request::producer_heartbeat("one", "shop")], &[]);

    add(&[SEND, SEND_SHORT, SEND_REPLY, SEND_REPLY_SHORT].map(send), &[(TOPIC, "Pub")]);
    add(&[Request::send_batch("orders", 0, &[Message::new("x")])], &[(TOPIC, "Pub")]);
    add(&[Request::send("decoy", 0, &message).field("topic", "orders")], &[(TOPIC, "Pub")]);
    add(
        &[request(RECALL), lying(END_TRANSACTION).field("commitLogOffset", half)],
        &[(TOPIC, "Pub")],
    );
    add(&[Request::send("%RETRY%billing", 0, &message).field("a", "decoy")], &[(GROUP, "Sub")]);

    let consuming = [(GROUP, "Sub"), (TOPIC, "Sub")];
    add(&[PULL, LITE_PULL].map(pull), &consuming);
    add(&[READ_OFFSET, COMMIT_OFFSET, RESET_OFFSET, CONSUME_STATS].map(request), &consuming);
    add(&[POP, ACK, CHANGE_INVISIBILITY].map(request), &consuming);
    add(&[LOCK_QUEUES, UNLOCK_QUEUES, BATCH_ACK].map(in_body), &consuming);
    add(&[ASSIGNMENT, SET_REQUEST_MODE].map(in_body), &consuming);
    add(&[lying(SEND_BACK), lying(CONSUME_DIRECTLY).field("msgId", &id)], &consuming);
    add(&[Request::consumer_heartbeat("one", "billing", &[("orders", "*")])], &consuming);
    add(&[request(RELEASE_HOLD)], &[(GROUP, "Update"), (TOPIC, "Update")]);
    add(&[request(MARKED_DEAD_LETTERS)], &[(TOPIC, "Get")]);
    add(&[request(MARK_DEAD_LETTERS)], &[("Group:ringmq-dlq-replay", "Sub"), (TOPIC, "Sub")]);
    let dead_letters = ("Topic:%DLQ%billing", "Sub");
    add(
        &[request(REPLAY_DEAD_LETTERS)],
        &[("Group:ringmq-dlq-replay", "Sub"), (GROUP, "Sub"), dead_letters],
    );
    add(&[LIST_TIMERS, LIST_TRANSACTIONS].map(request), &[(TOPIC, "Get")]);
    add(&[CANCEL_TIMERS, SETTLE_TRANSACTIONS].map(request), &[(TOPIC, "Update")]);
    add(&[request(TOPICS_THAT_WAIT)], &[CLUSTER_LIST]);
    add(&[request(QUEUE_INDEX)], &[(GROUP, "Get"), (TOPIC, "Get")]);
    let upkeep =
        [UPDATE_BROKER_CONFIG, CLEAN_EXPIRED_QUEUES, CLEAN_UNUSED_TOPICS, DELETE_EXPIRED_LOG];
    add(&upkeep.map(request), &[(CLUSTER_GET.0, "Update")]);
    add(&[request(UNREGISTER)], &[(GROUP, "Sub")]);
    let others_retries = Request::pull(&Pull::new("mine", "%RETRY%billing", 0, 0));
    add(&[others_retries], &[("Group:mine", "Sub"), (GROUP, "Sub")]);

    add(&[MAX_OFFSET, MIN_OFFSET, OLDEST_TIME, OFFSET_BY_TIME].map(request), &[(TOPIC, "Get")]);
    add(&[by_key("orders", "K"), lying(VIEW_BY_POSITION)], &[(TOPIC, "Get")]);
    add(&[request(INSPECT_MESSAGE).field("id", "K")], &[(TOPIC, "Get")]);
    add(&[TOPIC_CONFIG, TOPIC_STATS, GROUPS_OF_TOPIC].map(request), &[(TOPIC, "Get")]);
    add(&[GROUP_MEMBERS, CONSUMER_CONNECTIONS, GROUP_CONFIG].map(request), &[(GROUP, "Get")]);
    add(&[request(CONSUMER_STATUS)], &[(GROUP, "Get")]);
    add(&[BROKER_STATUS, BROKER_CONFIG, TRAFFIC, DRAIN_STATUS].map(request), &[CLUSTER_GET]);
    add(&[request(SET_DRAINING).field("draining", false)], &[(CLUSTER_GET.0, "Update")]);
    let quota = |code| Request::new(code).field("subject", "Topic:other").json(&json!({}));
    add(&[SET_QUOTA, DELETE_QUOTA].map(quota), &[(CLUSTER_GET.0, "Update")]);
    add(&[LIST_QUOTAS, USAGE].map(request), &[CLUSTER_GET]);
    add(&[request(SET_STATUS)], &[CLUSTER_GET]);
    add(&[request(CHANGE_SET)], &[(CLUSTER_GET.0, "Update")]);
    add(&[PRODUCER_CONNECTIONS, ALL_PRODUCERS, ALL_PROGRESS].map(request), &[CLUSTER_GET]);
    add(&[ALL_TOPICS, TOPICS_OF_CLUSTER, ALL_TOPIC_CONFIGS].map(request), &[CLUSTER_LIST]);
    add(&[request(ALL_REQUEST_MODES)], &[CLUSTER_LIST]);
    add(
        &[ALL_GROUP_CONFIGS, NAME_SERVER_SYSTEM_TOPICS, SYSTEM_TOPICS].map(request),
        &[CLUSTER_LIST],
    );
    let key =
        |code| Request::new(code).field("namespace", "ORDER_TOPIC_CONFIG").field("key", "orders");
    add(&[key(GET_KEY)], &[(TOPIC, "Get")]);
    add(&[key(PUT_KEY)], &[(TOPIC, "Update")]);
    add(&[key(DELETE_KEY)], &[(TOPIC, "Delete")]);
    add(&[WIPE_WRITE_PERM, ADD_WRITE_PERM].map(request), &[(CLUSTER_GET.0, "Update")]);

    add(&[Request::create_topic("orders", 1)], &[(TOPIC, "Create")]);
    add(&[request(UPDATE_STATIC_TOPIC)], &[(TOPIC, "Create")]);
    add(&[request(HAND_OVER)], &[CLUSTER_GET]);
    let deferred = Request { code: DEFER_TOPIC_CREATION, ..Request::create_topic("orders", 1) };
    add(&[in_body(UPDATE_TOPICS), deferred], &[(TOPIC, "Create")]);
    add(&[request(DEFER_TOPIC_DELETION)], &[(TOPIC, "Delete")]);
    add(&[request(FORGET_BROKER)], &[(CLUSTER_GET.0, "Update")]);
    add(&[UPDATE_GROUP, UPDATE_GROUPS].map(in_body), &[(GROUP, "Create")]);
    add(&[DELETE_TOPIC, DELETE_TOPIC_ROUTE].map(request), &[(TOPIC, "Delete")]);
    add(&[request(DELETE_GROUP)], &[(GROUP, "Delete")]);
    let of_cluster =
        [BACKUP, CHANGE_ROUTES, EXCHANGE_DEFINITIONS, DISAGREEMENTS, IMPOSE_DEFINITIONS];
    table.extend(
        (CREATE_USER..=LIST_ACLS)
            .chain(of_cluster)
            .chain([AUDIT_TRAIL, OLD_SECRET])
            .map(|code| (request(code), Takes::SuperUser)),
    );
    table
}

fn start() -> (Guarded, Vec<(Request, Takes)>) {
    let mut broker = Guarded::start();
    broker.admin.create_topic("orders", 1).unwrap();
    broker.admin.create_group("billing").unwrap();
    let table = table(&mut broker.admin);
    (broker, table)
}

#[test]
fn the_table_holds_every_request_that_is_served() {
    let listed: BTreeSet<_> = start().1.iter().map(|row| row.0.code).chain(FROM_BROKERS).collect();
    let served: BTreeSet<_> = (i16::MIN.into()..1 << 20).filter(|&code| serves(code)).collect();
    assert_eq!(served.symmetric_difference(&listed).collect::<Vec<_>>(), [&0; 0]);
}

#[test]
fn no_request_is_served_without_a_valid_signature() {
    let (broker, table) = start();
    let try_all = |request: Request, mut stranger: ringmq::client::Connection| {
        let signed = request.clone().signed(&credentials(ADMIN));
        let mut wrong_secret = credentials(ADMIN);
        wrong_secret.secret.push('x');
        let mut no_secret = credentials("nobody");
        no_secret.secret.clear();
        let attempts = [
            request.clone(),
            request.clone().signed(&wrong_secret),
            request.clone().signed(&no_secret),
            signed.clone().without("Signature"),
            signed.clone().field("added", "later"),
            signed.body("changed"),
        ];
        for attempt in attempts {
            assert_eq!(stranger.call(&attempt).unwrap().code(), NO_PERMISSION, "{attempt:?}");
        }
    };
    // Side by side, since the broker slows down an address that fails so often.
    std::thread::scope(|scope| {
        for (request, _) in table {
            let stranger = broker.server.connect();
            scope.spawn(move || try_all(request, stranger));
        }
    });
}

#[test]
fn each_request_takes_its_rights_and_no_more() {
    let (mut broker, table) = start();
    let mut user = broker.add_user("user", &[]);
    let everything = rule("*", "All", "Allow");
    for (request, takes) in table {
        let mut code_with = |rules: &[_]| {
            broker.set_rules("user", rules);
            user.call(&request).unwrap().code()
        };
        let code = match takes {
            Takes::Rights(rights) => {
                for (resource, _) in &rights {
                    let all_but_one = [everything.clone(), rule(resource, "All", "Deny")];
                    assert_eq!(code_with(&all_but_one), NO_PERMISSION, "{resource} {request:?}");
                    let action = if resource.starts_with("Cluster") { "Delete" } else { "List" };
                    assert_eq!(
                        code_with(&[rule("*", action, "Allow")]),
                        NO_PERMISSION,
                        "{request:?}"
                    );
                }
                let rules = rights.iter().map(|(resource, action)| rule(resource, action, "Allow"));
                code_with(&rules.collect::<Vec<_>>())
            }
            Takes::SuperUser => {
                assert_eq!(
                    code_with(std::slice::from_ref(&everything)),
                    NO_PERMISSION,
                    "{request:?}"
                );
                broker.admin.call(&request).unwrap().code()
            }
        };
        let needs_others =
            [WIPE_WRITE_PERM, ADD_WRITE_PERM, SET_STATUS, CHANGE_SET, BROKER_MEMBERS]
                .contains(&request.code)
                || (CHANGE_ROUTES..=FORGET_BROKER).contains(&request.code);
        assert_ne!(code, NO_PERMISSION, "{request:?}");
        assert_eq!(code == NOT_SUPPORTED, needs_others, "{request:?}");
    }
}
