//! Executors, sockets, the log's file and clocks. glommio's quirks end here.

mod alarm;
mod clock;
mod executor;
mod inbox;
mod log_file;
mod preflight;
mod signal;
mod sleep;
mod socket;
mod stream;

pub use alarm::{Alarm, AlarmClock};
pub use clock::Clock;
pub use executor::{ExecutorSettings, spawn, spawn_helper, start_executor, yield_now};
pub use inbox::Inbox;
pub use log_file::LogFile;
pub use preflight::{RuntimeError, allowed_cpus, check_direct_io, prepare_process};
pub use signal::Signal;
pub use sleep::{sleep, within};
pub use socket::Socket;
pub use stream::{Stream, Tls};
