//! The sizes past which input is refused. `docs/limits.md` lists them for users.

pub(crate) const MIB: usize = 1024 * 1024;

/// One record of input.
pub(crate) const RECORD_BYTES: usize = 16 * MIB;
/// The messages, dead letters and skips that one record gives through `each`.
pub(crate) const PARTS: usize = 100_000;
/// The memory that they take together.
pub(crate) const PARTS_BYTES: usize = 128 * MIB;
/// The groups of one run or call, each of whose values is remembered.
pub(crate) const GROUPS: usize = 5_000_000;
/// One block of an Avro container file, unpacked, and the values of one of its records.
pub(crate) const CONTAINER_BLOCK_BYTES: usize = 64 * MIB;
/// All the parts of a workbook, unpacked.
#[cfg(feature = "xlsx")]
pub(crate) const WORKBOOK_BYTES: u64 = 4096 * MIB as u64;
/// How many times its own size a workbook may unpack to. A sheet's XML packs about tenfold.
#[cfg(feature = "xlsx")]
pub(crate) const WORKBOOK_RATIO: u64 = 200;
/// What a workbook may unpack to, however small it is.
#[cfg(feature = "xlsx")]
pub(crate) const WORKBOOK_ANY_RATIO_BYTES: u64 = 128 * MIB as u64;
/// A workbook's shared strings, which are held in memory.
#[cfg(feature = "xlsx")]
pub(crate) const SHARED_STRINGS_BYTES: u64 = 256 * MIB as u64;
/// Any other part of a workbook that is held in memory, such as its styles.
#[cfg(feature = "xlsx")]
pub(crate) const WORKBOOK_PART_BYTES: u64 = 16 * MIB as u64;
/// The XML of one row of a sheet, and of all that follows its last row.
#[cfg(feature = "xlsx")]
pub(crate) const SHEET_ROW_BYTES: u64 = 64 * MIB as u64;
/// The columns of a sheet, as in Excel.
#[cfg(feature = "xlsx")]
pub(crate) const SHEET_COLUMNS: u32 = 16_384;
/// One message body; RabbitMQ 3's default limit, which is higher than RabbitMQ 4's.
pub(crate) const MESSAGE_BYTES: usize = 128 * MIB;
/// The working memory of one record's templates, or of one decoded message.
pub(crate) const ARENA_BYTES: usize = 512 * MIB;
/// Lists and objects inside each other, in a record or a message.
pub(crate) const DEPTH: usize = 128;
/// The digits of a number, and the size of its exponent.
pub(crate) const DIGITS: usize = 1000;
/// The bad fields that one dead letter names.
pub(crate) const BAD_FIELDS: usize = 20;
/// One config or pipeline file.
pub(crate) const CONFIG_BYTES: usize = MIB;
/// The values of one config or pipeline file, once its aliases are expanded.
pub(crate) const CONFIG_VALUES: usize = 200_000;
/// Nesting in a config or pipeline file, and the blocks of one template string.
pub(crate) const CONFIG_DEPTH: usize = 64;
/// One template string.
pub(crate) const TEMPLATE_BYTES: usize = 64 * 1024;
/// The opening brackets of one template string, other than those of its tags.
pub(crate) const TEMPLATE_BRACKETS: usize = 100;
/// The backslashes in a row in one template string. Handlebars takes quadratic time on such a run.
pub(crate) const TEMPLATE_BACKSLASHES: usize = 100;
/// One regex, once it is compiled.
pub(crate) const REGEX_BYTES: usize = 10 * MIB;
/// How many times over a long text may be read to find all the matches of a regex.
pub(crate) const REGEX_PASSES: usize = 32;
/// One schema, as the registry or a file gives it.
pub(crate) const SCHEMA_BYTES: usize = 8 * MIB;
/// The schemas that one schema refers to, directly or not.
pub(crate) const REFERENCES: usize = 500;
/// The `headers` or the `message_id` of a row of the relay's table.
pub(crate) const ROW_COLUMN_BYTES: usize = 64 * 1024;
/// The records that may prove an input's date order and decimal mark.
pub(crate) const SURVEY_RECORDS: usize = 1000;
/// One file of corrections, which is read whole so that a broken one sends nothing.
pub(crate) const CORRECTIONS_BYTES: usize = 256 * MIB;
/// The keys of the records in one CSV export. A spreadsheet has room for these and two more.
pub(crate) const EXPORT_COLUMNS: usize = 16_382;
/// The threads that encode one file. With more, they would wait for the one that reads it.
pub(crate) const ENCODING_THREADS: usize = 8;
