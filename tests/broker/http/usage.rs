use super::get;
use base64::Engine;
use ringmq::client::{Message, Request};
use ringmq::wire::codes::request::SET_QUOTA;
use serde_json::json;
use support::guarded::{ADMIN, Guarded, credentials, rule};

#[test]
fn the_metrics_show_who_holds_what_and_who_was_refused() {
    let mut guarded = Guarded::start();
    let mut shop = guarded.add_user("shop", &[rule("*", "All", "Allow")]);
    let quota = Request::new(SET_QUOTA).field("subject", "User:shop").json(&json!({ "timers": 2 }));
    guarded.admin.call_ok(&quota).unwrap();
    let timed = Message::new("x").property("TIMER_DELAY_SEC", 3600);
    let stored = (0..3).filter(|_| shop.send("clicks", 0, &timed).is_ok()).count();
    let half = Message::new("x").property("TRAN_MSG", true).property("PGROUP", "checkout");
    shop.send("orders", 0, &half).unwrap();

    let pair = format!("{ADMIN}:{}", credentials(ADMIN).secret);
    let basic = base64::engine::general_purpose::STANDARD.encode(pair);
    let text =
        get(guarded.server.http, "/metrics", &[&format!("Authorization: Basic {basic}")]).body;

    assert_eq!(stored, 2);
    for (start, value) in [
        (r#"ringmq_refusals_total{cause="timers",topic="clicks",user="shop","#, "1"),
        (r#"ringmq_limit_used{limit="timers","#, "2"),
        (r#"ringmq_user_timers{user="shop","#, "2"),
        (r#"ringmq_user_transactions{user="shop","#, "1"),
        (r#"ringmq_user_connections{user="shop","#, "1"),
    ] {
        let line = text.lines().find(|line| line.starts_with(start));
        assert_eq!(line.and_then(|line| line.rsplit(' ').next()), Some(value), "{start}");
    }
}
