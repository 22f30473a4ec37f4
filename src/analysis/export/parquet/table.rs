//! Writes rows to one Parquet file, a bounded group at a time.

use std::fs::File;
use std::sync::Arc;

use parquet::basic::{Compression, ZstdLevel};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DoubleType, Int64Type};
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::parser::parse_message_type;

/// About 40 MB.
const MAX_HELD_VALUES: usize = 1 << 20;

pub enum Field {
    Text(Option<ByteArray>),
    Whole(Option<i64>),
    Real(Option<f64>),
    Flag(bool),
    Texts(Vec<ByteArray>),
    Map { keys: Vec<ByteArray>, values: Vec<ByteArray> },
}

/// Each field with its column's name. A table's rows all have the same.
pub type Row = Vec<(&'static str, Field)>;

impl Field {
    pub fn text(text: Option<impl AsRef<str>>) -> Self {
        Self::Text(text.map(|text| text.as_ref().into()))
    }

    pub fn count(count: u64) -> Self {
        Self::Whole(Some(count.try_into().unwrap_or(i64::MAX)))
    }

    fn declaration(&self, name: &str) -> String {
        match self {
            Self::Text(_) => format!("optional binary {name} (STRING);"),
            Self::Whole(_) => format!("optional int64 {name};"),
            Self::Real(_) => format!("optional double {name};"),
            Self::Flag(_) => format!("optional boolean {name};"),
            Self::Texts(_) => {
                format!("required group {name} (LIST) {{ repeated group list {{ required binary element (STRING); }} }}")
            }
            Self::Map { .. } => format!(
                "required group {name} (MAP) {{ repeated group key_value {{ required binary key (STRING); \
                 required binary value (STRING); }} }}"
            ),
        }
    }
}

/// One leaf column's part of a row group. Only one kind of value is ever used.
#[derive(Default)]
struct Column {
    texts: Vec<ByteArray>,
    wholes: Vec<i64>,
    reals: Vec<f64>,
    flags: Vec<bool>,
    /// Parquet's levels: whether each place has a value, and whether that goes on a list.
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

impl Column {
    fn add_one<T>(&mut self, value: Option<T>, values: impl FnOnce(&mut Self) -> &mut Vec<T>) {
        self.definitions.push(value.is_some().into());
        values(self).extend(value);
    }

    fn add_list(&mut self, texts: Vec<ByteArray>) {
        let places = 0..texts.len().max(1);
        self.definitions.extend(places.clone().map(|_| i16::from(!texts.is_empty())));
        self.repetitions.extend(places.map(|index| i16::from(index > 0)));
        self.texts.extend(texts);
    }

    fn write(self, mut writer: SerializedColumnWriter) -> Result<()> {
        use parquet::column::writer::ColumnWriter::*;
        let definitions = Some(&self.definitions[..]);
        let repetitions = Some(&self.repetitions[..]).filter(|levels| !levels.is_empty());
        match writer.untyped() {
            Int64ColumnWriter(_) => {
                writer.typed::<Int64Type>().write_batch(&self.wholes, definitions, None)
            }
            DoubleColumnWriter(_) => {
                writer.typed::<DoubleType>().write_batch(&self.reals, definitions, None)
            }
            BoolColumnWriter(_) => {
                writer.typed::<BoolType>().write_batch(&self.flags, definitions, None)
            }
            _ => writer.typed::<ByteArrayType>().write_batch(&self.texts, definitions, repetitions),
        }?;
        writer.close()
    }
}

pub struct TableWriter {
    writer: SerializedFileWriter<File>,
    columns: Vec<Column>,
}

impl TableWriter {
    /// Any row gives the schema.
    pub fn new(file: File, model: &Row) -> Result<Self> {
        let fields: String = model.iter().map(|(name, field)| field.declaration(name)).collect();
        let schema = parse_message_type(&format!("message schema {{ {fields} }}"))?;
        let properties =
            WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
        let writer =
            SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties.build()))?;
        let columns = writer.schema_descr().columns().iter().map(|_| Column::default()).collect();
        Ok(Self { writer, columns })
    }

    pub fn add(&mut self, row: Row) -> Result<()> {
        let mut columns = self.columns.iter_mut();
        for (_, field) in row {
            let Some(column) = columns.next() else { break };
            match field {
                Field::Text(text) => column.add_one(text, |it| &mut it.texts),
                Field::Whole(number) => column.add_one(number, |it| &mut it.wholes),
                Field::Real(number) => column.add_one(number, |it| &mut it.reals),
                Field::Flag(truth) => column.add_one(Some(truth), |it| &mut it.flags),
                Field::Texts(texts) => column.add_list(texts),
                Field::Map { keys, values } => {
                    column.add_list(keys);
                    if let Some(next) = columns.next() {
                        next.add_list(values);
                    }
                }
            }
        }
        if self.held_values() > MAX_HELD_VALUES {
            self.flush()?;
        }
        Ok(())
    }

    fn held_values(&self) -> usize {
        self.columns.iter().map(|column| column.definitions.len()).sum()
    }

    fn flush(&mut self) -> Result<()> {
        let mut group = self.writer.next_row_group()?;
        for column in &mut self.columns {
            group.next_column()?.map(|writer| std::mem::take(column).write(writer)).transpose()?;
        }
        group.close().map(drop)
    }

    pub fn finish(mut self) -> Result<()> {
        if self.held_values() > 0 {
            self.flush()?;
        }
        Ok(self.writer.into_inner()?.sync_all()?)
    }
}
