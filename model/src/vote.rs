//! How the members of an ensemble settle on a sentence's trees: by their mean probability.

use espalier_common::tree::Tree;

use crate::head::Prediction;

/// How many of a member's best trees add their probability to the other members'. A later tree
/// stands on one member's alone, so that asking for more trees never reorders the first ones.
pub(crate) const VOTES: usize = 4;

struct Candidate {
    tree: Tree,
    /// Frames that point at two occurrences of one word print alike, and are one candidate.
    printed: String,
    votes: f64,
    highest: f64,
}

/// The `k` best trees, given each member's, best first.
pub(crate) fn count(ballots: Vec<Vec<Prediction>>, k: usize) -> Vec<Prediction> {
    let members = ballots.len() as f64;
    let mut candidates: Vec<Candidate> = Vec::new();
    let entries = ballots.into_iter().flat_map(|ballot| ballot.into_iter().enumerate());
    for (rank, Prediction { tree, log_probability }) in entries {
        let highest = f64::from(log_probability).exp();
        let votes = if rank < VOTES { highest } else { 0.0 };
        let printed = tree.to_string();
        match candidates.iter_mut().find(|known| known.printed == printed) {
            Some(known) => {
                known.votes += votes;
                known.highest = known.highest.max(highest);
            }
            None => candidates.push(Candidate { tree, printed, votes, highest }),
        }
    }
    let prediction = |Candidate { tree, votes, highest, .. }| Prediction {
        tree,
        log_probability: (votes.max(highest) / members).ln() as f32,
    };
    let mut ranked: Vec<_> = candidates.into_iter().map(prediction).collect();
    ranked.sort_by(|a, b| b.log_probability.total_cmp(&a.log_probability));
    ranked.truncate(k);
    ranked
}

#[cfg(test)]
mod tests {
    use espalier_common::tree::Span;

    use super::*;

    /// Each member's probabilities for the same trees go in, and the `k` best trees come out.
    fn counted(members: &[Vec<f32>], k: usize) -> Vec<(String, f32)> {
        let prediction = |(tree, chance): (usize, &f32)| Prediction {
            tree: format!("[IN:T{tree} word ]").parse().unwrap(),
            log_probability: chance.ln(),
        };
        let ballot = |chances: &Vec<f32>| {
            let mut ranked: Vec<_> = chances.iter().enumerate().map(prediction).collect();
            ranked.sort_by(|a, b| b.log_probability.total_cmp(&a.log_probability));
            ranked.into_iter().take(k.max(VOTES)).collect()
        };
        let ranked = count(members.iter().map(ballot).collect(), k).into_iter();
        ranked.map(|it| (it.tree.root.label, it.log_probability.exp())).collect()
    }

    #[test]
    fn every_members_second_choice_can_win() {
        let (label, chance) = &counted(&[vec![0.5, 0.4, 0.1], vec![0.1, 0.44, 0.46]], 1)[0];
        assert_eq!(label, "IN:T1");
        assert!((chance - 0.42).abs() < 1e-6, "{chance}");
    }

    #[test]
    fn frames_that_print_alike_share_their_votes() {
        let pointing_at = |word| {
            let mut tree: Tree = "[IN:ORDER [SL:NAME tea ] ]".parse().unwrap();
            tree.words.push("tea".to_owned());
            tree.root.for_each_leaf_mut(&mut |it| *it = Span::new(word, word + 1));
            vec![Prediction { tree, log_probability: 0.0 }]
        };
        let ranked = count(vec![pointing_at(0), pointing_at(1)], 2);
        assert_eq!(ranked.iter().map(|it| it.log_probability).collect::<Vec<_>>(), [0.0]);
    }

    #[test]
    fn asking_for_more_trees_only_appends() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let mut member = || (0..12).map(|_| random.f32().powi(3) / 12.0).collect();
            let members = [member(), member(), member()];
            let all = counted(&members, 12);
            (1..12).for_each(|k| assert_eq!(counted(&members, k), all[..k]));
        }
    }
}
