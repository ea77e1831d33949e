//! CKY over every span with node scores alone. A cell needs to know its parent's role, not its label.

use std::collections::HashMap;

use super::nesting::{Group, ROLES, ROOT_ROLE, Shape};
use super::scores::{bounded, larger};
use super::{
    Bracket, ChainId, Grammar, GroupMaxima, LabelId, NodeScores, Scored, span_count, span_index,
    spans,
};
use crate::tree::Span;

/// A score for each role that the brackets directly in a span may have to play.
type ByRole = [f32; ROLES];

const IMPOSSIBLE: ByRole = [f32::NEG_INFINITY; ROLES];

/// A bracket that may be part of a best tree.
#[derive(Debug, Clone, Copy)]
pub(super) struct Candidate {
    pub span: Span,
    pub chain: ChainId,
    pub shape: Shape,
    pub score: f32,
}

#[derive(Clone, Copy)]
struct Cell {
    /// By group: its best chain's score on this span.
    label: [f32; ROLES * ROLES],
    /// The best score of brackets strictly inside the span.
    split: ByRole,
    /// The same, with or without a bracket on the span itself.
    inside: ByRole,
    /// The best score of the rest of a tree, around `inside`.
    outside: ByRole,
}

/// The node scores that a chart has.
enum ScoreRows<'a> {
    /// `[spans, chains]`
    All(&'a [f32]),
    /// Only the rows from [`Coarse::insert_row`].
    Fetched(HashMap<Span, Vec<f32>>),
}

/// One group on one span.
struct Placement<'a> {
    span: Span,
    group: &'a Group,
    /// The best score of the rest of a tree that has such a bracket.
    rest: f32,
}

pub(super) struct Coarse<'a> {
    grammar: &'a Grammar,
    word_count: usize,
    rows: ScoreRows<'a>,
    cells: Vec<Cell>,
}

impl<'a> Coarse<'a> {
    /// A chart whose cells know their own span's scores only. Its [`Self::best`] tree is the greedy one.
    pub fn from_scores(grammar: &'a Grammar, nodes: NodeScores<'a>) -> Self {
        let chain_count = grammar.chains().len();
        assert_eq!(
            nodes.scores.len(),
            span_count(nodes.words) * chain_count,
            "scores are [spans, chains]"
        );
        Self::new(grammar, nodes.words, ScoreRows::All(nodes.scores), |row, _, group| {
            group.best_score(&nodes.scores[row * chain_count..][..chain_count])
        })
    }

    /// Like [`Self::from_scores`]. Naming the chain on a span needs its row from [`Self::insert_row`].
    pub fn from_maxima(
        grammar: &'a Grammar,
        GroupMaxima { word_count, maxima }: GroupMaxima,
    ) -> Self {
        let group_count = grammar.chain_groups().count();
        assert_eq!(
            maxima.len(),
            span_count(word_count) * group_count,
            "maxima are [spans, groups]"
        );
        Self::new(grammar, word_count, ScoreRows::Fetched(HashMap::new()), |row, column, _| {
            bounded(maxima[row * group_count + column])
        })
    }

    /// `get_maximum` gets a span's index, and a group with its index in [`Grammar::chain_groups`].
    fn new(
        grammar: &'a Grammar,
        word_count: usize,
        rows: ScoreRows<'a>,
        get_maximum: impl Fn(usize, usize, &Group) -> f32,
    ) -> Self {
        assert!(
            word_count > 0 && !grammar.nesting.roots.is_empty(),
            "a tree needs a word and a root label"
        );
        let blank =
            Cell { label: [0.0; _], split: [0.0; _], inside: [0.0; _], outside: IMPOSSIBLE };
        let mut chart =
            Self { grammar, word_count, rows, cells: vec![blank; span_count(word_count)] };
        for (row, span) in spans(word_count).enumerate() {
            let offset = if span == chart.whole() { grammar.nesting.inner.len() } else { 0 };
            for (index, group) in chart.groups(span).iter().enumerate() {
                chart.cells[row].label[index] = get_maximum(row, offset + index, group);
            }
            chart.close(span, [0.0; _]);
        }
        chart
    }

    pub fn has_row(&self, span: Span) -> bool {
        !matches!(&self.rows, ScoreRows::Fetched(rows) if !rows.contains_key(&span))
    }

    pub fn insert_row(&mut self, span: Span, scores: &[f32]) {
        if let ScoreRows::Fetched(rows) = &mut self.rows {
            rows.insert(span, scores.to_vec());
        }
    }

    /// Runs the inside pass, after which the [`Self::best`] tree is exact.
    pub fn with_inside_pass(self) -> Self {
        let mut chart = self;
        for start in (0..chart.word_count).rev() {
            for end in start + 2..chart.word_count + 1 {
                let span = Span::new(start, end);
                let splits = halves(span)
                    .map(|(left, right)| sum(chart.cell(left).inside, chart.cell(right).inside));
                chart.close(span, splits.fold(IMPOSSIBLE, best_of));
            }
        }
        chart
    }

    /// Runs the inside and the outside pass, which [`Self::candidates`] needs.
    pub fn with_both_passes(self) -> Self {
        let mut chart = self.with_inside_pass();
        let whole = chart.whole();
        chart.cell_mut(whole).outside[ROOT_ROLE] = 0.0;
        for start in 0..chart.word_count {
            for end in (start + 2..chart.word_count + 1).rev() {
                let span = Span::new(start, end);
                let cell = chart.cell(span);
                let mut around = if span == whole { IMPOSSIBLE } else { cell.outside };
                for (Group { shape, .. }, label) in chart.groups(span).iter().zip(cell.label) {
                    around[shape.holds] =
                        larger(around[shape.holds], cell.outside[shape.plays] + label);
                }
                for (left, right) in halves(span) {
                    for (half, sibling) in [(left, right), (right, left)] {
                        let outside = sum(around, chart.cell(sibling).inside);
                        let cell = chart.cell_mut(half);
                        cell.outside = best_of(cell.outside, outside);
                    }
                }
            }
        }
        chart
    }

    /// Goes down from the root, taking at each span the best chain and then the best split.
    pub fn best(&self) -> Scored {
        let mut tree = Scored { brackets: Vec::new(), score: 0.0 };
        let mut ancestors: Vec<(Span, LabelId)> = Vec::new();
        for Candidate { span, chain, score, .. } in self.best_candidates() {
            ancestors.retain(|(ancestor, _)| span.start < ancestor.end);
            tree.brackets.push(Bracket {
                span,
                chain,
                parent: ancestors.last().map(|&(_, label)| label),
            });
            tree.score += score;
            ancestors.push((span, self.grammar.bottom(chain)));
        }
        tree
    }

    /// The brackets of [`Self::best`], parents first.
    pub fn best_candidates(&self) -> Vec<Candidate> {
        let mut found = Vec::new();
        self.descend(self.whole(), ROOT_ROLE, &mut |span, group| {
            found.push(self.candidate(span, group.best_chain(self.row(span)), group.shape));
        });
        found
    }

    /// The spans whose rows [`Self::best_candidates`] reads.
    pub fn find_best_spans(&self) -> Vec<Span> {
        let mut found = Vec::new();
        self.descend(self.whole(), ROOT_ROLE, &mut |span, _| found.push(span));
        found
    }

    /// The score of the best tree.
    pub fn best_score(&self) -> f32 {
        self.cell(self.whole()).inside[ROOT_ROLE]
    }

    /// The brackets whose best tree scores above `floor`; of more than `limit`, those with the best trees.
    pub fn candidates(&self, mut floor: f32, limit: usize) -> Vec<Candidate> {
        let mut found = Vec::new();
        for Placement { span, group, rest } in self.find_placements(floor, limit) {
            let members =
                group.chains.iter().map(|&chain| self.candidate(span, chain, group.shape));
            found.extend(
                members
                    .map(|member| (rest + member.score, member))
                    .filter(|&(bound, _)| bound > floor),
            );
            if found.len() > 2 * limit {
                floor = keep_best(&mut found, limit).unwrap_or(floor);
            }
        }
        keep_best(&mut found, limit);
        found.into_iter().map(|(_, candidate)| candidate).collect()
    }

    /// The spans whose rows [`Self::candidates`] reads.
    pub fn find_candidate_spans(&self, floor: f32, limit: usize) -> Vec<Span> {
        self.find_placements(floor, limit).map(|placement| placement.span).collect()
    }

    /// The at most `limit` placements with the best trees above `floor`. Each holds a bracket with such
    /// a tree, so together they hold the best `limit` brackets.
    fn find_placements(&self, floor: f32, limit: usize) -> impl Iterator<Item = Placement<'a>> {
        let mut found = Vec::new();
        for (span, cell) in spans(self.word_count).zip(&self.cells) {
            for (group, label) in self.groups(span).iter().zip(cell.label) {
                let rest = cell.outside[group.shape.plays] + cell.split[group.shape.holds];
                if rest + label > floor {
                    found.push((rest + label, Placement { span, group, rest }));
                }
            }
        }
        keep_best(&mut found, limit);
        found.into_iter().map(|(_, placement)| placement)
    }

    fn descend(&self, span: Span, mut role: usize, emit: &mut impl FnMut(Span, &Group)) {
        if let (_, Some(group)) = self.choose(span, role) {
            emit(span, group);
            role = group.shape.holds;
        }
        // Of equal splits the first wins: taking one word off the left never cuts a later bracket.
        let scored = halves(span)
            .map(|it| (self.cell(it.0).inside[role] + self.cell(it.1).inside[role], it));
        if let Some((_, (left, right))) =
            scored.reduce(|best, next| if next.0 > best.0 { next } else { best })
        {
            self.descend(left, role, emit);
            self.descend(right, role, emit);
        }
    }

    /// The best group to put on `span` in `role`, or none, and the span's score with it.
    fn choose(&self, span: Span, role: usize) -> (f32, Option<&'a Group>) {
        let cell = self.cell(span);
        let mut best =
            (if span == self.whole() { f32::NEG_INFINITY } else { cell.split[role] }, None);
        for (group, label) in self.groups(span).iter().zip(cell.label) {
            let score = label + cell.split[group.shape.holds];
            if group.shape.plays == role && score > best.0 {
                best = (score, Some(group));
            }
        }
        best
    }

    fn close(&mut self, span: Span, split: ByRole) {
        self.cell_mut(span).split = split;
        self.cell_mut(span).inside = std::array::from_fn(|role| self.choose(span, role).0);
    }

    fn candidate(&self, span: Span, chain: ChainId, shape: Shape) -> Candidate {
        Candidate { span, chain, shape, score: bounded(self.row(span)[chain.index()]) }
    }

    fn groups(&self, span: Span) -> &'a [Group] {
        if span == self.whole() { &self.grammar.nesting.roots } else { &self.grammar.nesting.inner }
    }

    fn row(&self, span: Span) -> &[f32] {
        let chain_count = self.grammar.chains().len();
        match &self.rows {
            ScoreRows::All(scores) => {
                &scores[span_index(self.word_count, span) * chain_count..][..chain_count]
            }
            ScoreRows::Fetched(rows) => &rows[&span],
        }
    }

    pub fn whole(&self) -> Span {
        Span::new(0, self.word_count)
    }

    fn cell(&self, span: Span) -> &Cell {
        &self.cells[span_index(self.word_count, span)]
    }

    fn cell_mut(&mut self, span: Span) -> &mut Cell {
        &mut self.cells[span_index(self.word_count, span)]
    }
}

/// Keeps the `limit` items with the highest bounds. Returns the highest bound that it drops.
fn keep_best<T>(items: &mut Vec<(f32, T)>, limit: usize) -> Option<f32> {
    (items.len() > limit).then(|| {
        let highest_dropped = items.select_nth_unstable_by(limit, |a, b| b.0.total_cmp(&a.0)).1.0;
        items.truncate(limit);
        highest_dropped
    })
}

/// Every way to cut `span` in two.
fn halves(span: Span) -> impl Iterator<Item = (Span, Span)> {
    (span.start + 1..span.end)
        .map(move |cut| (Span::new(span.start, cut), Span::new(cut, span.end)))
}

fn sum(a: ByRole, b: ByRole) -> ByRole {
    std::array::from_fn(|role| a[role] + b[role])
}

fn best_of(a: ByRole, b: ByRole) -> ByRole {
    std::array::from_fn(|role| larger(a[role], b[role]))
}
