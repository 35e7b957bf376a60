//! Each kind of change is made, and the leader is killed as soon as it has answered.

use super::make_leader;
use crate::requests::{
    PRODUCERS, ack, deduplicating_topic, end_transaction, half, keyed, lock, pop, position,
};
use ringmq::client::{Connection, Message, Pull, Request, Sent};
use ringmq::wire::codes::{request, response};
use ringmq::wire::offset_id;
use serde_json::{Value, json};
use support::guarded::{ADMIN, credentials, put_rules, rule, secret_file, user_request};
use support::{Client, Set, bodies, by_key, scratch_folder, wait_until};

struct Trial {
    set: Set,
    leader: usize,
    /// To the leader.
    client: Connection,
}

impl Trial {
    /// The set has the topic `orders`, with one queue.
    fn start(flags: &[&str]) -> Self {
        let set = Set::start(3, flags);
        let leader = set.leader();
        let mut trial = Self { client: set[leader].connect(), set, leader };
        trial.client = trial.connect(ADMIN);
        trial.client.create_topic("orders", 1).unwrap();
        trial
    }

    fn connect(&self, user: &str) -> Connection {
        self.set[self.leader].connect().with_credentials(Some(credentials(user)))
    }

    fn fail_over(&mut self) {
        self.set[self.leader].kill();
        self.leader = self.set.leader();
        self.client = self.connect(ADMIN);
    }

    fn change(&mut self, request: Request) {
        self.client.call_ok(&request).unwrap();
    }

    fn json(&mut self, request: Request) -> Value {
        self.client.call_ok(&request).unwrap().json().unwrap()
    }

    fn orders(&mut self) -> Vec<String> {
        self.client.read_queue("orders", 0)
    }
}

#[test]
fn messages_keep_their_offsets_ids_and_keys() {
    let mut trial = Trial::start(&[]);
    let message = |number| Message::new(format!("{number:4000}")).property("KEYS", number);
    let sends = (0..100).map(|number| trial.client.send("orders", 0, &message(number)).unwrap());
    let acks = Vec::from_iter(sends);

    trial.fail_over();

    for (number, sent) in (0..).zip(&acks) {
        let pull = Pull { max_messages: 1, ..Pull::new("readers", "orders", 0, sent.offset) };
        let by_id = Request::new(request::VIEW_BY_POSITION).field("offset", position(sent));
        for look_up in [Request::pull(&pull), by_id, by_key("orders", &number.to_string())] {
            let found = trial.client.call_ok(&look_up).unwrap();
            let [record] = found.records().unwrap()[..] else { panic!("not one of {number}") };
            assert!(record.body == message(number).body);
            assert_eq!(record.stamp.queue_offset.0, sent.offset);
            assert_eq!(offset_id::text(record.store_host, record.stamp.position), sent.offset_id);
        }
    }
    assert_eq!(trial.client.send("orders", 0, &message(100)).unwrap().offset, 100);
}

#[test]
fn topics_stay_made_changed_and_deleted() {
    let mut trial = Trial::start(&[]);
    trial.client.send("drafts", 0, &Message::new("gone")).unwrap();
    trial.change(Request::new(request::DELETE_TOPIC).field("topic", "drafts"));
    trial.change(Request::create_topic("orders", 3));
    trial.change(deduplicating_topic("payments"));

    trial.fail_over();

    let config = |topic| Request::new(request::TOPIC_CONFIG).field("topic", topic);
    assert_eq!(trial.json(config("payments"))["attributes"]["dedup.window"], "3600s");
    assert_eq!(trial.json(config("orders"))["writeQueueNums"], 3);
    trial.client.assert_refused(&Request::route("drafts"), response::NO_TOPIC, "drafts");
    assert_eq!(trial.client.send("drafts", 0, &Message::new("new")).unwrap().offset, 0);
}

#[test]
fn groups_stay_made_and_deleted() {
    let mut trial = Trial::start(&[]);
    trial.client.create_group("shipping").unwrap();
    trial.change(Request::delete_group("shipping"));
    let billing = json!({ "groupName": "billing", "retryMaxTimes": 2 });
    trial.change(Request::new(request::UPDATE_GROUP).json(&billing));

    trial.fail_over();

    let groups = &trial.json(Request::new(request::ALL_GROUP_CONFIGS))["subscriptionGroupTable"];
    assert_eq!(groups["billing"]["retryMaxTimes"], 2);
    assert_eq!(groups["shipping"], Value::Null);
}

#[test]
fn a_committed_offset_stays() {
    let mut trial = Trial::start(&[]);
    trial.client.send_all("orders", 0, (0..9).map(|_| Message::new("order")));
    trial.change(Request::commit_offset("billing", "orders", 0, 3));
    trial.change(Request::commit_offset("billing", "orders", 0, 7));

    trial.fail_over();

    assert_eq!(trial.client.number(&Request::read_offset("billing", "orders", 0), "offset"), 7);
}

#[test]
fn only_the_popped_message_that_was_not_acknowledged_comes_again() {
    let mut trial = Trial::start(&[]);
    trial.client.send_all("orders", 0, ["first", "second", "third"].map(Message::new).into_iter());
    let popped = trial.client.call_ok(&pop("billing", "orders", 3)).unwrap();
    assert_eq!(bodies(&popped).len(), 3);
    for offset in [0, 2] {
        trial.change(ack("billing", "orders", popped.parse("popTime").unwrap(), offset));
    }

    trial.fail_over();

    let mut again = Vec::new();
    wait_until("a message is visible again", || {
        again = bodies(&trial.client.call(&pop("billing", "orders", 3)).unwrap());
        !again.is_empty()
    });
    assert_eq!(again, ["second"]);
    assert_eq!(trial.client.number(&Request::read_offset("billing", "orders", 0), "offset"), 1);
}

#[test]
fn a_lock_stays_with_its_holder() {
    let mut trial = Trial::start(&[]);
    assert!(lock(&mut trial.client, "billing", "holder", "orders"));

    trial.fail_over();

    assert!(!lock(&mut trial.client, "billing", "rival", "orders"));
    assert!(lock(&mut trial.client, "billing", "holder", "orders"));
}

#[test]
fn each_timer_fires_once_whether_it_is_due_before_during_or_after_the_election() {
    let mut trial = Trial::start(&[]);
    let timed = |millis: u64| keyed(&millis.to_string()).property("TIMER_DELAY_MS", millis);
    let delays = Vec::from_iter((1..=50).map(|step| step * 50));
    trial.client.send_all("orders", 0, delays.iter().copied().map(timed));
    let recalled = trial.client.call_ok(&Request::send("orders", 0, &timed(2525))).unwrap();
    let handle = recalled.field("recallHandle").unwrap();
    let recall = Request::new(request::RECALL).field("topic", "orders");
    trial.change(recall.field("recallHandle", handle));
    wait_until("some have fired", || trial.client.max_offset("orders", 0).unwrap() >= 3);

    trial.fail_over();

    // It is due after all the others, so no second copy of one can still be on its way.
    trial.client.send("orders", 0, &timed(2550)).unwrap();
    wait_until("the last has fired", || trial.orders().contains(&"2550".into()));
    let mut fired = Vec::from_iter(trial.orders().iter().map(|it| it.parse::<u64>().unwrap()));
    fired.sort();
    assert_eq!(fired, [&delays[..], &[2550]].concat());
}

#[test]
fn transactions_keep_their_outcomes_and_the_new_leader_asks_for_an_open_one() {
    let mut trial = Trial::start(&["--check-back-after=500ms", "--check-back-interval=500ms"]);
    let mut begin = |key| {
        position(&Sent::from_response(trial.client.call(&half("orders", key)).unwrap()).unwrap())
    };
    let [open, rolled_back, committed] = ["open", "rolled back", "committed"].map(&mut begin);
    trial.change(end_transaction(rolled_back, "rolled back", false));
    trial.change(end_transaction(committed, "committed", true));

    trial.fail_over();

    assert_eq!(trial.orders(), ["committed"]);
    for (position, key) in [(rolled_back, "rolled back"), (committed, "committed")] {
        trial.client.call(&end_transaction(position, key, true)).unwrap();
    }
    trial.change(Request::producer_heartbeat("shop", PRODUCERS));
    let question = trial.client.next_request().unwrap();
    assert_eq!(question.code(), request::CHECK_TRANSACTION);
    assert_eq!(bodies(&question), ["open"]);
    trial.change(end_transaction(open, "open", true));
    assert_eq!(trial.orders(), ["committed", "open"]);
}

#[test]
fn a_repeated_send_gets_the_answer_that_the_old_leader_gave() {
    let mut trial = Trial::start(&[]);
    trial.change(deduplicating_topic("orders"));
    let first = ["first", "second"].map(|it| trial.client.send("orders", 0, &keyed(it)).unwrap());

    trial.fail_over();

    for (body, first) in ["first", "second"].into_iter().zip(first) {
        let again = trial.client.send("orders", 0, &keyed(body)).unwrap();
        assert_eq!((again.offset, position(&again)), (first.offset, position(&first)));
    }
    assert_eq!(trial.orders(), ["first", "second"]);
}

#[test]
fn users_and_their_rules_stay_made_and_deleted() {
    let folder = scratch_folder();
    let secret = secret_file(folder.path(), &credentials(ADMIN).secret, 0o600);
    let mut trial = Trial::start(&["--access-control", &secret]);
    for user in ["shop", "former"] {
        let body = json!({ "password": credentials(user).secret });
        trial.change(user_request(request::CREATE_USER, user, body));
        trial.change(put_rules(user, "Custom", &[rule("Topic:orders", "Pub", "Allow")]));
    }
    trial.change(Request::new(request::DELETE_USER).field("username", "former"));

    trial.fail_over();

    let send = |user, topic| {
        trial.connect(user).call(&Request::send(topic, 0, &Message::new("signed"))).unwrap().code()
    };
    assert_eq!(send("shop", "orders"), response::SUCCESS);
    assert_eq!(send("shop", "payments"), response::NO_PERMISSION);
    assert_eq!(send("former", "orders"), response::NO_PERMISSION);
}

#[test]
fn what_the_leader_has_trimmed_stays_deleted_on_members_that_would_have_kept_it() {
    let mut set = Set::new(3, &[]);
    set[0].flags.push("--retention=300ms".into());
    set.start_all();
    set.wait_until_all_vote();
    make_leader(&set, 0);
    let mut trial = Trial { client: set[0].connect(), set, leader: 0 };
    trial.client.create_topic("orders", 1).unwrap();
    trial.change(Request::commit_offset("billing", "orders", 0, 0));
    trial.client.send_all("orders", 0, (0..100).map(|it| Message::new(format!("{it:4000}"))));
    trial.change(Request::commit_offset("billing", "orders", 0, 90));
    wait_until("the queue is trimmed", || trial.client.min_offset("orders", 0).unwrap() == 90);

    trial.fail_over();

    let behind = trial.client.pull(&Pull::new("readers", "orders", 0, 0)).unwrap();
    assert_eq!((behind.response.code(), behind.min_offset), (response::PULL_OFFSET_MOVED, 90));
    let kept = trial.client.pull(&Pull::new("readers", "orders", 0, 90)).unwrap();
    assert!(bodies(&kept.response).into_iter().eq((90..100).map(|it| format!("{it:4000}"))));
}
