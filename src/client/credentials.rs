//! Signs requests for a broker with access control.

use super::Request;
use crate::wire::signature::{self, ACCESS_KEY, SIGNATURE};
use std::fmt;

#[derive(Clone)]
pub struct Credentials {
    pub user: String,
    pub secret: String,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Credentials").field("user", &self.user).finish_non_exhaustive()
    }
}

impl Request {
    /// Any later change to a field or to the body spoils the signature.
    pub fn signed(self, credentials: &Credentials) -> Self {
        let request = self.field(ACCESS_KEY, &credentials.user);
        let fields = request.fields.iter().map(|(name, value)| (&**name, &**value));
        let signature = signature::sign(&credentials.secret, fields, &request.body);
        request.field(SIGNATURE, signature)
    }
}
