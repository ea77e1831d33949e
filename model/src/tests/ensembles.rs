//! Several networks in one model.

use super::*;

fn of(ensemble: usize, config: &ModelConfig) -> ModelConfig {
    ModelConfig { ensemble, ..config.clone() }
}

fn named(model: &Model, name: &str, flat: &Tensor) -> Tensor {
    model.parameters().entries().iter().find(|entry| entry.name == name).unwrap().view_of(flat)
}

#[test]
fn a_member_has_the_gradient_that_it_would_have_alone() {
    let examples = corpus(6);
    let [alone, three] = [1, 3].map(|members| untrained(&of(members, &bilstm()), &examples));
    let [expected, found] = [&alone, &three].map(|model| gradient(model, &loss(model, &examples)));
    for entry in alone.parameters().entries() {
        let share = named(&three, &entry.name, &found) * 3.0;
        assert_close(&entry.name, &share, &entry.view_of(&expected), 1e-5);
    }
}

#[test]
fn members_share_only_their_pretrained_start() {
    let model = untrained(&of(2, &transformer("bert")), &corpus(3));
    let (entries, values) = (model.parameters().entries(), model.parameters().values());
    let mut differing = 0;
    for entry in entries.iter().filter(|entry| !entry.name.starts_with("member")) {
        let twin = named(&model, &format!("member1.{}", entry.name), values);
        let is_same = twin.equal(&entry.view_of(values));
        assert!(is_same || !entry.pretrained, "{}", entry.name);
        differing += usize::from(!is_same);
    }
    assert!(differing > 5, "{differing}");
}

#[test]
fn every_kind_learns_as_an_ensemble_and_is_saved_whole() {
    let examples = examples(&["[IN:RAIN in [SL:PLACE Oslo ] ]", "[IN:CALL [SL:WHO Ann ] now ]"]);
    let small = json!({"min_count": 1, "embedding": 13, "hidden": 19});
    for kind in ["span", "frame", "flat"] {
        let config = config(json!({"kind": kind, "ensemble": 2, "dropout": 0, "encoder": small}));
        let (model, dir) = (untrained(&config, &examples), tempfile::tempdir().unwrap());
        train(&model, &examples, 60);
        snapshot(&model).save(dir.path()).unwrap();
        let parses = Parser::load(dir.path(), FP32).unwrap().parse_words(&sentences(&examples), 1);
        for (example, ranked) in examples.iter().zip(parses) {
            assert!(ranked[0].tree.root.leaves().any(|it| it.len() == 1), "{kind}");
            assert_eq!(ranked[0].tree.root.label, example.tree.root.label, "{kind}");
            // One member alone could give a half at most.
            assert!(ranked[0].confidence > 0.9, "{kind}: {}", ranked[0].confidence);
        }
    }
}
