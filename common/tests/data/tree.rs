use espalier_common::corpus::Example;
use espalier_common::limits::MAX_DEPTH;
use espalier_common::tree::{BracketError, Child, NestingError, Node, Span, Tree};
use fastrand::Rng;

use crate::{read, tree};

/// Words that look like syntax, or like nothing at all.
const WORDS: [&str; 20] = [
    "play", "Help", "[", "]", "(", ")", ":)", "\\", "\\\\", "\\[", "a\\", "[IN:X", "SL:Y]", "\"",
    "{", ",", "é", "東京", "\u{200b}", "\u{fffd}",
];

/// A valid span tree, with unary chains and empty nodes.
fn random_tree(rng: &mut Rng) -> Tree {
    fn grow(rng: &mut Rng, words: &mut Vec<String>, depth: usize) -> Node {
        let name = ["A", "b_c", "D.e", "[F]"][rng.usize(..4)];
        let mut node = Node::new(format!("{}{name}", ["IN:", "SL:"][depth % 2]), Vec::new());
        for _ in 0..rng.usize(..4) {
            if depth < 5 && rng.bool() {
                node.children.push(Child::Node(grow(rng, words, depth + 1)));
            } else {
                words.push(WORDS[rng.usize(..WORDS.len())].to_owned());
                node.push_words(Span::new(words.len() - 1, words.len()));
            }
        }
        node
    }
    let mut words = Vec::new();
    let root = grow(rng, &mut words, 0);
    Tree { words, root }
}

fn random_trees() -> impl Iterator<Item = Tree> {
    (0..2000).map(|seed| random_tree(&mut Rng::with_seed(seed)))
}

#[test]
fn a_printed_tree_reads_back_whatever_its_words() {
    for original in random_trees() {
        assert!(original.is_span_tree() && original.is_valid());
        assert_eq!(tree(&original.to_string()), original);
    }
}

#[test]
fn trees_and_frames_read_back_from_json_lines() {
    let trees = random_trees().filter(|tree| !tree.words.is_empty());
    let both = trees.flat_map(|tree| [tree.to_frame(), tree]);
    let examples: Vec<_> = both.zip(1..).map(|(tree, line)| Example::of_tree(tree, line)).collect();
    let lines: Vec<String> = examples.iter().map(Example::to_json).collect();
    assert_eq!(read(lines.join("\n")).examples, examples);
}

#[test]
fn the_frame_of_a_span_tree_has_a_span_tree_with_the_same_frame() {
    for frame in random_trees().map(|tree| tree.to_frame()) {
        assert!(frame.is_frame());
        let filled = frame.to_span_tree().unwrap();
        assert!(filled.is_span_tree());
        assert_eq!(filled.to_frame(), frame);
    }
}

#[test]
fn a_frame_whose_nodes_share_a_word_has_no_span_tree() {
    let slot = |label| Child::Node(Node::over(label, Span::new(0, 1)));
    let root = Node::new("IN:A", vec![slot("SL:B"), slot("SL:C")]);
    assert_eq!(Tree { words: vec!["x".into()], root }.to_span_tree(), None);
}

#[test]
fn a_frame_keeps_slot_values_only() {
    let span_tree = tree("[IN:GO to [SL:PLACE [IN:EVENT [SL:HOST John ] 's party ] ] now ]");
    let frame = span_tree.to_frame();
    assert_eq!(frame.to_string(), "[IN:GO [SL:PLACE [IN:EVENT [SL:HOST John ] ] ] ]");
    assert_eq!(frame.words, span_tree.words);
    assert!(!frame.is_span_tree() && !span_tree.is_frame());
}

#[test]
fn other_spellings_give_the_same_tree() {
    for spelling in [
        "[IN:PLAY play [SL:SONG Help]]",
        "[IN:PLAY play[SL:SONG Help]]",
        "  [ IN:PLAY  play\t[ SL:SONG\u{a0}Help ] ] ",
        "[in:play play [sl:song Help ] ]",
        "[In:PLAY play [sl:SONG Help ] ]",
        "(IN:PLAY play (SL:SONG Help ) )",
    ] {
        assert_eq!(tree(spelling).to_string(), "[IN:PLAY play [SL:SONG Help ] ]", "{spelling}");
    }
}

#[test]
fn broken_brackets_name_their_fault() {
    for (text, fault) in [
        ("play Help", BracketError::NotATree),
        ("[IN:PLAY [SL:SONG Help ]", BracketError::Unclosed("[IN:PLAY".into())),
        ("[IN:PLAY Help ] ]", BracketError::Trailing),
        ("[IN:PLAY [ Help ] ]", BracketError::NoLabel('[')),
        ("[IN: Help ]", BracketError::NoLabel('[')),
    ] {
        assert_eq!(text.parse::<Tree>(), Err(fault), "{text}");
    }
}

#[test]
fn depth_is_limited_before_the_stack_is() {
    let nested = |depth| format!("{}x{}", "[A ".repeat(depth), " ]".repeat(depth)).parse::<Tree>();
    assert_eq!(nested(MAX_DEPTH).unwrap().root.depth(), MAX_DEPTH);
    assert_eq!(nested(MAX_DEPTH + 1), Err(BracketError::TooDeep));
    assert_eq!(nested(1_000_000), Err(BracketError::TooDeep));
}

#[test]
fn intents_and_slots_alternate_and_other_labels_nest_freely() {
    assert!(tree("[IN:A [SL:B [IN:A x ] ] ]").is_valid());
    assert!(tree("[ORDER [ORDER [SIZE x ] ] ]").is_valid());
    assert_eq!(tree("[SL:B x ]").validate(), Err(NestingError::SlotAtRoot("SL:B".into())));
    for invalid in ["[IN:A [IN:A x ] ]", "[IN:A [SL:B [SL:B x ] ] ]", "[IN:A [SIZE x ] ]"] {
        assert!(matches!(tree(invalid).validate(), Err(NestingError::Edge { .. })), "{invalid}");
    }
}
