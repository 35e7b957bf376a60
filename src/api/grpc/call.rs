//! One gRPC call: its connection, its method and its headers. Other modules add methods to it.

use super::Grpc;
use super::client_names::ClientNames;
use super::connection::Connection;
use crate::broker::Broker;
use crate::model::limits;
use crate::wire::grpc::{Code, Method, Status, metadata};
use http::{HeaderMap, HeaderName};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

const CLIENT_ID: HeaderName = HeaderName::from_static(metadata::CLIENT_ID);

pub(super) struct Call {
    pub grpc: Rc<Grpc>,
    pub connection: Rc<Connection>,
    pub method: Method,
    pub metadata: HeaderMap,
    /// Whether the client has dialled with TLS, wherever that ends.
    pub is_tls: bool,
    /// The client's own names in the request that was admitted last.
    pub client_names: RefCell<ClientNames>,
    pub is_refusal_counted: Cell<bool>,
}

impl Call {
    pub fn broker(&self) -> &Broker {
        &self.grpc.broker
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.metadata.get(name)?.to_str().ok()
    }

    pub fn client_id(&self) -> Result<&str, Status> {
        let id = self.metadata.get(CLIENT_ID).and_then(|id| str::from_utf8(id.as_bytes()).ok());
        id.filter(|id| !id.trim().is_empty() && id.len() <= limits::CLIENT_ID_BYTES).ok_or_else(
            || {
                let (name, limit) = (metadata::CLIENT_ID, limits::CLIENT_ID_BYTES);
                Status::new(Code::ClientIdRequired, format!("{name} must hold 1 to {limit} bytes"))
            },
        )
    }
}
