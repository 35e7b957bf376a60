//! ringmq's own requests that show and change a replica set.

use super::request::Request;
use super::response::{Answer, Response};
use crate::config::{Advertise, join_host_port};
use crate::replica::{Address, Command, CommandError, SetHandle};
use crate::wire::codes::response as code;

fn set_of(request: &Request) -> Result<&SetHandle, Response> {
    let remark = "this broker runs without --peers, so it is in no replica set";
    request.set.as_ref().ok_or_else(|| Response::new(code::NOT_SUPPORTED, remark))
}

/// Each member answers with its own view, also while the set has no leader.
pub(super) async fn status(request: Request) -> Answer {
    let (status, name) = (set_of(&request)?.status(), &request.broker.settings().broker_name);
    Ok(Response::json(&*status).text("brokerName", name))
}

/// `action` is `add`, `remove` or `transfer`, and `member` is the `host:port` of a peer port.
pub(super) async fn change(request: Request) -> Answer {
    let set = set_of(&request)?;
    let wrong = |remark| Response::new(code::INVALID_PARAMETER, remark);
    let Advertise { host, port: Some(port @ 1..) } = request.required("member")? else {
        return Err(wrong("the member's address has no port"));
    };
    let member = Address::from(join_host_port(&host.to_ascii_lowercase(), port));
    let command = match request.text("action")? {
        "add" => Command::Add(member),
        "remove" => Command::Remove(member),
        "transfer" => Command::Transfer(member),
        _ => return Err(wrong("the action must be add, remove or transfer")),
    };
    set.run(command).await.map(|()| Response::success()).map_err(|error| {
        let code = match error {
            CommandError::NotLeader => code::UNAVAILABLE,
            CommandError::Busy => code::BUSY,
            CommandError::Refused(_) => code::ILLEGAL_OPERATION,
        };
        Response::new(code, error.to_string())
    })
}
