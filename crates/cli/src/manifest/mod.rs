//! Reading NodeWrights and policies from files, as `kubectl apply -f` would.

mod object;
mod packages;
mod unknown_fields;

use std::{
    fmt,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueHint};
use encoding_rs_io::DecodeReaderBytesBuilder;
use nodewright_types::{decode, keys::Prefix, validation::Report};
pub use object::Content;
pub use packages::{package_report, read_package_policy};
use serde::Serialize;
use serde_json::Value;

const MAX_FILE_MIB: u64 = 16;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
const STANDARD_INPUT: &str = "-";

#[derive(Args)]
pub struct Files {
    /// A YAML or JSON file, a directory of them, or - for standard input; repeatable
    #[arg(short, long, required = true, num_args = 1.., value_name = "FILE", value_hint = ValueHint::AnyPath)]
    filename: Vec<PathBuf>,

    /// Read the subdirectories of a directory too
    #[arg(short = 'R', long)]
    recursive: bool,
}

/// Where an object was found. Numbers start at 1.
#[derive(Clone, Debug, Serialize)]
pub struct Place {
    file: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    document: Option<usize>,
    /// Its position in a `List`.
    #[serde(skip_serializing_if = "Option::is_none")]
    item: Option<usize>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.document.map_or(Ok(()), |number| write!(f, ", document {number}"))?;
        self.item.map_or(Ok(()), |number| write!(f, ", item {number}"))
    }
}

/// One of our objects, or something that could not be read and may have been one.
pub struct Manifest {
    pub place: Place,
    pub kind: String,
    pub name: String,
    pub group: Prefix,
    /// `None` if it could not be decoded. The report then says why.
    pub content: Option<Content>,
    pub report: Report,
}

impl Manifest {
    pub fn add_findings(&mut self, report: Report) {
        self.report.faults.extend(report.faults);
        self.report.warnings.extend(report.warnings);
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind.as_str() {
            "" => write!(f, "{}", self.place),
            kind => write!(f, "{}: {kind} \"{}\"", self.place, self.name),
        }
    }
}

impl Files {
    /// Everything of ours in the files, each with what the admission rules say of it. Other kinds are passed over.
    pub fn read(&self) -> Result<Vec<Manifest>> {
        let mut paths = Vec::new();
        for path in &self.filename {
            self.expand(path, &mut paths).with_context(|| format!("cannot read {}", path.display()))?;
        }
        let manifests: Vec<_> = paths.iter().flat_map(|path| read_file(path)).collect();
        let names: Vec<_> = self.filename.iter().map(|path| file_name(path)).collect();
        ensure!(!manifests.is_empty(), "no NodeWright, Skyhook or DeploymentPolicy in {}", names.join(", "));
        Ok(manifests)
    }

    fn expand(&self, path: &Path, paths: &mut Vec<PathBuf>) -> io::Result<()> {
        if path == Path::new(STANDARD_INPUT) || !path.is_dir() {
            paths.push(path.to_owned());
            return Ok(());
        }
        let mut entries = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = entry.path();
            // The entry's own type, so that a link cannot lead in a circle.
            if entry.file_type()?.is_dir() {
                if self.recursive {
                    self.expand(&path, paths)?;
                }
            } else if path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension == *known)) {
                paths.push(path);
            }
        }
        Ok(())
    }
}

fn file_name(path: &Path) -> String {
    if path == Path::new(STANDARD_INPUT) { "standard input".to_owned() } else { path.display().to_string() }
}

fn read_file(path: &Path) -> Vec<Manifest> {
    let place = Place { file: file_name(path), document: None, item: None };
    let documents = match read_text(path).and_then(|text| Ok(documents(&text)?)) {
        Ok(documents) => documents,
        Err(error) => return vec![Manifest::unreadable(place, format!("{error:#}"))],
    };
    let mut manifests = Vec::new();
    for (document, number) in documents.into_iter().zip(1..) {
        collect(document, Place { document: Some(number), ..place.clone() }, &mut manifests);
    }
    manifests
}

/// JSON objects one after another, as `jq` prints them, are the one thing that kubectl reads and that is not YAML.
fn documents(text: &str) -> Result<Vec<Value>, decode::Error> {
    decode::documents(text).or_else(|error| {
        let stream = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<_>, _>>();
        stream.ok().filter(|objects| objects.len() > 1).ok_or(error)
    })
}

fn read_text(path: &Path) -> Result<String> {
    let source: Box<dyn Read> =
        if path == Path::new(STANDARD_INPUT) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut source = source.take((MAX_FILE_MIB << 20) + 1);
    let mut text = String::new();
    let read = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(&mut source).read_to_string(&mut text);
    ensure!(source.limit() > 0, "the file is larger than {MAX_FILE_MIB} MiB");
    read?;
    Ok(text)
}

fn collect(mut document: Value, place: Place, manifests: &mut Vec<Manifest>) {
    let item_kind = document["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
    let (Some(item_kind), true) = (item_kind, document["items"].is_array()) else {
        manifests.extend(Manifest::decode(document, place));
        return;
    };
    let api_version = document["apiVersion"].clone();
    for (item, number) in document["items"].as_array_mut().into_iter().flatten().zip(1..) {
        // The items of a typed list may leave out their type.
        if let Some(fields) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
            fields.entry("kind").or_insert_with(|| item_kind.as_str().into());
            fields.entry("apiVersion").or_insert_with(|| api_version.clone());
        }
        collect(item.take(), Place { item: Some(number), ..place.clone() }, manifests);
    }
}
