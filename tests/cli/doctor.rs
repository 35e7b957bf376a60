use crate::deploying::confine;
use crate::run::{Run, column, ringmq};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::{Value, json};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use support::scratch_folder;

fn doctor(data_dir: &Path, flags: &str) -> Command {
    let mut command = ringmq(&format!("doctor --json --segment-size 256KiB {flags} --data-dir"));
    command.arg(data_dir);
    command
}

#[track_caller]
fn assert_finds(mut doctor: Command, check: &str, status: &str, remedy: &str) {
    let ran = doctor.run();
    let all: Value = serde_json::from_slice(&ran.stdout).unwrap();
    let found = all.as_array().unwrap().iter().find(|row| row["check"] == check).unwrap();
    assert!(found["status"] == status && found["remedy"].to_string().contains(remedy), "{found}");
    if status == "fail" {
        ran.fails(1, check);
    }
}

#[test]
fn a_machine_that_runs_the_broker_passes_and_is_left_as_it_was() {
    let folder = scratch_folder();
    let mut doctor = doctor(&folder.path().join("not/yet"), "");
    confine(&mut doctor, "");
    let checks = [
        "io_uring",
        "locked memory",
        "descriptors",
        "CPU",
        "memory",
        "direct I/O",
        "disk space",
        "sync latency",
        "address",
    ];
    assert_eq!(column(&doctor.run().json(), "check"), json!(checks));
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn low_limits_are_found_with_their_remedies() {
    let folder = scratch_folder();
    let cases = [
        (Resource::Memlock, 64 << 10, "locked memory", "fail", "ulimit -l"),
        (Resource::Nofile, 24, "descriptors", "fail", "ulimit -n"),
        (Resource::Nofile, 1024, "descriptors", "warn", "LimitNOFILE"),
    ];
    for (resource, limit, check, status, remedy) in cases {
        let mut doctor = doctor(folder.path(), "--cores 1");
        let limit = Rlimit { current: Some(limit), maximum: Some(limit) };
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { doctor.pre_exec(move || Ok(setrlimit(resource, limit)?)) };
        assert_finds(doctor, check, status, remedy);
    }
}

#[test]
fn a_seccomp_profile_without_io_uring_is_found() {
    let folder = scratch_folder();
    let mut doctor = doctor(folder.path(), "");
    confine(&mut doctor, "io_uring_setup");
    assert_finds(doctor, "io_uring", "fail", "seccomp profile");
}

#[test]
fn settings_that_do_not_suit_the_machine_are_found() {
    let folder = scratch_folder();
    let cases = [
        ("--cores 1024", "CPU", "warn", "set --cores"),
        ("--memory-limit 900TiB", "memory", "fail", "--memory-limit"),
        ("--advertise 127.0.0.2", "address", "fail", "--listen 0.0.0.0"),
        ("--listen 0.0.0.0", "address", "fail", "--allow-anonymous"),
    ];
    for (flags, check, status, remedy) in cases {
        assert_finds(doctor(folder.path(), flags), check, status, remedy);
    }
    assert_finds(doctor("/dev/shm/ringmq".as_ref(), ""), "data folder", "fail", "--ack written");
    let file = folder.path().join("file");
    std::fs::write(&file, "").unwrap();
    assert_finds(doctor(&file, ""), "direct I/O", "fail", "--data-dir");
}

#[test]
fn a_certificate_that_is_about_to_expire_is_found() {
    let folder = scratch_folder();
    let [certificate, key] = ["cert.pem", "key.pem"].map(|name| folder.path().join(name));
    let flags = format!("--tls-cert {} --tls-key {}", certificate.display(), key.display());
    let day = std::time::Duration::from_secs(86_400);
    let now = std::time::SystemTime::now();
    // From 2050 on, a certificate writes its times in another form.
    let ends = [
        (now - day, "fail", "replace"),
        (now + 5 * day, "warn", "replace"),
        (now + 20_000 * day, "ok", ""),
    ];
    for (end, status, remedy) in ends {
        let (mut request, pair) =
            (rcgen::CertificateParams::default(), rcgen::KeyPair::generate().unwrap());
        request.not_after = end.into();
        std::fs::write(&certificate, request.self_signed(&pair).unwrap().pem()).unwrap();
        std::fs::write(&key, pair.serialize_pem()).unwrap();
        assert_finds(doctor(folder.path(), &flags), "certificate", status, remedy);
    }
}
