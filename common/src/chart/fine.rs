//! The k best trees that a few candidate brackets can form, with edge scores.
//!
//! A tree is read left to right as a list of moves: inside a bracket, either pass a word or open a
//! child. Each tree has one such list, so different lists are different trees. The chart holds the
//! best way to finish each bracket from each word, which prices every move exactly; the next best
//! tree then follows an earlier one up to some move, departs from it, and does its best from there.

use std::ops::Range;

use super::coarse::Candidate;
use super::scores::larger;
use super::{Bracket, Grammar, Scored};

/// A candidate, and the log-probability of its edge by parent label. Without edge scores that is empty.
pub(super) struct Item<'a> {
    pub candidate: Candidate,
    pub edges: &'a [f32],
}

/// The item to open, or none to pass a word.
type Move = Option<usize>;

/// A place in a tree being read: at a word, inside an item or, before the root, inside none.
#[derive(Clone, Copy)]
struct Place {
    inside: Option<usize>,
    word: usize,
}

/// A tree not yet listed: the first `shared` moves of listed tree number `from`, then `turn`.
struct Departure {
    /// How far it scores below the best tree.
    regret: f32,
    from: usize,
    shared: usize,
    turn: Move,
}

pub(super) struct Fine<'a> {
    grammar: &'a Grammar,
    /// By falling start, then rising end, so that a child comes before its parents.
    items: Vec<Item<'a>>,
    /// By word: the items that start there.
    starting: Vec<Range<usize>>,
    /// `[items, words + 1]`: the best score of an item's children from a word on.
    finish: Vec<f32>,
}

impl<'a> Fine<'a> {
    /// `items` are distinct, and one at least covers the sentence.
    pub fn new(grammar: &'a Grammar, words: usize, mut items: Vec<Item<'a>>) -> Self {
        items.sort_by_key(|item| (words - item.candidate.span.start, item.candidate.span.end));
        let after = |word| items.partition_point(|item| item.candidate.span.start >= word);
        let starting = (0..words).map(|word| after(word + 1)..after(word)).collect();
        let mut chart =
            Self { grammar, finish: vec![0.0; items.len() * (words + 1)], items, starting };
        for item in 0..chart.items.len() {
            for word in chart.items[item].candidate.span.range().rev() {
                let mut best = f32::NEG_INFINITY;
                chart.moves(Place { inside: Some(item), word }, |_, score| {
                    best = larger(best, score)
                });
                chart.finish[item * (words + 1) + word] = best;
            }
        }
        chart
    }

    /// Best first. There are fewer than `k` only if the items form no more.
    pub fn best(&self, k: usize) -> Vec<Scored> {
        let (mut trees, mut listed) = (Vec::new(), Vec::<Vec<Move>>::new());
        let mut waiting = Vec::new();
        let (mut regret, mut moves) = (0.0, Vec::new());
        while trees.len() < k {
            let wanted = k - trees.len() - 1;
            trees.push(self.read(&mut moves, |shared, turn, loss| {
                if wanted > 0 {
                    waiting.push(Departure {
                        regret: regret + loss,
                        from: listed.len(),
                        shared,
                        turn,
                    });
                }
            }));
            listed.push(moves);
            waiting.sort_by(|a, b| b.regret.total_cmp(&a.regret));
            waiting.drain(..waiting.len().saturating_sub(wanted));
            let Some(next) = waiting.pop() else { break };
            (regret, moves) =
                (next.regret, [&listed[next.from][..next.shared], &[next.turn]].concat());
        }
        // A tree's own sum rounds differently from its regret.
        trees.sort_by(|a, b| b.score.total_cmp(&a.score));
        trees
    }

    /// Completes `moves` with the best ones and returns their tree. Each move that it forgoes goes to
    /// `forgone`, with its step and what taking it would lose.
    fn read(&self, moves: &mut Vec<Move>, mut forgone: impl FnMut(usize, Move, f32)) -> Scored {
        let mut tree = Scored { brackets: Vec::new(), score: 0.0 };
        let mut places = vec![Place { inside: None, word: 0 }];
        let mut step = 0;
        while let Some(place) = places.pop() {
            if step == moves.len() {
                let mut best = (None, f32::NEG_INFINITY);
                self.moves(place, |option, score| {
                    best = if score > best.1 { (option, score) } else { best }
                });
                self.moves(place, |option, score| {
                    if option != best.0 {
                        forgone(step, option, best.1 - score);
                    }
                });
                moves.push(best.0);
            }
            let parent = place.inside.map(|parent| &self.items[parent].candidate);
            let word =
                moves[step].map_or(place.word + 1, |child| self.items[child].candidate.span.end);
            if parent.is_some_and(|parent| word < parent.span.end) {
                places.push(Place { word, ..place });
            }
            if let Some(child) = moves[step] {
                let Item { candidate: Candidate { span, chain, score, .. }, edges } =
                    self.items[child];
                let parent = parent.map(|parent| self.grammar.bottom(parent.chain));
                tree.score +=
                    score + parent.and_then(|label| edges.get(label.index())).unwrap_or(&0.0);
                tree.brackets.push(Bracket { span, chain, parent });
                places.push(Place { inside: Some(child), word: span.start });
            }
            step += 1;
        }
        tree
    }

    /// Offers each valid move with the best score that it leaves for the rest of the open bracket.
    fn moves(&self, Place { inside, word }: Place, mut offer: impl FnMut(Move, f32)) {
        let words = self.starting.len();
        let finish = |item: usize, word: usize| self.finish[item * (words + 1) + word];
        let starting = self.starting[word].clone().map(|index| (index, &self.items[index]));
        let Some(parent) = inside else {
            let roots = starting.filter(|(_, root)| root.candidate.span.end == words);
            return roots.for_each(|(index, root)| {
                offer(Some(index), root.candidate.score + finish(index, 0))
            });
        };
        offer(None, finish(parent, word + 1));
        let Candidate { span, chain, shape, .. } = self.items[parent].candidate;
        let label = self.grammar.bottom(chain).index();
        let last_end = if word == span.start { span.end - 1 } else { span.end };
        for (index, Item { candidate, edges }) in
            starting.take_while(|(_, it)| it.candidate.span.end <= last_end)
        {
            if candidate.shape.plays == shape.holds {
                let own = candidate.score + edges.get(label).unwrap_or(&0.0);
                offer(Some(index), own + finish(index, word) + finish(parent, candidate.span.end));
            }
        }
    }
}
