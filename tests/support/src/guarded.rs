//! A broker with access control, and its users.

use super::{Server, scratch_folder};
use ringmq::client::{Connection, Credentials, Request};
use ringmq::wire::codes::request::{CREATE_ACL, CREATE_USER, DELETE_ACL};
use serde_json::{Value, json};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use tempfile::TempDir;

pub const ADMIN: &str = "admin";
pub const SECRET_PREFIX: &str = "s3cret-of-";

pub fn credentials(user: &str) -> Credentials {
    Credentials { user: user.into(), secret: format!("{SECRET_PREFIX}{user}") }
}

pub fn rule(resource: &str, action: &str, decision: &str) -> Value {
    json!({ "resource": resource, "actions": [action], "decision": decision })
}

pub fn user_request(code: i32, name: &str, body: Value) -> Request {
    Request::new(code).field("username", name).json(&body)
}

pub fn acl_request(code: i32, user: &str) -> Request {
    Request::new(code).field("subject", format!("User:{user}"))
}

pub fn put_rules(user: &str, policy: &str, rules: &[Value]) -> Request {
    acl_request(CREATE_ACL, user)
        .json(&json!({ "policies": [{ "policyType": policy, "entries": rules }] }))
}

pub fn add_user(admin: &mut Connection, name: &str, rules: &[Value]) {
    let body = json!({ "password": credentials(name).secret });
    admin.call_ok(&user_request(CREATE_USER, name, body)).unwrap();
    if !rules.is_empty() {
        admin.call_ok(&put_rules(name, "Custom", rules)).unwrap();
    }
}

/// Returns the flag that names the file.
pub fn secret_file(folder: &Path, content: &str, mode: u32) -> String {
    let path = folder.join("secret");
    fs::write(&path, content).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
    format!("--admin-secret-file={}", path.display())
}

pub struct Guarded {
    pub server: Server,
    pub admin: Connection,
    pub secret_flag: String,
    _folder: TempDir,
}

impl Guarded {
    pub fn start() -> Self {
        let folder = scratch_folder();
        // As an editor on Windows saves it.
        let content = format!("\u{feff}{}\r\n", credentials(ADMIN).secret);
        let secret_flag = secret_file(folder.path(), &content, 0o600);
        let server = Server::start(&["--access-control", &secret_flag]);
        let admin = server.connect().with_credentials(Some(credentials(ADMIN)));
        Self { server, admin, secret_flag, _folder: folder }
    }

    pub fn connect(&self, user: &str) -> Connection {
        self.server.connect().with_credentials(Some(credentials(user)))
    }

    pub fn add_user(&mut self, name: &str, rules: &[Value]) -> Connection {
        add_user(&mut self.admin, name, rules);
        self.connect(name)
    }

    pub fn set_rules(&mut self, user: &str, rules: &[Value]) {
        self.admin.call_ok(&acl_request(DELETE_ACL, user)).unwrap();
        if !rules.is_empty() {
            self.admin.call_ok(&put_rules(user, "Custom", rules)).unwrap();
        }
    }

    pub fn ask(&mut self, request: &Request) -> Value {
        self.admin.call_ok(request).unwrap().json().unwrap()
    }
}
