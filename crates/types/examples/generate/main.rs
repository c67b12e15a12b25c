//! Writes the CRDs and the API reference from the Rust types, and the chart's copies of files in `config`.

mod files;

use std::{error::Error, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    for (path, content) in files::all()? {
        let file = root.join(&path);
        if let Some(folder) = file.parent() {
            fs::create_dir_all(folder)?;
        }
        fs::write(file, content)?;
        println!("wrote {path}");
    }
    Ok(())
}
