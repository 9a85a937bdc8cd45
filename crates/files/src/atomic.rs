//! Writing a file whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::{FileError, Result};

/// Has `write` fill a new file beside `path`, and renames it over `path` if all went well.
///
/// A file that is replaced keeps its permissions, and a symbolic link keeps pointing at it.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    FileError::blame(path, || {
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let old = fs::metadata(&path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(io::Error::other("it exists and is not a regular file"));
        }
        // Created here, as tempfile's own files are private whatever the umask.
        let draft =
            tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), |draft| File::create_new(draft))?;
        if let Some(old) = old {
            draft.as_file().set_permissions(old.permissions())?;
        }
        let mut writer = BufWriter::new(draft.as_file());
        write(&mut writer)?;
        writer.flush()?;
        drop(writer);
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        Ok(())
    })
}
