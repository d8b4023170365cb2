//! Progress bars and messages.
//!
//! No signal is handled. A signal ends the command at once, or is ignored if the caller said so, as `nohup` does.
//! An output is hidden until it is whole, so there is nothing to clean up first.

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use trimtab_core::progress::{Cancelled, Progress, Step};

/// Models and files can hold terminal escapes; they are shown, not obeyed.
fn printable(text: &str) -> String {
    let show =
        |c: char| if c.is_control() && c != '\n' && c != '\t' { c.escape_default().to_string() } else { c.into() };
    text.chars().map(show).collect()
}

/// Writes a line to stderr.
pub fn tell(message: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(message));
}

/// Shows progress on stderr if that is a terminal.
pub struct Console {
    bar: ProgressBar,
    stage: String,
    quiet: bool,
}

impl Console {
    pub fn new(quiet: bool) -> Self {
        let style =
            ProgressStyle::with_template("{msg:<32} {bar:32} {percent:>3}% {elapsed}").expect("a valid template");
        let bar = if quiet { ProgressBar::hidden() } else { ProgressBar::new(1) };
        Self { bar: bar.with_style(style).with_finish(ProgressFinish::AndClear), stage: String::new(), quiet }
    }

    pub fn warn(&self, message: &str) {
        if !self.quiet {
            self.bar.suspend(|| tell(&format!("warning: {message}")));
        }
    }

    /// Ends the progress display and writes a result to stdout. A reader that has left, such as `head`, is no error.
    pub fn print(&self, text: &str, verbatim: bool) -> io::Result<()> {
        self.bar.finish_and_clear();
        match writeln!(io::stdout(), "{}", if verbatim { text.into() } else { printable(text) }) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result,
        }
    }
}

impl Progress for Console {
    fn update(&mut self, step: Step<'_>) -> Result<(), Cancelled> {
        if self.stage != step.stage {
            self.stage = step.stage.into();
            self.bar.set_message(self.stage.clone());
        }
        self.bar.update(|state| {
            state.set_len(step.total.max(1));
            state.set_pos(step.done);
        });
        Ok(())
    }
}
