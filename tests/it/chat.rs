//! The terminal chat's line editor and commands, in a pseudo-terminal.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::attachments::{create_png, list_image_urls};
use crate::terminal::Terminal;
use crate::test_env::{TestEnv, as_str};

/// The editor enables bracketed paste once for each line that it reads. It redraws the prompt more often.
const READY: &str = "\x1b[?2004h";

fn list_goals(env: &TestEnv) -> Vec<String> {
    let runs = env.run_json(&["runs"], 0);
    runs.as_array().unwrap().iter().rev().map(|run| as_str(&run["goal"]).to_owned()).collect()
}

fn submit_lines(terminal: &mut Terminal, lines: &[&str]) {
    for line in lines {
        terminal.expect(READY).enter(line);
    }
}

#[test]
fn editing_paste_and_history_give_the_typed_goals() {
    let env = TestEnv::empty().with_model_flags(["return 'ok'"], &["--repeat"]);
    let mut terminal = env.open_terminal(&[]);
    let (left, paste) = ("\x1b[D", "\x1b[200~first\r\nsecond\n/new\x1b[201~");
    submit_lines(&mut terminal, &[&format!("ac{left}b"), "one \\", "two", paste, " private"]);
    terminal.expect(READY).press("discarded\x03").expect(READY).press("\x04").assert_exit(0);

    let mut terminal = env.open_terminal(&[]);
    submit_lines(&mut terminal, &["\x1b[A!", "/exit"]);
    terminal.assert_exit(0);
    assert_eq!(
        list_goals(&env),
        ["abc", "one \ntwo", "first\nsecond\n/new", "private", "first\nsecond\n/new!"]
    );
    let history = std::fs::metadata(env.get_path("home/chat-history")).unwrap();
    assert_eq!(history.permissions().mode() & 0o777, 0o600);
}

#[test]
fn commands_give_help_and_attach_files() {
    let env = TestEnv::empty().with_model(["return f\"{ask('What?', attachments[0])}\"", "A form."]);
    std::fs::write(env.get_path("my shot.png"), create_png()).unwrap();
    let mut terminal = env.open_terminal(&[]);
    terminal.expect(READY).enter("/help").expect("/attach FILE...");
    terminal.expect(READY).enter("/hepl").expect("there is no command `/hepl`");
    terminal.expect(READY).enter("/attach missing").expect("cannot attach");
    submit_lines(&mut terminal, &["/attach 'my shot.png'", "What is it?"]);
    terminal.expect("A form.").expect(READY).signal(Signal::TERM).expect("\x1b[?2004l").assert_exit(143);
    assert_eq!(list_image_urls(&env.get_requests()[1]).len(), 1);
}

#[test]
fn typed_ahead_input_does_not_approve_a_write() {
    let env = TestEnv::new().with_model(["send_email('a@example.com', 'Hi')\nreturn 'Sent'"]);
    let mut terminal = env.open_terminal(&[]);
    terminal.expect(READY).press("Send it\ny\ny\n").expect("Send it? ").enter("n").expect("Failed");
    terminal.expect(READY).press("\x04").assert_exit(0);
    assert_eq!((env.get_calls_to("send_email").len(), list_goals(&env).len()), (0, 1));
}
