//! The columns that a template reads, and how a table's names are matched to them.

use foldhash::{HashMap, HashSet};

use crate::error::{Result, error};
use crate::support::names::{self, excerpt, fold, suggestion};

/// What a builder needs of a table.
#[derive(Debug, Default)]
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

impl Columns {
    pub(super) fn folded(&self) -> HashSet<String> {
        self.wanted
            .iter()
            .flat_map(Column::names)
            .map(|name| fold(name))
            .collect()
    }
}

#[derive(Debug)]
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
}

/// The required columns that are not among these folded names.
pub(super) fn missing<'a>(columns: &'a Columns, folded: &HashSet<String>) -> Vec<&'a str> {
    let mut seen = HashSet::default();
    let lacks = |column: &&Column| {
        column.required && !column.names().any(|name| folded.contains(&fold(name)))
    };
    let names = columns
        .wanted
        .iter()
        .filter(lacks)
        .map(|column| column.or_name.as_deref().unwrap_or(&column.name));
    names.filter(|name| seen.insert(*name)).collect()
}

/// Gives each wanted column the template's spelling, so that rows need no loose matching.
pub(super) fn name_columns(cells: &[String], columns: &Columns) -> Result<Vec<String>> {
    let mut names: Vec<String> = cells.iter().map(|cell| cell.trim().to_owned()).collect();
    let mut positions: HashMap<String, Vec<usize>> = HashMap::default();
    for (position, name) in names
        .iter()
        .enumerate()
        .filter(|(_, name)| !name.is_empty())
    {
        positions.entry(fold(name)).or_default().push(position);
    }
    let lacking = missing(columns, &positions.keys().cloned().collect());
    let wanted = columns.folded();
    let others = || {
        cells
            .iter()
            .map(|cell| cell.trim())
            .filter(|name| !name.is_empty() && !wanted.contains(&fold(name)))
    };
    if !lacking.is_empty() {
        let nearest = |at, name| {
            if at < names::LISTED {
                suggestion(name, others())
            } else {
                String::new()
            }
        };
        let lacking = lacking
            .iter()
            .enumerate()
            .map(|(at, name)| format!("{name}{}", nearest(at, name)));
        let header = names::list(names.iter().filter(|name| !name.is_empty()));
        return Err(error!(
            Input,
            "the table has no column {}; its header is: {header}",
            names::list(lacking)
        ));
    }
    if columns.no_others && others().next().is_some() {
        return Err(error!(
            Input,
            "the schema has no field for the column {}",
            names::list(others())
        ));
    }
    for name in columns.wanted.iter().flat_map(Column::names) {
        let alike = positions.get(&fold(name)).map_or(&[][..], Vec::as_slice);
        let exact: Vec<usize> = alike
            .iter()
            .copied()
            .filter(|position| cells[*position].trim() == name)
            .collect();
        match if exact.is_empty() { alike } else { &exact } {
            [] => {}
            [only] => name.clone_into(&mut names[*only]),
            [first, second, ..] => {
                return Err(error!(
                    Input,
                    "columns {} and {} are both named {:?}",
                    first + 1,
                    second + 1,
                    excerpt(name)
                ));
            }
        }
    }
    let mut seen = HashSet::default();
    match names.iter().find(|name| {
        (columns.is_read_whole || wanted.is_empty()) && !name.is_empty() && !seen.insert(*name)
    }) {
        Some(name) => Err(error!(Input, "two columns are named {:?}", excerpt(name))),
        None => Ok(names),
    }
}
