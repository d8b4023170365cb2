use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use trimtab_fixtures::{assert_close, assert_has, assert_mentions, message};
use trimtab_pricing::{Buyer, Error, Market, Seller, Silent, SimulationConfig, Valued, credit, quote, simulate};

use crate::vectors;

fn read(market: &Value) -> Result<Market, Error> {
    let folder = tempfile::tempdir().unwrap();
    let values = json!({ "format": "trimtab.pricing-value/1", "sellers": [{ "seller": "a", "value": 300 }, { "seller": "gone", "value": 1 }] });
    std::fs::write(folder.path().join("values.json"), values.to_string()).unwrap();
    std::fs::write(folder.path().join("market.json"), market.to_string()).unwrap();
    Market::read(folder.path().join("market.json"))
}

#[test]
fn quotes_and_simulations_are_those_of_the_vectors() {
    for case in vectors()["quotes"].as_array().unwrap() {
        let market = read(&case["market"]).unwrap();
        let report = quote(&market, &mut Silent).unwrap();
        assert_has(&json!(report), &json!({ "sellers": case["sellers"], "buyers": case["buyers"] }), 1e-9, 0.0);
        assert_eq!(report.header.warnings.len(), usize::from(case["name"].as_str().unwrap().contains("displaces")));
        if let Some(flags) = case["simulate"]["args"].as_str() {
            let mut config = SimulationConfig::default().rounds(6).discount(0.9);
            config.flat = flags.contains("--flat").then_some(2.0);
            assert_has(
                &json!(simulate(&market, &config, &mut Silent).unwrap().policies),
                &case["simulate"]["policies"],
                1e-9,
                1.0,
            );
        }
    }
}

#[test]
fn a_lone_buyers_total_is_the_closed_form_and_fair_pay_wins_only_for_the_patient() {
    let market = Market::new([Seller::new("a")], [Buyer::new("b", 6.0).value("a", 10.0)]).unwrap();
    for (discount, is_fair_best) in [(0.5, false), (0.7, true)] {
        let policies = simulate(&market, &SimulationConfig::default().discount(discount).rounds(500), &mut Silent)
            .unwrap()
            .policies;
        assert_close(
            policies.iter().map(|policy| policy.buyer_total),
            [4.0 / (1.0 - discount), 7.0 / (1.0 - discount / 2.0)],
            1e-12,
        );
        assert_eq!(policies[1].overtaken.is_some(), is_fair_best);
    }
}

#[test]
fn a_buyer_takes_its_values_from_a_report_beside_the_market() {
    let market = json!({ "sellers": [{ "name": "a" }], "buyers": [{ "name": "b", "budget": 9, "report": "values.json", "rate": 0.01 }] });
    let report = quote(&read(&market).unwrap(), &mut Silent).unwrap();
    assert_eq!(report.quote.sellers[0].price, Some(3.0));
    assert_mentions(&report.header.warnings[0], &["ignored", "gone"]);
}

#[test]
fn a_fault_of_a_market_names_its_place() {
    let many: Value = (0..21).map(|number| json!({ "name": number.to_string() })).collect();
    for (place, value, parts) in [
        ("/buyers/0/budget", json!(-1), &["buyers[0].budget", "negative"][..]),
        ("/buyers/0/values", json!({ "z": 1 }), &["buyers[0].values", "no seller \"z\""]),
        ("/buyers/0/values", json!({ "a": 1e300 }), &["buyers[0].values", "within"]),
        (
            "/buyers/0/bundles",
            json!([{ "sellers": ["a", "a"], "extra": 1 }]),
            &["buyers[0].bundles[0].sellers", "repeated"],
        ),
        ("/buyers/0/report", json!("values.json"), &["buyers[0]", "not both"]),
        ("/buyers", json!([]), &["buyers: there are none"]),
        ("/sellers", json!([{ "name": "a" }, { "name": "a" }]), &["sellers[1].name", "repeated"]),
        ("/sellers", json!([{ "name": "a", "cots": 1 }]), &["sellers[0]", "cots"]),
        ("/sellers", many, &["limit is 20", "value --budget"]),
    ] {
        let buyer = json!({ "name": "b", "budget": 1, "values": {}, "bundles": [], "report": null });
        let mut market = json!({ "sellers": [{ "name": "a" }], "buyers": [buyer] });
        *market.pointer_mut(place).unwrap() = value;
        assert_mentions(&message(read(&market)), parts);
    }
    for config in [
        SimulationConfig::default().pay([0.0]),
        SimulationConfig::default().discount(1.5),
        SimulationConfig::default().rounds(0),
    ] {
        assert_mentions(&message(config.check()), &["the setting"]);
    }
}

#[test]
fn copies_earn_nothing_more_and_a_harmful_seller_gets_no_share() {
    let texts =
        [("x", "a", 6.0), ("x", "a", 6.0), ("x", "b", 6.0), ("y", "b", 6.0), ("held", "c", 99.0), ("z", "c", -1.0)];
    let (items, sellers) =
        credit(&texts.map(|(key, seller, value)| Valued::new(key, seller, value)), &["held"], Some(8.0)).unwrap();
    assert_eq!(items.iter().map(|item| item.credit).collect::<Vec<_>>(), [3.0, 0.0, 3.0, 6.0, 0.0, -1.0]);
    assert_eq!(sellers.iter().flat_map(|seller| seller.pay).collect::<Vec<_>>(), [2.0, 6.0, 0.0]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

    /// Amounts are tenths, so that ties are many and none is exact in binary. The scan is in whole numbers.
    #[test]
    fn the_fair_price_is_the_best_of_a_scan_of_every_price(
        prices in [0..9_i32, 0..9_i32],
        buyers in prop::collection::vec((0..20_i32, [-2..9_i32, -2..9_i32, -2..9_i32], -5..6_i32), 1..5),
    ) {
        let sales = |price: i32| buyers.iter().filter(|(budget, values, extra)| {
            let sum = |amounts: [i32; 3], bundle: usize| (0..3).filter(|bit| bundle >> bit & 1 == 1).map(|bit| amounts[bit]).sum::<i32>();
            let cost = |bundle| sum([prices[0], prices[1], price], bundle);
            let surplus = |&bundle: &usize| sum(*values, bundle) + if bundle & 5 == 5 { *extra } else { 0 } - cost(bundle);
            (0..8).filter(|&bundle| cost(bundle) <= *budget).max_by_key(surplus).unwrap() >= 4
        }).count();
        let best = (1..=20).rev().max_by_key(|&price| price as usize * sales(price)).filter(|&price| sales(price) > 0);

        let money = |tenths: i32| f64::from(tenths) / 10.0;
        let sellers = [Seller::new("a").price(money(prices[0])), Seller::new("b").price(money(prices[1])), Seller::new("c")];
        let buyers = buyers.iter().enumerate().map(|(number, (budget, values, extra))| {
            let buyer = Buyer::new(&number.to_string(), money(*budget)).bundle(["a", "c"], money(*extra));
            ["a", "b", "c"].iter().zip(values).fold(buyer, |buyer, (name, value)| buyer.value(name, money(*value)))
        });
        let entrant = quote(&Market::new(sellers, buyers).unwrap(), &mut Silent).unwrap().quote.sellers.remove(2);
        prop_assert_eq!((entrant.price.map(|price| (10.0 * price).round() as i32), entrant.sales), (best, best.map_or(0, sales)));
    }
}
