//! Executors, sockets, the log's file and clocks. This is the only layer that knows of glommio.

mod alarm;
mod batching;
mod busy;
mod clock;
mod encrypted;
mod executor;
mod inbox;
mod log_file;
mod memory;
mod preflight;
mod rare_warning;
mod raw_socket;
mod reactor;
mod readiness;
mod ring;
mod signal;
mod sleep;
mod socket;
mod socket_memory;
mod stream;
mod task;
mod task_table;

pub use alarm::Alarm;
pub use batching::{BatchSize, Batcher, start_governor};
pub use busy::BusyWatch;
pub use clock::Clock;
pub use encrypted::TLS_SESSION_MEMORY;
pub use executor::{ExecutorSettings, spawn_helper, start_executor};
pub use inbox::Inbox;
pub use log_file::{LogFile, WriteBuffer};
pub use memory::{Lease, Memory, Pool, memory_limit, most_cores};
pub use preflight::{
    RuntimeError, allowed_cpus, check_direct_io, check_io_uring, is_out_of_descriptors,
    prepare_process, raise_locked_memory, raise_open_files,
};
pub(crate) use rare_warning::warn_rarely;
pub use raw_socket::RawSocket;
pub use signal::Signal;
pub use sleep::{sleep, start_timer_thread, within};
pub use socket::Socket;
pub use socket_memory::{size_socket_buffers, trim_socket_memory};
pub use stream::{DetachedStream, Stream, Tls, TlsOffer};
pub use task::{spawn, yield_now};
