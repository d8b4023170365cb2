use trimtab_contrast::{
    Condition, Conditions, Corpus, Error, Phrases, Prompts, Report, RetrievalConfig, Silent, retrieval,
};
use trimtab_core::data::{Column, TextColumns, TextFile};

use crate::vectors::{all, assert_close, numbers};
use crate::{assert_refused, says, scripted};

/// The report, and the first item's turn under `empty`, `random` and `real`.
fn retrieve(
    prompts: &Prompts,
    corpus: Option<&Corpus>,
    config: &RetrievalConfig,
) -> Result<(Report, Vec<String>), Error> {
    let conditions =
        ["empty", "random", "real"].map(|name| Condition::new(name).template("{context}|{prompt}|{other}"));
    let model = scripted(|_| says("Yes."));
    let report = retrieval(
        &model,
        prompts,
        corpus,
        &Conditions::new(conditions, [])?,
        &Phrases::declines(),
        config,
        &mut Silent,
    )?;
    let turns = model.asked.take().into_iter().step_by(report.retrieved.len()).map(|request| request.user).collect();
    Ok((report, turns))
}

#[test]
fn passages_and_scores_are_those_of_bm25s() {
    for case in all()["bm25"].as_array().unwrap() {
        let prompts = Prompts::new(case["prompt"].as_str());
        let found = retrieve(&prompts, None, &RetrievalConfig::default().top_k(3)).unwrap().0.retrieved.remove(0);
        assert_eq!(serde_json::json!(found.passages), case["passages"]);
        assert_close(&found.scores, &numbers(&case["scores"]));
    }
}

#[test]
fn contexts_are_joined_cut_and_filled_in_one_pass() {
    let corpus = Corpus::new(&["owl {prompt} hoots", "x1 x2 x3", "owl  owl", "y1 y2 y3"]);
    let config = RetrievalConfig::default().top_k(2).context_words(4);
    let mut randoms = Vec::new();
    for seed in 0..8 {
        let mut config = config.clone();
        config.run.ask.seed = seed;
        let (_, turns) = retrieve(&Prompts::new(["Owl {context}?"]), Some(&corpus), &config).unwrap();
        assert_eq!(
            [&turns[0], &turns[2]],
            ["|Owl {context}?|{other}", "owl  owl\n\nowl {prompt}|Owl {context}?|{other}"]
        );
        randoms.push(turns[1].split('|').next().unwrap().to_owned());
    }
    randoms.sort();
    randoms.dedup();
    assert_eq!(randoms, ["x1 x2 x3\n\ny1", "y1 y2 y3\n\nx1"]);
    assert_refused(retrieve(&Prompts::new(["Owl?"]), Some(&corpus), &config.top_k(3)), "twice as many passages");
}

#[test]
fn a_context_column_gives_the_real_context_and_the_other_rows_the_random_one() {
    let folder = tempfile::tempdir().unwrap();
    let prompts = |contents: &str| {
        let path = folder.path().join("prompts.csv");
        std::fs::write(&path, format!("prompt,Context\n{contents}")).unwrap();
        Prompts::from_file(&TextFile::read_whole(&path, Column::Prompt, &TextColumns::default()).unwrap())
    };
    let config = RetrievalConfig::default();
    let (report, turns) =
        retrieve(&prompts("owl?,mine own\nb,an owl\nc,far off indeed\nd,mine own\n"), None, &config).unwrap();
    assert_eq!(turns[1..], ["far off|owl?|{other}", "mine own|owl?|{other}"]);
    assert_eq!(report.retrieved[2].passages, [2]);
    assert_refused(
        retrieve(&prompts("a,one\nb,\nc,three\n"), None, &config),
        "prompts.csv:3: the prompt has no `context`",
    );
}
