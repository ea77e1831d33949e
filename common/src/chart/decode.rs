//! The decoders. Each takes sentences of one word or more, and returns valid trees whatever the scores.

use std::collections::HashMap;
use std::iter::zip;

use rayon::ThreadPool;

use super::coarse::{Candidate, Coarse};
use super::fine::{Fine, Item};
use super::scores::bounded;
use super::{Bracket, Grammar, GroupMaxima, LabelId, NodeScores, Scored, span_index};
use crate::parallel::map_on_pool;
use crate::tree::Span;

/// Asks how likely each label is as the parent of `child` on `span`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct EdgeQuery {
    /// The sentence's place in the batch.
    pub sentence: usize,
    pub span: Span,
    pub child: LabelId,
}

/// Returns `[spans, chains]` for pairs of a sentence and a span.
type FetchRows<'a> = &'a dyn Fn(&[(usize, Span)]) -> Vec<f32>;
/// Returns log-probabilities, `[queries, labels]`.
type EdgeNetwork<'a> = &'a mut dyn FnMut(&[EdgeQuery]) -> Vec<f32>;

/// The node scores of a batch.
#[derive(Clone, Copy)]
pub enum BatchScores<'a> {
    Complete(&'a [NodeScores<'a>]),
    /// For scores that are expensive to copy. The decoder fetches the rows of the few spans that the
    /// maxima cannot rule out: at most twice, never for no spans, and never the same row again.
    OnDemand(&'a [GroupMaxima<'a>], FetchRows<'a>),
}

#[derive(Clone, Copy)]
pub struct Decoder<'a> {
    pub grammar: &'a Grammar,
    /// Decodes the sentences of a batch in parallel.
    pub thread_pool: Option<&'a ThreadPool>,
}

impl<'a> Decoder<'a> {
    /// The `k` best distinct trees of each sentence, best first, by node scores and, if given, edge
    /// log-probabilities. `edges` is called at most twice, never with no queries, and never with the
    /// same query again.
    ///
    /// The result is exact while the bounds leave a sentence at most `512 + 8 * (words + k)` candidate
    /// brackets. A model that is unsure of everything leaves more; then the most promising are searched.
    pub fn decode(
        self,
        scores: BatchScores<'a>,
        k: usize,
        edges: Option<EdgeNetwork>,
    ) -> Vec<Vec<Scored>> {
        if k == 1 && edges.is_none() {
            return self.decode_best(scores, Coarse::with_inside_pass);
        }
        let mut charts = self.build_charts(scores, Coarse::with_both_passes);
        if k == 0 {
            return vec![Vec::new(); charts.len()];
        }
        let mut searches = vec![Search::default(); charts.len()];
        let mut edges = Edges {
            decoder: self,
            network: edges,
            rows: HashMap::new(),
            log_probabilities: Vec::new(),
        };

        // The first round, over the best node-only tree and its nearest alternatives, finds `k` real trees.
        let get_alternative_limit = |best_count| (k > 1).then_some(best_count + 4 * k);
        self.fetch_rows(scores, &mut charts, |_, chart| {
            let best = chart.find_best_spans();
            let alternatives = get_alternative_limit(best.len())
                .map(|limit| chart.find_candidate_spans(f32::NEG_INFINITY, limit));
            [best, alternatives.unwrap_or_default()].concat()
        });
        map_on_pool(self.thread_pool, zip(&mut searches, &charts), |(search, chart)| {
            search.candidates = chart.best_candidates();
            if let Some(limit) = get_alternative_limit(search.candidates.len()) {
                search.admit(chart.candidates(f32::NEG_INFINITY, limit));
            }
        });
        edges.solve(&mut searches, &charts, k);

        // The last of those trees is a floor. Edges only lower a score, so a bracket whose best
        // node-only tree is under it is in none of the `k` best. The second round has all the others.
        self.fetch_rows(scores, &mut charts, |sentence, chart| {
            let (floor, limit) = searches[sentence].compute_bounds(chart, k);
            chart.find_candidate_spans(floor, limit)
        });
        map_on_pool(self.thread_pool, zip(&mut searches, &charts), |(search, chart)| {
            let (floor, limit) = search.compute_bounds(chart, k);
            search.admit(chart.candidates(floor, limit));
        });
        edges.solve(&mut searches, &charts, k);
        searches.into_iter().map(|search| search.trees).collect()
    }

    /// One approximate tree for each sentence, from the top down: a span takes its best chain, then the
    /// split whose halves have the best chains of their own (Stern et al. 2017).
    pub fn decode_greedy(self, scores: BatchScores<'a>) -> Vec<Vec<Scored>> {
        self.decode_best(scores, |chart| chart)
    }

    fn decode_best(
        self,
        scores: BatchScores<'a>,
        run_passes: fn(Coarse<'a>) -> Coarse<'a>,
    ) -> Vec<Vec<Scored>> {
        let mut charts = self.build_charts(scores, run_passes);
        self.fetch_rows(scores, &mut charts, |_, chart| chart.find_best_spans());
        map_on_pool(self.thread_pool, charts, |chart| vec![chart.best()])
    }

    fn build_charts(
        self,
        scores: BatchScores<'a>,
        run_passes: fn(Coarse<'a>) -> Coarse<'a>,
    ) -> Vec<Coarse<'a>> {
        let Self { grammar, thread_pool } = self;
        match scores {
            BatchScores::Complete(sentences) => map_on_pool(thread_pool, sentences, |&nodes| {
                run_passes(Coarse::from_scores(grammar, nodes))
            }),
            BatchScores::OnDemand(sentences, _) => map_on_pool(thread_pool, sentences, |&maxima| {
                run_passes(Coarse::from_maxima(grammar, maxima))
            }),
        }
    }

    /// Gives each chart the rows that it lacks of the spans from `find_spans`.
    fn fetch_rows(
        self,
        scores: BatchScores,
        charts: &mut [Coarse],
        find_spans: impl Fn(usize, &Coarse) -> Vec<Span> + Sync,
    ) {
        let BatchScores::OnDemand(_, fetch) = scores else { return };
        let missing =
            map_on_pool(self.thread_pool, charts.iter().enumerate(), |(sentence, chart)| {
                let mut spans = find_spans(sentence, chart);
                spans.retain(|&span| !chart.has_row(span));
                spans.sort_unstable();
                spans.dedup();
                spans.into_iter().map(|span| (sentence, span)).collect::<Vec<_>>()
            });
        let missing = missing.concat();
        if !missing.is_empty() {
            let rows = fetch(&missing);
            for ((sentence, span), row) in zip(missing, rows.chunks(self.grammar.chains().len())) {
                charts[sentence].insert_row(span, row);
            }
        }
    }
}

/// The tree that the margin loss pushes down.
#[derive(Debug, Clone, PartialEq)]
pub struct Rival {
    pub brackets: Vec<Bracket>,
    /// On how many spans it differs from the gold tree.
    pub cost: f32,
}

/// The tree with the highest sum of node scores and cost.
pub fn decode_against(grammar: &Grammar, nodes: NodeScores, gold: &[Bracket]) -> Rival {
    let chains = grammar.chains().len();
    let mut augmented: Vec<f32> = nodes.scores.iter().map(|score| score + 1.0).collect();
    // On a gold span the empty class costs 1 too. Its score must stay 0, so the whole row drops by 1.
    for bracket in gold {
        let row = span_index(nodes.words, bracket.span) * chains;
        augmented[row..row + chains].copy_from_slice(&nodes.scores[row..row + chains]);
        augmented[row + bracket.chain.index()] -= 1.0;
    }
    let brackets = Coarse::from_scores(grammar, NodeScores { scores: &augmented, ..nodes })
        .with_inside_pass()
        .best()
        .brackets;
    let wrong = brackets
        .iter()
        .filter(|it| !gold.iter().any(|gold| (gold.span, gold.chain) == (it.span, it.chain)));
    let missed = gold.iter().filter(|gold| brackets.iter().all(|it| it.span != gold.span));
    Rival { cost: (wrong.count() + missed.count()) as f32, brackets }
}

/// The state of one sentence's search.
#[derive(Clone, Default)]
struct Search {
    candidates: Vec<Candidate>,
    /// The best trees of the candidates; empty until they are known.
    trees: Vec<Scored>,
}

impl Search {
    /// The floor and the candidate limit of the second round.
    fn compute_bounds(&self, chart: &Coarse, k: usize) -> (f32, usize) {
        let floor = self.trees.get(k - 1).map_or(f32::NEG_INFINITY, |tree| tree.score);
        // The two charts add the same numbers in different orders.
        let slack = 1e-4 * (10.0 + floor.abs() + chart.best_score().abs());
        (floor - slack, 512 + 8 * (chart.whole().len() + k))
    }

    fn admit(&mut self, candidates: Vec<Candidate>) {
        let before = self.candidates.len();
        self.candidates.extend(candidates);
        self.candidates.sort_unstable_by_key(|candidate| (candidate.span, candidate.chain));
        self.candidates.dedup_by_key(|candidate| (candidate.span, candidate.chain));
        if self.candidates.len() > before {
            self.trees.clear();
        }
    }
}

/// The edge network, if there is one, and its answers so far.
struct Edges<'a, 'n> {
    decoder: Decoder<'a>,
    network: Option<EdgeNetwork<'n>>,
    rows: HashMap<EdgeQuery, usize>,
    log_probabilities: Vec<f32>,
}

impl Edges<'_, '_> {
    /// Finds the trees of the searches that lack them, with one call to the network.
    fn solve(&mut self, searches: &mut [Search], charts: &[Coarse], k: usize) {
        let Decoder { grammar, thread_pool } = self.decoder;
        let labels = grammar.labels().len();
        let mut queries = Vec::new();
        let mut open = Vec::new();
        for (sentence, search) in
            searches.iter_mut().enumerate().filter(|(_, search)| search.trees.is_empty())
        {
            let row = |&Candidate { span, chain, .. }: &Candidate| {
                if self.network.is_none() || span == charts[sentence].whole() {
                    return 0..0;
                }
                let (query, next) =
                    (EdgeQuery { sentence, span, child: grammar.top(chain) }, self.rows.len());
                let row = *self.rows.entry(query).or_insert_with(|| {
                    queries.push(query);
                    next
                });
                row * labels..(row + 1) * labels
            };
            let rows: Vec<_> = search.candidates.iter().map(row).collect();
            open.push((search, charts[sentence].whole().len(), rows));
        }
        if let Some(network) = self.network.as_mut().filter(|_| !queries.is_empty()) {
            let answers = network(&queries);
            assert_eq!(answers.len(), queries.len() * labels, "edges are [queries, labels]");
            self.log_probabilities
                .extend(answers.into_iter().map(|answer| bounded(answer).min(0.0)));
        }
        let log_probabilities = &self.log_probabilities;
        map_on_pool(thread_pool, open, |(search, word_count, rows)| {
            let items = zip(&search.candidates, rows)
                .map(|(&candidate, row)| Item { candidate, edges: &log_probabilities[row] });
            search.trees = Fine::new(grammar, word_count, items.collect()).best(k);
        });
    }
}
