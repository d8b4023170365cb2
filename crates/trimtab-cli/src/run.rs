//! What every command shares: the common flags, the device, reading data and giving the report.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::ValueEnum;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::data::{Column, TextColumns, TextFile};
use trimtab_core::device;
use trimtab_core::report::{Header, Report};
use trimtab_models::{Chat, Classifier, Kind, LoadOptions, Outline, Precision, Source};

use crate::console::Console;
use crate::devices::DeviceName;
use crate::flags::ColumnFlags;
use crate::outputs::Outputs;
use crate::wording::FlagNames;

#[derive(Debug, Clone, Copy, ValueEnum)]
enum PrecisionName {
    /// f32; on a GPU, the checkpoint's own 16-bit type if there are tensor cores for it
    Auto,
    /// Exact; on the CPU, weights that are stored in 16 bits stay so, and are widened as they are used
    F32,
    /// Rounds weights and their inputs to f16
    F16,
    /// Rounds them to bf16, which is faster on AMD processors with AVX-512
    Bf16,
}

impl From<PrecisionName> for Precision {
    fn from(name: PrecisionName) -> Self {
        match name {
            PrecisionName::Auto => Self::Auto,
            PrecisionName::F32 => Self::F32,
            PrecisionName::F16 => Self::F16,
            PrecisionName::Bf16 => Self::Bf16,
        }
    }
}

/// A size with its unit. A bare number would be bytes, which is never what was meant.
fn parse_size(text: &str) -> Result<u64, String> {
    let size = text.parse::<ByteSize>().ok().filter(|size| size.0 >= 1_000_000);
    size.map(|size| size.0).ok_or_else(|| "expected a size of at least 1MB, such as 350MB or 12GiB".into())
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// Print the report as one JSON object, in place of the summary
    #[arg(long, global = true)]
    json: bool,
    /// Save the whole report; the copy in a folder with weights has no texts, paths or hashes of your files
    #[arg(long, global = true, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Replace an --out that trimtab wrote, or a --log or --gguf that holds something else; never an input
    #[arg(long, global = true)]
    force: bool,
    /// Show no progress and no warnings; the report still lists the warnings
    #[arg(long, global = true)]
    quiet: bool,
    /// Seed of everything random
    #[arg(long, global = true, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Where to compute: cpu, wgpu for the best GPU, or wgpu:N as `trimtab devices` lists them
    #[arg(long, global = true, default_value = "cpu")]
    pub device: DeviceName,
    /// The type of the operands in a transformer's products; sums and statistics stay in f32 or f64
    #[arg(long, global = true, value_enum, default_value_t = PrecisionName::Auto)]
    precision: PrecisionName,
    /// The most memory to hold, such as 350MB or 12GiB; with a GPU, on it; a larger model is read a block at a time [default: what is available]
    #[arg(long, global = true, value_name = "SIZE", value_parser = parse_size)]
    max_memory: Option<u64>,
    /// CPU threads [default: all]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

/// Whether a command that ran to its end met its goal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    Met,
    Missed,
}

pub struct Run {
    pub console: Console,
    pub outputs: Outputs,
    /// How models are loaded.
    pub options: LoadOptions,
    pub seed: u64,
    pub json: bool,
    /// The named columns that files other than those of texts have.
    pub found_columns: Vec<String>,
    flag_names: FlagNames,
    /// The warnings that have been shown, as the libraries word them.
    warnings: Vec<String>,
    started: Instant,
    /// The time that other processes gave to the report.
    earlier_seconds: f64,
}

impl Run {
    pub fn start(common: Common, flag_names: FlagNames) -> Result<Self> {
        let started = Instant::now();
        // This thread joins the pool, so that handing out small jobs needs no wake-up.
        let pool =
            rayon::ThreadPoolBuilder::new().num_threads(common.threads.map_or(0, usize::from)).use_current_thread();
        pool.build_global().context("cannot start the threads")?;
        let device = common.device.open()?;
        let mut options = LoadOptions::from(&device).precision(common.precision.into());
        options.max_memory = common.max_memory;
        common.max_memory.filter(|_| device::is_cpu(&device)).into_iter().for_each(crate::allocator::limit);
        let mut run = Self {
            console: Console::new(common.quiet),
            outputs: Outputs::new(common.force, common.report),
            options,
            seed: common.seed,
            json: common.json,
            found_columns: Vec::new(),
            flag_names,
            warnings: Vec::new(),
            started,
            earlier_seconds: 0.0,
        };
        if let Some(adapter) = device::adapter(&device).filter(|adapter| adapter.is_software) {
            run.warn(&[format!("`{}` is a software driver, not a GPU; --device cpu is far faster", adapter.name)]);
        }
        Ok(run)
    }

    /// Opens a model of one of `kinds`. The outputs are checked before any download, and again against the model's files.
    pub fn open(&mut self, model: &str, kinds: &[Kind]) -> Result<Checkpoint> {
        self.open_if(model, |source, options| {
            source.outline().require(kinds)?;
            Ok(source.require_memory(&options)?)
        })
    }

    /// Loads a judge or a reward model, which leaves room for the model that comes after it.
    pub fn load_classifier(&mut self, model: &str) -> Result<Classifier> {
        let checkpoint = self.open(model, &[Kind::Classifier])?;
        Ok(Classifier::from_checkpoint(&checkpoint, self.options.clone().shares_memory(true), &mut self.console)?)
    }

    /// Opens a decoder, whose template must take `chat` if that is given. `needs` adds what the job needs to the options.
    pub fn open_decoder(
        &mut self,
        model: &str,
        chat: Option<&Chat>,
        needs: impl FnOnce(LoadOptions, &Outline) -> Result<LoadOptions>,
    ) -> Result<Checkpoint> {
        self.open_if(model, |source, options| {
            source.outline().require(&[Kind::Decoder])?;
            if let Some(chat) = chat {
                source.tokenizer()?.render_chat(&chat.messages("Hello"), chat.thinking)?;
            }
            Ok(source.require_memory(&needs(options, source.outline())?)?)
        })
    }

    /// The same for a model that `check` accepts, which is asked before the weights are fetched.
    pub fn open_if(
        &mut self,
        model: &str,
        check: impl FnOnce(&Source, LoadOptions) -> Result<()>,
    ) -> Result<Checkpoint> {
        let options = self.options.clone();
        self.open_with(|console| {
            let source = Source::find(model, console)?;
            check(&source, options)?;
            anyhow::Ok(source.open(console)?)
        })
    }

    /// The same for a model that `open` opens.
    pub fn open_with<E>(&mut self, open: impl FnOnce(&mut Console) -> Result<Checkpoint, E>) -> Result<Checkpoint>
    where
        anyhow::Error: From<E>,
    {
        self.outputs.check()?;
        let checkpoint = open(&mut self.console)?;
        self.outputs.add_model(&checkpoint);
        self.outputs.check()?;
        self.warn(checkpoint.warnings());
        Ok(checkpoint)
    }

    /// Reads all of a command's files of texts. They come together, since a named column must be in one of them.
    pub fn read_texts<const N: usize>(
        &mut self,
        columns: &ColumnFlags,
        wanted: [(Option<&Path>, Column); N],
    ) -> Result<[Option<TextFile>; N]> {
        let names = columns.names();
        let mut files = [const { None }; N];
        for (file, (path, column)) in files.iter_mut().zip(wanted) {
            *file = path.map(|path| TextFile::read_with(path, column, &names)).transpose()?;
        }
        self.accept_texts(names, files.iter().flatten())?;
        Ok(files)
    }

    /// Reads a command's only file of texts as prompts, each with its whole row.
    pub fn read_prompt_rows(&mut self, columns: &ColumnFlags, path: Option<&Path>) -> Result<Option<TextFile>> {
        let names = columns.names();
        let file = path.map(|path| TextFile::read_whole(path, Column::Prompt, &names)).transpose()?;
        self.accept_texts(names, file.iter())?;
        Ok(file)
    }

    /// Takes note of all of a command's files of texts, which were read by `names`.
    pub fn accept_texts<'a>(
        &mut self,
        mut names: TextColumns,
        files: impl Iterator<Item = &'a TextFile> + Clone,
    ) -> Result<()> {
        names.text_column.retain(|name| !self.found_columns.contains(name));
        names.label_column.take_if(|name| self.found_columns.contains(name));
        names.check_used(files.clone())?;
        for file in files {
            self.outputs.add_inputs([&file.path]);
            self.warn(&file.input.warnings);
        }
        Ok(())
    }

    /// Reads a command's only file of texts.
    pub fn read_text_file(&mut self, columns: &ColumnFlags, path: &Path, column: Column) -> Result<TextFile> {
        let [file] = self.read_texts(columns, [(Some(path), column)])?;
        Ok(file.expect("a path was given"))
    }

    /// Shows warnings that are new. They also go into the report.
    pub fn warn(&mut self, warnings: &[String]) {
        for warning in warnings {
            if !self.warnings.contains(warning) {
                self.console.warn(&self.flag_names.reword(warning));
                self.warnings.push(warning.clone());
            }
        }
    }

    /// Makes this the end of a run that other processes began, whose seed and time are in `header`.
    pub fn continue_from(&mut self, header: &Header) {
        self.seed = header.seed;
        self.earlier_seconds = header.seconds;
    }

    pub fn seconds(&self) -> f64 {
        self.earlier_seconds + self.started.elapsed().as_secs_f64()
    }

    /// Prints the report or its summary, and saves it if that is wanted.
    pub fn finish<R: Report>(&mut self, report: &mut R, summary: impl FnOnce(&R) -> String) -> Result<Goal> {
        let header = report.header_mut();
        self.warn(&header.warnings);
        header.warnings = self.warnings.iter().map(|warning| self.flag_names.reword(warning)).collect();
        header.seed = self.seed;
        // A folder has its copy of the report already, with the time of the work alone.
        if !self.outputs.has_folder() {
            header.seconds = self.seconds();
        }
        let shard = header
            .shard
            .map(|shard| format!("\n\nThis is shard {shard}. `trimtab merge` gives the whole job's figures."));
        let text =
            if self.json { serde_json::to_string(report)? } else { summary(report) + &shard.unwrap_or_default() };
        self.console.print(&text, self.json).context("cannot write to stdout")?;
        self.outputs.write_report(report)?;
        Ok(if report.goal_met() { Goal::Met } else { Goal::Missed })
    }
}
