use std::fs;

use espalier_common::corpus::{Corpus, CorpusError, read_predictions};
use espalier_common::metrics::{
    Breakdown, Comparison, Difference, Outcome, Reliability, Scores, Tally,
};
use espalier_common::tree::Tree;
use tempfile::NamedTempFile;

use crate::formats::{ATIS_FRAMES, MTOP, PIZZA, RASA, TOP, TOPV2, TREES};
use crate::{assert_mentions, read, read_with, skipping, tree};

const GOLD: &str = "[IN:GO to [SL:PLACE [IN:EVENT [SL:HOST Jo ] 's party ] ] [SL:TIME now ] ]";

fn score(gold: &str, predicted: &str) -> Scores {
    Scores::new([(&tree(gold), Some(&tree(predicted)))], 0)
}

fn predictions(gold: &Corpus, content: &str) -> Result<Vec<Option<Tree>>, CorpusError> {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    read_predictions(file.path(), gold)
}

#[test]
fn a_tree_labelled_bracket_needs_all_below_it_to_match() {
    let scores = score(GOLD, "[IN:GO to [SL:PLACE [IN:EVENT Jo 's party ] ] [SL:TIME now ] ]");
    assert_eq!((scores.exact_match, scores.valid, scores.intent_accuracy), (0.0, 1.0, 1.0));
    assert_eq!((scores.bracket_precision, scores.bracket_recall), (4.0 / 4.0, 4.0 / 5.0));
    assert_eq!((scores.tree_precision, scores.tree_recall), (1.0 / 4.0, 1.0 / 5.0));
    assert_eq!((scores.bracket_f1, scores.tree_f1), (8.0 / 9.0, 2.0 / 9.0));
}

#[test]
fn brackets_count_as_a_multiset() {
    let scores = score("[IN:A [SL:B [IN:A x ] ] ]", "[IN:A x ]");
    assert_eq!((scores.bracket_precision, scores.bracket_recall), (1.0, 1.0 / 3.0));
}

#[test]
fn invalid_missing_and_skipped_rows_count_as_wrong() {
    let (gold, invalid) = (tree("[IN:A [SL:B x ] ]"), tree("[IN:A [IN:A x ] ]"));
    let scores = Scores::new([(&gold, Some(&gold)), (&gold, Some(&invalid)), (&gold, None)], 1);
    assert_eq!((scores.examples, scores.exact_match, scores.valid), (4, 0.25, 0.25));
    assert_eq!((scores.bracket_precision, scores.bracket_recall), (1.0, 2.0 / 6.0));
}

#[test]
fn slots_and_sentences_count_as_bio_tags_would() {
    let gold = "[fly [to [city reno ] [state nv ] ] ]";
    let regrouped = score(gold, "[fly [to [city reno ] ] [to [state nv ] ] ]");
    assert_eq!((regrouped.exact_match, regrouped.sentence_accuracy), (0.0, 1.0));
    let other_intent = score(gold, "[fare [to [city reno ] [state nv ] ] ]");
    assert_eq!((other_intent.slot_f1, other_intent.sentence_accuracy), (1.0, 0.0));
    let other_group = score(gold, "[fly [from [city reno ] ] [to [state nv ] ] ]");
    assert_eq!((other_group.slot_f1, other_group.sentence_accuracy), (0.5, 0.0));
    assert_eq!(score(gold, "[fly [to [city reno ] ] nv ]").sentence_accuracy, 0.0);
}

#[test]
fn only_group_f1_sees_a_value_in_the_wrong_group() {
    let gold = "[order [item [name tea ] [size large ] ] [item [name soup ] ] ]";
    let scores = score(gold, "[order [item [name tea ] ] [item [size large ] [name soup ] ] ]");
    assert_eq!((scores.slot_f1, scores.group_f1), (1.0, 2.0 / 3.0));
}

#[test]
fn a_frame_with_one_wrong_value_has_the_right_template() {
    let gold = read(ATIS_FRAMES).examples.remove(0).tree;
    let against = |printed: &str| Scores::new([(&gold, Some(&tree(printed)))], 0);
    assert!(against(&gold.to_string()).shares().iter().all(|&(_, share)| share == 1.0));
    let scores = against(&gold.to_string().replace("friday", "monday"));
    assert_eq!((scores.exact_match, scores.template_match, scores.template_f1), (0.0, 1.0, 1.0));
    // Seven nodes and four values each have a parent.
    assert_eq!((scores.filled_f1, scores.slot_f1), (10.0 / 11.0, 3.0 / 4.0));
}

#[test]
fn a_printed_frame_matches_the_span_tree_that_it_came_from() {
    let frame = tree(GOLD).to_frame().to_string();
    assert_eq!((score(GOLD, &frame).exact_match, score(&frame, GOLD).exact_match), (1.0, 1.0));
}

#[test]
fn a_corpus_in_any_format_serves_as_its_own_predictions() {
    for content in [TREES, TOP, TOPV2, PIZZA, MTOP, ATIS_FRAMES, RASA] {
        let gold = read(content);
        let trees = gold.examples.iter().map(|example| Some(example.tree.clone()));
        assert_eq!(predictions(&gold, content).unwrap(), Vec::from_iter(trees), "{content}");
    }
}

#[test]
fn predictions_answer_all_gold_rows_or_the_readable_ones() {
    let gold = read_with("[IN:A a ]\n[IN:broken\n[IN:B b ]\n[IN:C c ]", &skipping(1)).unwrap();
    let expected = [Some(tree("[IN:A a ]")), None, Some(tree("[IN:C c ]"))];
    for content in [
        "[IN:A a ]\n[IN:X x ]\n[IN:B b\n[IN:C c ]\n\n",
        "[IN:A a ]\n\n[IN:C c ]",
        "{\"tree\": \"[IN:A a ]\"}\n{\"error\": \"no\"}\n{\"tree\": \"[IN:C c ]\"}\n",
    ] {
        assert_eq!(predictions(&gold, content).unwrap(), expected, "{content}");
    }
    assert_mentions(predictions(&gold, TREES).unwrap_err(), &["has 2 predictions", "has 4 rows"]);
}

#[test]
fn mistakes_are_told_apart_by_kind() {
    let gold = tree("[IN:A [SL:B a ] [SL:C b c ] [SL:D d ] e ]");
    let predicted = tree("[IN:A [SL:X a ] [SL:C b ] c d [SL:Y e ] ]");
    let mut breakdown = Breakdown::default();
    let mistakes = breakdown.add(Comparison::Spans, &gold, &predicted);
    let mistakes = mistakes.iter().map(|it| [it.gold, it.predicted].map(Option::unwrap_or_default));
    let expected = [["SL:B", "SL:X"], ["SL:C", "SL:C"], ["SL:D", ""], ["", "SL:Y"]];
    assert_eq!(Vec::from_iter(mistakes), expected);
    assert_eq!(breakdown.add(Comparison::Spans, &gold, &gold), []);
    assert_eq!((breakdown.labels["IN:A"].f1(), breakdown.labels["SL:C"].f1()), (1.0, 0.5));
    assert_eq!([breakdown.depths[&2], breakdown.lengths[&5]], [Tally { examples: 2, right: 1 }; 2]);
}

#[test]
fn reliability_measures_calibration_ranking_and_coverage() {
    let outcomes = [(1.0, true), (0.75, true), (0.75, false), (0.25, false)]
        .map(|(confidence, right)| Outcome { confidence, right });
    let reliability = Reliability::new(&outcomes, 1);
    assert_eq!(reliability.calibration_error, (0.5 + 0.25) / 4.0);
    assert_eq!(reliability.auroc, Some(3.5 / 4.0));
    let at = |threshold| {
        let row = reliability.coverage.iter().find(|row| row.threshold == threshold).unwrap();
        (row.coverage, row.accuracy.unwrap())
    };
    assert_eq!([at(0.0), at(0.5), at(0.9)], [(1.0, 0.4), (0.6, 2.0 / 3.0), (0.2, 1.0)]);
    assert_eq!(Reliability::new(&outcomes[..2], 0).auroc, None);
}

#[test]
fn a_difference_is_significant_as_mcnemars_exact_test_has_it() {
    let test = |fixed, broken| {
        let changes = [vec![(false, true); fixed], vec![(true, false); broken]].concat();
        Difference::new(changes.into_iter().chain([(true, true), (false, false)]))
    };
    assert!((test(9, 1).p_value - 22.0 / 1024.0).abs() < 1e-12 && test(9, 1).significant);
    assert!((test(2, 8).p_value - 112.0 / 1024.0).abs() < 1e-12 && !test(2, 8).significant);
    assert_eq!(test(0, 0).p_value, 1.0);
    // By the normal approximation: 1.99 standard deviations.
    assert!((test(5100, 4900).p_value - 0.0466).abs() < 1e-3);
}

#[test]
fn a_stray_frame_among_span_trees_is_wrong_and_changes_no_other_row() {
    let gold = crate::read("a a\t[IN:A [SL:B a ] a ]\nb\t[IN:A b ]\nhi\t[IN:A ]\n");
    let predicted = ["[IN:A a [SL:B a ] ]", "[IN:A b ]", "[IN:A hi ]"].map(tree);
    let pairs = gold.examples.iter().map(|it| &it.tree).zip(predicted.iter().map(Some));
    assert_eq!(Scores::new(pairs, 0).exact_match, 1.0 / 3.0);
    crate::assert_mentions(gold.stray_frames_notice().unwrap(), &["corpus:3: in 1 row"]);
}
