//! `ringmq user` manages the users of access control.

use super::broker_stats::BrokerStats;
use super::changes::Confirmation;
use super::cluster::{Cluster, Node};
use super::failure::{Failure, Outcome};
use super::output;
use super::reach::Subject;
use super::remote::{Remote, read_secret};
use super::table::{self, Format};
use crate::client::Request;
use crate::config::{self, switch};
use crate::wire::codes::{request, response};
use crate::wire::users::{KEEP_OLD_SECRET, OldSecretInfo, UserInfo};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rustix::rand::{GetRandomFlags, getrandom};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

const COLUMNS: [&str; 4] = ["user", "super", "enabled", "brokers"];

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  export RINGMQ_USER=admin RINGMQ_SECRET_FILE=/etc/ringmq/admin.secret
  ringmq user create billing
  ringmq user list
  ringmq user update billing --enabled=false
  ringmq user delete billing")]
pub struct User {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a user on every broker. Unless a secret is given, one is made and printed once
    #[command(after_help = "\
Examples:
  ringmq user create billing
  ringmq user create operator --super --new-secret-file operator.secret")]
    Create(Change),
    /// List the users
    #[command(after_help = "Examples:\n  ringmq user list --json")]
    List,
    /// Show one user, and who still uses its old secret; `ringmq acl list` shows its rules
    #[command(after_help = "Examples:\n  ringmq user describe billing")]
    Describe { name: String },
    /// Change the settings that are named, and keep the others
    #[command(after_help = "\
Examples:
  ringmq user update billing --generate-secret --keep-old-secret 24h
  ringmq user update billing --drop-old-secret")]
    Update {
        #[command(flatten)]
        change: Change,
        /// Let the old secret work for this long from now, beside the new one
        #[arg(long, value_name = "TIME", value_parser = config::duration)]
        keep_old_secret: Option<Duration>,
        /// End the old secret now
        #[arg(long, conflicts_with = "keep_old_secret")]
        drop_old_secret: bool,
    },
    /// Delete a user and its rules
    #[command(after_help = "Examples:\n  ringmq user delete billing --yes")]
    Delete {
        name: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(clap::Args)]
struct Change {
    name: String,
    /// Its secret. Other users of this machine can see a flag
    #[arg(long, value_name = "SECRET", group = "new", allow_hyphen_values = true)]
    new_secret: Option<String>,
    /// A file that holds its secret; - is standard input
    #[arg(long, value_name = "FILE", group = "new")]
    new_secret_file: Option<PathBuf>,
    /// Make a random secret, and print it once
    #[arg(long, group = "new")]
    generate_secret: bool,
    /// Whether it may do everything, whatever the rules say
    #[arg(long = "super", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true",
          require_equals = true, value_parser = switch)]
    is_super: Option<bool>,
    /// Whether it may sign in
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = switch)]
    enabled: Option<bool>,
}

impl User {
    pub fn run(self) -> Outcome {
        let (cluster, format) = (&mut self.remote.connect()?, self.remote.format);
        match self.action {
            Action::Create(new) => {
                change(cluster, |it| new.apply(it, request::CREATE_USER, None, format))
            }
            Action::Update { change: new, keep_old_secret, drop_old_secret } => {
                let keeps_old = keep_old_secret.or(drop_old_secret.then_some(Duration::ZERO));
                change(cluster, |it| new.apply(it, request::UPDATE_USER, keeps_old, format))
            }
            Action::List => cluster
                .read_only(|it| format.list(&Vec::from_iter(users(it)?.into_values()), &COLUMNS)),
            Action::Describe { name } => cluster.read_only(|it| describe(it, &name, format)),
            Action::Delete { name, confirmation } => change(cluster, |cluster| {
                let user = find(cluster, &name)?;
                confirmation.ask(&format!("Delete user {name} and its rules?"))?;
                call_holders(
                    cluster,
                    &user,
                    &Request::new(request::DELETE_USER).field("username", &name),
                )?;
                format.done(&user, format_args!("Deleted user {name}"))
            }),
        }
    }
}

pub fn change(cluster: &mut Cluster, change: impl FnOnce(&mut Cluster) -> Outcome) -> Outcome {
    cluster.change(&[Subject::Users], &[], change)
}

fn holders(cluster: &mut Cluster, user: &Value) -> Outcome<Vec<Node>> {
    let has_user =
        |node: &Node| user["brokers"].as_array().is_some_and(|all| all.contains(&json!(node.name)));
    Ok(cluster.brokers()?.into_iter().filter(has_user).collect())
}

/// Each broker that has the user is told, since RocketMQ's brokers hear of nothing from the others.
pub fn call_holders(cluster: &mut Cluster, user: &Value, request: &Request) -> Outcome {
    holders(cluster, user)?.iter().try_for_each(|node| cluster.call(node, request).map(drop))
}

fn users(cluster: &mut Cluster) -> Outcome<BTreeMap<String, Value>> {
    let mut users = BTreeMap::new();
    for (node, answer) in cluster.call_all(&Request::new(request::LIST_USERS))? {
        for info in answer.list::<UserInfo>()? {
            let is =
                |word: Option<String>, yes| word.is_some_and(|word| word.eq_ignore_ascii_case(yes));
            let name = info.username.unwrap_or_default();
            let user = users.entry(name.clone()).or_insert(json!({
                "user": name,
                "super": is(info.user_type, "Super"),
                "enabled": is(info.user_status, "enable"),
                "brokers": [],
            }));
            user["brokers"].as_array_mut().expect("made above").push(json!(node.name));
        }
    }
    Ok(users)
}

pub fn find(cluster: &mut Cluster, name: &str) -> Outcome<Value> {
    let user = users(cluster)?.remove(name);
    user.ok_or_else(|| Failure::not_found(format!("user {name:?} does not exist")))
}

/// `None` unless the user has an old secret that is still valid.
fn old_secret(cluster: &mut Cluster, user: &Value) -> Outcome<Option<Value>> {
    let request = Request::new(request::OLD_SECRET).field("username", table::cell(&user["user"]));
    let (mut valid_until, mut uses) = (None, Vec::new());
    for node in holders(cluster, user)? {
        let answer = cluster.find(&node, &request, response::NOT_SUPPORTED)?;
        let info = answer.map(|it| it.json::<Option<OldSecretInfo>>()).transpose()?.flatten();
        let Some(info) = info else { continue };
        valid_until = valid_until.max(Some(info.valid_until));
        uses.extend(info.uses.iter().map(|it| json!({ "address": it.address, "broker": node.name, "last_used_at": table::time(it.last_used_at) })));
    }
    Ok(valid_until.map(|end| json!({ "valid_until": table::time(end), "uses": uses })))
}

fn describe(cluster: &mut Cluster, name: &str, format: Format) -> Outcome {
    let mut user = find(cluster, name)?;
    let old = old_secret(cluster, &user)?;
    if old.is_some() {
        cluster.note_absent("its clients may still have the old secret")?;
    }
    if format.json {
        old.into_iter().for_each(|old| user["old_secret"] = old);
        return output::json(&user);
    }
    format.list(&[user], &COLUMNS)?;
    let Some(old) = old else { return Ok(()) };
    let uses = old["uses"].as_array().map_or(&[][..], Vec::as_slice);
    let used = if uses.is_empty() { "No broker has seen it in use." } else { "It is used from:" };
    output::line("")?;
    output::line(format_args!(
        "The old secret works until {}. {used}",
        table::cell(&old["valid_until"])
    ))?;
    table::section(uses, &["address", "broker", "last_used_at"])
}

/// Apache RocketMQ would drop the old secret at once.
fn check_all_keep_old_secrets(cluster: &mut Cluster, user: &Value) -> Outcome {
    for node in holders(cluster, user)? {
        if !BrokerStats::of(cluster, &node)?.is_ringmq() {
            return Err(Failure::new(format!(
                "{node} is not ringmq, and has one secret for each user"
            )));
        }
    }
    Ok(())
}

/// A user has two secrets at most, so a third would lock out the programs that still have the first.
fn check_one_old_secret(name: &str, old: Option<Value>, has_new: bool) -> Outcome {
    match (old, has_new) {
        (None, false) => Err(Failure::usage(format!(
            "user {name:?} has no old secret to keep; give a new one too"
        ))),
        (Some(old), true) => Err(Failure::new(format!(
            "user {name:?} has an old secret that works until {}, and a new one would end it; see who \
             uses it with `ringmq user describe`, and end it first with --drop-old-secret",
            table::cell(&old["valid_until"])
        ))),
        _ => Ok(()),
    }
}

pub fn random_secret() -> Outcome<String> {
    let mut bytes = [0; 24];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

impl Change {
    fn apply(
        self,
        cluster: &mut Cluster,
        code: i32,
        keeps_old: Option<Duration>,
        format: Format,
    ) -> Outcome {
        let (name, is_new) = (&self.name, code == request::CREATE_USER);
        let given =
            self.new_secret_file.as_deref().map(read_secret).transpose()?.or(self.new_secret);
        if given.as_deref() == Some("") {
            return Err(Failure::usage("--new-secret is empty"));
        }
        let generates = self.generate_secret || (is_new && given.is_none());
        let generated = generates.then(random_secret).transpose()?;
        let word =
            |on: Option<bool>, yes: &str, no: &str| on.map(|on| if on { yes } else { no }.into());
        let info = UserInfo {
            username: Some(name.clone()),
            password: given.or(generated.clone()),
            user_type: word(self.is_super, "Super", "Normal"),
            user_status: word(self.enabled, "enable", "disable"),
        };
        let names_nothing = info.password.is_none() && self.is_super.or(self.enabled).is_none();
        if !is_new && names_nothing && keeps_old.is_none() {
            return Err(Failure::usage(
                "name a setting to change; see `ringmq user update --help`",
            ));
        }
        let mut request = Request::new(code).field("username", name).json(&info);
        if let Some(time) = keeps_old {
            let user = find(cluster, name)?;
            check_all_keep_old_secrets(cluster, &user)?;
            if !time.is_zero() {
                check_one_old_secret(name, old_secret(cluster, &user)?, info.password.is_some())?;
            }
            request = request.field(KEEP_OLD_SECRET, time.as_millis());
        }
        let stored = match is_new {
            true => cluster.call_all(&request).map(drop),
            false => {
                let user = find(cluster, name)?;
                call_holders(cluster, &user, &request)
            }
        };
        if let Some(secret) = generated.as_ref().filter(|_| stored.is_err()) {
            output::note(format!("a broker that did take the change has this secret: {secret}"));
        }
        stored?;
        let verb = if is_new { "Created" } else { "Updated" };
        let secret_note =
            generated.as_ref().map(|secret| format!("; its secret, shown only now: {secret}"));
        let sentence = format!("{verb} user {name}{}", secret_note.unwrap_or_default());
        format.done(&json!({ "user": name, "secret": generated }), sentence)
    }
}
