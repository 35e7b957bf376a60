//! Clients in different namespaces.
