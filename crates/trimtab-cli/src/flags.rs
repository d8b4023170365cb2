//! Flags that several commands take.

use std::path::PathBuf;

use clap::ValueEnum;
use trimtab_core::checkpoint::Dtype;
use trimtab_core::data::TextColumns;
use trimtab_core::output::REPORT_FILE;
use trimtab_core::shard::Shard;
use trimtab_models::Chat;

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum DtypeName {
    /// The source's types
    Keep,
    /// f32 throughout, so that rounding loses none of the edit
    F32,
}

impl From<DtypeName> for Dtype {
    fn from(name: DtypeName) -> Self {
        match name {
            DtypeName::Keep => Self::Keep,
            DtypeName::F32 => Self::F32,
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct Out {
    /// The folder for the result and its report
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
}

impl Out {
    /// The last line of a summary.
    pub fn wrote(&self, seconds: f64) -> String {
        format!("Wrote {} and {} in {seconds:.1} s.", self.out.display(), self.out.join(REPORT_FILE).display())
    }
}

#[derive(Debug, clap::Args)]
pub struct ColumnFlags {
    /// The column or dotted path (prompt.text, turns.0) that holds the text; repeat it to join several
    ///
    /// Files of texts may be CSV, TSV, JSON Lines, JSON, Parquet or one text a line, and may be compressed with gzip or
    /// Zstandard. Without this flag the text is `text`, `prompt` or a list of chat turns. A name applies to each file
    /// that has it.
    #[arg(long, value_name = "NAME")]
    text_column: Vec<String>,
    /// The column or dotted path that holds the label [default: label]
    #[arg(long, value_name = "NAME")]
    label_column: Option<String>,
}

impl ColumnFlags {
    pub fn names(&self) -> TextColumns {
        let mut names = TextColumns::default();
        names.text_column.clone_from(&self.text_column);
        names.label_column.clone_from(&self.label_column);
        names
    }
}

#[derive(Debug, clap::Args)]
pub struct ShardFlag {
    /// Do only part I of N, counted from 0: every Nth item from the Ith; `trimtab merge` joins the reports
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
}

#[derive(Debug, clap::Args)]
pub struct Turns {
    /// The system turn, for a model with a chat template
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// Let a reasoning model think before it replies
    #[arg(long)]
    thinking: bool,
}

impl Turns {
    pub fn chat(&self) -> Chat {
        let mut chat = Chat::default().thinking(self.thinking);
        chat.system.clone_from(&self.system);
        chat
    }
}

/// Chat for commands that take plain text by default.
#[derive(Debug, clap::Args)]
pub struct ChatFlags {
    /// Send each prompt as a user turn in the model's chat template
    #[arg(long)]
    chat: bool,
    /// The system turn
    #[arg(long, value_name = "TEXT", requires = "chat", allow_hyphen_values = true)]
    system: Option<String>,
    /// Let a reasoning model think before it replies
    #[arg(long, requires = "chat")]
    thinking: bool,
}

impl ChatFlags {
    pub fn chat(&self) -> Option<Chat> {
        self.chat.then(|| Turns { system: self.system.clone(), thinking: self.thinking }.chat())
    }
}
