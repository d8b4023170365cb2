//! Texts and labels are written in each form by that form's own rules or library, and must read back.

use std::io::Write;
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, FixedLenByteArrayType};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use proptest::prelude::*;
use serde_json::json;
use trimtab_core::Error;
use trimtab_core::data::{Column, TextColumns, TextFile};
use trimtab_core::report::InputFile;
use trimtab_fixtures::{assert_mentions, message};

type Rows = [(String, bool)];

fn table(rows: &Rows, delimiter: char) -> Vec<u8> {
    let quoted = |text: &str| match text.contains([delimiter, '"', '\n']) {
        true => format!("\"{}\"", text.replace('"', "\"\"")),
        false => text.into(),
    };
    let lines: String = rows.iter().map(|(text, label)| format!("{}{delimiter}{label}\r\n", quoted(text))).collect();
    format!("post.body{delimiter}label\r\n{lines}").into()
}

fn records(rows: &Rows) -> Vec<serde_json::Value> {
    rows.iter().map(|(text, label)| json!({ "post": { "body": text }, "label": label })).collect()
}

/// Two rows to a row group, beside a column of a type that the parquet crate cannot convert.
fn parquet(rows: &Rows, compression: Compression) -> Vec<u8> {
    let schema = "message rows { required group post { required binary body (UTF8); \
                  required fixed_len_byte_array(12) age (INTERVAL); } required boolean label; }";
    let schema = Arc::new(parquet::schema::parser::parse_message_type(schema).unwrap());
    let properties = Arc::new(WriterProperties::builder().set_compression(compression).build());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, properties).unwrap();
    for rows in rows.chunks(2) {
        let mut group = writer.next_row_group().unwrap();
        let texts: Vec<_> = rows.iter().map(|(text, _)| ByteArray::from(text.as_str())).collect();
        let ages = vec![vec![0_u8; 12].into(); rows.len()];
        let labels: Vec<_> = rows.iter().map(|(_, label)| *label).collect();
        for index in 0..3 {
            let mut column = group.next_column().unwrap().unwrap();
            let written = match index {
                0 => column.typed::<ByteArrayType>().write_batch(&texts, None, None),
                1 => column.typed::<FixedLenByteArrayType>().write_batch(&ages, None, None),
                _ => column.typed::<BoolType>().write_batch(&labels, None, None),
            };
            written.and_then(|_| column.close()).unwrap();
        }
        group.close().unwrap();
    }
    writer.into_inner().unwrap()
}

fn forms(rows: &Rows) -> [(&'static str, Vec<u8>); 8] {
    let (texts, labels): (Vec<_>, Vec<_>) = rows.iter().cloned().unzip();
    [
        ("a.csv", table(rows, ',')),
        ("a.csv", table(rows, ';')),
        ("a.tsv", table(rows, '\t')),
        ("a.jsonl", records(rows).iter().map(|record| format!("{record}\n")).collect::<String>().into()),
        ("a.json", format!("{:#}", json!(records(rows))).into()),
        ("a.json", json!({ "post.body": texts, "label": labels }).to_string().into()),
        ("a.parquet", parquet(rows, Compression::SNAPPY)),
        ("a.parquet", parquet(rows, Compression::ZSTD(Default::default()))),
    ]
}

/// The file as it is, and compressed as two joined members.
fn packings(name: &str, bytes: &[u8]) -> [(String, Vec<u8>); 3] {
    let gzip = |part: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(part).and_then(|()| encoder.finish()).unwrap()
    };
    let zstd = |part: &[u8]| zstd::encode_all(part, 1).unwrap();
    let (first, second) = bytes.split_at(bytes.len() / 2);
    [
        (name.into(), bytes.into()),
        (format!("{name}.gz"), [gzip(first), gzip(second)].concat()),
        (format!("{name}.zst"), [zstd(first), zstd(second)].concat()),
    ]
}

fn read(name: &str, bytes: &[u8], names: &TextColumns) -> Result<TextFile, Error> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    TextFile::read_with(&folder.path().join(name), Column::Text, names)
}

#[test]
fn a_compressed_or_parquet_file_cut_anywhere_is_an_error() {
    let rows = vec![("The ferry leaves at noon.".to_owned(), true); 5];
    let whole = table(&rows, ',');
    let gzip = packings("a.csv", &whole)[1].1.clone();
    let files =
        [("a.csv.zst", zstd::encode_all(&whole[..], 1).unwrap()), ("a.parquet", parquet(&rows, Compression::SNAPPY))];
    let names = TextColumns::default().text_column("post.body");
    for (name, bytes) in files {
        for length in 4..bytes.len() {
            assert_mentions(&message(read(name, &bytes[..length], &names)), &[name]);
        }
    }
    assert_mentions(&message(read("a.csv.gz", &gzip[..gzip.len() - 3], &names)), &["a.csv.gz", "cut short"]);
}

proptest! {
    #![proptest_config(crate::seeded(48))]

    #[test]
    fn every_form_reads_back_under_its_name_and_without_one(
        rows in prop::collection::vec(("[a\"é{][a-z,;\t\n\" 水]{0,12}[z\"]", any::<bool>()), 1..7),
    ) {
        let (texts, labels): (Vec<_>, Vec<_>) = rows.iter().cloned().unzip();
        for (name, bytes) in forms(&rows).iter().flat_map(|(name, bytes)| packings(name, bytes)) {
            for name in [name.as_str(), "pipe"] {
                let file = read(name, &bytes, &TextColumns::default().text_column("post.body")).unwrap();
                prop_assert_eq!(file.texts(), texts.clone(), "{}", name);
                prop_assert_eq!(file.binary_labels().unwrap(), labels.clone());
                prop_assert_eq!(&file.input.sha256, &InputFile::new(&file.path, &bytes).sha256);
            }
        }
    }

    #[test]
    fn plain_lines_and_arrays_of_strings_read_back(texts in prop::collection::vec("[A-Zé](, |[a-z\" 水]){0,12}[.?]", 1..7)) {
        for (name, text) in [("a.txt", texts.join("\n")), ("a.json", json!(texts).to_string())] {
            for (name, bytes) in packings(name, text.as_bytes()) {
                let file = read(&name, &bytes, &TextColumns::default()).unwrap();
                prop_assert_eq!(file.texts(), texts.clone());
            }
        }
    }

    #[test]
    fn a_damaged_parquet_file_is_read_or_refused_by_name(place: prop::sample::Index, byte: u8) {
        let mut bytes = parquet(&vec![("The ferry leaves at noon.".to_owned(), true); 5], Compression::UNCOMPRESSED);
        *place.get_mut(&mut bytes) = byte;
        if let Err(error) = read("a.parquet", &bytes, &TextColumns::default().text_column("post.body")) {
            assert_mentions(&error.to_string(), &["a.parquet"]);
        }
    }
}
