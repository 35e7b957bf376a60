//! Executors, sockets, the log's file and clocks. glommio's quirks end here.

mod alarm;
mod busy;
mod clock;
mod executor;
mod inbox;
mod log_file;
mod memory;
mod pacing;
mod preflight;
mod rare_warning;
mod signal;
mod sleep;
mod socket;
mod socket_memory;
mod stream;

pub use alarm::Alarm;
pub use busy::BusyWatch;
pub use clock::Clock;
pub use executor::{ExecutorSettings, spawn, spawn_helper, start_executor, yield_now};
pub use inbox::Inbox;
pub use log_file::LogFile;
pub use memory::{Lease, Memory, Pool, memory_limit, most_cores};
pub use pacing::{Pace, start_pacing};
pub use preflight::{
    RuntimeError, allowed_cpus, check_direct_io, check_io_uring, is_out_of_descriptors,
    prepare_process, raise_locked_memory, raise_open_files,
};
pub(crate) use rare_warning::warn_rarely;
pub use signal::Signal;
pub use sleep::{sleep, start_sleepers, within};
pub use socket::Socket;
pub use socket_memory::{size_socket_buffers, trim_socket_memory};
pub use stream::{Stream, Tls, TravellingStream};
