//! Reads a file as it was at one moment, or fails before it gives a byte that has changed since.
//!
//! A file that is overwritten while it is read would otherwise give records that are spliced from
//! both contents. A run with a checkpoint compares hashes, since it may go on in another process.
//! Any other run only watches the file's size and time, and so reads the file just once.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::error::{Error, Result, error};

/// A hash is kept for each block, so a snapshot takes 32 KiB of memory for each GiB of its file.
const BLOCK_BYTES: u64 = 256 * 1024;

/// The hashes of a file's content.
#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    path: PathBuf,
    size: u64,
    block_hashes: Arc<[u64]>,
    digest: u128,
}

impl Snapshot {
    /// Reads the whole file. It blocks.
    pub fn take(path: &Path) -> Result<Snapshot> {
        Snapshot::hash(path).map_err(|cause| unreadable(path, cause))
    }

    fn hash(path: &Path) -> io::Result<Snapshot> {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        let mut digest = Xxh3::new();
        let mut block_hashes = Vec::new();
        let mut block = Vec::new();
        loop {
            read_block(&file, &mut block)?;
            if block.is_empty() {
                break;
            }
            digest.update(&block);
            block_hashes.push(xxh3_64(&block));
        }
        Ok(Snapshot {
            path: path.to_owned(),
            size,
            block_hashes: block_hashes.into(),
            digest: digest.digest128(),
        })
    }

    /// A digest of all the file's bytes. Checkpoints store it, so its algorithm never changes.
    pub fn digest(&self) -> String {
        format!("{:032x}", self.digest)
    }

    /// Opens the file again, to read the content that was hashed.
    pub fn reader(self) -> Result<VerifiedReader> {
        let file = File::open(&self.path).map_err(|cause| unreadable(&self.path, cause))?;
        Ok(VerifiedReader {
            file,
            snapshot: self,
            blocks_read: 0,
            block: Cursor::default(),
            has_failed: false,
        })
    }
}

/// Compares each block with its hash before it hands on any of it.
pub(crate) struct VerifiedReader {
    file: File,
    snapshot: Snapshot,
    blocks_read: usize,
    block: Cursor<Vec<u8>>,
    /// After a failure the position in the file is unknown, so nothing more is read.
    has_failed: bool,
}

impl VerifiedReader {
    fn load_block(&mut self) -> io::Result<()> {
        if self.has_failed {
            return Err(changed());
        }
        self.has_failed = true;
        self.block.set_position(0);
        read_block(&self.file, self.block.get_mut())?;
        let block = self.block.get_ref();
        let has_same_bytes = match self.snapshot.block_hashes.get(self.blocks_read) {
            Some(hash) => *hash == xxh3_64(block),
            None => block.is_empty(),
        };
        // A file that has grown is still being written, so its last record may be incomplete.
        let has_same_size = self.file.metadata()?.len() == self.snapshot.size;
        if !has_same_bytes || !has_same_size {
            return Err(changed());
        }
        self.blocks_read += 1;
        self.has_failed = false;
        Ok(())
    }
}

impl Read for VerifiedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let is_block_used_up = self.block.position() >= self.block.get_ref().len() as u64;
        if is_block_used_up || self.has_failed {
            self.load_block()?;
        }
        self.block.read(buffer)
    }
}

impl Seek for VerifiedReader {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let block_start = (self.blocks_read as u64).saturating_sub(1) * BLOCK_BYTES;
        let size = self.snapshot.size;
        let position = match target {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => size.checked_add_signed(offset),
            SeekFrom::Current(offset) => {
                let current = (block_start + self.block.position()).min(size);
                current.checked_add_signed(offset)
            }
        };
        let position = position.ok_or(io::ErrorKind::InvalidInput)?.min(size);
        let block = (position / BLOCK_BYTES) as usize;
        if self.blocks_read != block + 1 {
            self.file
                .seek(SeekFrom::Start(block as u64 * BLOCK_BYTES))?;
            self.blocks_read = block;
            self.load_block()?;
        }
        self.block.set_position(position % BLOCK_BYTES);
        Ok(position)
    }
}

/// Fails once the file's size or modification time is not what it was when it was opened.
pub(super) struct WatchedFile {
    file: File,
    opened: Version,
}

#[derive(PartialEq)]
struct Version {
    size: u64,
    modified: Option<SystemTime>,
}

impl Version {
    fn of(file: &File) -> io::Result<Version> {
        let metadata = file.metadata()?;
        Ok(Version {
            size: metadata.len(),
            modified: metadata.modified().ok(),
        })
    }
}

impl WatchedFile {
    pub fn open(path: &Path) -> io::Result<WatchedFile> {
        let file = File::open(path)?;
        let opened = Version::of(&file)?;
        Ok(WatchedFile { file, opened })
    }
}

impl Read for WatchedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        if Version::of(&self.file)? != self.opened {
            return Err(changed());
        }
        Ok(count)
    }
}

impl Seek for WatchedFile {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        self.file.seek(target)
    }
}

fn unreadable(path: &Path, cause: io::Error) -> Error {
    error!(Input, "cannot read {}: {cause}", path.display()).caused_by(cause)
}

fn changed() -> io::Error {
    io::Error::other(
        "the file has changed since the run began, so the rest of it is not read; \
         wait until it is complete, or pipe a file that is still growing",
    )
}

/// Replaces `block` with the file's next one, which is empty at the end of the file.
fn read_block(file: &File, block: &mut Vec<u8>) -> io::Result<()> {
    block.clear();
    block.reserve(BLOCK_BYTES as usize);
    file.take(BLOCK_BYTES).read_to_end(block)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: usize = BLOCK_BYTES as usize;

    /// Takes a snapshot of `before`, and reads the file once it holds `after`.
    fn read_changed(before: &[u8], after: &[u8]) -> (Vec<u8>, io::Result<usize>) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, before).unwrap();
        let snapshot = Snapshot::take(file.path()).unwrap();
        std::fs::write(&file, after).unwrap();
        let mut bytes = Vec::new();
        let result = snapshot.reader().unwrap().read_to_end(&mut bytes);
        (bytes, result)
    }

    #[test]
    fn an_unchanged_file_is_read_whole() {
        for size in [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, 2 * BLOCK] {
            let content: Vec<u8> = (0..size).map(|index| (index % 251) as u8).collect();
            let (bytes, result) = read_changed(&content, &content);
            assert_eq!(result.unwrap(), size);
            assert!(bytes == content);
        }
    }

    #[test]
    fn no_byte_of_a_changed_block_is_handed_on() {
        let before = vec![b'a'; 2 * BLOCK + 10];
        for position in [0, BLOCK - 1, BLOCK, 2 * BLOCK + 9] {
            let mut after = before.clone();
            after[position] = b'b';
            let (bytes, result) = read_changed(&before, &after);
            assert!(result.is_err());
            assert_eq!(bytes.len(), position / BLOCK * BLOCK);
        }
    }

    #[test]
    fn a_watched_file_gives_no_byte_once_it_has_been_written() {
        for after in ["bbbb", "aa", "aaaaa"] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, "aaaa").unwrap();
            file.as_file().set_modified(SystemTime::UNIX_EPOCH).unwrap();
            let mut watched = WatchedFile::open(file.path()).unwrap();
            assert_eq!(watched.read(&mut [0]).unwrap(), 1);
            std::fs::write(&file, after).unwrap();
            assert!(watched.read(&mut [0]).is_err(), "{after}");
        }
    }

    #[test]
    fn a_file_that_is_cut_or_has_grown_does_not_end_normally() {
        for (before, after) in [(2 * BLOCK, BLOCK), (BLOCK, BLOCK + 1), (10, 0), (0, 10)] {
            let (_, result) = read_changed(&vec![b'a'; before], &vec![b'a'; after]);
            assert!(result.is_err(), "{before} bytes became {after}");
        }
    }
}
