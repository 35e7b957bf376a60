//! Administration of users and their rules. No answer holds a secret.

use super::request::Request;
use super::response::{Answer, Response};
use crate::broker::access::{Rule, Secret, User, UserChange, parse_source};
use crate::wire::codes::response as code;
use crate::wire::users::{
    AclInfo, KEEP_OLD_SECRET, PolicyInfo, RuleInfo, SUBJECT_PREFIX, UserInfo,
};
use ipnet::IpNet;
use std::time::Duration;

/// RocketMQ's words for a field's two values.
struct Choice {
    field: &'static str,
    yes: &'static str,
    no: &'static str,
}

const IS_SUPER: Choice = Choice { field: "userType", yes: "Super", no: "Normal" };
const IS_ENABLED: Choice = Choice { field: "userStatus", yes: "enable", no: "disable" };
const IS_FALLBACK: Choice = Choice { field: "policyType", yes: "Default", no: "Custom" };
const ALLOWS: Choice = Choice { field: "decision", yes: "Allow", no: "Deny" };

impl Choice {
    fn word(&self, value: bool) -> String {
        if value { self.yes } else { self.no }.into()
    }

    fn wrong(&self) -> Response {
        invalid(format!("{} must be {} or {}", self.field, self.yes, self.no))
    }

    fn read(&self, word: Option<&str>) -> Result<Option<bool>, Response> {
        match word.map_or("", str::trim) {
            "" => Ok(None),
            word if word.eq_ignore_ascii_case(self.yes) => Ok(Some(true)),
            word if word.eq_ignore_ascii_case(self.no) => Ok(Some(false)),
            _ => Err(self.wrong()),
        }
    }
}

fn invalid(remark: impl AsRef<str>) -> Response {
    Response::new(code::INVALID_PARAMETER, remark)
}

fn user_change(request: &Request) -> Result<UserChange, Response> {
    // The parser's own message could quote the secret.
    let info: UserInfo = request.json().map_err(|_| invalid("the body is not a user in JSON"))?;
    Ok(UserChange {
        secret: info.password.filter(|text| !text.is_empty()).map(Secret::new).transpose()?,
        keeps_old_secret: request.optional(KEEP_OLD_SECRET)?.map(Duration::from_millis),
        is_super: IS_SUPER.read(info.user_type.as_deref())?,
        is_enabled: IS_ENABLED.read(info.user_status.as_deref())?,
    })
}

fn describe_user(user: &User) -> UserInfo {
    UserInfo {
        username: Some(user.name.to_string()),
        password: None,
        user_type: Some(IS_SUPER.word(user.is_super)),
        user_status: Some(IS_ENABLED.word(user.is_enabled)),
    }
}

pub(super) async fn create(request: Request) -> Answer {
    let name = request.text("username")?;
    request.cluster.iter().try_for_each(|it| it.check_may_create_user(&request.broker, name))?;
    request.share(request.broker.create_user(name, user_change(&request)?)).await
}

pub(super) async fn update(request: Request) -> Answer {
    request
        .share(request.broker.update_user(request.text("username")?, user_change(&request)?))
        .await
}

pub(super) async fn delete(request: Request) -> Answer {
    request.share(request.broker.delete_user(request.text("username")?)).await
}

/// Tools take an empty body for "none".
pub(super) async fn get(request: Request) -> Answer {
    let user = request.broker.find_user(request.text("username")?);
    Ok(user.map_or_else(Response::success, |user| Response::json(&describe_user(&user))))
}

pub(super) async fn old_secret(request: Request) -> Answer {
    Ok(Response::json(&request.broker.old_secret(request.text("username")?)?))
}

pub(super) async fn list(request: Request) -> Answer {
    let (users, filter) = (request.broker.users(), request.header.field("filter").unwrap_or(""));
    let chosen = users.iter().filter(|user| user.name.contains(filter));
    Ok(Response::json(&chosen.map(|user| describe_user(user)).collect::<Vec<_>>()))
}

fn subject(request: &Request) -> Result<&str, Response> {
    let parts = request.text("subject")?.split_at_checked(SUBJECT_PREFIX.len());
    let parts = parts.filter(|(prefix, _)| prefix.eq_ignore_ascii_case(SUBJECT_PREFIX));
    parts.map(|(_, name)| name).ok_or_else(|| invalid("a subject has the form User:NAME"))
}

fn read_rule(info: &RuleInfo, is_fallback: bool) -> Result<Rule, Response> {
    if info.actions.is_empty() {
        return Err(invalid("a rule needs an action"));
    }
    let sources = info.source_ips.iter().flatten().filter(|text| !text.trim().is_empty());
    Ok(Rule {
        pattern: info.resource.parse()?,
        actions: info.actions.iter().map(|action| action.parse()).collect::<Result<_, _>>()?,
        sources: sources.map(|text| parse_source(text)).collect::<Result<_, _>>()?,
        allows: ALLOWS.read(Some(&info.decision))?.ok_or_else(|| ALLOWS.wrong())?,
        is_fallback,
    })
}

fn describe_rule(rule: &Rule) -> RuleInfo {
    let source = |net: &IpNet| match net.prefix_len() == net.max_prefix_len() {
        true => net.addr().to_string(),
        false => net.to_string(),
    };
    RuleInfo {
        resource: rule.pattern.to_string(),
        actions: rule.actions.iter().map(ToString::to_string).collect(),
        source_ips: Some(rule.sources.iter().map(source).collect()),
        decision: ALLOWS.word(rule.allows),
    }
}

/// `None` if no rule's resource holds the filter.
fn describe_rules(user: &User, filter: &str) -> Option<AclInfo> {
    let policy = |is_fallback| {
        let rules = user.rules.iter().filter(|rule| rule.is_fallback == is_fallback);
        let entries: Vec<_> =
            rules.map(describe_rule).filter(|rule| rule.resource.contains(filter)).collect();
        let policy_type = Some(IS_FALLBACK.word(is_fallback));
        (!entries.is_empty()).then_some(PolicyInfo { policy_type, entries })
    };
    let policies: Vec<_> = [false, true].into_iter().filter_map(policy).collect();
    let subject = Some(format!("{SUBJECT_PREFIX}{}", user.name));
    (!policies.is_empty()).then_some(AclInfo { subject, policies })
}

/// RocketMQ's "create" and "update" do the same.
pub(super) async fn put_rules(request: Request) -> Answer {
    let mut rules = Vec::new();
    for policy in request.json::<AclInfo>()?.policies {
        let is_fallback = IS_FALLBACK.read(policy.policy_type.as_deref())?.unwrap_or(false);
        for info in &policy.entries {
            rules.push(read_rule(info, is_fallback)?);
        }
    }
    if rules.is_empty() {
        return Err(invalid("the body holds no rule"));
    }
    request.share(request.broker.put_rules(subject(&request)?, rules)).await
}

pub(super) async fn delete_rules(request: Request) -> Answer {
    let pattern = request.header.field("resource").filter(|text| !text.is_empty());
    let pattern = pattern.map(str::parse).transpose()?;
    let is_fallback = IS_FALLBACK.read(request.header.field("policyType"))?.unwrap_or(false);
    request.share(request.broker.delete_rules(subject(&request)?, pattern, is_fallback)).await
}

pub(super) async fn get_rules(request: Request) -> Answer {
    let name = subject(&request)?;
    let unknown = || Response::new(code::ERROR, format!("user {name:?} does not exist"));
    let user = request.broker.find_user(name).ok_or_else(unknown)?;
    Ok(describe_rules(&user, "").map_or_else(Response::success, |rules| Response::json(&rules)))
}

pub(super) async fn list_rules(request: Request) -> Answer {
    let filter = |name| request.header.field(name).unwrap_or("");
    let mut users = request.broker.users();
    users.retain(|user| format!("{SUBJECT_PREFIX}{}", user.name).contains(filter("subjectFilter")));
    let chosen = users.iter().filter_map(|user| describe_rules(user, filter("resourceFilter")));
    Ok(Response::json(&chosen.collect::<Vec<_>>()))
}
