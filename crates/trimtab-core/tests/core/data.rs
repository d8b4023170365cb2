use proptest::prelude::*;
use trimtab_core::Error;
use trimtab_core::data::{Column, MAX_RECORD_BYTES, TextColumns, TextFile, lookalike_warning};
use trimtab_fixtures::{assert_mentions, message, utf16};

fn read(name: &str, contents: impl AsRef<[u8]>) -> Result<TextFile, Error> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), contents).unwrap();
    TextFile::read(&folder.path().join(name), Column::Text)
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
        ("a.txt", format!("Export of comments\n\n{csv}").into()),
        ("a.txt", format!("sep=,\n{csv}").into()),
        ("a.csv", format!("Export,of comments\n{csv}").into()),
        ("a.json", r#"{"text":["Café, \"nice\"","","Go away"],"label":[0.2,1,0.5],"loss":[NaN]}"#.into()),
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
    for first in [
        "text",
        "Well, text, I suppose",
        "Prompt, please",
        "Text, call",
        "1,2",
        "{curly} start",
        "[Verse 1]",
        "\"No,\" she said.",
    ] {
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
    assert_mentions(&file.input.warnings.concat(), &["a.jsonl:2", "accents"]);
}

#[test]
fn names_that_are_typed_in_two_ways_are_pointed_out_and_other_numbers_are_not() {
    for names in
        [["Acme, Inc.", "acme inc"], ["ｗｏｍａｎ", "woman"], ["non-binary", "Non binary"], ["site_1", "Site 1"]]
    {
        assert_mentions(&lookalike_warning(names, "groups").unwrap(), &[names[0], names[1], "two groups"]);
    }
    assert_eq!(lookalike_warning(["-1", "1", "1.5", "15", "1-5", "<30", ">30", "30+", "A+", "A-"], "groups"), None);
}

#[test]
fn a_whole_row_gives_its_cells_by_the_names_that_columns_have() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.jsonl");
    let row =
        r#"{"text": "Hi", "Meta": {"Seller": "a", "shop.id": 7, "tags": ["b"], "none": null}, "meta.tags.1": "c"}"#;
    std::fs::write(&path, row).unwrap();
    let file = TextFile::read_whole(&path, Column::Text, &TextColumns::default()).unwrap();
    let cell = |name| file.items[0].cell(name).map(ToString::to_string);
    let found = ["meta.seller", "meta.shop.id", "meta.tags.0", "meta.tags.1"].map(|name| cell(name).unwrap());
    assert_eq!(found, [r#""a""#, "7", r#""b""#, r#""c""#]);
    assert_eq!(["meta.none", "meta.tags.2", "seller"].map(cell), [None, None, None]);
}

#[test]
fn western_text_in_windows_1252_reads_wherever_its_first_accent_is() {
    for text in ["é", "señor", "Größe", "naïve café", "São João", "£5", "¿Qué?", "Ærø", "20 °C", "È così", "Þór"]
    {
        for lines_before in [0, 1, 13_107, 50_000] {
            let file = format!("{}{text}\n", "line\n".repeat(lines_before));
            let items = read("a.txt", file.chars().map(|c| c as u8).collect::<Vec<_>>()).unwrap().items;
            assert_eq!((items[lines_before].text.as_str(), items[lines_before].line), (text, lines_before + 1));
        }
    }
    assert_eq!(read("a.txt", b"It\x92s \x93fine\x94 \x96 \x805").unwrap().texts(), ["It’s “fine” – €5"]);
}

fn read_with(contents: &str, column: Column, names: &TextColumns) -> Result<TextFile, Error> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a"), contents).unwrap();
    TextFile::read_with(&folder.path().join("a"), column, names)
}

#[test]
fn each_shape_of_row_gives_its_text_and_its_prompt() {
    let system = r#"{"role":"system","content":"S"}"#;
    let turns =
        format!(r#"[{system},{{"role":"user","content":[{{"text":"Q"}}]}},{{"role":"assistant","content":"A"}}]"#);
    for (row, text, prompt) in [
        (r#"{"prompt":"Q","gt":"G","answer":"A"}"#.into(), "Q A", "Q"),
        (r#"{"prompt":"Q\n","output":42}"#.into(), "Q\n42", "Q\n"),
        (r#"{"prompt":"Q","response":null}"#.into(), "Q", "Q"),
        (r#"{"prompt":"Q","completion":"A","text":"T"}"#.into(), "T", "Q"),
        ("prompt,Response\nQ,A".into(), "Q A", "Q"),
        (format!(r#"{{"prompt":"P","messages":{turns}}}"#), "S\nQ\nA", "P"),
        (format!(r#"{{"prompt":{turns},"completion":[{system}]}}"#), "S\nQ\nA\nS", "Q"),
    ] {
        let texts =
            [Column::Text, Column::Prompt].map(|column| read_with(&row, column, &TextColumns::default()).unwrap());
        assert_eq!(texts.each_ref().map(TextFile::texts), [[text], [prompt]], "{row}");
    }
}

#[test]
fn a_key_with_the_very_name_wins_over_a_path_and_a_name_must_be_in_every_row() {
    let names = TextColumns::default().text_column("a.b");
    let rows = r#"{"a":{"b":"inner"},"a.b":"whole"} {"A":{"B":"inner"}} {"a":null}"#;
    assert_eq!(read_with(rows, Column::Text, &names).unwrap().texts(), ["whole", "inner"]);
    let (named, usual) = (r#"{"a.b":"x"}"#, r#"{"text":"y"}"#);
    assert_mentions(&message(read_with(&format!("{named}\n{usual}"), Column::Text, &names)), &["a:2:", "no `a.b`"]);
    assert_mentions(&message(read_with(&format!("{usual}\n{named}"), Column::Text, &names)), &["a:1:", "no `a.b`"]);
}

#[test]
fn empty_texts_and_needed_labels_are_skipped_with_one_warning() {
    let json = r#"{"text":"a","label":1} {"text":null,"label":0} {"text":"b","label":null}"#.replace("} ", "}\n");
    for rows in ["text,label\na,1\n,0\nb,\n", &format!("\n{json}")] {
        let labelled = read_with(rows, Column::Labelled, &TextColumns::default()).unwrap();
        assert_eq!((labelled.texts(), labelled.input.warnings.len()), (vec!["a"], 1));
        assert_mentions(&labelled.input.warnings[0], &["skipped", ": 2", "line 3"]);
        assert_eq!(read_with(rows, Column::Text, &TextColumns::default()).unwrap().texts(), ["a", "b"]);
    }
}

#[test]
fn an_array_on_one_line_may_be_longer_than_the_limit_of_a_record() {
    let text = format!("{}é\u{1f600}", "word ".repeat(200));
    let count = MAX_RECORD_BYTES / text.len() + 1000;
    let rows = vec![serde_json::json!({ "text": text, "n": -1.5e-3, "flag": false }); count];
    let escaped = serde_json::json!(rows).to_string().replace('\u{1f600}', "\\ud83d\\ude00");
    assert!(read("a.json", escaped).unwrap().texts() == vec![text.as_str(); count]);
}

#[test]
fn a_json_record_may_be_cut_anywhere_by_the_end_of_a_buffer() {
    let record = r#"{"n": [-1.5e-3, NaN, -Infinity, true, null, 10], "text": "\ud83d\ude00 \"é\""}"#;
    for shift in 0..=record.len() {
        // The reader takes 64 KiB at a time.
        let padding = " ".repeat((1 << 16) - shift);
        let ascii = record.replace('é', "\\u00e9");
        assert_eq!(read("a.json", format!("[{padding}{ascii}]")).unwrap().texts(), ["\u{1f600} \"é\""], "{shift}");
    }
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
    let cases: [(&str, &[u8], &[&str]); _] = [
        ("a.csv", b"text,label\nTotal,0\nb,1\nTotal,1\n\n", &["a.csv:4:", "totals"]),
        ("a.jsonl", b"{\"text\":\"a\"}\n\n{\"body\":\"b\"}\n", &["a.jsonl:3:", "`text`", "body"]),
        ("a.jsonl", b"{\"text\":\"a\"}\n{\"text\":\"b\"\n{\"text\":\"c\"}\n", &["a.jsonl:2:", "invalid JSON"]),
        ("a.jsonl", b"{\"text\":\"a\",\"label\":NaN}", &["a.jsonl:1:", "0 or 1", "NaN"]),
        ("a.jsonl", b"{\"text\":\"a\"}\rplain words", &["a.jsonl:2:", "plain words"]),
        ("a.jsonl", b"{\"text\":7}", &["a.jsonl:1:", "must be a string", "7"]),
        ("a.jsonl", b"{\"text\":\"\"}", &["a.jsonl", "no rows"]),
        ("a.jsonl", b"{\"text\":[\"a\"]}\n{\"text\":[\"b\"]}", &["a.jsonl:1:", "`text.0`"]),
        ("a.jsonl", b"[\"q\",\"a\"]\n[\"q\",\"a\"]", &["a.jsonl:2:", "JSON object"]),
        ("a.json", b"[{\"text\":\"a\"},\n{\"text\":\"b\"}", &["a.json:1:", "ends before"]),
        ("a.json", b"{\"text\":[\"a\",\"b\"],\"label\":[1]}", &["a.json:1:", "equal length"]),
        ("a.csv", b"id,text\n1,a\nb\n", &["a.csv:3:", "ends before its text"]),
        ("a.csv", b"kind,body\ntext,a\ntext,b\n", &["a.csv:1:", "no header", "body", "text_column"]),
        ("a.csv", b"id,kind,body\n1,image,a\n2,text,b\n3,image,c\n", &["a.csv:1:", "body", "text_column"]),
        ("a.txt", b"id,comment_text\n1,a\n", &["a.txt:1:", "comment_text", "text_column"]),
        ("a.txt", b"caf\xc3\xa9\ncaf\xe9\n", &["a.txt:1:", "throughout"]),
        ("a.txt", b"\x80\x04\x95", &["a.txt", "pickle"]),
        ("a.parquet", b"text\na\n", &["a.parquet", "no Parquet file"]),
        ("a.csv", b"text,label\n\"a\nb\",1\nc,2\n", &["a.csv:4:", "0 or 1", "\"2\""]),
        ("a.csv", b"text,label\na,\n", &["a.csv:2:", "`label` is missing"]),
        ("a.csv", b"text,label\na,-0.5\n", &["a.csv:2:", "0 or 1", "-0.5"]),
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
