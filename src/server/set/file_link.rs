//! Carries requests for files, and their answers, between helper threads of two members.
//!
//! Each is a length in 4 bytes and then that many bytes. The top bit of an answer's length says that
//! it is an error's text.

use crate::peer::BlockingLink;
use crate::runtime::warn_rarely;
use crate::store::replication::{FilePeer, FileRequest, FileServer};
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const IS_ERROR: u32 = 1 << 31;
const MOST_REQUEST_BYTES: u32 = 64;
/// The listing of a store of a million files.
const MOST_ANSWER_BYTES: u32 = 64 << 20;
/// The other end may be verifying a large file.
const SERVER_PATIENCE: Duration = Duration::from_secs(120);
const LISTING_PATIENCE: Duration = Duration::from_secs(60);
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);

fn write(link: &mut BlockingLink, flag: u32, bytes: &[u8]) -> io::Result<()> {
    link.write_all(&(flag | bytes.len() as u32).to_be_bytes())?;
    link.write_all(bytes)?;
    link.flush()
}

/// Returns the bytes, and whether they are an error's.
fn read(link: &mut BlockingLink, most: u32) -> io::Result<(Vec<u8>, bool)> {
    let mut start = [0; 4];
    link.read_exact(&mut start)?;
    let (length, is_error) = (u32::from_be_bytes(start) & !IS_ERROR, start[0] >> 7 == 1);
    if length > most {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "a message about files is too long",
        ));
    }
    let mut bytes = vec![0; length as usize];
    link.read_exact(&mut bytes).map(|()| (bytes, is_error))
}

pub(super) fn serve(mut link: BlockingLink, mut server: FileServer) {
    let mut serve_all = || -> io::Result<()> {
        link.set_time_out(SERVER_PATIENCE)?;
        loop {
            let request =
                postcard::from_bytes(&read(&mut link, MOST_REQUEST_BYTES)?.0).map_err(|_| {
                    io::Error::new(io::ErrorKind::InvalidData, "a request for a file is malformed")
                })?;
            match server.answer(request) {
                Ok(answer) => write(&mut link, 0, &answer)?,
                Err(cause) => write(&mut link, IS_ERROR, cause.as_bytes())?,
            }
        }
    };
    if let Some(error) =
        serve_all().err().filter(|error| error.kind() == io::ErrorKind::InvalidData)
    {
        warn_rarely!("closing a link at the peer port: {error}");
    }
}

pub(super) struct FileClient {
    link: BlockingLink,
    copied_bytes: Arc<AtomicU64>,
}

impl FileClient {
    pub fn new(link: BlockingLink, copied_bytes: Arc<AtomicU64>) -> Self {
        Self { link, copied_bytes }
    }
}

impl FilePeer for FileClient {
    fn ask(&mut self, request: FileRequest) -> io::Result<Vec<u8>> {
        // A listing opens the index of every segment.
        self.link.set_time_out(if request == FileRequest::List {
            LISTING_PATIENCE
        } else {
            CLIENT_PATIENCE
        })?;
        write(&mut self.link, 0, &postcard::to_stdvec(&request).map_err(io::Error::other)?)?;
        match read(&mut self.link, MOST_ANSWER_BYTES)? {
            (cause, true) => {
                let cause = String::from_utf8_lossy(&cause[..cause.len().min(1024)])
                    .escape_debug()
                    .to_string();
                Err(io::Error::other(cause))
            }
            (bytes, false) => {
                self.copied_bytes.fetch_add(bytes.len() as u64, Relaxed);
                Ok(bytes)
            }
        }
    }
}
