//! How both protocols slow or turn away a client that is over a quota.

use crate::broker::quotas::{ReadAllowance, Seats};
use crate::broker::{Broker, BrokerResult};
use crate::model::UserId;
use crate::runtime;
use std::rc::Rc;
use std::time::Duration;

/// A read waits for as long as it could have been held, within these bounds.
const PATIENCE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(10)];
/// How often a wait looks whether the client has gone, or the quota has changed.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// Delayed answers leave on this beat, so that one wake serves many.
const BEAT_MILLIS: u128 = 4;
/// A connection that is over its user's quota has this long to read its refusal, and is then closed.
const TIME_TO_READ_REFUSAL: Duration = Duration::from_secs(1);

/// A connection that counts for the quotas on connections.
pub trait Seated: 'static {
    fn seats(&self) -> &Seats;
    fn turn_away(&self);
}

/// Counts the connection. One that no user has room for is closed, so that an application which leaks
/// them does not use up the broker's.
#[inline]
pub fn seat(
    broker: &Broker,
    connection: &Rc<impl Seated>,
    topic: Option<&str>,
    user: UserId,
) -> BrokerResult<()> {
    let seats = connection.seats();
    broker.seat(seats, topic, user).inspect_err(|_| {
        if user != UserId::NONE && !seats.has_user() && seats.note_first_refusal() {
            let connection = Rc::downgrade(connection);
            runtime::spawn(async move {
                runtime::sleep(TIME_TO_READ_REFUSAL).await;
                if let Some(connection) = connection.upgrade().filter(|it| !it.seats().has_user()) {
                    connection.turn_away();
                }
            });
        }
    })
}

pub async fn delay_answer(broker: &Broker, millis: u16) {
    let now = broker.now().uptime;
    let due = (now.as_millis() + u128::from(millis)).next_multiple_of(BEAT_MILLIS);
    runtime::sleep(Duration::from_millis(due as u64) - now).await;
}

/// Waits for the read's turn, and takes that time off its `hold`. A refusal waits too, since clients
/// ask again at once. The wait ends early once `has_ended`, which the caller must then check.
pub async fn wait_to_read(
    broker: &Broker,
    (topic, user): (&str, UserId),
    hold: &mut Duration,
    has_ended: impl Fn() -> bool,
) -> BrokerResult<ReadAllowance> {
    let turn = broker.wait_before_read(topic, user, (*hold).clamp(PATIENCE[0], PATIENCE[1]));
    let mut left = *turn.as_ref().unwrap_or(&PATIENCE[0]);
    while !left.is_zero() && !has_ended() {
        let step = left.min(CHECK_INTERVAL);
        runtime::sleep(step).await;
        broker.catch_up();
        (left, *hold) = (left - step, hold.saturating_sub(step));
        if broker.wait_before_read(topic, user, Duration::ZERO).is_ok() {
            return Ok(broker.read_allowance(topic, user));
        }
    }
    turn.map(|_| broker.read_allowance(topic, user))
}
