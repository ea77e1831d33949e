//! Pretrained encoders against Python's `transformers`, and pretrained word vectors.

use std::fs;

use serde::Deserialize;

use super::*;

const FAMILIES: [&str; 4] = ["bert", "roberta", "xlm-roberta", "distilbert"];

/// What `fixtures/encoders.py` writes.
#[derive(Deserialize)]
struct Reference {
    encoder: String,
    sentences: Vec<Vec<String>>,
    states: Vec<f32>,
}

fn states(model: &Model, sentences: &[Vec<String>]) -> Tensor {
    let sentences: Vec<_> = sentences.iter().map(Vec::as_slice).collect();
    encode(model, &sentences).0
}

fn words(text: &str) -> Vec<String> {
    text.split(' ').map(str::to_owned).collect()
}

fn assert_matches_reference(folder: &Path) {
    let reference = fs::read(folder.join("reference.json")).unwrap();
    let reference: Reference = serde_json::from_slice(&reference).unwrap();
    let mut config = config(json!({"encoder": {"pretrained": reference.encoder}}));
    config.resolve_paths(folder);
    let found = states(&untrained(&config, &corpus(1)), &reference.sentences);
    let error = (found.view(-1) - Tensor::from_slice(&reference.states)).abs().max();
    println!("{}: off by at most {:.1e}", folder.display(), error.double_value(&[]));
    assert!(error.double_value(&[]) < 1e-4);
}

#[test]
fn hidden_states_equal_those_of_transformers() {
    for family in FAMILIES {
        assert_matches_reference(&fixture(family));
        espalier_torch_ext::without_fusion(|| assert_matches_reference(&fixture(family)));
    }
}

#[test]
#[ignore = "downloads; set REFERENCES to a folder of folders that fixtures/encoders.py recorded"]
fn published_encoders_equal_those_of_transformers() {
    let folders: Vec<_> = fs::read_dir(std::env::var("REFERENCES").unwrap()).unwrap().collect();
    assert!(!folders.is_empty());
    folders.into_iter().for_each(|folder| assert_matches_reference(&folder.unwrap().path()));
}

#[test]
fn a_word_without_subwords_keeps_its_place() {
    let model = untrained(&transformer("bert"), &corpus(1));
    let expected = states(&model, &[words("two _ large pizzas")]);
    for erased in ["\u{200B}", "\u{AD}", "\u{FFFD}"] {
        let found = states(&model, &[words(&format!("two {erased} large pizzas"))]);
        assert_close(erased, &found, &expected, 1e-6);
    }
}

#[test]
fn a_special_token_in_the_text_is_text() {
    let model = untrained(&transformer("bert"), &corpus(1));
    let rows = |text| get_embedding_indices(&model, text);
    assert_eq!(rows("[SEP]"), rows("[ sep ]"));
}

#[test]
fn a_sentence_longer_than_the_position_table_has_a_state_for_each_word() {
    for family in FAMILIES {
        let model = untrained(&transformer(family), &corpus(1));
        for sentence in [vec!["a-b-c-d-e-f-g-h".to_owned(); 20], vec!["ham".to_owned(); 256]] {
            assert_eq!(
                states(&model, std::slice::from_ref(&sentence)).size()[0],
                sentence.len() as i64 + 2
            );
        }
    }
}

/// The message for a copy of the tiny BERT in one of whose files `from` becomes `to`.
fn refusal_after(file: &str, from: &str, to: &str) -> String {
    let dir = tempfile::tempdir().unwrap();
    for name in ["config.json", "tokenizer.json", "model.safetensors"] {
        let mut bytes = fs::read(fixture("bert").join(name)).unwrap();
        if name == file {
            let at = bytes.windows(from.len()).position(|it| it == from.as_bytes()).unwrap();
            bytes.splice(at..at + from.len(), to.bytes());
        }
        fs::write(dir.path().join(name), bytes).unwrap();
    }
    let config = config(json!({"encoder": {"pretrained": dir.path()}}));
    Model::for_training(&config, &corpus(1), None, 1, FP32).err().unwrap().to_string()
}

#[test]
fn an_encoder_that_cannot_be_used_is_refused_by_name() {
    let cases = [
        ("config.json", "\"bert\"", "\"gpt2\"", "\"gpt2\" is not supported"),
        ("config.json", "\"gelu\"", "\"swish\"", "hidden_act is \"swish\""),
        ("config.json", "size\": 24", "size\": 32", "should be ["),
        ("model.safetensors", "1.output.dense.w", "1.output.dense.x", "1.output.dense.weight is m"),
        ("tokenizer.json", "{", "", "tokenizer.json: "),
    ];
    for (file, from, to, expected) in cases {
        let message = refusal_after(file, from, to);
        assert!(message.contains(expected), "{message}");
    }
}

fn with_vectors(text: &str) -> Result<Model, String> {
    let dir = tempfile::tempdir().unwrap();
    let vectors = dir.path().join("vectors.txt");
    fs::write(&vectors, text).unwrap();
    let encoder = json!({"vectors": vectors, "embedding": 2, "hidden": 4, "spelling": false});
    let examples = examples(&["[IN:ORDER ham ]"]);
    let model = Model::for_training(&config(json!({"encoder": encoder})), &examples, None, 1, FP32);
    model.map_err(|error| error.to_string())
}

#[test]
fn word_vectors_start_the_embeddings_of_seen_and_unseen_words() {
    let glove = "ham 1 -1\nCheese -1 1\ncheese 5 5\n. . . 3 3\n";
    let word2vec = "\u{FEFF}2 2\r\nham 2e0 -2 \r\n\r\ncheese -2 2 \r\n";
    for text in [glove, word2vec] {
        let model = with_vectors(text).unwrap();
        let found = encode(&model, &[&words("Ham cheese")]).1.unwrap();
        let expected = Tensor::from_slice2(&[[0.3_f32, -0.3], [-0.3, 0.3]]);
        assert_close("embeddings", &found.narrow(0, 1, 2), &expected, 1e-6);
    }
}

#[test]
fn bad_word_vectors_are_refused_with_their_line() {
    let cases = [
        ("ham 1 2 3\n", ":1: the vector has 3 numbers, but model.encoder.embedding is 2"),
        ("ham 1 2\negg 1 NaN\n", ":2: a value is not a finite number"),
        ("", "there are no vectors"),
    ];
    for (text, expected) in cases {
        let message = with_vectors(text).err().unwrap();
        assert!(message.contains(expected), "{message}");
    }
}
