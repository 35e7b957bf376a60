//! Who is signed in to the console.
//!
//! A session's token is no cookie: the console's own script sends it in a header. So a browser
//! never adds it to another site's request, nor shows it to another port of the same host.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rustix::rand::{GetRandomFlags, getrandom};
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// A further sign-in ends the user's oldest session. So the limit on users bounds them all.
const SESSIONS_PER_USER: usize = 32;
const TOKEN_BYTES: usize = 32;

/// Each request is checked with the secret again, so a new secret ends the session.
pub(super) struct Session {
    pub user: Arc<str>,
    pub secret: Vec<u8>,
    /// An uptime.
    ends_at: Duration,
}

#[derive(Default)]
struct Table {
    by_token: HashMap<Arc<str>, Arc<Session>>,
    /// The oldest first.
    by_user: HashMap<Arc<str>, VecDeque<Arc<str>>>,
    /// The same, of all users.
    by_end: BTreeSet<(Duration, Arc<str>)>,
}

impl Table {
    fn remove(&mut self, token: &str) {
        let Some((token, session)) = self.by_token.remove_entry(token) else { return };
        if let Some(tokens) = self.by_user.get_mut(&session.user) {
            tokens.retain(|other| *other != token);
            if tokens.is_empty() {
                self.by_user.remove(&session.user);
            }
        }
        self.by_end.remove(&(session.ends_at, token));
    }
}

/// They are in memory only. Executors take the lock, each time for a few look-ups.
#[derive(Default)]
pub(super) struct Sessions(Mutex<Table>);

impl Sessions {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the token.
    pub fn open(&self, user: Arc<str>, secret: Vec<u8>, now: Duration) -> io::Result<Arc<str>> {
        let mut random = [0; TOKEN_BYTES];
        // A read of up to 256 bytes is never cut short.
        getrandom(&mut random, GetRandomFlags::empty())?;
        let (token, ends_at) = (Arc::<str>::from(URL_SAFE_NO_PAD.encode(random)), now + LIFETIME);
        let mut table = self.table();
        // Each new session takes the place of one that has ended, so those do not pile up.
        let ended = table.by_end.first().filter(|first| first.0 <= now).map(|first| &first.1);
        let own = table.by_user.get(&user).filter(|tokens| tokens.len() >= SESSIONS_PER_USER);
        for old in [ended, own.and_then(VecDeque::front)].map(Option::<&_>::cloned).iter().flatten()
        {
            table.remove(old);
        }
        table.by_user.entry(user.clone()).or_default().push_back(token.clone());
        table.by_end.insert((ends_at, token.clone()));
        table.by_token.insert(token.clone(), Arc::new(Session { user, secret, ends_at }));
        Ok(token)
    }

    pub fn find(&self, token: &str, now: Duration) -> Option<Arc<Session>> {
        self.table().by_token.get(token).filter(|session| now < session.ends_at).cloned()
    }

    pub fn close(&self, token: &str) {
        self.table().remove(token);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_ends_with_its_time_or_when_its_own_user_has_too_many() {
        let (sessions, start) = (Sessions::default(), Duration::ZERO);
        let open = |user: &str, now| sessions.open(user.into(), Vec::new(), now).unwrap();
        let other = open("other", start);
        let tokens: Vec<_> = (0..=SESSIONS_PER_USER).map(|_| open("busy", start)).collect();

        let is_open = |token: &Arc<str>| sessions.find(token, start).is_some();
        assert_eq!([&other, &tokens[0], &tokens[1]].map(is_open), [true, false, true]);
        assert!(sessions.find(&other, LIFETIME).is_none());
        open("late", LIFETIME);
        assert_eq!(sessions.table().by_token.len(), SESSIONS_PER_USER + 1);
    }
}
