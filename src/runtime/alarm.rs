//! Deadlines, kept by one thread for all executors.
//!
//! While an executor has a glommio timer, it arms and cancels a kernel timeout around every sleep,
//! which is several times per message. Our deadlines are far off and rarely move closer, so a
//! message to another thread is cheaper.

use super::Clock;
use std::io;
use std::time::Duration;

type Ring = Box<dyn Fn() + Send>;

pub struct AlarmClock {
    clock: Clock,
    rings: Vec<Ring>,
    sender: flume::Sender<(usize, Duration)>,
    requests: flume::Receiver<(usize, Duration)>,
}

pub struct Alarm {
    number: usize,
    sender: flume::Sender<(usize, Duration)>,
    armed: Option<Duration>,
}

impl AlarmClock {
    pub fn new(clock: Clock) -> Self {
        let (sender, requests) = flume::unbounded();
        Self { clock, rings: Vec::new(), sender, requests }
    }

    pub fn add(&mut self, ring: impl Fn() + Send + 'static) -> Alarm {
        self.rings.push(Box::new(ring));
        Alarm { number: self.rings.len() - 1, sender: self.sender.clone(), armed: None }
    }

    /// Also makes `sleep` work.
    pub fn start(self) -> io::Result<()> {
        super::sleep::start_thread()?;
        std::thread::Builder::new().name("alarm".into()).spawn(move || self.run()).map(drop)
    }

    fn run(self) {
        let mut deadlines: Vec<Option<Duration>> = vec![None; self.rings.len()];
        loop {
            let now = self.clock.uptime();
            for (deadline, ring) in deadlines.iter_mut().zip(&self.rings) {
                if deadline.take_if(|deadline| *deadline <= now).is_some() {
                    ring();
                }
            }
            let request = match deadlines.iter().flatten().min() {
                Some(&next) => self.requests.recv_timeout(next - now).ok(),
                None => self.requests.recv().ok(),
            };
            if let Some((number, deadline)) = request {
                deadlines[number] = Some(deadline);
            }
        }
    }
}

impl Alarm {
    /// It may ring earlier than asked, for a deadline that has since moved away.
    pub fn ring_by(&mut self, deadline: Option<Duration>, now: Duration) {
        self.armed.take_if(|armed| *armed <= now);
        if let Some(deadline) = deadline.filter(|&new| self.armed.is_none_or(|armed| new < armed)) {
            self.armed = Some(deadline);
            // The clock's thread holds the other end for the life of the process.
            let _ = self.sender.send((self.number, deadline));
        }
    }
}
