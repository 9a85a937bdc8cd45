//! Writing a file whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::{FileError, Result};

/// Has `write` fill a new file beside `path`, and renames it over `path` if all went well.
///
/// A file that is replaced keeps its permissions, and a symbolic link keeps pointing at it.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    FileError::blame(path, || {
        let path = destination(path)?;
        let old = fs::metadata(&path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(io::Error::other("it exists and is not a regular file"));
        }
        let fill = |file: &File| {
            if let Some(old) = old {
                file.set_permissions(old.permissions())?;
            }
            let mut writer = BufWriter::new(file);
            write(&mut writer)?;
            writer.flush()?;
            file.sync_all()
        };
        let (folder, names) = (path.parent().unwrap_or(&path), tempfile::Builder::new());
        #[cfg(target_os = "linux")]
        if let Some(draft) = unnamed::create(folder) {
            fill(&draft)?;
            return Ok(names.make_in(folder, |name| unnamed::link(&draft, name))?.persist(&path)?);
        }
        // Created here, as tempfile's own files are private whatever the umask.
        let draft = names.make_in(folder, |name| File::create_new(name))?;
        fill(draft.as_file())?;
        draft.persist(&path)?;
        Ok(())
    })
}

/// Whether writing to one path would replace what the other holds, or will hold.
pub fn same_destination(first: &Path, second: &Path) -> bool {
    destination(first).is_ok_and(|first| destination(second).is_ok_and(|second| first == second))
}

/// The path with its links resolved, whether or not the file exists yet.
fn destination(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|error| {
        let whole = std::path::absolute(path)?;
        let name = whole.file_name().filter(|_| !whole.to_string_lossy().ends_with(std::path::is_separator));
        let (folder, name) = whole.parent().zip(name).ok_or(error)?;
        Ok(fs::canonicalize(folder)?.join(name))
    })
}

/// A file that has no name until it is complete, so that nothing is left if the process is killed.
#[cfg(target_os = "linux")]
mod unnamed {
    use std::fs::File;
    use std::os::fd::AsRawFd;
    use std::path::{Path, PathBuf};

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};

    /// None where the file system, or the lack of `/proc`, does not allow it.
    pub fn create(folder: &Path) -> Option<File> {
        let opened = open(folder, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::from_raw_mode(0o666));
        opened.ok().map(File::from).filter(|file| handle(file).exists())
    }

    pub fn link(file: &File, name: &Path) -> std::io::Result<()> {
        Ok(linkat(CWD, handle(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn handle(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}
