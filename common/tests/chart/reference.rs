//! Plain decoders that read like the poster, and random problems to give them.

use std::collections::HashMap;

use espalier_common::chart::{
    Bracket, ChainId, Grammar, LabelId, NodeScores, span_count, span_index,
};
use espalier_common::tree::{Child, Node, Span, Tree};
use fastrand::Rng;

pub const TOP_LABELS: [&str; 4] = ["IN:A", "IN:B", "SL:X", "SL:Y"];
pub const FREE_LABELS: [&str; 3] = ["ORDER", "PIZZA", "SIZE"];

/// Any label goes anywhere, so with `IN:` and `SL:` most of these break the rules.
pub fn random_tree(rng: &mut Rng, labels: &[&str], words: usize) -> Tree {
    fn node(rng: &mut Rng, labels: &[&str], span: Span) -> Node {
        let (mut children, mut at) = (Vec::new(), span.start);
        while at < span.end {
            let part = Span::new(at, rng.usize(at + 1..=span.end));
            let after_words = matches!(children.last(), Some(Child::Words(_)));
            let nest = after_words || rng.f32() < 0.35;
            children.push(if nest {
                Child::Node(node(rng, labels, part))
            } else {
                Child::Words(part)
            });
            at = part.end;
        }
        Node { label: labels[rng.usize(..labels.len())].to_owned(), children }
    }
    Tree { words: vec!["word".to_owned(); words], root: node(rng, labels, Span::new(0, words)) }
}

/// A grammar, and the rules for it as the manual words them.
pub struct Language {
    pub grammar: Grammar,
    roots: Vec<String>,
}

impl Language {
    pub fn random(rng: &mut Rng, trees: usize) -> Self {
        let labels: &[&str] = if rng.bool() { &TOP_LABELS } else { &FREE_LABELS };
        let trees: Vec<Tree> = (0..trees).map(|_| random_tree(rng, labels, 3)).collect();
        let mut grammar = Grammar::default();
        grammar.extend(&trees);
        Self { grammar, roots: trees.into_iter().map(|tree| tree.root.label).collect() }
    }

    fn admits(&self, parent: Option<&str>, child: &str) -> bool {
        let has_intents = self.grammar.labels().iter().any(|label| label.starts_with("IN:"));
        match parent {
            None if has_intents => child.starts_with("IN:"),
            None => self.roots.iter().any(|root| root == child),
            Some(parent) => !has_intents || parent[..3] != child[..3],
        }
    }

    pub fn is_valid(&self, node: &Node, parent: Option<&str>) -> bool {
        self.admits(parent, &node.label)
            && node.children.iter().all(|child| match child {
                Child::Node(child) => self.is_valid(child, Some(&node.label)),
                Child::Words(_) => true,
            })
    }

    fn chains_under(&self, parent: Option<LabelId>) -> Vec<ChainId> {
        let name = |label: LabelId| self.grammar.labels()[label.index()].as_str();
        let valid = |chain: &ChainId| {
            let labels = &self.grammar.chains()[chain.index()];
            self.admits(parent.map(name), name(labels[0]))
                && labels.windows(2).all(|pair| self.admits(Some(name(pair[0])), name(pair[1])))
        };
        (0..self.grammar.chains().len()).map(ChainId::new).filter(valid).collect()
    }

    /// Every valid tree.
    pub fn trees(&self, words: usize) -> Vec<Vec<Bracket>> {
        self.subtrees(Span::new(0, words), None)
    }

    fn subtrees(&self, span: Span, parent: Option<LabelId>) -> Vec<Vec<Bracket>> {
        let with_chain = |chain| {
            let below = self.forests(span, span.end - 1, self.grammar.bottom(chain));
            below
                .into_iter()
                .map(move |below| [vec![Bracket { span, chain, parent }], below].concat())
        };
        self.chains_under(parent).into_iter().flat_map(with_chain).collect()
    }

    /// Every row of children in `span`. One that starts with the span ends at `last_end` or before.
    fn forests(&self, span: Span, last_end: usize, parent: LabelId) -> Vec<Vec<Bracket>> {
        if span.is_empty() {
            return vec![Vec::new()];
        }
        let rest = |start| self.forests(Span::new(start, span.end), span.end, parent);
        let mut all = rest(span.start + 1);
        for end in span.start + 1..=last_end {
            let later = rest(end);
            for first in self.subtrees(Span::new(span.start, end), Some(parent)) {
                all.extend(later.iter().map(|later| [first.as_slice(), later].concat()));
            }
        }
        all
    }
}

/// The scores of one sentence.
pub struct Problem<'a> {
    pub language: &'a Language,
    pub words: usize,
    pub nodes: Vec<f32>,
    /// `[spans, child labels, parent labels]`
    pub edges: Vec<f32>,
}

impl<'a> Problem<'a> {
    /// From sure that there is no bracket to unsure of everything. One in four has many ties.
    pub fn random(rng: &mut Rng, language: &'a Language, words: usize) -> Self {
        let (chains, labels) = (language.grammar.chains().len(), language.grammar.labels().len());
        let (depth, grain) = (rng.f32() * 30.0, if rng.u8(..4) == 0 { 1.0 } else { 1024.0 });
        let mut draw = |count, low: f32, high: f32| -> Vec<f32> {
            (0..count).map(|_| ((low + rng.f32() * (high - low)) * grain).round() / grain).collect()
        };
        let nodes = draw(span_count(words) * chains, -depth, 3.0);
        Self { language, words, nodes, edges: draw(span_count(words) * labels * labels, -4.0, 0.0) }
    }

    pub fn node_scores(&self) -> NodeScores<'_> {
        NodeScores { words: self.words, scores: &self.nodes }
    }

    pub fn edge_row(&self, span: Span, child: LabelId) -> &[f32] {
        let labels = self.language.grammar.labels().len();
        &self.edges[(span_index(self.words, span) * labels + child.index()) * labels..][..labels]
    }

    pub fn score(&self, brackets: &[Bracket]) -> f32 {
        let grammar = &self.language.grammar;
        let score = |&Bracket { span, chain, parent }: &Bracket| {
            self.nodes[span_index(self.words, span) * grammar.chains().len() + chain.index()]
                + parent
                    .map_or(0.0, |parent| self.edge_row(span, grammar.top(chain))[parent.index()])
        };
        brackets.iter().map(score).sum()
    }

    /// The best score, by CKY over all cells (start, end, parent label).
    pub fn full_chart(&self) -> f32 {
        let grammar = &self.language.grammar;
        let mut chart: HashMap<(usize, usize, Option<LabelId>), f32> = HashMap::new();
        for length in 1..=self.words {
            for (start, end) in (0..=self.words - length).map(|start| (start, start + length)) {
                for parent in
                    (0..grammar.labels().len()).map(|label| Some(LabelId::new(label))).chain([None])
                {
                    let split = |label| {
                        let cuts = (start + 1..end)
                            .map(|cut| chart[&(start, cut, label)] + chart[&(cut, end, label)]);
                        cuts.reduce(f32::max).unwrap_or(0.0)
                    };
                    let labelled = self.language.chains_under(parent).into_iter().map(|chain| {
                        let bracket = Bracket { span: Span::new(start, end), chain, parent };
                        self.score(&[bracket]) + split(Some(grammar.bottom(chain)))
                    });
                    let empty = if parent.is_some() { split(parent) } else { f32::NEG_INFINITY };
                    let best = labelled.fold(empty, f32::max);
                    chart.insert((start, end, parent), best);
                }
            }
        }
        chart[&(0, self.words, None)]
    }
}
