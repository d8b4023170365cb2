//! `trimtab pricing`.

use serde_json::json;
use trimtab_fixtures::{Scratch, assert_mentions, example};

use crate::{assert_refused, finish, quiet_report, trimtab};

#[test]
fn saved_values_become_prices() {
    let scratch = Scratch::new("gpt2");
    let value = format!(
        "pricing value --model model --data {} --validation {}",
        example("offers.jsonl"),
        example("validation.txt")
    );
    let [summary, warnings] = finish(&mut trimtab(&scratch, &format!("{value} --budget 10 --report values.json")), 0);
    assert_mentions(&(summary + &warnings), &["can game", "Most helpful", "leaked"]);
    assert_refused(&mut trimtab(&scratch, &format!("{value} --seller-col vendor")), &["offers.jsonl:1:", "`vendor`"]);

    let buyer = json!({ "name": "lab", "budget": 1e9, "report": "values.json", "rate": 2 });
    scratch.write("market.json", json!({ "sellers": [{ "name": "kitchen" }], "buyers": [buyer] }).to_string());
    let worth = trimtab_fixtures::read_json(scratch.path("values.json"))["sellers"][0]["value"].as_f64().unwrap();
    assert_eq!(
        quiet_report(&mut trimtab(&scratch, "pricing quote --market market.json"))["sellers"][0]["price"],
        2.0 * worth
    );
    assert_refused(
        &mut trimtab(&scratch, "pricing quote --market market.json --report values.json"),
        &["which this run reads"],
    );
}

#[test]
fn the_plot_names_every_policy() {
    let scratch = Scratch::new("gpt2");
    let simulate = format!("pricing simulate --market {} --plot pay.svg", example("market.json"));
    finish(&mut trimtab(&scratch, &format!("{simulate} --pay 0.1,0.2,0.3,0.4,0.5,0.6,0.7 --flat 2")), 0);
    assert_mentions(&std::fs::read_to_string(scratch.path("pay.svg")).unwrap(), &["fair", "pay 0.7", "flat 2"]);
    assert_refused(&mut trimtab(&scratch, &format!("{simulate} --flat -1")), &["--flat"]);
}
