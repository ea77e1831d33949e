//! Each format as its publishers ship it.

use std::fs;

use espalier_common::corpus::{Corpus, CorpusError, ReadOptions};
use espalier_common::tree::Span;
use tempfile::TempDir;

use crate::{assert_mentions, assert_refused, printed, read, read_with, skipping};

pub const TREES: &str = "[IN:PLAY play [SL:SONG Help ] ]\n[IN:STOP stop ]\n";

pub const TOP: &str = "Sam's song\tSam 's song\t[IN:PLAY [SL:ARTIST Sam ] 's song ]\n";

pub const TOPV2: &str = "domain\tutterance\tsemantic_parse
music\t\"Help\"  now\t[IN:PLAY \" [SL:SONG Help ] \" now [SL:DATE_TIME ] ]
music\t\"stop\t[IN:STOP \" stop ]
music\tstop it\"\t[IN:STOP stop it \" ]
";

pub const PIZZA: &str = r#"{"dev.SRC": "two pies", "dev.EXR": "(ORDER (NUMBER 2 ) )", "dev.TOP": "(ORDER (NUMBER two ) pies )", "dev.PCFG_ERR": "False"}"#;

pub const JSON_LIST: &str = r#"[
  {"text": "hi", "tree": "[IN:GREET hi ]"},
  {
    "tree": "[IN:STOP stop ]", "id": 2
  }
]"#;

pub const MTOP: &str = concat!(
    "1\tIN:SEND\t9:13:SL:BODY\tcall Al: call\tmessaging\ten_XX\t[IN:SEND [SL:BODY call ] ]\t",
    r#"{"tokens":["call","Al",":","call"],"tokenSpans":[{"start":0},{"start":5},{"start":7},{"start":9}]}"#
);

pub const ATIS_FRAMES: &str = concat!(
    "to new york monday or friday .\tO B-city I-city B-day O B-day O\t",
    "ROOT ( OR ( fly ( city ( $city ) day ( $day ) ) fly ( city ( $city ) day ( $day ) ) ) )\t",
    "6 6 6 6 6 6 6 6 1 6 6 6 3 6 6 6 6 6 6 1 6 6 6 5 6 6 6 6"
);

pub const RASA: &str = r#"version: "3.1"
nlu:
- intent: yes
  examples: |
    - yes
    - yes [sic]
- synonym: credit
  examples: |
    - credit card
- intent: pay bill
  examples: |
    - pay [$10](amount:ten) from [savings]{"entity": "account", "role": "from"}!
- intent: greet
  examples:
  - text: |
      hi [Al][{"entity": "name"}]
    metadata:
      mood: glad
"#;

fn leaves(corpus: &Corpus) -> Vec<Span> {
    corpus.examples[0].tree.root.leaves().collect()
}

fn read_bio(words: &str, tags: &str, labels: &str) -> Result<Corpus, CorpusError> {
    let folder = TempDir::new().unwrap();
    for (name, content) in [("seq.in", words), ("seq.out", tags), ("label", labels)] {
        fs::write(folder.path().join(name), content).unwrap();
    }
    Corpus::read(folder.path(), &ReadOptions::default())
}

#[test]
fn one_tree_a_line() {
    let corpus = read(TREES);
    assert_eq!(printed(&corpus), Vec::from_iter(TREES.lines()));
    assert_eq!((corpus.examples[0].text.as_str(), corpus.examples[1].line), ("play Help", 2));
}

#[test]
fn top_keeps_the_raw_text() {
    let corpus = read(TOP);
    assert_eq!(corpus.examples[0].text, "Sam's song");
    assert_eq!(corpus.examples[0].tree.words, ["Sam", "'s", "song"]);
}

#[test]
fn in_topv2_a_quotation_mark_is_a_word_and_empty_nodes_stay() {
    let corpus = read(TOPV2);
    let trees: Vec<_> = TOPV2.lines().skip(1).filter_map(|row| row.split('\t').nth(2)).collect();
    assert_eq!(printed(&corpus), trees);
    assert_eq!(corpus.examples[0].text, "\"Help\"  now");
}

#[test]
fn of_pizzas_two_trees_the_one_that_spells_the_utterance_is_taken() {
    assert_eq!(printed(&read(PIZZA)), ["[ORDER [NUMBER two ] pies ]"]);
}

#[test]
fn a_json_list_is_read_like_json_lines() {
    let corpus = read(JSON_LIST);
    assert_eq!(printed(&corpus), ["[IN:GREET hi ]", "[IN:STOP stop ]"]);
    assert_eq!(corpus.examples[1].line, 3);
    assert_refused(JSON_LIST.replace("2", "two"), &["corpus:3: invalid JSON", "row's line 2"]);
}

#[test]
fn mtop_values_are_placed_by_their_offsets() {
    let corpus = read(MTOP);
    assert_eq!(corpus.examples[0].tree.words, ["call", "Al", ":", "call"]);
    assert_eq!(leaves(&corpus), [Span::new(3, 4)]);
}

#[test]
fn a_tree_of_values_beside_its_utterance_is_a_frame() {
    let corpus = read("text,tree\nfrom Rome to Rome,[IN:GO [SL:FROM rome ] [SL:TO Rome ] ]");
    assert_eq!(leaves(&corpus), [Span::new(1, 2), Span::new(3, 4)]);
    assert_refused(
        "text,tree\nto Rome,[IN:GO [SL:TO Oslo ] ]",
        &["corpus:2:", "\"Oslo\" is not in the utterance"],
    );
}

#[test]
fn atis_frames_share_values_with_or_without_tag_prefixes() {
    let bare = ATIS_FRAMES.replace("B-", "").replace("I-", "");
    for corpus in [read(ATIS_FRAMES), read(bare)] {
        let frame =
            "[OR [fly [city new york ] [day monday ] ] [fly [city new york ] [day friday ] ] ]";
        assert_eq!(printed(&corpus), [frame]);
        assert_eq!(leaves(&corpus)[2], Span::new(1, 3));
        assert!(!corpus.examples[0].tree.is_span_tree());
    }
}

#[test]
fn malformed_atis_frames_are_bad_rows() {
    let rows = [
        ATIS_FRAMES.to_owned(),
        ATIS_FRAMES.replace(" ) ) ) )\t6", " ) ) )\t"),
        ATIS_FRAMES.replace(" 5 ", " 7 "),
        ATIS_FRAMES.replace("\tO ", "\t"),
    ];
    let corpus = read_with(rows.join("\n"), &skipping(3)).unwrap();
    assert_mentions(
        corpus.skipped_warning().unwrap(),
        &[
            ":2: the frame is broken",
            ":3: \"7\" is not the position",
            ":4: there are 7 words but 6",
        ],
    );
}

#[test]
fn bio_slots_nest_on_their_dots() {
    let corpus = read_bio(
        "to el paso tx or reno\r\nnoon today\r\n",
        "O B-to.city I-to.city B-to.state O B-to.city\r\nI-time B-time\r\n",
        "flight#fare\r\nflight\r\n\r\n",
    );
    let trees = [
        "[flight#fare to [to [city el paso ] [state tx ] ] or [to [city reno ] ] ]",
        "[flight [time noon ] [time today ] ]",
    ];
    assert_eq!(printed(&corpus.unwrap()), trees);
}

#[test]
fn bio_files_must_agree() {
    let refusal = |words, tags, labels| read_bio(words, tags, labels).unwrap_err();
    assert_mentions(refusal("a\nb", "O", "x\ny"), &["seq.in has 2 lines, seq.out 1"]);
    assert_mentions(refusal("a b", "O", "x"), &[":1: there are 2 words in seq.in but 1 tags"]);
    assert_mentions(refusal("a", "S-city", "x"), &["\"S-city\" is not a tag"]);
}

#[test]
fn rasa_examples_become_trees_and_know_their_lines() {
    let corpus = read(RASA);
    let trees = [
        "[IN:yes yes ]",
        r"[IN:yes yes \[ sic \] ]",
        "[IN:pay_bill pay [SL:amount $ 10 ] from [SL:account.from savings ] ! ]",
        "[IN:greet hi [SL:name Al ] ]",
    ];
    assert_eq!(printed(&corpus), trees);
    assert_eq!(corpus.examples[2].text, "pay $10 from savings!");
    assert_eq!(Vec::from_iter(corpus.examples.iter().map(|example| example.line)), [5, 6, 12, 16]);
    assert_refused(RASA.replace(":ten)", ""), &["corpus:12: an entity is not marked"]);
}
