//! The columns that a template reads, and how a table's names are matched to them.

use foldhash::{HashMap, HashSet};

use crate::error::{Error, Result, error};
use crate::support::names::{self, excerpt, fold, suggestion};

/// What a builder needs of a table.
#[derive(Clone, Debug, Default)]
pub(crate) struct Columns {
    pub wanted: Vec<Column>,
    /// The record is passed through, so a column that is not wanted would be dropped.
    pub no_others: bool,
    /// A template reads the record as a whole, and so every column.
    pub is_read_whole: bool,
    /// Records are not objects, so the input can only be JSON.
    pub not_a_table: bool,
    /// Records are objects, so a line with one string in quotes is a header.
    pub are_objects: bool,
    /// Records are lists, so a list on a line of its own is one record.
    pub are_lists: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub name: String,
    /// The whole of a nested path, which may be one column's name.
    pub or_name: Option<String>,
    pub required: bool,
}

impl Column {
    fn names(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter().chain(&self.or_name)
    }

    fn full_name(&self) -> &str {
        self.or_name.as_deref().unwrap_or(&self.name)
    }
}

impl Columns {
    /// The names of the wanted columns, without regard to case and spacing.
    pub(super) fn folded(&self) -> HashSet<String> {
        let names = self.wanted.iter().flat_map(Column::names);
        names.map(|name| fold(name)).collect()
    }

    /// The required columns that are not among these folded names. A header must name at least
    /// one wanted column, so if it names none and none is required, all of them are missing.
    pub(super) fn missing(&self, folded: &HashSet<String>) -> Vec<&str> {
        let is_present = |column: &Column| column.names().any(|name| folded.contains(&fold(name)));
        let needs_any = !self
            .wanted
            .iter()
            .any(|column| column.required || is_present(column));
        let mut listed = HashSet::default();
        let mut missing = Vec::new();
        for column in &self.wanted {
            let is_missing = needs_any || (column.required && !is_present(column));
            if is_missing && listed.insert(column.full_name()) {
                missing.push(column.full_name());
            }
        }
        missing
    }

    /// The name of each column of a header. A wanted column gets the template's spelling, so that
    /// rows need no loose matching.
    pub(super) fn match_header(&self, cells: &[String]) -> Result<Vec<String>> {
        let header: Vec<&str> = cells.iter().map(|cell| cell.trim()).collect();
        let wanted = self.folded();
        let mut positions: HashMap<String, Vec<usize>> = HashMap::default();
        let mut others = Vec::new();
        for (position, name) in header.iter().enumerate() {
            let folded = fold(name);
            if wanted.contains(&folded) {
                positions.entry(folded).or_default().push(position);
            } else if !name.is_empty() {
                others.push(*name);
            }
        }

        let missing = self.missing(&positions.keys().cloned().collect());
        if !missing.is_empty() {
            return Err(no_column(&missing, &header, &others));
        }
        if self.no_others && !others.is_empty() {
            let others = names::list(others);
            return Err(error!(
                Input,
                "the schema has no field for the column {others}"
            ));
        }

        let mut names: Vec<String> = header.iter().map(|name| (*name).to_owned()).collect();
        for name in self.wanted.iter().flat_map(Column::names) {
            if let Some(alike) = positions.get(&fold(name)) {
                name.clone_into(&mut names[pick_column(name, alike, &header)?]);
            }
        }
        if self.is_read_whole || self.wanted.is_empty() {
            check_unique(&names)?;
        }
        Ok(names)
    }
}

/// The one column, among those with a name like `name`, that has just that name or is alone.
fn pick_column(name: &str, alike: &[usize], header: &[&str]) -> Result<usize> {
    let mut candidates = alike.to_vec();
    if alike.iter().any(|position| header[*position] == name) {
        candidates.retain(|position| header[*position] == name);
    }
    if let [first, second, ..] = candidates[..] {
        return Err(error!(
            Input,
            "columns {} and {} are both named {:?}",
            first + 1,
            second + 1,
            excerpt(name)
        ));
    }
    Ok(candidates[0])
}

fn check_unique(names: &[String]) -> Result<()> {
    let mut seen = HashSet::default();
    for name in names {
        if !name.is_empty() && !seen.insert(name) {
            return Err(error!(Input, "two columns are named {:?}", excerpt(name)));
        }
    }
    Ok(())
}

/// `others` are the header's names that no template reads, one of which may be a misspelling.
fn no_column(missing: &[&str], header: &[&str], others: &[&str]) -> Error {
    let mut described: Vec<String> = missing.iter().map(|name| (*name).to_owned()).collect();
    for name in described.iter_mut().take(names::LISTED) {
        name.push_str(&suggestion(name, others.iter().copied()));
    }
    error!(
        Input,
        "the table has no column {}; its header is: {}",
        names::list(described),
        names::list(header.iter().filter(|name| !name.is_empty()))
    )
}
