//! Creates the users of a `plain_acl.yml` that the brokers lack.

use super::plain_acl::{NO_WHITE_LISTS, PlainAcl};
use super::{ImportResult, Item};
use crate::cli::cluster::{Cluster, Node};
use crate::cli::definitions::users;
use crate::cli::failure::Outcome;
use std::collections::BTreeSet;

pub fn import(
    file: &PlainAcl,
    cluster: &mut Cluster,
    targets: &[Node],
    is_dry: bool,
) -> Outcome<Vec<Item>> {
    let ((_, present), mut items, mut seen) =
        (users::read(cluster, targets)?, Vec::new(), BTreeSet::new());
    for account in &file.accounts {
        let mut item = Item::new("user", &account.access_key);
        match (account.convert(), present.get(&account.access_key)) {
            _ if !seen.insert(&account.access_key) => {
                item.set(ImportResult::Skipped, "it is in the file twice")
            }
            (Err(cause), _) => item.set(ImportResult::Skipped, cause),
            (Ok((user, ..)), Some(on)) if on.iter().all(|(_, old)| *old == user) => {
                item.notes.push("it keeps its secret, which cannot be compared".into())
            }
            (Ok(_), Some(_)) => {
                item.set(ImportResult::Differs, "it stays as it is; `ringmq user delete` makes way")
            }
            (Ok((user, secret, notes)), None) => {
                let requests = [
                    vec![user.request(Some(secret.reveal()))],
                    users::put_rules(&user.name, &user.rule),
                ];
                for request in requests.iter().flatten().filter(|_| !is_dry) {
                    targets.iter().try_for_each(|node| cluster.call(node, request).map(drop))?;
                }
                (item.result, item.notes) = (ImportResult::Created, notes);
            }
        }
        items.push(item);
    }
    if file.global_white_remote_addresses.iter().flatten().any(Option::is_some) {
        items.push(Item::new("setting", "globalWhiteRemoteAddresses").skipped(NO_WHITE_LISTS));
    }
    Ok(items)
}
