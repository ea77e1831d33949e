//! The decoders against brute force and a plain full chart, on seeded random grammars and scores.

mod reference;

use std::cell::RefCell;
use std::collections::HashSet;

use espalier_common::chart::{
    BatchScores, Bracket, Decoder, EdgeQuery, Grammar, GroupMaxima, NodeScores, Scored,
    decode_against, span_count, span_index, spans,
};
use espalier_common::tree::{Child, Node, Span, Tree};
use fastrand::Rng;
use reference::{FREE_LABELS, Language, Problem, TOP_LABELS, random_tree};

fn decode_nodes(grammar: &Grammar, sentences: &[NodeScores], k: usize) -> Vec<Vec<Scored>> {
    Decoder { grammar, thread_pool: None }.decode(BatchScores::Complete(sentences), k, None)
}

fn decode_greedy(grammar: &Grammar, nodes: NodeScores) -> Scored {
    Decoder { grammar, thread_pool: None }
        .decode_greedy(BatchScores::Complete(&[nodes]))
        .remove(0)
        .remove(0)
}

/// Runs `decode` on a thread pool, with group maxima in place of the scores. Also returns how many
/// rows it fetched, and asserts that it fetched none twice.
fn decode_on_demand(
    problems: &[Problem],
    decode: impl FnOnce(Decoder, BatchScores) -> Vec<Vec<Scored>>,
) -> (Vec<Vec<Scored>>, usize) {
    let grammar = &problems[0].language.grammar;
    let chain_count = grammar.chains().len();
    let compute_maxima = |problem: &Problem| -> Vec<f32> {
        let rows = problem.nodes.chunks(chain_count);
        rows.flat_map(|row| {
            grammar.chain_groups().map(|chains| {
                chains.iter().map(|chain| row[chain.index()]).fold(f32::MIN, f32::max)
            })
        })
        .collect()
    };
    let maxima: Vec<_> = problems.iter().map(compute_maxima).collect();
    let sentences: Vec<_> = problems
        .iter()
        .zip(&maxima)
        .map(|(problem, maxima)| GroupMaxima { word_count: problem.words, maxima })
        .collect();
    let fetched = RefCell::new(HashSet::new());
    let fetch_rows = |selected: &[(usize, Span)]| {
        assert!(
            !selected.is_empty() && selected.iter().all(|&key| fetched.borrow_mut().insert(key))
        );
        let get_row = |&(sentence, span): &(usize, Span)| {
            &problems[sentence].nodes[span_index(problems[sentence].words, span) * chain_count..]
                [..chain_count]
        };
        selected.iter().flat_map(get_row).copied().collect()
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let trees = decode(
        Decoder { grammar, thread_pool: Some(&pool) },
        BatchScores::OnDemand(&sentences, &fetch_rows),
    );
    (trees, fetched.take().len())
}

fn get_edge_rows(problems: &[Problem], queries: &[EdgeQuery]) -> Vec<f32> {
    queries
        .iter()
        .flat_map(|query| problems[query.sentence].edge_row(query.span, query.child))
        .copied()
        .collect()
}

/// Decodes one batch, holding the decoder to what it promises the edge network. Counts its queries.
fn decode_with_edges(problems: &[Problem], k: usize) -> (Vec<Vec<Scored>>, usize) {
    let sentences: Vec<_> = problems.iter().map(Problem::node_scores).collect();
    let (mut calls, mut asked) = (0, HashSet::new());
    let mut score_edges = |queries: &[EdgeQuery]| {
        calls += 1;
        assert!(calls <= 2 && !queries.is_empty());
        assert!(queries.iter().all(|&query| asked.insert(query)), "a query came twice");
        get_edge_rows(problems, queries)
    };
    let decoder = Decoder { grammar: &problems[0].language.grammar, thread_pool: None };
    let trees = decoder.decode(BatchScores::Complete(&sentences), k, Some(&mut score_edges));
    (trees, asked.len())
}

fn assert_valid(problem: &Problem, brackets: &[Bracket]) {
    let grammar = &problem.language.grammar;
    let tree = grammar.tree(&vec!["word".to_owned(); problem.words], brackets);
    assert!(problem.language.is_valid(&tree.root, None), "{tree:?}");
    assert_eq!(brackets[0].span, Span::new(0, problem.words));
    assert_eq!(grammar.brackets(&tree), brackets);
}

/// Scores are multiples of 1/1024, so their sums are exact.
fn assert_k_best(problem: &Problem, found: &[Scored], k: usize) {
    let mut scores: Vec<f32> =
        problem.language.trees(problem.words).iter().map(|tree| problem.score(tree)).collect();
    scores.sort_by(|a, b| b.total_cmp(a));
    scores.truncate(k);
    assert_eq!(found.iter().map(|tree| tree.score).collect::<Vec<_>>(), scores);
    assert_eq!(found.iter().map(|tree| &tree.brackets).collect::<HashSet<_>>().len(), found.len());
    for tree in found {
        assert_valid(problem, &tree.brackets);
        assert_eq!(problem.score(&tree.brackets), tree.score);
    }
}

#[test]
fn k_best_equals_brute_force_with_and_without_edges() {
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let language = Language::random(rng, 2);
        let mut problems: Vec<_> =
            (1..=4).map(|words| Problem::random(rng, &language, words)).collect();
        let k = [1, 2, 5, 40][seed as usize % 4];
        for (problem, found) in problems.iter().zip(decode_with_edges(&problems, k).0) {
            assert_k_best(problem, &found, k);
        }
        for problem in &mut problems {
            problem.edges.fill(0.0);
            assert_k_best(
                problem,
                &decode_nodes(&language.grammar, &[problem.node_scores()], k)[0],
                k,
            );
        }
    }
}

#[test]
fn coarse_to_fine_equals_the_full_chart() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let language = Language::random(rng, 20);
        let mut problems = [5, 7, 9].map(|words| Problem::random(rng, &language, words));
        // Sums of these are rounded, which the pruning has to allow for.
        problems.iter_mut().flat_map(|problem| &mut problem.nodes).for_each(|score| *score *= 1.1);
        for (problem, found) in problems.iter().zip(decode_with_edges(&problems, 1).0) {
            assert_valid(problem, &found[0].brackets);
            assert!(
                (problem.score(&found[0].brackets) - problem.full_chart()).abs() < 1e-4,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn rows_fetched_on_demand_give_the_trees_of_complete_scores() {
    for seed in 0..30 {
        let rng = &mut Rng::with_seed(seed);
        let (language, k) = (Language::random(rng, 8), [1, 3, 20][seed as usize % 3]);
        let problems: Vec<_> =
            (0..20).map(|index| Problem::random(rng, &language, 1 + index % 9)).collect();
        let sentences: Vec<_> = problems.iter().map(Problem::node_scores).collect();
        let mut score_edges = |queries: &[EdgeQuery]| get_edge_rows(&problems, queries);
        let with_edges = decode_on_demand(&problems, |decoder, scores| {
            decoder.decode(scores, k, Some(&mut score_edges))
        });
        assert_eq!(with_edges.0, decode_with_edges(&problems, k).0);
        let without_edges =
            decode_on_demand(&problems, |decoder, scores| decoder.decode(scores, k, None));
        assert_eq!(without_edges.0, decode_nodes(&language.grammar, &sentences, k));
        let expected: Vec<_> =
            sentences.iter().map(|&nodes| vec![decode_greedy(&language.grammar, nodes)]).collect();
        assert_eq!(
            decode_on_demand(&problems, |decoder, scores| decoder.decode_greedy(scores)).0,
            expected
        );
    }
}

#[test]
fn the_rival_has_the_best_sum_of_score_and_cost() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let language = Language::random(rng, 2);
        let mut problem = Problem::random(rng, &language, 1 + seed as usize % 4);
        problem.edges.fill(0.0);
        let trees = language.trees(problem.words);
        let gold = rng.choice(&trees).unwrap();
        let chain =
            |tree: &[Bracket], span| tree.iter().find(|it| it.span == span).map(|it| it.chain);
        let cost = |tree: &[Bracket]| {
            spans(problem.words).filter(|&it| chain(tree, it) != chain(gold, it)).count() as f32
        };
        let best =
            trees.iter().map(|tree| problem.score(tree) + cost(tree)).fold(f32::MIN, f32::max);

        let rival = decode_against(&language.grammar, problem.node_scores(), gold);
        assert_valid(&problem, &rival.brackets);
        assert_eq!(rival.cost, cost(&rival.brackets));
        assert_eq!(problem.score(&rival.brackets) + rival.cost, best);
    }
}

#[test]
fn a_sure_model_asks_only_for_the_rows_and_edges_of_its_tree() {
    let rng = &mut Rng::with_seed(0);
    let language = Language::random(rng, 20);
    let mut problem = Problem::random(rng, &language, 12);
    problem.nodes.iter_mut().for_each(|score| *score += 2.0);
    let gold = decode_greedy(&language.grammar, problem.node_scores()).brackets;
    assert!(gold.len() > 3);
    problem.nodes.fill(-10.0);
    problem.edges.fill(-0.1);
    for bracket in &gold {
        problem.nodes[span_index(12, bracket.span) * language.grammar.chains().len()
            + bracket.chain.index()] = 10.0;
    }
    let problems = [problem];
    let (found, queries) = decode_with_edges(&problems, 1);
    assert_eq!((&found[0][0].brackets, queries), (&gold, gold.len() - 1));
    let mut score_edges = |queries: &[EdgeQuery]| get_edge_rows(&problems, queries);
    let on_demand = decode_on_demand(&problems, |decoder, scores| {
        decoder.decode(scores, 1, Some(&mut score_edges))
    });
    assert_eq!(on_demand, (found, gold.len()));
}

#[test]
fn greedy_decoding_follows_the_best_split_even_into_a_worse_tree() {
    let mut grammar = Grammar::default();
    grammar.extend([&tree(1, node("A", vec![words(0, 1)]))]);
    let mut scores = vec![-9.0; span_count(5)];
    for (start, end, score) in [(0, 5, 1.0), (0, 2, 3.0), (1, 3, 2.0), (1, 4, 2.0)] {
        scores[span_index(5, Span::new(start, end))] = score;
    }
    let nodes = NodeScores { words: 5, scores: &scores };
    assert_eq!(
        (decode_greedy(&grammar, nodes).score, decode_nodes(&grammar, &[nodes], 1)[0][0].score),
        (4.0, 5.0)
    );
}

#[test]
fn any_scores_give_valid_trees() {
    let odd = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, 0.0];
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let language = Language::random(rng, 1 + seed as usize % 7);
        let mut problem = Problem::random(rng, &language, 1 + seed as usize % 9);
        let (share, kinds) =
            ([0.0, 0.05, 0.5, 1.0][rng.usize(..4)], &odd[rng.usize(..3)..][..rng.usize(1..=4)]);
        for score in problem.nodes.iter_mut().chain(&mut problem.edges) {
            *score = if rng.f32() < share { kinds[rng.usize(..kinds.len())] } else { *score };
        }
        let (grammar, nodes) = (&language.grammar, problem.node_scores());
        let mut trees = vec![decode_greedy(grammar, nodes)];
        for k in [1, 3] {
            for found in [
                decode_nodes(grammar, &[nodes], k),
                decode_with_edges(std::slice::from_ref(&problem), k).0,
            ] {
                assert!(!found[0].is_empty());
                trees.extend(found.concat());
            }
        }
        for tree in &trees {
            assert_valid(&problem, &tree.brackets);
            assert!(tree.score.is_finite());
        }
        assert_valid(&problem, &decode_against(grammar, nodes, &trees[0].brackets).brackets);
    }
}

#[test]
fn an_unsure_model_does_bounded_work_on_a_long_sentence() {
    let rng = &mut Rng::with_seed(1);
    let language = Language::random(rng, 20);
    let mut problem = Problem::random(rng, &language, 250);
    problem.nodes.fill_with(|| rng.f32());
    let (found, queries) = decode_with_edges(std::slice::from_ref(&problem), 3);
    assert_eq!(found[0].len(), 3);
    found[0].iter().for_each(|tree| assert_valid(&problem, &tree.brackets));
    assert!(queries < 4000, "{queries}");
}

#[test]
fn spans_are_numbered_in_order() {
    for words in 0..9 {
        assert!(spans(words).is_sorted());
        assert!(spans(words).map(|span| span_index(words, span)).eq(0..span_count(words)));
    }
}

#[test]
fn trees_survive_brackets_saving_and_a_growing_grammar() {
    let rng = &mut Rng::with_seed(2);
    let old: Vec<_> = (1..40).map(|words| random_tree(rng, &TOP_LABELS, words)).collect();
    let new: Vec<_> = (1..40).map(|words| random_tree(rng, &FREE_LABELS, words)).collect();
    let mut first = Grammar::default();
    first.extend(&old);
    let mut second: Grammar =
        serde_json::from_str(&serde_json::to_string(&first).unwrap()).unwrap();
    assert_eq!(first, second);
    second.extend(&new);
    assert!(old.iter().all(|tree| first.brackets(tree) == second.brackets(tree)));
    assert!(new.iter().all(|tree| first.brackets(tree).is_empty()));
    for tree in old.iter().chain(&new) {
        assert_eq!(&second.tree(&tree.words, &second.brackets(tree)), tree);
    }
}

#[test]
fn empty_nodes_are_dropped() {
    let slot = |label, children| Child::Node(node(label, children));
    let with =
        tree(1, node("IN:A", vec![slot("SL:EMPTY", vec![]), slot("SL:X", vec![words(0, 1)])]));
    let without = tree(1, node("IN:A", vec![slot("SL:X", vec![words(0, 1)])]));
    let mut grammar = Grammar::default();
    grammar.extend([&with]);
    assert_eq!(grammar.labels(), ["IN:A", "SL:X"]);
    assert_eq!(grammar.tree(&with.words, &grammar.brackets(&with)), without);
}

#[test]
fn a_damaged_grammar_is_refused() {
    for (chains, roots) in [("[[1]]", "[0]"), ("[[]]", "[0]"), ("[[0]]", "[]")] {
        let text = format!(r#"{{"labels": ["A"], "chains": {chains}, "roots": {roots}}}"#);
        assert!(serde_json::from_str::<Grammar>(&text).is_err(), "{text}");
    }
}

fn tree(words: usize, root: Node) -> Tree {
    Tree { words: vec!["word".to_owned(); words], root }
}

fn node(label: &str, children: Vec<Child>) -> Node {
    Node { label: label.to_owned(), children }
}

fn words(start: usize, end: usize) -> Child {
    Child::Words(Span::new(start, end))
}
