//! Starting from a saved model.

use super::*;

const FIRST: [&str; 2] = [
    "[IN:WEATHER rain in [SL:PLACE Oslo ] ]",
    "[IN:WEATHER rain in [SL:PLACE Oslo ] [SL:DAY now ] ]",
];
const SECOND: [&str; 2] =
    ["[IN:CALL phone [SL:WHO Ann ] ]", "[IN:CALL phone [SL:WHO [IN:CONTACT Ann ] ] back ]"];

fn continued(saved: &Model, config: &ModelConfig) -> Result<Model, crate::ModelError> {
    let dir = tempfile::tempdir().unwrap();
    snapshot(saved).save(dir.path()).unwrap();
    Model::for_training(config, &examples(&SECOND), Some(dir.path()), 2, FP32)
}

fn parses(model: &Model, trees: &[&str]) -> Vec<String> {
    let parses = snapshot(model).parse_words(&sentences(&examples(trees)), 1);
    parses.into_iter().map(|ranked| ranked[0].tree.to_string()).collect()
}

#[test]
fn new_labels_and_words_are_added_and_the_rest_is_kept() {
    for config in [bilstm(), transformer("distilbert")] {
        let saved = untrained(&ModelConfig { dropout: 0.0, ..config }, &examples(&FIRST));
        train(&saved, &examples(&FIRST), 60);
        let model = continued(&saved, &ModelConfig { dropout: 0.0, ..Default::default() }).unwrap();
        for (old, new) in saved.parameters().entries().iter().zip(model.parameters().entries()) {
            let kept = new.view_of(model.parameters().values()).narrow(0, 0, old.shape[0]);
            assert_eq!(kept, old.view_of(saved.parameters().values()), "{}", old.name);
        }
        train(&model, &examples(&SECOND), 60);
        assert_eq!(parses(&model, &SECOND), SECOND);
    }
}

#[test]
fn a_new_word_gets_a_row_of_its_own() {
    let mut config = bilstm();
    config.encoder.spelling = false;
    let saved = untrained(&config, &examples(&FIRST));
    let model = continued(&saved, &config).unwrap();
    let rows = get_embedding_indices;
    assert_eq!(rows(&saved, "phone"), rows(&saved, "unheard"));
    assert_ne!(rows(&model, "phone"), rows(&model, "unheard"));
    assert_eq!(rows(&model, "rain"), rows(&saved, "rain"));
}

#[test]
fn another_shape_is_refused_by_key() {
    let saved = untrained(&bilstm(), &examples(&FIRST));
    let error = continued(&saved, &config(json!({"encoder": {"hidden": 32}}))).err().unwrap();
    let expected = "model.encoder.hidden: the model in train.init_from has 19; set the same";
    assert_eq!(error.to_string(), expected);
}
