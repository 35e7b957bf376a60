//! POP over Remoting.
