//! `ringmq-loadgen`: an open-loop load generator that audits every message.

mod audit;
mod cluster;
mod engine;
mod failover;
mod flags;
mod floor;
mod interrupt;
mod locks;
mod measure;
mod outcome;
mod own_broker;
mod payload;
mod report;
mod scenario;
mod settings;
mod signing;
mod sweep;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use cluster::Admin;
use flags::{Command, CommandLine, Flags};
use floor::FloorProbe;
use outcome::Outcome;
use own_broker::OwnBroker;
use report::Progress;
use scenario::Scenario;
use settings::Settings;

const AUDIT_FAILED: u8 = 1;
const COULD_NOT_RUN: u8 = 2;
const INTERRUPTED: u8 = 130;

fn main() -> ExitCode {
    let mut arguments = env::args_os().skip(1);
    if arguments.next().is_some_and(|first| first == own_broker::HIDDEN_ARGUMENT) {
        return own_broker::serve(arguments);
    }
    let line = CommandLine::parse();
    let result = match &line.command {
        Some(Command::Compare { first, second, html }) => compare(first, second, html),
        None => measure(&line.flags),
    };
    match result {
        _ if interrupt::is_requested() => ExitCode::from(INTERRUPTED),
        Ok(code) => code,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(COULD_NOT_RUN)
        }
    }
}

fn measure(flags: &Flags) -> Result<ExitCode> {
    let settings = Settings::from_flags(flags, thread::available_parallelism()?.get())?;
    [&flags.json, &flags.html].into_iter().flatten().try_for_each(|path| check_output(path))?;
    flags.signing.install()?;
    interrupt::catch_signals()?;
    let progress = Progress::new(flags.quiet);
    if cfg!(debug_assertions) {
        progress.note("This is a debug build, which is many times slower; add --release.");
    }

    // The usual soft limit is 1,024 descriptors. If it stays, a connection beyond it says so.
    let max_files = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: max_files, maximum: max_files });

    let start_probe = |folder: &Path| {
        progress.show("measuring the machine");
        FloorProbe::start(folder, &settings)
    };
    let mut probe = flags.floor_dir.as_deref().map(start_probe).transpose()?;
    let note_failure = |error: &anyhow::Error| progress.note(&format!("No floor: {error:#}"));
    let (name_server, mut own_broker) = match &flags.server {
        Some(server) => (server.clone(), None),
        None => {
            let scratch = own_broker::make_scratch(flags.scratch_dir.as_deref())?;
            // Latencies that span elections say nothing about the distance from the floor.
            if settings.kills.is_none() {
                probe = start_probe(scratch.path()).inspect_err(note_failure).ok();
            }
            let broker = OwnBroker::start(flags, &settings, scratch)?;
            let what =
                settings.replicas.map_or("a broker".to_owned(), |it| format!("{it} members"));
            progress.note(&format!("Started {what} in {}", broker.folder().display()));
            (broker.leader().addresses.name_server.to_string(), Some(broker))
        }
    };
    let own_endpoint = own_broker.as_ref().map(|it| it.leader().addresses.grpc.to_string());
    let grpc_endpoint = flags.grpc_endpoint.as_deref().or(own_endpoint.as_deref());
    let admin = &Admin::new(&name_server, &settings);
    let (settings, progress) = (&settings, &progress);
    let scenario = Scenario { flags, settings, admin, grpc_endpoint, own_broker: None, progress };
    let result = match &mut own_broker {
        Some(set) if settings.kills.is_some() => scenario.run_with_kills(set),
        own_broker => Scenario { own_broker: own_broker.as_ref(), ..scenario }.run(),
    };
    progress.clear();
    // If the broker has died, that explains whatever else went wrong.
    let liveness = own_broker.as_mut().map_or(Ok(()), OwnBroker::check_alive);
    let mut outcome = match result {
        Ok(outcome) => outcome,
        Err(error) => return liveness.and(Err(error)),
    };

    if let Some(probe) = probe.filter(|_| !outcome.interrupted) {
        own_broker.iter_mut().for_each(OwnBroker::kill);
        outcome.floor = probe.finish().inspect_err(note_failure).ok();
    }

    let label = flags.label.as_ref().or(flags.server.as_ref());
    outcome.label = label.map_or("ringmq", String::as_str).to_owned();
    print(&report::summary(&outcome));
    if let Some(path) = &flags.json {
        write(path, &(serde_json::to_string_pretty(&outcome)? + "\n"))?;
    }
    if let Some(path) = &flags.html {
        write(path, &report::html(&[&outcome]))?;
    }
    liveness?;
    if !outcome.audit.passed() {
        return Ok(ExitCode::from(AUDIT_FAILED));
    }
    if let Some(cause) = outcome.failover.and_then(|it| it.error) {
        bail!(cause);
    }
    let traffic = outcome.traffic;
    ensure!(traffic.acked > 0 || traffic.sent == 0, "the broker acknowledged no message");
    Ok(ExitCode::SUCCESS)
}

fn compare(first: &Path, second: &Path, html: &Path) -> Result<ExitCode> {
    let (mut a, mut b) = (read_outcome(first)?, read_outcome(second)?);
    if a.label == b.label {
        (a.label, b.label) = (first.display().to_string(), second.display().to_string());
    }
    write(html, &report::html(&[&a, &b]))?;
    print(&format!("{}\nWrote {}\n", report::comparison(&a, &b), html.display()));
    Ok(ExitCode::SUCCESS)
}

fn read_outcome(path: &Path) -> Result<Outcome> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_slice(&bytes)
        .with_context(|| format!("{} is not a result of ringmq-loadgen --json", path.display()))
}

/// Fails before a long run, rather than after it.
fn check_output(path: &Path) -> Result<()> {
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    ensure!(!path.is_dir(), "cannot write {}: it is a folder", path.display());
    ensure!(folder.is_dir(), "cannot write {}: its folder does not exist", path.display());
    Ok(())
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

/// A reader that has gone away, as `head` does, must not cost the result files.
fn print(text: &str) {
    _ = io::stdout().write_all(text.as_bytes());
}
