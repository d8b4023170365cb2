use trimtab_core::{device, progress::Silent};
use trimtab_fixtures::{assert_close, assert_opens_whole, expected, folder, ids};
use trimtab_models::{
    DiffReport, GenerateConfig, GenerateReport, Hooks, ScoreReport, Scores, TextModel, compare, generate, score,
};

#[test]
fn stored_reports_open_whole() {
    assert_opens_whole::<GenerateReport>(include_str!("../stored/generate-1.json"));
    assert_opens_whole::<ScoreReport>(include_str!("../stored/score-1.json"));
    assert_opens_whole::<ScoreReport>(include_str!("../stored/score-classifier-1.json"));
    assert_opens_whole::<trimtab_models::EvalReport>(include_str!("../stored/eval-1.json"));
    assert_opens_whole::<DiffReport>(include_str!("../stored/diff-1.json"));
}

#[test]
fn a_program_gets_the_commands_reports_from_strings() {
    let case = &expected("gpt2")["texts"][0];
    let texts = [case["text"].as_str().unwrap()];
    let model = crate::decoder("gpt2");
    let config = GenerateConfig::default().max_tokens(12);
    let generated = generate(&model, &texts, &config, &mut Hooks::new(), &mut Silent).unwrap();
    assert_eq!(generated.outputs[0].generation.token_ids, ids(&case["greedy"]));
    assert_eq!(generated.header.provenance.model, Some(folder("gpt2")));

    let compared = compare(model.checkpoint(), model.checkpoint(), Some(&texts), &device::cpu(), &mut Silent).unwrap();
    assert_eq!((compared.diff.changed.len(), compared.kl), (0, Some(0.0)));

    let scores = score(&TextModel::Causal(model), &texts, &mut Silent).unwrap().scores;
    let Scores::Likelihoods { items, .. } = scores else { panic!("{scores:?}") };
    assert_close([items[0].log_likelihood], case["log_likelihood"].as_f64(), 1e-5);
}
