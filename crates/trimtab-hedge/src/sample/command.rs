//! A user's own program as a reward.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, SyncSender, channel, sync_channel};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use trimtab_core::data::excerpt;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::replies::Failure;

use super::reward::{Reward, Scored};
use crate::{Error, MAX_SCORE};

/// Far more than any number needs.
const MAX_LINE_BYTES: u64 = 4096;
/// How long a program has to end once its input or its output has.
const GRACE: Duration = Duration::from_secs(2);
/// How often the observer can cancel while the program works.
const HEARTBEAT: Duration = Duration::from_millis(200);

/// A program that reads a line of JSON with `prompt` and `text`, and answers with a number on a line. It is started
/// once, gets one candidate at a time, and is ended when this is dropped. Its stderr is the caller's.
#[derive(Debug)]
pub struct CommandReward {
    name: String,
    child: Child,
    /// Dropping this closes the program's input.
    input: Option<Sender<String>>,
    output: Receiver<Line>,
    timeout: Duration,
    answered: usize,
}

#[derive(Debug)]
struct Line {
    text: String,
    /// Whether more had been printed by the time that it was read.
    is_followed: bool,
}

impl CommandReward {
    /// Splits `command` into words as a shell would, and starts it without one. Each score may take `timeout`.
    ///
    /// # Errors
    /// The command cannot be split or started.
    pub fn start(command: &str, timeout: Duration) -> Result<Self, Error> {
        let words = shlex::split(command).ok_or_else(|| Error::data("a reward's command", "a quote is left open"))?;
        let (program, arguments) =
            words.split_first().ok_or_else(|| Error::data("a reward's command", "it is empty"))?;
        // The arguments may hold a secret, so messages and reports name the program alone.
        let name = format!("the program `{program}`");
        let child = Command::new(program).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child =
            child.map_err(|error| Error::data(&name, format!("cannot start it, without a shell: {error}")))?;

        // Both pipes have a thread, since a program that neither reads nor prints would block this one.
        let mut stdin = child.stdin.take().expect("a pipe was asked for");
        let (input, to_write) = channel::<String>();
        std::thread::spawn(move || to_write.iter().try_for_each(|line| stdin.write_all(line.as_bytes())));
        let stdout = child.stdout.take().expect("a pipe was asked for");
        let (printed, output) = sync_channel(1);
        std::thread::spawn(move || read_lines(stdout, &printed));
        Ok(Self { name, child, input: Some(input), output, timeout, answered: 0 })
    }

    fn fault(&self, cause: impl std::fmt::Display) -> Error {
        Error::data(&self.name, cause)
    }

    fn ask(&mut self, prompt: &str, text: &str, progress: &mut dyn Progress) -> Result<f64, Error> {
        if let Ok(line) = self.output.try_recv() {
            return Err(self.unasked(&line));
        }
        if let Some(input) = &self.input {
            // A program that has closed its input is found out by the answer that does not come.
            let _ = input.send(format!("{}\n", json!({ "prompt": prompt, "text": text })));
        }
        let line = self.next_line(progress)?;
        let number = self.answered + 1;
        let score = line.text.parse().ok().filter(|score: &f64| score.abs() <= MAX_SCORE);
        let Some(score) = score else {
            let shown = excerpt(&line.text);
            return Err(self.fault(format!("line {number} of its output must be one finite number, but is {shown}")));
        };
        if line.is_followed {
            return Err(self.fault(format!("it printed more than one line for candidate {number}")));
        }
        self.answered = number;
        Ok(score)
    }

    fn next_line(&mut self, progress: &mut dyn Progress) -> Result<Line, Error> {
        let asked = Instant::now();
        while let Some(left) = self.timeout.checked_sub(asked.elapsed()) {
            match self.output.recv_timeout(left.min(HEARTBEAT)) {
                Ok(line) => return Ok(line),
                Err(RecvTimeoutError::Timeout) => progress.update(Step::new("Scoring", 0, 1))?,
                Err(RecvTimeoutError::Disconnected) => {
                    let end = self.status().map_or("closed its output".into(), |status| format!("ended ({status})"));
                    return Err(self.fault(format!("it {end} after {} scores", self.answered)));
                }
            }
        }
        Err(self.fault(format!(
            "it printed no line within the setting `timeout` of {} s, after {} scores; it must answer each line before it \
             reads the next, and flush its output",
            self.timeout.as_secs_f64(),
            self.answered
        )))
    }

    fn unasked(&self, line: &Line) -> Error {
        let shown = excerpt(&line.text);
        self.fault(format!(
            "it printed {shown} after {} scores, when no number was due; use stderr for that",
            self.answered
        ))
    }

    /// How the program ended, if it does so soon.
    fn status(&mut self) -> Option<ExitStatus> {
        let started = Instant::now();
        while started.elapsed() < GRACE {
            if let Some(status) = self.child.try_wait().ok()? {
                return Some(status);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        None
    }
}

fn read_lines(stdout: ChildStdout, printed: &SyncSender<Line>) {
    let mut reader = BufReader::new(stdout);
    let mut bytes = Vec::new();
    while (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).is_ok_and(|length| length > 0) {
        let text = String::from_utf8_lossy(&bytes).trim().into();
        if printed.send(Line { text, is_followed: !reader.buffer().is_empty() }).is_err() {
            break;
        }
        bytes.clear();
    }
}

impl Reward for CommandReward {
    fn score(
        &mut self,
        pairs: &[(&str, &str)],
        _: bool,
        progress: &mut dyn Progress,
        take: Scored,
    ) -> Result<(), Failure> {
        pairs.iter().try_for_each(|(prompt, text)| take(self.ask(prompt, text, progress)?))
    }

    fn description(&self) -> Value {
        json!({ "command": self.name })
    }

    /// A program cannot be told from a mended copy of itself, so all count as one.
    fn identity(&self) -> Result<Value, Failure> {
        Ok("a command".into())
    }

    fn finish(&mut self) -> Result<Vec<String>, Failure> {
        self.input = None;
        if let Ok(line) = self.output.recv_timeout(GRACE) {
            return Err(self.unasked(&line).into());
        }
        let failed = self.status().filter(|status| !status.success());
        Ok(failed
            .map(|status| format!("{} gave every score, and then ended ({status})", self.name))
            .into_iter()
            .collect())
    }
}

impl Drop for CommandReward {
    fn drop(&mut self) {
        // Either fails only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
