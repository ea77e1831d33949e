//! What a user of a [`Parser`] can rely on.

use std::collections::HashSet;
use std::fs;

use espalier_common::config::SpanDecoder;
use espalier_common::corpus::Corpus;
use espalier_common::limits::MAX_WORDS;

use super::*;
use crate::Parse;

fn span_settings() -> impl Iterator<Item = ModelConfig> {
    let settings = [
        json!({}),
        json!({"edges": false}),
        json!({"edges": false, "decoder": "greedy"}),
        json!({"edges": false, "loss": "margin"}),
    ];
    settings
        .into_iter()
        .map(|span| ModelConfig { span: config(json!({"span": span})).span, ..bilstm() })
}

fn as_corpus(examples: &[Example]) -> Corpus {
    Corpus { path: "dev.txt".into(), examples: examples.to_vec(), skipped: Vec::new() }
}

fn trees(parses: &[Vec<Parse>]) -> Vec<String> {
    parses.iter().flatten().map(|parse| parse.tree.to_string()).collect()
}

#[test]
fn every_setting_with_exact_decoding_learns_a_small_corpus() {
    let examples = corpus(6);
    for config in span_settings().filter(|config| config.span.decoder == SpanDecoder::Cky) {
        let model = untrained(&ModelConfig { dropout: 0.0, ..config.clone() }, &examples);
        train(&model, &examples, 150);
        let scores = snapshot(&model).evaluate(&[as_corpus(&examples)]);
        assert_eq!(scores.exact_match, 1.0, "{:?}", config.span);
    }
}

#[test]
fn a_parse_is_valid_and_does_not_depend_on_its_batch() {
    let examples = corpus(30);
    for config in
        span_settings().chain([transformer("bert"), ModelConfig { ensemble: 2, ..bilstm() }])
    {
        let model = untrained(&config, &examples);
        train(&model, &examples[..8], 15);
        let (parser, sentences) = (snapshot(&model), sentences(&examples));
        for (words, batched) in sentences.iter().zip(parser.parse_words(&sentences, 3)) {
            let alone = parser.parse_words(&[words], 3);
            assert_eq!(trees(&alone), trees(std::slice::from_ref(&batched)));
            assert!((alone[0][0].confidence - batched[0].confidence).abs() < 1e-4);
            assert!(batched.iter().all(|it| it.tree.is_valid() && it.tree.words == *words));
            assert_eq!(trees(&alone).into_iter().collect::<HashSet<_>>().len(), batched.len());
        }
    }
}

#[test]
fn a_sentence_outside_the_limits_gets_no_parse_and_harms_no_other() {
    let parser = snapshot(&untrained(&bilstm(), &corpus(5)));
    let sentences = [0, 1, MAX_WORDS + 1, MAX_WORDS].map(|words| vec!["ham".to_owned(); words]);
    let parses = parser.parse_words(&sentences.each_ref().map(Vec::as_slice), 1);
    assert_eq!(parses.iter().map(Vec::len).collect::<Vec<_>>(), [0, 1, 0, 1]);
}

#[test]
fn an_unseen_label_counts_as_wrong_and_is_reported() {
    let parser = snapshot(&untrained(&bilstm(), &examples(&["[IN:CANCEL cancel ]"])));
    let dev = as_corpus(&examples(&["[IN:CANCEL stop ]", "[IN:HELP help ]"]));
    let [warning] = &parser.warnings(&dev)[..] else { panic!("one warning") };
    assert!(warning.contains("\"IN:HELP\" (line 2)"), "{warning}");
    assert_eq!(parser.evaluate(&[dev]).exact_match, 0.5);
}

#[test]
fn labels_with_and_without_a_prefix_do_not_mix() {
    let mixed = examples(&["[IN:CANCEL cancel ]", "[HELP help ]"]);
    let error = Model::for_training(&bilstm(), &mixed, None, 1, FP32).err().unwrap().to_string();
    assert!(error.contains("\"HELP\" (line 2) has no prefix"), "{error}");
}

#[test]
fn a_saved_model_parses_as_it_did() {
    let examples = corpus(8);
    for config in [bilstm(), transformer("xlm-roberta")] {
        let (model, dir) = (untrained(&config, &examples), tempfile::tempdir().unwrap());
        train(&model, &examples, 20);
        let mut parser = snapshot(&model);
        parser.calibrate(&[as_corpus(&examples)]);
        parser.save(dir.path()).unwrap();
        let (loaded, sentences) = (Parser::load(dir.path(), FP32).unwrap(), sentences(&examples));
        assert_eq!(loaded.parse_words(&sentences, 2), parser.parse_words(&sentences, 2));
    }
}

#[test]
fn a_damaged_or_newer_model_is_refused() {
    let parser = snapshot(&untrained(&bilstm(), &corpus(2)));
    let refusal = |file: &str, change: fn(Vec<u8>) -> Vec<u8>| {
        let dir = tempfile::tempdir().unwrap();
        parser.save(dir.path()).unwrap();
        let path = dir.path().join(file);
        fs::write(&path, change(fs::read(&path).unwrap())).unwrap();
        Parser::load(dir.path(), FP32).err().unwrap().to_string()
    };
    for file in ["model.json", "model.safetensors"] {
        let message = refusal(file, |bytes| bytes[..bytes.len() / 2].to_vec());
        assert!(message.contains(file), "{message}");
    }
    let message = refusal("model.json", |_| br#"{"format_version": 99}"#.to_vec());
    assert!(message.contains("upgrade Espalier"), "{message}");
}
