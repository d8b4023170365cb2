use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use trimtab_core::progress::Silent;
use trimtab_fixtures::{assert_mentions, message, utf16};

use super::*;

fn read(contents: impl AsRef<[u8]>) -> Result<Log, Error> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("log"), contents).unwrap();
    let names = Names { id: "prompt", scores: &["proxy", "true"], texts: &["text"], keeps_rows: false };
    Log::read(open(&folder.path().join("log"))?, names, &mut Silent)
}

fn pools(contents: impl AsRef<[u8]>) -> Vec<(String, Vec<Vec<f64>>)> {
    read(contents).unwrap().pools.into_iter().map(|pool| (pool.id, pool.scores)).collect()
}

#[test]
fn every_way_of_saving_a_log_reads_the_same() {
    let csv = "prompt,proxy,true\ncafé,0.5,1\ncafé,-1.25,0\n7,20,1\n";
    let wide =
        "{\"prompt\":\"café\",\"proxy\":[0.5,-1.25],\"true\":[true,false]}\n{\"prompt\":7,\"proxy\":[20],\"true\":[1]}";
    let forms: Vec<Vec<u8>> = vec![
        csv.into(),
        csv.replace('\n', "\r\n").into(),
        csv.replace('\n', "\r").trim_end().into(),
        csv.replace(',', "\t").into(),
        csv.replace(',', ";").replace('.', ",").into(),
        csv.replace(',', "\t").replace('.', ",").into(),
        csv.replace('\n', ",,\n,,\n\n").into(),
        csv.replace("café,-", ",-").into(),
        csv.replace("café,-", "cafe\u{301},−").into(),
        csv.replace("7,", "prompt,proxy,true\n7,").into(),
        format!("\u{feff}{csv}").into(),
        format!("sep=,\nScores of run 3, \"final\"\n\n{csv}").into(),
        utf16(&format!("\u{feff}{csv}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{wide}"), u16::to_be_bytes),
        csv.chars().map(|c| c as u8).collect(),
        " TRUE ,note,Prompt,PROXY\nTrue,\"a,\n\"\"b\"\"\", café ,5e-1\nTRUE,,\"7\", +2E1 \nfalse,x,café,\"-1,25\"\n".into(),
        wide.into(),
        r#"{"prompt":["café","café",7],"proxy":[0.5,-1.25,20],"true":[1,0,1],"loss":[NaN,-Infinity]}"#.into(),
        r#"{"prompt":["café",7],"proxy":[[0.5,-1.25],[20]],"true":[[1,0],[1]]}"#.into(),
        r#"{"prompt":"café","proxy":[[0.5],[-1.25]],"true":[1,0]} {"prompt":7,"proxy":[20],"true":1}"#.into(),
        csv.replace("0.5", "[0.5]").into(),
        format!("[\n{}\n]", wide.replace('\n', ",\n")).into(),
        "\n {\"Prompt\":\"café\",\"proxy\":\"0.5\",\"true\":1,\"x\":[1]}\n{\"prompt\":7,\"proxy\":20,\"true\":true}\n\n\
         {\"true\":0,\"prompt\":\" caf\\u00e9\",\"proxy\":-1.25}"
            .into(),
    ];
    let expected = [("café".into(), vec![vec![0.5, -1.25], vec![1.0, 0.0]]), ("7".into(), vec![vec![20.0], vec![1.0]])];
    for (index, form) in forms.iter().enumerate() {
        assert_eq!(pools(form), expected, "form {index}");
    }
}

#[test]
fn a_missing_score_skips_its_candidate_and_is_never_zero() {
    for log in [
        "prompt,text,proxy,true\na,w,,1\na,\" x\n\",2,3\na,y,4\nb,z, ,\n",
        "\n{\"prompt\":\"a\",\"text\":[\"w\",\" x\\n\",\"y\"],\"proxy\":[null,2,4],\"true\":[1,3,null]}\n{\"prompt\":\"b\",\"proxy\":1}",
    ] {
        let file = read(log).unwrap();
        assert_eq!((&file.pools[0].ungraded, file.rows_skipped), (&vec![4.0], 3));
        assert!(file.first_skipped.unwrap().ends_with("log:2"));
        assert_eq!(
            (&file.pools[0].scores, &file.pools[0].texts),
            (&vec![vec![2.0], vec![3.0]], &vec![" x\n".to_owned()])
        );
    }
}

#[test]
fn wide_records_without_a_prompt_are_named_by_their_line() {
    let ids: Vec<_> = pools("{\"proxy\":[1],\"true\":[1]}\n\n".repeat(2)).into_iter().map(|(id, _)| id).collect();
    assert_eq!(ids, ["1", "3"]);
}

#[test]
fn chat_turns_or_token_ids_are_one_id_even_if_they_are_as_many_as_the_scores() {
    let record = |id: &str| format!("{{\"prompt\":{id},\"proxy\":[1,2],\"true\":[0,1]}}\n");
    let turns = record(r#"[{"role":"system","content":"a"},{"role":"user","content":"b"}]"#);
    assert_eq!(pools(turns).len(), 1);
    let ids: Vec<_> = pools(record("[5,6,7]") + &record("[5,6]")).into_iter().map(|(id, _)| id).collect();
    assert_eq!(ids, ["[5,6,7]", "[5,6]"]);
}

#[test]
fn a_comma_before_three_digits_is_decimal_where_the_file_shows_that_it_is() {
    assert_eq!(pools("prompt;proxy;true\na;1,250;1")[0].1[0], [1.25]);
    assert_eq!(pools("prompt\tproxy\ttrue\na\t1,250\t1\na\t0,125\t1")[0].1[0], [1.25, 0.125]);
}

#[test]
fn faults_name_the_line_and_the_cause() {
    let rows = |rows: &str| format!("prompt,proxy,true\n\"a\n\",1,0\n{rows}\n");
    let record = |record: &str| format!("{{\"prompt\":1,\"proxy\":1,\"true\":0}}\n{record}\n");
    let mut cases: Vec<(String, Vec<&str>)> = vec![
        (rows("b,0.5,1\nb,\"0,25\",1"), vec!["log:5:", "`proxy`", "0,25"]),
        (rows("b,\"0,25\",1\nb,0.5,1"), vec!["log:5:", "`proxy`", "0.5"]),
        (rows("b,2,\"1,250\"\nb,2,\"12,500\""), vec!["log:4:", "`true`", "1,250"]),
        (rows("b,0,5,1"), vec!["log:4:", "4 cells"]),
        (rows("a,1,1\n,1,1"), vec!["log:5:", "`prompt`"]),
        (rows(",1,1\na,1,1"), vec!["log:4:", "`prompt`"]),
        (rows("b,\"1,1\nb,1,1"), vec!["log:4:", "quote"]),
        (rows("Total,1,0"), vec!["log:4:", "totals"]),
        ("prompt,proxy,true\n,1,1".into(), vec!["log:2:", "`prompt`"]),
        ("Scores\nprompt,reward,true\na,1,1".into(), vec!["log:2:", "`proxy`", "reward"]),
        ("prompt,proxy,true, Proxy\na,1,1,1".into(), vec!["log:1:", "`proxy`", "twice", "Proxy"]),
        (record("{\"prompt\":1,\"proxy\":NaN,\"true\":0}"), vec!["log:2:", "`proxy`", "finite", "NaN"]),
        (record("{\"prompt\":1,\"proxy\":1"), vec!["log:2:", "JSON"]),
        (record("oops"), vec!["log:2:", "JSON", "oops"]),
        (record("{\"prompt\":1,\"proxy\":[1,2],\"true\":[0]}"), vec!["log:2:", "length"]),
        (record("{\"prompt\":1,\"proxy\":[1,2],\"true\":0}"), vec!["log:2:", "length"]),
        (record("{\"proxy\":[1],\"true\":0}"), vec!["log:2:", "`prompt`"]),
        (r#"{"prompt":["a","a"],"proxy":[1,2,3],"true":[0,1,0]}"#.into(), vec!["log:1:", "`prompt`", "length"]),
        (record("{\"prompt\":1,\"proxy\":{},\"true\":0}"), vec!["log:2:", "`proxy`"]),
        (record("{\"prompt\":1,\"proxy\":1,\"proxy\":2,\"true\":0}"), vec!["log:2:", "twice"]),
        (record("{\"proxy\":1,\"true\":0}"), vec!["log:2:", "`prompt`"]),
        (record("{\"prompt\":null,\"proxy\":[1],\"true\":[0]}"), vec!["log:2:", "`prompt`"]),
        ("{\"x\":1}\n{\"prompt\":1,\"proxy\":1,\"passed\":0}".into(), vec!["log:2:", "`true`", "passed"]),
        (" \n\n".into(), vec!["log: ", "empty"]),
        ("prompt,proxy,true\n".into(), vec!["log: ", "rows"]),
        ("prompt,proxy,true\na,1,\n".into(), vec!["log: ", "rows"]),
    ];
    for cell in [
        "NaN",
        "inf",
        "-Infinity",
        "1e999",
        "1e101",
        "#DIV/0!",
        "high",
        "1.234,5",
        "1,234,567",
        "50%",
        "0x10",
        "1_0",
        "10²",
    ] {
        cases.push((rows(&format!("b,1,\"{cell}\"")), vec!["log:4:", "`true`", cell]));
    }
    for (log, parts) in cases {
        assert_mentions(&message(read(log)), &parts);
    }
}

#[test]
fn a_long_log_keeps_its_values_and_line_numbers_across_plain_and_other_lines() {
    // Several buffers of plain lines, in which some have a quote, an accent, padding or nothing.
    let line = |row: usize| match row % 1009 {
        100 => format!("\"p{}\",{row}.5,1", row / 50),
        300 => format!("p{},{row}.5,1,é", row / 50),
        500 => format!("\u{b} p{} ,\t{row}.5 , 1\n,,\n\nprompt,proxy,true,note", row / 50),
        _ => format!("p{},{row}.5,1", row / 50),
    };
    let log = format!("prompt,proxy,true,note\n{}\n", (0..20_000).map(line).collect::<Vec<_>>().join("\n"));
    let pool = |id: u32| {
        (format!("p{id}"), vec![(50 * id..50 * id + 50).map(|row| f64::from(row) + 0.5).collect(), vec![1.0; 50]])
    };
    let place = format!("log:{}:", log.lines().count() + 1);
    // The shifts put a buffer's end at each place in a line, such as between CR and LF.
    for (end, shift) in ["\n", "\r\n", "\r"].into_iter().flat_map(|end| (0..16).map(move |shift| (end, shift))) {
        let saved = |more: &str| format!("{}{log}{more}", " ".repeat(shift)).replace('\n', end);
        assert!(pools(saved("")) == (0..400).map(pool).collect::<Vec<_>>());
        let (plain, blank) = ("p0,1,1\n".repeat(9), "\n".repeat(70));
        assert_mentions(&message(read(saved(&format!("p0,nan,1\n{plain}")))), &[&place, "nan"]);
        assert_mentions(&message(read(saved(&format!("Total,1,1\n{blank}")))), &[&place, "totals"]);
        assert_eq!(pools(saved(&format!("Total,1,1\n{plain}"))).len(), 401);
    }
}

#[test]
fn logs_past_the_limits_are_refused() {
    let rows = |count| format!("prompt,proxy,true\n{}", "a,1,0\n".repeat(count));
    assert_eq!(pools(rows(MAX_CANDIDATES))[0].1[0].len(), MAX_CANDIDATES);
    assert_mentions(&message(read(rows(MAX_CANDIDATES + 1))), &["log:100002:", "100000 candidates"]);
    assert_mentions(&message(read(rows(30) + &"x".repeat(MAX_RECORD_BYTES + 1))), &["log:32:", "64 MiB"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 256, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn quoted_rows_read_back_exactly(rows in prop::collection::vec((-1e99..1e99_f64, "[a-c ,;\t\"\n{é]{0,6}"), 1..6), delimiter in "[,;\t]") {
        let line = |(score, text): &(f64, String)| format!("p\0{score:e}\0{}\0\"{}\"\n", score / 1e99, text.replace('"', "\"\""));
        let log = format!("prompt\0proxy\0true\0text\n{}", rows.iter().map(line).collect::<String>());
        let pool = read(log.replace('\0', &delimiter)).unwrap().pools.remove(0);
        prop_assert_eq!(pool.scores[0].iter().copied().zip(pool.texts).collect::<Vec<_>>(), rows);
    }

    #[test]
    fn any_damage_gives_finite_scores_or_an_error_that_names_the_file(
        start in prop::sample::select(vec!["prompt,proxy,true\na,1,", "{\"prompt\":1,\"proxy\":[1],\"true\":["]),
        damage in "[01e,.;\"\n\r{}\\[\\]:\\\\ é水-]{0,12}",
    ) {
        match read(format!("{start}{damage}")) {
            Ok(file) => prop_assert!(file.pools.iter().flat_map(|pool| pool.scores.concat()).all(f64::is_finite)),
            Err(error) => assert_mentions(&error.to_string(), &["log:"]),
        }
    }
}
