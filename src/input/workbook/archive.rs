//! Looks through a workbook's zip archive before calamine does.
//!
//! calamine holds some parts in memory whole, and never reads a sheet as far as its checksum. So
//! every part is unpacked here once, which checks its size and its checksum.

use std::io::{self, Read, Seek};

use memchr::memmem;
use zip::ZipArchive;

use crate::error::{Error, Result, error};
use crate::input::buffer::unreadable;
use crate::input::packed::{TooLarge, too_large};
use crate::limits;

/// How many bytes are searched at a time.
const CHUNK: u64 = 128 * 1024;
/// How many of them are searched again with the next, so that no word is missed between the two.
const OVERLAP: usize = 32;

const SAVE_AS: &str = "which avropub does not read; save it as .xlsx or CSV";

/// What the sheets may hold that takes another pass to read.
#[derive(Default)]
pub(super) struct Signs {
    pub has_merges: bool,
    pub has_formulas: bool,
    /// The program that wrote it asks for every formula to be calculated when it is opened.
    pub is_uncalculated: bool,
}

/// What calamine does with a part of the archive.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    /// It is read a cell at a time.
    Sheet,
    SharedStrings,
    /// The list of sheets, which is held in memory.
    Workbook,
    /// Styles or links between parts, which are held in memory.
    Held,
    Other,
}

impl Part {
    fn named(name: &str) -> Part {
        if name.ends_with("sharedstrings.xml") {
            Part::SharedStrings
        } else if name.ends_with("workbook.xml") {
            Part::Workbook
        } else if ["styles.xml", "theme1.xml", ".rels"]
            .iter()
            .any(|ending| name.ends_with(ending))
        {
            Part::Held
        } else if name.contains("sheet") {
            Part::Sheet
        } else {
            Part::Other
        }
    }

    fn check_size(self, size: u64) -> Result<()> {
        let (what, most) = match self {
            Part::Sheet | Part::Other => return Ok(()),
            Part::SharedStrings => ("the workbook's shared text", limits::SHARED_STRINGS_BYTES),
            Part::Workbook | Part::Held => ("a part of the workbook", limits::WORKBOOK_PART_BYTES),
        };
        if size > most {
            return Err(too_large(what, most));
        }
        Ok(())
    }
}

/// `most_bytes` is the most that all its parts may unpack to.
pub(super) fn check(file: impl Read + Seek, file_size: u64, most_bytes: u64) -> Result<Signs> {
    let mut archive = ZipArchive::new(file).map_err(damaged)?;
    let names: Vec<String> = archive
        .file_names_raw()
        .map(|name| String::from_utf8_lossy(name).to_lowercase())
        .collect();
    check_is_xlsx(&names)?;

    let mut search = Search {
        signs: Signs::default(),
        total: 0,
        file_size,
        most_bytes,
        window: Vec::new(),
    };
    for (index, name) in names.iter().enumerate() {
        let content = archive.by_index(index).map_err(damaged)?;
        let part = Part::named(name);
        // The size that the archive states gives a quick refusal, but is not relied on.
        search.check_sizes(part, content.size(), content.size())?;
        search.read(part, content)?;
    }
    Ok(search.signs)
}

fn check_is_xlsx(names: &[String]) -> Result<()> {
    let has = |ending: &str| names.iter().any(|name| name.ends_with(ending));
    if has("workbook.bin") {
        Err(error!(Input, "it is a binary .xlsb workbook, {SAVE_AS}"))
    } else if has("mimetype") && has("content.xml") {
        Err(error!(
            Input,
            "it is an OpenDocument file such as .ods, {SAVE_AS}"
        ))
    } else if has("_rels/.rels") && has("workbook.xml") {
        Ok(())
    } else {
        Err(error!(
            Input,
            "it is a zip archive and no .xlsx workbook, which avropub does not read; unpack it"
        ))
    }
}

struct Search {
    signs: Signs,
    /// How many bytes have been unpacked.
    total: u64,
    file_size: u64,
    most_bytes: u64,
    window: Vec<u8>,
}

impl Search {
    /// Refuses a part of `size` bytes, of which `more` have not been counted yet.
    fn check_sizes(&self, part: Part, size: u64, more: u64) -> Result<()> {
        let total = self.total.saturating_add(more);
        if total > self.most_bytes {
            return Err(too_large("the workbook", self.most_bytes));
        }
        part.check_size(size)?;
        // Names and tags can hide a huge cell from the other limits, but not from this one.
        let ratio = limits::WORKBOOK_RATIO;
        if total > limits::WORKBOOK_ANY_RATIO_BYTES && total / ratio > self.file_size {
            return Err(error!(
                Input,
                "the workbook unpacks to more than {ratio} times its size; save its sheet as CSV"
            )
            .caused_by(TooLarge));
        }
        Ok(())
    }

    fn read(&mut self, part: Part, mut content: impl Read) -> Result<()> {
        let mut size = 0;
        let mut since_row = 0;
        self.window.clear();
        loop {
            let seen = self.window.len().saturating_sub(OVERLAP);
            self.window.drain(..seen);
            let read = content.by_ref().take(CHUNK).read_to_end(&mut self.window);
            let count = read.map_err(damaged_content)? as u64;
            if count == 0 {
                return Ok(());
            }
            size += count;
            self.check_sizes(part, size, count)?;
            self.total += count;

            let has = |words: &[&str]| {
                let is_found = |word: &&str| memmem::find(&self.window, word.as_bytes()).is_some();
                words.iter().any(is_found)
            };
            // A sheet's part may have any name, and a tag may have a prefix, as in `<x:row>`.
            let signs = &mut self.signs;
            if part == Part::Workbook {
                signs.is_uncalculated |= has(&["fullCalcOnLoad=\"1", "fullCalcOnLoad=\"true"]);
            } else if matches!(part, Part::Sheet | Part::Other) {
                signs.has_merges |= has(&["mergeCell"]);
                signs.has_formulas |= has(&["</f>", ":f>"]);
            }
            if part == Part::Sheet && !has(&["<row", ":row"]) {
                since_row += count;
            } else {
                since_row = 0;
            }
            if since_row > limits::SHEET_ROW_BYTES {
                return Err(too_large("a row of the workbook", limits::SHEET_ROW_BYTES));
            }
        }
    }
}

fn damaged(cause: zip::result::ZipError) -> Error {
    match cause {
        zip::result::ZipError::Io(cause) => damaged_content(cause),
        _ => error!(
            Input,
            "the workbook or zip archive is damaged or cut short: {cause}"
        )
        .caused_by(cause),
    }
}

/// A failure may also be that of the file beneath the archive.
fn damaged_content(cause: io::Error) -> Error {
    use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    if matches!(cause.kind(), InvalidData | InvalidInput | UnexpectedEof) {
        return error!(Input, "the workbook is damaged: {cause}").caused_by(cause);
    }
    unreadable(cause)
}
