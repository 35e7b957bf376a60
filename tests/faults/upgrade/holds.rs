//! What the groups of a store of format 1 hold after its upgrade.
//!
//! In the store `progress`, the group `sealed-reset` has an offset in the topic `sealed`. The group
//! `sealed-split` has subscribed to `refunds`, and has no offset there.

use ringmq::client::Pull;
use support::{Server, bodies, start_on_store, wait_until};

fn listed_holds(server: &Server) -> Vec<String> {
    let log = server.log();
    log.lines().filter(|line| line.contains("age no longer deletes")).map(String::from).collect()
}

/// Returns once age has taken what it can of the store's first segment.
fn age(server: &mut Server) {
    server.stop();
    server.start_again(&["--retention=1s"]);
    let first = server.data_dir().join(format!("log/{:020}.log", 0));
    wait_until("the first segment is compacted", || !first.exists());
}

#[test]
fn only_the_first_start_lists_the_holds() {
    let mut server = start_on_store("progress", &[]);
    let hold = "group \"sealed-reset\" holds 2 unfinished messages of topic \"sealed\"";
    wait_until("the hold is listed", || server.log().contains(hold));

    age(&mut server);

    let listed = listed_holds(&server);
    assert_eq!(listed.iter().filter(|line| line.contains(hold)).count(), 1);
    assert!(!listed.iter().any(|line| line.contains("\"refunds\"")), "{listed:?}");
    let pulled = server.connect().pull(&Pull::new("readers", "sealed", 0, 1)).unwrap();
    assert_eq!(bodies(&pulled.response), ["1", "2"]);
}

#[test]
fn a_group_with_no_offset_holds_nothing_until_it_connects() {
    for connects in [false, true] {
        let mut server = start_on_store("progress", &[]);
        let mut member = server.connect();
        if connects {
            member.heartbeat("one", "sealed-split", &[("refunds", "*")]).unwrap();
        }

        age(&mut server);

        let mut client = server.connect();
        match connects {
            true => assert_eq!(client.min_offset("refunds", 0).unwrap(), 0),
            false => wait_until("all is gone", || client.min_offset("refunds", 0).unwrap() == 2),
        }
    }
}
