use espalier_common::text::Tokenizer;
use fastrand::Rng;

use crate::read;

fn split(tokenizer: &Tokenizer, text: &str) -> String {
    tokenizer.words(text).join(" ")
}

fn for_sentences(sentences: &[&str]) -> Tokenizer {
    let trees: Vec<String> = sentences.iter().map(|words| format!("[IN:A {words} ]")).collect();
    Tokenizer::for_corpus(&read(trees.join("\n")).examples)
}

#[test]
fn the_rule_splits_as_top_does() {
    for (raw, tokenised) in [
        ("What's on at John's?", "What 's on at John 's ?"),
        ("I don't leave by 7pm, or 7:30", "I don't leave by 7 pm , or 7 : 30"),
        ("take I-95 for 2.5 miles (north)", "take I - 95 for 2.5 miles ( north )"),
        ("I am   at  Sam’s", "I am at Sam ’s"),
        ("already John 's", "already John 's"),
    ] {
        assert_eq!(split(&Tokenizer::default(), raw), tokenised);
    }
}

#[test]
fn offsets_count_characters_and_no_character_is_lost() {
    let pieces: Vec<&str> =
        "a|St|7|pm|'s|.|:|[|\\| |\t|\u{a0}|é|e\u{301}|東|👩‍💻|\u{200b}|\u{ad}|İ".split('|').collect();
    let with_exceptions = Tokenizer::Rule { whole: ["st.", "0:0"].map(String::from).into() };
    let mut rng = Rng::with_seed(1);
    for tokenizer in [Tokenizer::default(), Tokenizer::Whitespace, with_exceptions] {
        for _ in 0..2000 {
            let text: String = (0..10).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            let characters: Vec<char> = text.chars().collect();
            let tokens = tokenizer.tokenize(&text);
            for token in &tokens {
                assert!(!token.text.is_empty());
                assert_eq!(String::from_iter(&characters[token.start..token.end]), token.text);
            }
            let joined: String = tokens.iter().map(|token| token.text).collect();
            assert_eq!(joined, text.replace(char::is_whitespace, ""));
        }
    }
}

#[test]
fn a_corpus_that_the_rule_leaves_whole_gets_the_rule() {
    assert_eq!(for_sentences(&["what 's on at 7 pm ?", "play it"]), Tokenizer::default());
}

#[test]
fn a_corpus_that_keeps_punctuation_on_its_words_is_split_at_white_space() {
    assert_eq!(for_sentences(&["what's on at 7pm?", "play it, please"]), Tokenizer::Whitespace);
}

#[test]
fn a_corpus_that_mostly_sets_punctuation_apart_keeps_its_exceptions() {
    let tokenizer = for_sentences(&["fly to st. louis .", "at 7:30 , please ."]);
    assert_eq!(split(&tokenizer, "St. Paul, at 9:15."), "St. Paul , at 9:15 .");
}

#[test]
fn a_rare_hyphen_is_an_exception_and_fine_tuning_keeps_it() {
    let tokenizer = for_sentences(&[&["a tea"; 20][..], &["a coca-cola"]].concat());
    assert_eq!(split(&tokenizer, "Coca-Cola, tea."), "Coca-Cola , tea .");
    assert_eq!(Tokenizer::default().keeping_words_of(tokenizer.clone()), tokenizer);
}
