//! Who a caller is, and what the caller may do. Users and their rules are part of the catalog, so
//! every core decides alone.
//!
//! An adapter turns a request's credentials into a [`Principal`], and asks it before it acts.

mod guessing;
mod old_secret;
mod rules;
mod users;

pub(super) use guessing::FailedSignIns;
pub use guessing::SignIns;
pub use old_secret::OldSecretUses;
pub use rules::{Action, Pattern, Resource, Rule, parse_source};
pub use users::{Secret, User, UserChange, check_user_name};

use crate::broker::catalog::Catalog;
use crate::broker::membership::Client;
use crate::broker::{Broker, BrokerError};
use crate::model::{UserId, names};
use crate::wire::signature;
use std::net::IpAddr;
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub struct AccessSettings {
    pub is_on: bool,
    /// Changing users and rules takes a super user's signature even while `is_on` is false. Else
    /// anyone could make a user now that works later.
    pub guards_users: bool,
    /// A super user that is not in the log, so that no request can lock the operator out.
    pub administrator: Option<Arc<User>>,
    pub old_secret_uses: Arc<OldSecretUses>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("access control is on, and the request has no credentials")]
    NoCredentials,
    #[error(
        "changing users and rules needs a super user's signature, such as that of the user admin \
         from --admin-secret-file"
    )]
    UnsignedChange,
    /// One answer for all three, so that it tells nobody which users exist.
    #[error("the user is unknown or disabled, or the secret is wrong")]
    BadCredentials,
    #[error("{0}")]
    Forbidden(String),
}

impl From<Denied> for BrokerError {
    fn from(denied: Denied) -> Self {
        Self::NoPermission(denied.to_string())
    }
}

/// A caller who has signed in, with the rights of that moment. Good for one request.
#[derive(Clone, Debug)]
pub struct Principal {
    /// `None` while access control is off.
    user: Option<(Arc<User>, IpAddr)>,
}

impl Principal {
    pub fn name(&self) -> Option<&Arc<str>> {
        self.user.as_ref().map(|(user, _)| &user.name)
    }

    /// For signing a request that is made on the caller's behalf.
    pub fn secret(&self) -> Option<&str> {
        self.user.as_ref().map(|(user, _)| user.secret.reveal())
    }

    /// Whether a rule allows one of the actions.
    pub fn may(&self, actions: &[Action], resource: Resource<'_>) -> bool {
        self.user.as_ref().is_none_or(|(user, from)| user.may(actions, resource, *from))
    }

    /// A group's lag includes the topics of its replays, on which its users have no other right.
    pub fn may_see_lag_in(&self, topic: &str) -> bool {
        let may_read = |resource| self.may(&[Action::Sub, Action::Get], resource);
        may_read(Resource::Topic(topic))
            || names::group_of_retries(topic).is_some_and(|group| may_read(Resource::Group(group)))
    }

    pub fn check(&self, actions: &[Action], resource: Resource<'_>) -> Result<(), Denied> {
        match &self.user {
            Some((user, from)) if !self.may(actions, resource) => {
                let actions: Vec<_> = actions.iter().map(Action::to_string).collect();
                Err(Denied::Forbidden(format!(
                    "user {:?} at {from} has no permission to {} {resource}",
                    user.name,
                    actions.join(" or "),
                )))
            }
            _ => Ok(()),
        }
    }

    /// Consuming takes `Sub` on both the group and the topic.
    pub fn check_consume(&self, group: &str, topic: &str) -> Result<(), Denied> {
        self.check(&[Action::Sub], Resource::Group(group))?;
        self.check(&[Action::Sub], Resource::Topic(topic))
    }

    pub fn check_super(&self) -> Result<(), Denied> {
        match &self.user {
            Some((user, _)) if !user.is_super => Err(Denied::Forbidden(format!(
                "user {:?} has no permission: only a super user may do this",
                user.name
            ))),
            _ => Ok(()),
        }
    }
}

impl AccessSettings {
    pub(super) fn find_user<'a>(
        &'a self,
        catalog: &'a Catalog,
        name: &str,
    ) -> Option<&'a Arc<User>> {
        let administrator = self.administrator.as_ref();
        administrator.filter(|user| *user.name == *name).or_else(|| catalog.users().get(name))
    }

    /// The name of the user, unless it has been deleted.
    pub(super) fn user_by_id<'a>(
        &'a self,
        catalog: &'a Catalog,
        id: UserId,
    ) -> Option<&'a Arc<str>> {
        let administrator = self.administrator.as_ref().map(|user| &user.name);
        administrator.filter(|name| UserId::of(Some(name)) == id).or_else(|| catalog.user_name(id))
    }

    /// For a client that signed in earlier, by the rules of now.
    pub(super) fn allows(
        &self,
        catalog: &Catalog,
        client: &Client,
        action: Action,
        resource: Resource<'_>,
    ) -> bool {
        let user = || client.user.as_ref().and_then(|name| self.find_user(catalog, name));
        let from = client.address.ip().to_canonical();
        !self.is_on
            || user().is_some_and(|user| user.is_enabled && user.may(&[action], resource, from))
    }

    /// Whether a stored user or the administrator can manage the others.
    pub fn has_super_user(&self, catalog: &Catalog) -> bool {
        self.administrator.is_some()
            || catalog.users().values().any(|user| user.is_super && user.is_enabled)
    }
}

impl Broker {
    pub fn has_access_control(&self) -> bool {
        self.settings().access.is_on
    }

    /// `user` is the name that the request gives, if any, and `is_proved` says whether the request
    /// was made with a given secret. While access control is off, everyone may do everything.
    pub fn authenticate(
        &self,
        user: Option<&str>,
        from: IpAddr,
        is_proved: impl Fn(&str) -> bool,
    ) -> Result<Principal, Denied> {
        if !self.has_access_control() {
            return Ok(Principal { user: None });
        }
        self.sign_in(user, from, is_proved)
    }

    /// `authenticate`, whether or not access control is on.
    pub fn sign_in(
        &self,
        user: Option<&str>,
        from: IpAddr,
        is_proved: impl Fn(&str) -> bool,
    ) -> Result<Principal, Denied> {
        let name = user.filter(|name| !name.is_empty()).ok_or(Denied::NoCredentials)?;
        let user = self.find_user(name);
        // An unknown user costs the same work as a known one.
        let is_proved = is_proved(user.as_ref().map_or("", |user| user.secret.reveal()))
            || self.proves_old_secret(user.as_deref(), from, is_proved);
        let user = user.filter(|user| is_proved & user.is_enabled).ok_or(Denied::BadCredentials)?;
        Ok(Principal { user: Some((user, from.to_canonical())) })
    }

    /// It takes the same work whether or not the user has one.
    #[cold]
    fn proves_old_secret(
        &self,
        user: Option<&User>,
        from: IpAddr,
        is_proved: impl Fn(&str) -> bool,
    ) -> bool {
        let now = self.now().wall;
        let old = user.and_then(|user| user.old_secret_at(now));
        let is_proved = is_proved(old.map_or("", |old| old.secret.reveal()));
        let Some((user, old)) = user.zip(old).filter(|_| is_proved) else { return false };
        self.settings().access.old_secret_uses.note(&user.name, old, from.to_canonical(), now);
        true
    }

    /// For HTTP Basic: a user's name and secret, if the request has them.
    pub fn authenticate_password(
        &self,
        credentials: Option<(&str, &[u8])>,
        from: IpAddr,
    ) -> Result<Principal, Denied> {
        let (user, password) = credentials.unzip();
        self.authenticate(user, from, |secret| {
            password.is_some_and(|password| signature::is_same_secret(secret, password))
        })
    }
}
