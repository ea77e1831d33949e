use espalier_common::check::Review;

use crate::{assert_mentions, read};

#[test]
fn a_review_counts_and_finds_what_is_amiss() {
    let train = read(
        "[IN:A a ]\n[IN:A b c ]\n[IN:A a ]\n[IN:A [SL:B b ] c ]\n[IN:A d [SL:b ] ]\n[IN:A e f g ]",
    );
    assert_mentions(
        Review::new(&train, &[]),
        &[
            "examples: 6, all span trees",
            "labels: 3, 1 of them at the root",
            "length in words: 1 to 3, median 2, mean 1.7",
            "depth in nodes: 1 to 2",
            "fewer than 5 times: 2\n      line 4: SL:B (1 in all)",
            "differ only in case: 2",
            "duplicate rows: 1\n      line 3 repeats line 1",
            "two trees: 1\n      line 4 disagrees with line 2: \"b c\"",
            "cover no words: 1\n      line 5",
        ],
    );
    assert_mentions(
        Review::new(&read("[IN:A z ]\n[IN:NEW e f g ]"), &[train]),
        &[
            "lacks: 1\n      line 2: IN:NEW",
            "corpus: 1\n      line 2: \"e f g\"",
            "duplicate rows: 0",
        ],
    );
}

#[test]
fn a_frame_among_span_trees_is_pointed_out() {
    let corpus = read("a,[IN:A a ]\nb,[IN:A b ]\nc d,[IN:A [SL:B d ] ]");
    assert_mentions(Review::new(&corpus, &[]), &["1 of them frames", "utterance: 1\n      line 3"]);
}
