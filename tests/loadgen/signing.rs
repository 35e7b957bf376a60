//! Against a broker of its own with access control.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use crate::command::{SHORT, folder, run};

#[test]
fn every_kind_of_request_is_signed() {
    let folder = folder();
    let path = folder.path().join("secret");
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path).unwrap();
    file.write_all(b"a-long-s3cret\n").unwrap();
    let path = path.display();
    let guarded = format!(
        "--scratch-dir . --json result.json {SHORT} \
         --broker-arg=--access-control --broker-arg=--admin-secret-file={path}"
    );

    for flags in ["--header binary", "--mode transaction", "--mode pop", "--protocol grpc"] {
        let run = run(&format!("{guarded} --user admin --secret-file {path} {flags}"));
        let [acked, failed, received] = run.numbers(["acked", "failed", "received"]);
        assert!(acked > 0 && received > 0, "{flags}");
        assert_eq!((run.exit_code, failed, run.findings()), (0, 0, [0; 4]), "{flags}");
    }
    assert_eq!(run(&guarded).exit_code, 2);
}
