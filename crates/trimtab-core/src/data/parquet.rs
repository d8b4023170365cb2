//! The rows of a Parquet file. Only the requested columns are decoded, so the others may be of any type.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiter::JsonValue;
use parquet::basic::ConvertedType;
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::reader::RowIter;
use parquet::record::{Field, Row};
use parquet::schema::types::{Type, TypePtr};

use super::names::{cuts, same_name};
use super::request::Request;
use crate::Error;

pub(super) struct Parquet {
    path: PathBuf,
    /// Every column of the file.
    pub(super) names: Vec<String>,
    /// `None` if the file has none of the requested columns.
    rows: Option<RowIter<'static>>,
    /// The number of the current row, from 1. It stands in for a line in messages.
    pub(super) number: usize,
    limit: usize,
}

/// The parquet crate panics on some damaged files, and on types that it cannot convert.
fn guarded<T>(path: &Path, call: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, Error> {
    let cause = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it is damaged, or a wanted column has an unsupported type".into(),
    };
    Err(Error::file(path, format!("cannot read this Parquet file: {cause}")))
}

impl Parquet {
    pub(super) fn new(path: &Path, file: File, request: &Request, limit: usize) -> Result<Self, Error> {
        guarded(path, || {
            let reader = SerializedFileReader::new(file)?;
            let schema = reader.metadata().file_metadata().schema();
            let names = schema.get_fields().iter().map(|field| field.name().into()).collect();
            let rows = match projection(schema, request)? {
                Some(projection) => Some(RowIter::from_file_into(Box::new(reader)).project(Some(projection))?),
                None => None,
            };
            Ok(Self { path: path.into(), names, rows, number: 0, limit })
        })
    }

    pub(super) fn next(&mut self) -> Result<Option<JsonValue<'static>>, Error> {
        self.number += 1;
        let Some(rows) = &mut self.rows else {
            // One row without cells lets the caller say which columns it lacks.
            return Ok((self.number == 1).then(|| JsonValue::Object(Arc::default())));
        };
        let Some(row) = guarded(&self.path, || rows.next().transpose())? else { return Ok(None) };
        let is_too_long = |(_, field): (_, &Field)| matches!(field, Field::Str(text) if text.len() > self.limit);
        if row.get_column_iter().any(is_too_long) {
            let cause = format!("the record is over the limit of {} MiB", self.limit >> 20);
            return Err(Error::line(&self.path, self.number, cause));
        }
        Ok(Some(object(&row)))
    }
}

/// The schema cut down to the requested columns, or `None` if that leaves nothing.
fn projection(schema: &Type, request: &Request) -> Result<Option<Type>, ParquetError> {
    let paths: Vec<_> = request.names().collect();
    let has_column = |name: &String| schema.get_fields().iter().any(|field| same_name(field.name(), name));
    let keeps_texts = request.texts_beside.as_ref().is_some_and(has_column);
    let mut fields = Vec::new();
    for field in schema.get_fields() {
        let is_kept_whole = request.every_column || paths.is_empty() || (keeps_texts && holds_only_strings(field));
        fields.extend(if is_kept_whole { Some(field.clone()) } else { pruned(field, &paths)? });
    }
    (!fields.is_empty()).then(|| Type::group_type_builder(schema.name()).with_fields(fields).build()).transpose()
}

/// The part of a field that dotted `paths` lead into. A list or a map is kept whole.
fn pruned(field: &TypePtr, paths: &[&str]) -> Result<Option<TypePtr>, ParquetError> {
    let matching = paths.iter().flat_map(|path| cuts(path)).filter(|(key, _)| same_name(key, field.name()));
    let rests: Vec<_> = matching.map(|(_, rest)| rest).collect();
    if rests.is_empty() {
        return Ok(None);
    }
    let info = field.get_basic_info();
    let is_struct = field.is_group() && info.converted_type() == ConvertedType::NONE;
    let Some(rests) = rests.into_iter().collect::<Option<Vec<_>>>().filter(|_| is_struct) else {
        return Ok(Some(field.clone()));
    };
    let mut children = Vec::new();
    for child in field.get_fields() {
        children.extend(pruned(child, &rests)?);
    }
    let group = Type::group_type_builder(field.name()).with_repetition(info.repetition());
    (!children.is_empty()).then(|| group.with_fields(children).build().map(Arc::new)).transpose()
}

fn holds_only_strings(field: &TypePtr) -> bool {
    if field.is_group() {
        return field.get_fields().iter().all(holds_only_strings);
    }
    field.get_basic_info().converted_type() == ConvertedType::UTF8
}

fn object(row: &Row) -> JsonValue<'static> {
    JsonValue::Object(Arc::new(
        row.get_column_iter().map(|(name, field)| (name.clone().into(), value(field))).collect(),
    ))
}

fn value(field: &Field) -> JsonValue<'static> {
    match field {
        Field::Null => JsonValue::Null,
        Field::Bool(flag) => JsonValue::Bool(*flag),
        Field::Byte(number) => JsonValue::Int((*number).into()),
        Field::Short(number) => JsonValue::Int((*number).into()),
        Field::Int(number) => JsonValue::Int((*number).into()),
        Field::Long(number) => JsonValue::Int(*number),
        Field::UByte(number) => JsonValue::Int((*number).into()),
        Field::UShort(number) => JsonValue::Int((*number).into()),
        Field::UInt(number) => JsonValue::Int((*number).into()),
        Field::ULong(number) => JsonValue::BigInt((*number).into()),
        Field::Float16(number) => JsonValue::Float((*number).into()),
        Field::Float(number) => JsonValue::Float((*number).into()),
        Field::Double(number) => JsonValue::Float(*number),
        Field::Str(text) => JsonValue::Str(text.clone().into()),
        // Some writers store strings without saying so. Other bytes, such as an image's, are no text.
        Field::Bytes(bytes) => match str::from_utf8(bytes.data()) {
            Ok(text) => JsonValue::Str(text.to_owned().into()),
            Err(_) => JsonValue::Object(Arc::new(vec![("bytes".into(), JsonValue::Int(bytes.len() as i64))])),
        },
        Field::Group(row) => object(row),
        Field::ListInternal(list) => JsonValue::Array(Arc::new(list.elements().iter().map(value).collect())),
        Field::MapInternal(map) => {
            let key = |key: &Field| if let Field::Str(key) = key { key.clone() } else { key.to_string() };
            JsonValue::Object(Arc::new(map.entries().iter().map(|(k, v)| (key(k).into(), value(v))).collect()))
        }
        // Decimals, dates and times.
        other => JsonValue::Str(other.to_string().into()),
    }
}
