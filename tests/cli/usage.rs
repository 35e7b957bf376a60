use crate::run::{Run, ringmq};
use rustix::net::{AddressFamily, SocketType, bind, getsockname, socket};
use std::net::{SocketAddr, TcpListener};
use std::process::Command;
use support::Server;

/// The help of a command, and of all below it.
fn helps(command: &str) -> Vec<(String, String)> {
    let help = ringmq(&format!("{command} --help")).run().ok();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names =
        listed.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    let below: Vec<_> = names.flat_map(|name| helps(&format!("{command} {name}"))).collect();
    [(command.into(), help.clone())].into_iter().chain(below).collect()
}

#[test]
fn every_command_has_examples_with_flags_that_exist() {
    let helps = helps("");
    assert!(helps.len() > 30);
    for (command, help) in helps.iter().filter(|(command, _)| !command.contains("store ")) {
        let examples = help.split_once("Examples:").unwrap_or_else(|| panic!("{command}")).1;
        for example in examples.lines().filter_map(|line| line.strip_prefix("  ringmq")) {
            let is_of = |command: &str| format!("{example} ").starts_with(&format!("{command} "));
            let (_, help) = helps.iter().rfind(|(command, _)| is_of(command)).unwrap();
            let options = help.split("Examples:").next().unwrap();
            for flag in example.split([' ', '=']).filter(|word| word.starts_with("--")) {
                assert!(options.contains(flag), "{flag} in `ringmq{example}`");
            }
        }
    }
}

#[test]
fn bash_completes_commands() {
    let script = ringmq("completions bash").run().ok();
    let ask =
        "COMP_WORDS=(ringmq group res); COMP_CWORD=2; _ringmq ringmq res group; echo $COMPREPLY";
    assert_eq!(Command::new("bash").run_with([&script, ask].concat().as_bytes()).ok(), "reset\n");
}

#[test]
fn a_server_that_is_down_or_silent_is_unreachable_and_the_next_is_tried() {
    // Bound but not listening: it refuses, and nobody else can take its port.
    let closed = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    bind(&closed, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let closed = SocketAddr::try_from(getsockname(&closed).unwrap()).unwrap();
    let (silent, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), Server::start(&[]));

    ringmq(&format!("status -s {closed}")).run().fails(4, "start `ringmq serve`");
    let silent = silent.local_addr().unwrap();
    ringmq(&format!("status -s {silent} --timeout 50ms")).run().fails(4, "did not answer");
    let both = ringmq(&format!("topic -s {closed};{} create orders", server.namesrv)).run();
    assert!(both.ok().starts_with("Created"));
}
