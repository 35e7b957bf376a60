//! Puts a child process under a seccomp filter.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

pub fn install_filter(command: &mut Command, filter: Vec<libc::sock_filter>) {
    let install = move || {
        rustix::thread::set_no_new_privs(true)?;
        let program =
            libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
        let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
        // SAFETY: `program` points at `len` instructions, which the kernel only copies.
        match unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(install) };
}
