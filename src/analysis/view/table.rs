//! Rows and columns, as text, CSV or JSON.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{self, Write};

use serde_json::Value;

use crate::analysis::catalog::{Catalog, FunctionId, ImageId};
use crate::model::{printable, IntSet, SECOND};

/// A longer cell pushes the rest of its own row along, and no other.
const MAX_COLUMN_WIDTH: usize = 32;
/// A cause is a sentence, so most are longer than that.
const MAX_CAUSE_WIDTH: usize = 80;
/// Enough of a build id to tell two builds apart.
const SHORT_ID_DIGITS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Text,
    Csv,
    Json,
}

#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub enum Cell<'a> {
    Empty,
    Count(u64),
    Percent(f64),
    /// A difference of percentages.
    Points(f64),
    /// Nanoseconds, which text shows as seconds.
    Time(u64),
    Flag(bool),
    Text(Cow<'a, str>),
    /// What text shows, and what CSV and JSON hold.
    Shown(String, Box<Cell<'a>>),
}

impl<'a> From<&'a str> for Cell<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl Cell<'_> {
    pub fn shown_as(self, text: String) -> Self {
        Self::Shown(text, Box::new(self))
    }

    fn json(&self) -> Value {
        match *self {
            Self::Empty => Value::Null,
            Self::Count(number) | Self::Time(number) => number.into(),
            Self::Percent(number) | Self::Points(number) => number.into(),
            Self::Flag(truth) => truth.into(),
            Self::Text(ref text) => (**text).into(),
            Self::Shown(_, ref cell) => cell.json(),
        }
    }

    fn csv(&self) -> String {
        match self.json() {
            Value::Null => String::new(),
            // A spreadsheet would run it as a formula.
            Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
                format!("'{}", printable(text))
            }
            Value::String(text) => printable(text),
            other => other.to_string(),
        }
    }

    fn text(&self) -> String {
        match self {
            Self::Empty | Self::Flag(false) => String::new(),
            Self::Flag(true) => "yes".into(),
            Self::Count(number) => number.to_string(),
            Self::Percent(share) => format!("{share:.2}%"),
            Self::Points(change) => format!("{change:+.2}"),
            Self::Time(nanos) => format!("{:.3} s", *nanos as f64 / SECOND as f64),
            Self::Text(text) => printable(&**text),
            Self::Shown(text, _) => printable(text),
        }
    }
}

/// A key for CSV and JSON, and a heading for text. Text leaves out a column with no heading, and
/// aligns to the right one whose heading starts with a space.
pub type Column = (&'static str, &'static str);

pub const IMAGE_COLUMNS: [Column; 2] = [("image", "IMAGE"), ("build_id", "")];
pub const FUNCTION_COLUMNS: [Column; 4] =
    [IMAGE_COLUMNS[0], IMAGE_COLUMNS[1], ("inlined", ""), ("symbol", "SYMBOL")];

/// A file, which text shows by its name and with the line, and the line.
pub fn line_cells(line: Option<(&str, u32)>) -> [Cell<'_>; 2] {
    line.map_or([Cell::Empty, Cell::Empty], |(file, number)| {
        let place = format!("{}:{number}", file.rsplit('/').next().unwrap_or(file));
        [Cell::from(file).shown_as(place), Cell::Count(number.into())]
    })
}

/// Spells functions and images for a table. An image goes by its file name, with its build where
/// one name has several.
pub struct Labels<'a> {
    catalog: &'a Catalog,
    builds: HashMap<&'a str, usize>,
    /// The functions that were sampled other than inlined.
    called: IntSet<FunctionId>,
}

impl<'a> Labels<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        let mut builds = HashMap::new();
        catalog.images().for_each(|it| *builds.entry(catalog.file_name(it)).or_default() += 1);
        let called = catalog.frames().filter(|&frame| !catalog[frame].is_inlined);
        Self { catalog, builds, called: called.map(|frame| catalog.function_of(frame)).collect() }
    }

    /// For `IMAGE_COLUMNS`.
    pub fn image(&self, image: ImageId, shows_path: bool) -> [Cell<'a>; 2] {
        let path = self.catalog.path(image);
        let name = self.catalog.file_name(image);
        let build_id = self.catalog[image].build_id.map(|id| id.to_string());
        let mut label = if shows_path { path } else { name }.to_owned();
        if let Some(id) = build_id.as_ref().filter(|_| self.builds[name] > 1) {
            label = format!("{label}@{id:.SHORT_ID_DIGITS$}");
        }
        [Cell::from(path).shown_as(label), build_id.map_or(Cell::Empty, |id| Cell::Text(id.into()))]
    }

    /// For `FUNCTION_COLUMNS`. Text shows the symbol between `prefix` and `suffix`.
    pub fn function(&self, function: FunctionId, prefix: &str, suffix: &str) -> [Cell<'a>; 4] {
        let [image, build_id] = self.image(self.catalog[function].image, false);
        let symbol = self.catalog.symbol(function);
        let is_inlined = !self.called.contains(&function);
        let text = [prefix, symbol, if is_inlined { " (inlined)" } else { "" }, suffix].concat();
        [image, build_id, Cell::Flag(is_inlined), Cell::from(symbol).shown_as(text)]
    }
}

#[derive(Default)]
pub struct Table<'a> {
    pub columns: Vec<Column>,
    /// An empty one is a blank line in text, and nothing elsewhere.
    pub rows: Vec<Vec<Cell<'a>>>,
    /// What text says under the rows.
    pub footer: Option<String>,
}

pub fn hidden_rows(hidden: usize) -> Option<String> {
    (hidden > 0).then(|| format!("{hidden} more not shown; --limit 0 shows every row"))
}

impl Table<'_> {
    /// Says how many rows a limit has left out, if any.
    pub fn hiding(self, hidden: usize) -> Self {
        Self { footer: hidden_rows(hidden).or(self.footer), ..self }
    }

    pub fn json(&self) -> Value {
        let records = self.rows.iter().filter(|row| !row.is_empty());
        records.map(|row| object(&self.columns, row)).collect()
    }
}

impl Rows for Table<'_> {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn each(&self, visit: VisitRow) -> io::Result<Option<String>> {
        self.rows.iter().try_for_each(|row| visit(row)).map(|()| self.footer.clone())
    }
}

fn object(columns: &[Column], row: &[Cell]) -> Value {
    columns.iter().zip(row).map(|(&(key, _), cell)| (key, cell.json())).collect()
}

pub type VisitRow<'a> = &'a mut dyn FnMut(&[Cell]) -> io::Result<()>;

/// A table whose rows need not all be in memory at once.
pub trait Rows {
    fn columns(&self) -> &[Column];

    /// Returns the footer.
    fn each(&self, visit: VisitRow) -> io::Result<Option<String>>;

    fn each_record(&self, visit: VisitRow) -> io::Result<()> {
        self.each(&mut |row| if row.is_empty() { Ok(()) } else { visit(row) }).map(drop)
    }

    fn each_object(&self, visit: super::AddItem) -> io::Result<()> {
        self.each_record(&mut |row| visit(object(self.columns(), row)))
    }

    fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        // The crate's own conversion would hide a closed pipe's kind.
        let plain = |error: csv::Error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        };
        let mut csv = csv::Writer::from_writer(out);
        csv.write_record(self.columns().iter().map(|(key, _)| key)).map_err(plain)?;
        self.each_record(&mut |row| csv.write_record(row.iter().map(Cell::csv)).map_err(plain))?;
        csv.flush()
    }

    fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let columns = self.columns().iter().map(|&(_, heading)| heading).enumerate();
        let (places, headings): (Vec<_>, Vec<_>) = columns.filter(|(_, it)| !it.is_empty()).unzip();
        let texts = |row: &[Cell]| {
            Vec::from_iter(places.iter().filter_map(|&at| Some(row.get(at)?.text())))
        };
        let mut widths: Vec<_> = headings.iter().map(|heading| heading.chars().count()).collect();
        self.each(&mut |row| {
            for ((width, text), &at) in widths.iter_mut().zip(texts(row)).zip(&places) {
                let (key, _) = self.columns()[at];
                let most = if key == "cause" { MAX_CAUSE_WIDTH } else { MAX_COLUMN_WIDTH };
                *width = text.chars().take(most).count().max(*width);
            }
            Ok(())
        })?;
        let mut write_line = |line: Vec<String>| {
            let pad = |((cell, &width), heading): ((String, &usize), &&str)| match heading
                .starts_with(' ')
            {
                true => format!("{cell:>width$}"),
                false => format!("{cell:width$}"),
            };
            let cells: Vec<_> = line.into_iter().zip(&widths).zip(&headings).map(pad).collect();
            writeln!(out, "{}", cells.join("  ").trim_end())
        };
        write_line(headings.iter().map(|&heading| heading.into()).collect())?;
        let footer = self.each(&mut |row| write_line(texts(row)))?;
        footer.iter().try_for_each(|footer| writeln!(out, "\n{footer}"))
    }
}
