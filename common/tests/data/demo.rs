use std::collections::HashSet;

use espalier_common::demo::{Demo, Style};
use espalier_common::text::Tokenizer;
use espalier_common::tree::{Role, Tree};

fn trees(demo: &Demo) -> impl Iterator<Item = &Tree> {
    demo.train.iter().chain(&demo.dev).chain(&demo.test).map(|example| &example.tree)
}

#[test]
fn the_demo_has_the_papers_size_and_labels_and_no_utterance_twice() {
    for style in [Style::Spans, Style::Frames] {
        let demo = Demo::new(style);
        assert_eq!([demo.train.len(), demo.dev.len(), demo.test.len()], [4767, 681, 1362]);
        assert_eq!(trees(&demo).map(|tree| &tree.words).collect::<HashSet<_>>().len(), 6810);
        let nodes = trees(&demo).flat_map(|tree| tree.root.nodes());
        let labels: HashSet<_> = nodes.map(|node| &node.label).collect();
        let count = |role| labels.iter().filter(|label| Role::of(label) == role).count();
        assert_eq!([Role::Intent, Role::Slot, Role::Free].map(count), [2, 7, 0]);
        assert!(trees(&demo).all(Tree::is_valid));
        assert_eq!(Tokenizer::for_corpus(&demo.train), Tokenizer::default());
        assert!(trees(&demo).eq(trees(&Demo::new(style))));
    }
}

#[test]
fn only_frames_share_properties_between_items() {
    assert!(trees(&Demo::new(Style::Spans)).all(Tree::is_span_tree));
    let frames = Demo::new(Style::Frames);
    assert!(trees(&frames).all(Tree::is_frame));
    let sharing = trees(&frames).filter(|frame| frame.to_span_tree().is_none()).count();
    assert!((2000..3500).contains(&sharing), "{sharing}");
}

#[test]
fn an_order_comes_back_from_its_flat_slots_in_the_order_of_the_sentence() {
    for example in Demo::with_sizes(Style::Frames, [200, 1, 1]).train {
        let Tree { words, root } = &example.tree;
        let mut slots = example.tree.to_flat();
        slots.sort();
        let slots = slots.iter().map(|(value, slot)| (*value, slot));
        assert_eq!(Tree::from_flat(words, &root.label, slots), example.tree);
    }
}
