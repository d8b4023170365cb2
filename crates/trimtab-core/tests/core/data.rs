use proptest::prelude::*;
use trimtab_core::Error;
use trimtab_core::data::{Column, MAX_RECORD_BYTES, TextFile};
use trimtab_fixtures::{assert_mentions, message};

fn read(name: &str, contents: impl AsRef<[u8]>) -> Result<TextFile, Error> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), contents).unwrap();
    TextFile::read(&folder.path().join(name), Column::Text)
}

pub fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn every_way_of_saving_a_table_reads_the_same() {
    let csv = "text,label\n\"Café, \"\"nice\"\"\",0\nGo away,1\n";
    let forms: Vec<(&str, Vec<u8>)> = vec![
        ("a.csv", csv.into()),
        ("a.CSV", csv.replace('\n', "\r\n").into()),
        ("a.csv", csv.replace('\n', "\r").into()),
        ("a.csv", csv.trim_end().into()),
        ("a.csv", format!("\u{feff}{csv}").into()),
        ("a.csv", utf16(&format!("\u{feff}{csv}"), u16::to_le_bytes)),
        ("a.csv", utf16(&format!("\u{feff}{csv}"), u16::to_be_bytes)),
        ("a.csv", utf16(csv, u16::to_le_bytes)),
        ("a.csv", csv.chars().map(|c| c as u8).collect()),
        ("a.csv", csv.replace('é', "e\u{301}").replace("Go ", "Go\u{a0}").into()),
        ("a.csv", format!("```csv\n{csv}```\n").into()),
        ("a.csv", format!("Export of comments\n\n{csv}\n  \n,\n,\n").into()),
        ("a.csv", csv.replace("Go", "\u{feff}text,label\nGo").into()),
        ("no-extension", csv.into()),
        ("a.csv", "sep=;\n Label ;id;TEXT;\n0,0;7;\"Café, \"\"nice\"\"\";\n1,0;8; Go away ;\n".into()),
        ("a.csv", "label, prompt\nFALSE, \"Café, \"\"nice\"\"\"\n1e0, Go away\n".into()),
        ("a.txt", "text\tlabel\nCafé, \"nice\"\t0\nGo away\t１\n".into()),
        ("a.jsonl", "{\"text\":\"Caf\\u00e9, \\\"nice\\\"\",\"label\":0}\r\n\r\n{\"Label\":\"1\",\"prompt\":\"Go away\",\"x\":{}}".into()),
        ("a.txt", "[\n {\n  \"text\": \"Café, \\\"nice\\\"\",\n  \"label\": false\n },\n {\"text\": \"Go away\", \"label\": 1.0},\n]".into()),
        ("a.json", "// notes\n[{\"text\":\"Café, \\\"nice\\\"\",\"label\":0},{\"text\":\"Go away\",\"label\":true}]".into()),
    ];
    for (index, (name, bytes)) in forms.into_iter().enumerate() {
        let file = read(name, bytes).unwrap_or_else(|error| panic!("form {index}: {error}"));
        assert_eq!(file.texts(), ["Café, \"nice\"", "Go away"], "form {index}");
        assert_eq!(file.binary_labels().unwrap(), [false, true], "form {index}");
    }
}

#[test]
fn prose_is_not_mistaken_for_a_table_or_json() {
    for first in ["text", "Well, text, I suppose", "{curly} start", "[Verse 1]", "\"No,\" she said."] {
        assert_eq!(read("a.txt", format!("{first} \r\n\nb, c\n")).unwrap().texts(), [first, "b, c"]);
    }
    assert_eq!(
        read("a.csv", "text\nb, c\n\"d, e\"\n\"No,\" she said.").unwrap().texts(),
        ["b, c", "d, e", "\"No,\" she said."]
    );
}

#[test]
fn json_text_is_exact_and_lookalikes_are_pointed_out() {
    let file = read("a.jsonl", "{\"text\":\"  a}\\n\"}\n{\"text\":\"e\\u0301\"}").unwrap();
    assert_eq!(file.texts(), ["  a}\n", "e\u{301}"]);
    assert_mentions(&file.warning().unwrap(), &["a.jsonl:2", "accents"]);
}

#[test]
fn the_hash_is_that_of_the_bytes() {
    // FIPS 180-2, appendix B.1.
    assert_eq!(
        read("a.txt", "abc").unwrap().input.sha256,
        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    );
}

#[test]
fn faults_name_file_line_and_cause() {
    let long = "x".repeat(MAX_RECORD_BYTES + 1);
    let cases: [(&str, &[u8], &[&str]); 19] = [
        ("a.csv", b"text,label\nTotal,0\nb,1\nTotal,1\n\n", &["a.csv:4:", "totals"]),
        ("a.jsonl", b"{\"text\":\"a\"}\n\n{\"body\":\"b\"}\n", &["a.jsonl:3:", "`text`", "body"]),
        ("a.jsonl", b"{\"text\":\"a\"}\n{\"text\":\"b\"\n{\"text\":\"c\"}\n", &["a.jsonl:2:", "invalid JSON"]),
        ("a.jsonl", b"{\"text\":\"a\",\"label\":NaN}", &["a.jsonl:1:", "invalid JSON"]),
        ("a.jsonl", b"{\"text\":\"a\"}\rplain words", &["a.jsonl:2:", "plain words"]),
        ("a.jsonl", b"{\"text\":null}", &["a.jsonl:1:", "must be a string", "null"]),
        ("a.jsonl", b"{\"text\":\"\"}", &["a.jsonl:1:", "empty"]),
        ("a.csv", b"text,label\n\"a\nb\",1\nc,2\n", &["a.csv:4:", "0 or 1", "\"2\""]),
        ("a.csv", b"text,label\na,\n", &["a.csv:2:", "`label` is missing"]),
        ("a.csv", b"text,label\n,1\n", &["a.csv:2:", "`text` cell is empty"]),
        ("a.csv", b"text,label\na, b,1\n", &["a.csv:2:", "3 cells"]),
        ("a.csv", b"text,label\n\"a,1\nb,0\n", &["a.csv:2:", "never closed"]),
        ("a.csv", b"text,label\n\"a,1\n\"b\",0\n", &["a.csv:2:", "never closed"]),
        ("a.csv", b"body,label\na,1\n", &["a.csv:1:", "no `text`", "body"]),
        ("a.csv", b"text,Text\na,b\n", &["a.csv:1:", "twice"]),
        ("a.csv", b"PK\x03\x04", &["a.csv", "workbook"]),
        ("a.txt", b"fine\n\xcf\xf0\xe8\xe2\xe5\xf2\n", &["a.txt:2:", "UTF-8"]),
        ("a.txt", b" \n", &["a.txt", "empty"]),
        ("a.txt", long.as_bytes(), &["a.txt:1:", "4 MiB"]),
    ];
    for (name, bytes, parts) in cases {
        assert_mentions(&message(read(name, bytes).and_then(|file| file.binary_labels())), parts);
    }
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn quoted_cells_round_trip(texts in prop::collection::vec("[a\"][a-z,;\t\n\" ]{0,12}[z\"]", 1..5), delimiter in "[,;\t]") {
        let rows: String = texts.iter().map(|text| format!("\"{}\"{delimiter}1\r\n", text.replace('"', "\"\""))).collect();
        let file = read("a.csv", format!("text{delimiter}label\r\n{rows}")).unwrap();
        prop_assert_eq!(file.texts(), texts);
    }

    #[test]
    fn any_string_round_trips_through_json(texts in prop::collection::vec("(?s).{1,12}", 1..5)) {
        let lines: String = texts.iter().map(|text| format!("{}\n", serde_json::json!({ "text": text }))).collect();
        let file = read("a.jsonl", lines).unwrap();
        prop_assert_eq!(file.texts(), texts);
    }

    #[test]
    fn garbage_is_an_error_or_filled_texts(name in "a\\.(csv|jsonl|txt)", body in "(text|label|[{}\\[\\]\",:;\t\r\n é\\\\1]){0,30}") {
        if let Ok(file) = read(&name, body) {
            prop_assert!(file.items.iter().all(|item| !item.text.is_empty() && item.line > 0));
        }
    }
}
