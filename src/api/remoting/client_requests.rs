//! The requests that the broker has sent to one client, and that the client has not answered yet.

use crate::broker::admin::client_request::ClientResponse;
use crate::wire::header::Header;
use futures_channel::oneshot::Sender;
use std::cell::{Cell, RefCell};

const OPEN_PER_CONNECTION: usize = 64;

#[derive(Default)]
pub(super) struct ClientRequests {
    open: RefCell<Vec<(i32, Sender<ClientResponse>)>>,
    last_opaque: Cell<i32>,
}

impl ClientRequests {
    /// Takes over the open requests of a connection that has moved from another core.
    pub fn resume(&self, earlier: Self) {
        self.open.swap(&earlier.open);
        self.last_opaque.swap(&earlier.last_opaque);
    }

    /// Returns the `opaque` to send the request with, or `None` if too many are open.
    pub fn add(&self, answer_to: Sender<ClientResponse>) -> Option<i32> {
        let mut open = self.open.borrow_mut();
        open.retain(|(_, requester)| !requester.is_canceled());
        (open.len() < OPEN_PER_CONNECTION).then(|| {
            // Never 0: notices have that number, and some clients answer those too.
            self.last_opaque.update(|last| last % i32::MAX + 1);
            open.push((self.last_opaque.get(), answer_to));
            self.last_opaque.get()
        })
    }

    /// Passes a response to whoever waits for it. If nobody does, it is dropped.
    pub fn complete(&self, header: &Header, body: &[u8]) {
        let mut open = self.open.borrow_mut();
        if let Some(at) = open.iter().position(|(opaque, _)| *opaque == header.opaque) {
            let (code, remark) = (header.code, header.remark().into());
            drop(open.swap_remove(at).1.send(ClientResponse { code, remark, body: body.into() }));
        }
    }
}
