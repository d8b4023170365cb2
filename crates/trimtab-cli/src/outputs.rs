//! All that a run reads and all that it writes, so that no output can take the place of an input or of another output.
//!
//! A command declares its outputs first. They are checked before any download, again once the model's files are known,
//! and by trimtab-core when they are written.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::output::{Destination, OutputFile, REPORT_FILE, is_same_path};

#[derive(Debug, Default)]
pub struct Outputs {
    force: bool,
    /// The data files, and the folders of the models.
    inputs: Vec<PathBuf>,
    /// These are kept apart, since a folder may get copies of them, as it may of no data file.
    model_files: Vec<PathBuf>,
    /// `--out`, and the model that it is made from.
    folder: Option<(PathBuf, PathBuf)>,
    plot: Option<PathBuf>,
    report: Option<PathBuf>,
    /// Other files, and whether each may be an input too.
    files: Vec<(OutputFile, bool)>,
}

impl Outputs {
    pub fn new(force: bool, report: Option<PathBuf>) -> Self {
        Self { force, report, ..Self::default() }
    }

    pub fn force(&self) -> bool {
        self.force
    }

    pub fn add_inputs(&mut self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) {
        self.inputs.extend(paths.into_iter().map(Into::into));
    }

    pub fn add_model(&mut self, model: &Checkpoint) {
        self.add_inputs(model.paths());
        self.model_files.extend(model.files());
    }

    pub fn add_folder(&mut self, out: &Path, model: impl Into<PathBuf>) {
        self.folder = Some((out.into(), model.into()));
    }

    pub fn add_plot(&mut self, path: Option<&Path>) {
        self.plot = path.map(Into::into);
    }

    pub fn add_file(&mut self, file: OutputFile) {
        self.files.push((file, false));
    }

    /// Adds a file that the run may read first, as when statistics are merged into themselves.
    pub fn add_updated_file(&mut self, file: OutputFile) {
        self.files.push((file, true));
    }

    pub fn has_folder(&self) -> bool {
        self.folder.is_some()
    }

    /// The declared folder, which knows the inputs so far.
    pub fn destination(&self) -> Destination {
        let (out, _) = self.folder.as_ref().expect("the command has declared its folder");
        Destination::new(out).force(self.force).reading(&self.inputs)
    }

    /// A file that knows the inputs so far.
    pub fn guarded(&self, file: &OutputFile) -> OutputFile {
        file.clone().reading(&self.inputs).reading(&self.model_files)
    }

    pub fn check(&self) -> Result<()> {
        if let Some(path) = &self.plot {
            // Insisting on the extension keeps a slip from overwriting a data file.
            let is_svg = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("svg"));
            ensure!(is_svg, "--plot must name an .svg file, but is {}", path.display());
        }
        self.check_apart()?;
        if let Some((_, model)) = &self.folder {
            self.destination().check(model, &[])?;
        }
        // A plot may go into the folder, which is new by then.
        let plot = self.plot_file().filter(|plot| !self.is_in_folder(plot.path()));
        let files =
            self.files.iter().map(|(file, is_updated)| if *is_updated { file.clone() } else { self.guarded(file) });
        Ok(files.chain(plot).chain(self.report_file()).try_for_each(|file| file.check())?)
    }

    fn check_apart(&self) -> Result<()> {
        if let Some(report) = &self.report {
            let is_published = self.is_in_folder(report) || report.ends_with(REPORT_FILE);
            ensure!(
                !is_published,
                "--report {} would put the whole report, with your paths and texts, where a folder keeps the copy \
                 that is safe to publish; choose another name, outside the folder",
                report.display()
            );
        }
        let named = [self.folder.as_ref().map(|(out, _)| out), self.plot.as_ref(), self.report.as_ref()];
        let named = named.into_iter().flatten().map(PathBuf::as_path);
        let paths: Vec<_> = named.chain(self.files.iter().map(|(file, _)| file.path())).collect();
        for (index, path) in paths.iter().enumerate() {
            let is_repeated = paths[..index].iter().any(|earlier| is_same_path(earlier, path));
            ensure!(!is_repeated, "two outputs are named {}, and one would overwrite the other", path.display());
        }
        Ok(())
    }

    fn is_in_folder(&self, path: &Path) -> bool {
        self.folder.as_ref().zip(path.parent()).is_some_and(|((out, _), parent)| is_same_path(parent, out))
    }

    fn plot_file(&self) -> Option<OutputFile> {
        Some(self.guarded(&OutputFile::new(self.plot.as_ref()?).force(true)))
    }

    fn report_file(&self) -> Option<OutputFile> {
        #[derive(Deserialize)]
        struct Stored {
            format: String,
            #[serde(rename = "provenance")]
            _provenance: IgnoredAny,
        }
        let is_report =
            |file| serde_json::from_reader(file).is_ok_and(|old: Stored| old.format.starts_with("trimtab."));
        Some(self.guarded(&OutputFile::new(self.report.as_ref()?).replacing("a trimtab report", is_report)))
    }

    /// Writes the plot, if one is wanted. One inside a folder that was not written is left out.
    pub fn write_plot(&self, is_folder_written: bool, svg: impl FnOnce() -> Result<String>) -> Result<()> {
        match self.plot_file().filter(|plot| is_folder_written || !self.is_in_folder(plot.path())) {
            Some(plot) => Ok(plot.write(svg()?.as_bytes())?),
            None => Ok(()),
        }
    }

    pub fn write_report(&self, report: &impl serde::Serialize) -> Result<()> {
        let Some(file) = self.report_file() else { return Ok(()) };
        Ok(file.write((serde_json::to_string_pretty(report)? + "\n").as_bytes())?)
    }
}
