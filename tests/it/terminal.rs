//! Runs a command in a pseudo-terminal, with scripted input.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::test_env::TIMEOUT;

pub const COLUMNS: u16 = 100;

pub struct Terminal {
    child: Child,
    input: File,
    output: Receiver<Vec<u8>>,
    received: Vec<u8>,
    /// The offset in `received` of the end of the last `expect` match.
    match_offset: usize,
}

impl Terminal {
    /// With `TERM` unset, the output has no colors or redraws, which keeps snapshots stable.
    pub fn open(mut command: Command) -> Self {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC).unwrap();
        pty::grantpt(&master).unwrap();
        pty::unlockpt(&master).unwrap();
        let name = pty::ptsname(&master, Vec::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = rustix::fs::open(name, flags, Mode::empty()).unwrap();
        tcsetwinsize(&slave, Winsize { ws_row: 40, ws_col: COLUMNS, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let clone_slave = || slave.try_clone().unwrap();
        let child = command.stdin(clone_slave()).stdout(clone_slave()).stderr(clone_slave()).spawn().unwrap();

        let input = File::from(master);
        let mut reader = input.try_clone().unwrap();
        let (sender, output) = channel();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = reader.read(&mut buffer)
                && sender.send(buffer[..length].to_vec()).is_ok()
            {}
        });
        Self { child, input, output, received: Vec::new(), match_offset: 0 }
    }

    /// Waits for `text` to appear after the previous match.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        loop {
            let mut windows = self.received[self.match_offset..].windows(text.len());
            if let Some(start) = windows.position(|window| window == text.as_bytes()) {
                self.match_offset += start + text.len();
                return self;
            }
            assert!(self.read_chunk(), "`{text}` never appeared in:\n{}", self.decode_output());
        }
    }

    /// Types `text` and Enter.
    pub fn enter(&mut self, text: &str) -> &mut Self {
        self.press(&format!("{text}\n"))
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.input.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn signal(&mut self, signal: Signal) -> &mut Self {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
        self
    }

    /// Waits for the process to exit, asserts that the exit code is `code` and returns all output.
    #[track_caller]
    pub fn assert_exit(&mut self, code: i32) -> String {
        while self.read_chunk() {}
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{}", self.decode_output());
        self.decode_output()
    }

    fn decode_output(&self) -> String {
        String::from_utf8_lossy(&self.received).replace("\r\n", "\n")
    }

    #[track_caller]
    fn read_chunk(&mut self) -> bool {
        let bytes = self.output.recv_timeout(TIMEOUT);
        let timeout = Err(RecvTimeoutError::Timeout);
        assert_ne!(bytes, timeout, "read timed out after:\n{}", self.decode_output());
        bytes.map(|bytes| self.received.extend(bytes)).is_ok()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}
