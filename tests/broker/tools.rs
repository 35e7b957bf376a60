//! What the administration tools rely on, where the real ones cannot show it.

use ringmq::client::{Connection, Message, Pull, Request};
use ringmq::wire::codes::request::*;
use ringmq::wire::codes::response::*;
use rustix::process::Signal;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::time::Duration;
use support::{Client, Server, position_of, wait_until};

fn start_with_ten_messages() -> (Server, Connection) {
    let server = Server::start(&[]);
    let mut admin = server.connect();
    admin.create_topic("orders", 1).unwrap();
    admin.create_group("billing").unwrap();
    admin.send_all("orders", 0, (0..10).map(|number| Message::new(number.to_string())));
    (server, admin)
}

fn reset() -> Request {
    Request::new(RESET_OFFSET).field("topic", "orders").field("group", "billing")
}

fn committed(client: &mut Connection) -> i64 {
    client.number(&Request::read_offset("billing", "orders", 0), "offset")
}

fn commit(client: &mut Connection, offset: u64) {
    client.call_ok(&Request::commit_offset("billing", "orders", 0, offset)).unwrap();
}

#[test]
fn a_reset_wins_over_the_commits_of_a_running_consumer() {
    let (server, mut admin) = start_with_ten_messages();
    let mut consumer = server.connect();
    consumer.heartbeat("one", "billing", &[("orders", "*")]).unwrap();
    let pull = |offset| Pull::new("billing", "orders", 0, offset);

    admin.call_ok(&reset().field("queueId", 0).field("offset", 3)).unwrap();
    commit(&mut consumer, 10);
    let committing = Request::pull(&pull(10)).field("sysFlag", 5).field("commitOffset", 10);
    let moved = consumer.call(&committing).unwrap();

    assert_eq!((moved.code(), moved.field("nextBeginOffset")), (PULL_OFFSET_MOVED, Some("3")));
    assert_eq!(committed(&mut admin), 3);
    assert_eq!(consumer.pull(&pull(3)).unwrap().next_offset, 10);
    commit(&mut consumer, 10);
    assert_eq!(committed(&mut admin), 10);

    let held = Request::pull(&Pull { hold: Duration::from_secs(60), ..pull(10) });
    let held = consumer.start(&held).unwrap();
    committed(&mut consumer);
    admin.call_ok(&reset().field("timestamp", 0)).unwrap();
    assert_eq!(consumer.response_to(held).unwrap().field("nextBeginOffset"), Some("0"));
}

#[test]
fn a_reset_of_an_idle_group_is_checked_and_stored() {
    let (mut server, mut admin) = start_with_ten_messages();
    admin.call_ok(&reset().field("timestamp", -1)).unwrap();
    assert_eq!(committed(&mut admin), 10);
    admin.call_ok(&reset().field("offset", 6)).unwrap();
    admin.call_ok(&reset().field("timestamp", -1).field("isForce", false)).unwrap();
    assert_eq!(committed(&mut admin), 6, "without force it only goes back");
    admin.assert_refused(&reset().field("offset", 11), INVALID_PARAMETER, "0 to 10");
    admin.assert_refused(&reset().field("group", "typo").field("offset", 1), NO_GROUP, "typo");

    admin.call_ok(&reset().field("offset", 4)).unwrap();
    server.end(Signal::KILL);
    server.start_again(&[]);
    assert_eq!(committed(&mut server.connect()), 4);
}

#[test]
fn a_question_goes_to_one_consumer_and_only_its_answer_comes_back() {
    let (server, mut admin) = start_with_ten_messages();
    let [mut consumer, mut other] = [server.connect(), server.connect()];
    consumer.heartbeat("one", "billing", &[]).unwrap();
    let ask =
        Request::new(CONSUMER_STATUS).field("consumerGroup", "billing").field("clientId", "one");
    let mut next_question = |consumer: &mut Connection| {
        let opaque = admin.start(&ask.clone().field("Signature", "private")).unwrap();
        let mut requests = std::iter::repeat_with(|| consumer.next_request().unwrap());
        (opaque, requests.find(|request| request.code() == CONSUMER_STATUS).unwrap())
    };
    let (answered, question) = next_question(&mut consumer);
    let (unanswered, _) = next_question(&mut consumer);

    assert_eq!((question.field("clientId"), question.field("Signature")), (Some("one"), None));
    other.respond(&question, &Request::new(SUCCESS).body("not asked")).unwrap();
    committed(&mut other);
    consumer.respond(&question, &Request::new(SUCCESS).body("running")).unwrap();
    assert_eq!(admin.response_to(answered).unwrap().body, b"running");
    drop(consumer);
    assert!(admin.response_to(unanswered).unwrap().remark().contains("has gone"));
    admin.assert_refused(&ask.field("clientId", "two"), ERROR, "not online");
}

#[test]
fn the_status_counts_what_has_passed_since_the_start() {
    let (mut server, mut admin) = start_with_ten_messages();
    let first = admin.pull(&Pull { max_messages: 4, ..Pull::new("billing", "orders", 0, 0) });
    let oldest = first.unwrap().response.records().unwrap()[0].stamp.store_time.to_string();
    admin.send("orders", 0, &Message::new("later").property("TIMER_DELAY_SEC", 3600)).unwrap();
    let counts = |client: &mut Connection| {
        let table = status(client);
        let keys =
            ["msgPutTotalTodayNow", "msgGetTotalTodayNow", "timerCongestNum", "timerReadBehind"];
        assert_eq!(table["earliestMessageTimeStamp"], oldest);
        keys.map(|key| table[key].clone())
    };

    assert_eq!(counts(&mut admin), ["10", "4", "1", "0"]);
    server.stop();
    server.start_again(&[]);
    assert_eq!(counts(&mut server.connect()), ["0", "0", "1", "0"]);
}

fn status(client: &mut Connection) -> BTreeMap<String, String> {
    client.call_ok(&Request::new(BROKER_STATUS)).unwrap().member("table").unwrap()
}

/// What rocketmq-exporter 0.0.3 parses with `Long.parseLong`. One failure loses all its figures.
const WHOLE_NUMBERS: &str = "bootTimestamp brokerVersion commitLogMaxOffset commitLogMinOffset \
    dispatchBehindBytes dispatchMaxBuffer earliestMessageTimeStamp getMessageEntireTimeMax \
    msgGetTotalTodayMorning msgGetTotalTodayNow msgGetTotalYesterdayMorning \
    msgPutTotalTodayMorning msgPutTotalTodayNow msgPutTotalYesterdayMorning \
    pageCacheLockTimeMills pullThreadPoolQueueCapacity pullThreadPoolQueueHeadWaitTimeMills \
    pullThreadPoolQueueSize putMessageEntireTimeMax putMessageSizeTotal putMessageTimesTotal \
    queryThreadPoolQueueCapacity queryThreadPoolQueueHeadWaitTimeMills queryThreadPoolQueueSize \
    remainTransientStoreBufferNumbs sendThreadPoolQueueCapacity \
    sendThreadPoolQueueHeadWaitTimeMills sendThreadPoolQueueSize startAcceptSendRequestTimeStamp";
/// Each word of these it parses with `Double.parseDouble`.
const FRACTIONS: &str = "commitLogDiskRatio consumeQueueDiskRatio getFoundTps getMissTps \
    getTotalTps getTransferredTps putLatency99 putLatency999 putMessageAverageSize putTps";

#[test]
fn the_exporter_can_parse_the_status_of_a_broker_that_has_no_message() {
    let server = Server::start(&[]);
    let table = status(&mut server.connect());
    let words = |key: &str| table.get(key).expect(key).split(' ').collect::<Vec<_>>();
    let is_number = |word: &&str| word.parse().is_ok_and(f64::is_finite);

    for key in WHOLE_NUMBERS.split(' ') {
        assert!(words(key).join(" ").parse::<i64>().is_ok(), "{key}");
    }
    FRACTIONS.split(' ').for_each(|key| assert!(words(key).iter().all(is_number), "{key}"));
    assert!([2, 6].map(|at| words("commitLogDirCapacity")[at]).iter().all(is_number));
    assert_eq!(words("putMessageDistributeTime").len(), 13);
    assert_eq!(words("brokerVersionDesc").len(), 1);
    assert!(is_number(&words("remainHowManyDataToFlush")[0]));
}

#[test]
fn the_size_of_the_log_leaves_out_its_gaps() {
    let server = Server::start(&[]);
    let mut admin = server.connect();
    admin.send("audit", 0, &Message::new("kept")).unwrap();
    let brief = Request::create_topic("clicks", 1).field("attributes", "+retention.time=1s");
    admin.call_ok(&brief).unwrap();
    admin.send_all("clicks", 0, (0..40).map(|_| Message::new(vec![0; 64 << 10])));

    wait_until("the log has shrunk", || {
        let table = status(&mut admin);
        let number = |key: &str| table[key].parse::<u64>().unwrap();
        let span = number("commitLogMaxOffset") - number("commitLogMinOffset");
        (1..span / 2).contains(&number("logBytes"))
    });
}

#[test]
fn the_settings_name_each_share_of_the_disk_by_its_own_key() {
    let server = Server::start(&["--retention-disk-finished=99%"]);
    let answer = server.connect().call_ok(&Request::new(BROKER_CONFIG)).unwrap();
    let text = String::from_utf8_lossy(&answer.body);
    assert!(
        text.contains("diskMaxUsedSpaceRatio=99\n") && !text.contains("ForciblyRatio"),
        "{text}"
    );
}

#[test]
fn the_status_times_each_send_and_tells_empty_reads_from_the_others() {
    let (_server, mut admin) = start_with_ten_messages();
    let timed = |table: &BTreeMap<String, String>| -> u64 {
        let ranges = table["putMessageDistributeTime"].split(' ');
        ranges.map(|range| range.split_once(':').unwrap().1.parse::<u64>().unwrap()).sum()
    };
    let mut pull = |offset| admin.pull(&Pull::new("billing", "orders", 0, offset)).unwrap();
    let bytes = pull(0).response.body.len() as f64;
    (0..3).for_each(|_| drop(pull(10)));
    wait_until("all is timed and synced", || {
        let table = status(&mut admin);
        timed(&table) == 10 && table["remainHowManyDataToFlush"] == "0 B"
    });

    let table = status(&mut admin);

    let number = |key: &str| table[key].rsplit(' ').next().unwrap().parse::<f64>().unwrap();
    assert_eq!([number("putMessageTimesTotal"), number("putMessageSizeTotal")], [10.0, bytes]);
    assert_eq!(number("putMessageAverageSize"), bytes / 10.0);
    let slowest = number("putLatency999");
    assert!(slowest > 0.0 && slowest <= number("putMessageEntireTimeMax") + 1.0);
    // Rates have two decimals.
    let found = number("getFoundTps");
    assert!(found > 0.0 && (number("getMissTps") - 3.0 * found).abs() < 0.03, "{table:?}");
    assert!((number("getTotalTps") - 4.0 * found).abs() < 0.03, "{table:?}");
}

#[test]
fn traffic_is_counted_in_bytes_and_in_send_backs_too() {
    let (_server, mut admin) = start_with_ten_messages();
    let last = admin.send("orders", 0, &Message::new("fails")).unwrap();
    let mut pull = |group, max_messages| {
        let pulled = admin.pull(&Pull { max_messages, ..Pull::new(group, "orders", 0, 0) });
        pulled.unwrap().response.body.len() as u64
    };
    let (all, some) = (pull("audit", 32), pull("billing", 4));
    let send_back = Request::new(SEND_BACK).field("group", "billing");
    let send_back = send_back.field("offset", position_of(&last.offset_id));
    for delay_level in [18, -1] {
        admin.call_ok(&send_back.clone().field("delayLevel", delay_level)).unwrap();
    }

    for (name, key, sum) in [
        ("TOPIC_PUT_SIZE", "orders", all),
        ("GROUP_GET_SIZE", "orders@billing", some),
        ("SNDBCK_PUT_NUMS", "orders@billing", 2),
        ("SNDBCK_PUT_NUMS", "orders@audit", 0),
    ] {
        let request = Request::new(TRAFFIC).field("statsName", name).field("statsKey", key);
        let figures: Value = admin.call_ok(&request).unwrap().json().unwrap();
        assert_eq!(figures["statsHour"]["sum"], sum, "{name} {key}");
        assert_eq!(figures["statsMinute"]["tps"].as_f64().unwrap() > 0.0, sum > 0);
    }
}

#[test]
fn the_list_of_groups_is_never_empty() {
    let server = Server::start(&[]);
    let listed = |request: &Request| {
        let answer = server.connect().call_ok(request).unwrap();
        let table: BTreeMap<String, Value> = answer.member("subscriptionGroupTable").unwrap();
        Vec::from_iter(table.into_keys())
    };
    let all = Request::new(ALL_GROUP_CONFIGS);

    assert_eq!(listed(&all), ["TOOLS_CONSUMER"]);
    assert!(listed(&all.clone().field("groupSeq", 1).field("maxGroupNum", 9)).is_empty());
    server.connect().create_group("billing").unwrap();
    assert_eq!(listed(&all), ["billing"]);
}

#[test]
fn no_key_is_taken_that_would_not_be_kept() {
    let (_server, mut admin) = start_with_ten_messages();
    let key =
        |code| Request::new(code).field("namespace", "ORDER_TOPIC_CONFIG").field("key", "orders");
    admin.assert_refused(&key(GET_KEY), NOT_FOUND, "no such key");
    admin.call_ok(&Request::create_topic("orders", 2).field("order", true)).unwrap();
    assert_eq!(admin.call_ok(&key(GET_KEY)).unwrap().field("value"), Some("broker-a:2"));
    admin.assert_refused(&key(PUT_KEY).field("value", "broker-b:2"), NOT_SUPPORTED, "differs");
    admin.assert_refused(&key(DELETE_KEY), NOT_SUPPORTED, "differs");
}

#[test]
fn a_queues_index_is_shown_and_cleaning_takes_nothing_that_is_kept() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let sent = ["a", "b", "a"]
        .map(|tag| client.send("orders", 0, &Message::new("x").property("TAGS", tag)).unwrap());
    client.heartbeat("one", "billing", &[("orders", "a")]).unwrap();
    for code in [CLEAN_EXPIRED_QUEUES, CLEAN_UNUSED_TOPICS, DELETE_EXPIRED_LOG] {
        client.call_ok(&Request::new(code)).unwrap();
    }

    let query = Request::new(QUEUE_INDEX).field("topic", "orders").field("queueId", 0);
    let query = query.field("index", 1).field("count", 10).field("consumerGroup", "billing");
    let index: Value = client.call_ok(&query).unwrap().json().unwrap();

    assert_eq!((&index["minQueueIndex"], &index["maxQueueIndex"]), (&json!(0), &json!(3)));
    let row = |it: &Value| json!([it["physicOffset"], it["tagsCode"], it["eval"]]);
    let rows: Value = index["queueData"].as_array().unwrap().iter().map(row).collect();
    let [_, second, third] = sent.map(|it| support::position_of(&it.offset_id));
    assert_eq!(rows, json!([[second, 98, false], [third, 97, true]]));
    let past_end: Value = client.call_ok(&query.field("index", u64::MAX)).unwrap().json().unwrap();
    assert!(past_end["queueData"].is_null());
}
