//! Which examples each step takes, and how ranks and micro-batches divide them.
//!
//! Everything here is a pure function, so ranks agree without communicating and a resume needs only
//! a step number.

use std::cmp::Reverse;

use xxhash_rust::xxh3::xxh3_64;

/// One seed from several numbers, such as the run's seed, a step and an example.
pub fn derive_seed<const N: usize>(parts: [u64; N]) -> u64 {
    xxh3_64(parts.map(u64::to_le_bytes).as_flattened())
}

/// An epoch's global batches, as indices into `lengths`. Each index appears once, a batch holds
/// sentences of similar length, and all batches but one are full.
pub fn build_batches(lengths: &[usize], batch_size: usize, seed: u64) -> Vec<Vec<usize>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut order: Vec<usize> = (0..lengths.len()).collect();
    random.shuffle(&mut order);
    order.sort_by_key(|&example| lengths[example]);
    let mut batches: Vec<_> = order.chunks(batch_size).map(<[usize]>::to_vec).collect();
    random.shuffle(&mut batches);
    batches
}

/// Divides a batch among `world_size` ranks, with costs as even as whole sentences allow. Each shard
/// holds indices into `costs`, sorted by descending cost. A shard is empty if `world_size` exceeds the
/// batch size.
pub fn shard_batch(costs: &[u64], world_size: usize) -> Vec<Vec<usize>> {
    let mut order: Vec<usize> = (0..costs.len()).collect();
    order.sort_by_key(|&example| Reverse(costs[example]));
    let mut shards = vec![(0, Vec::new()); world_size];
    for example in order {
        // Ties go to the last rank, because the first also writes the logs.
        let cheapest = shards.iter_mut().rev().min_by_key(|(total, _)| *total);
        let (total, shard) = cheapest.expect("a world has at least one rank");
        *total += costs[example];
        shard.push(example);
    }
    shards.into_iter().map(|(_, shard)| shard).collect()
}

/// Splits `shard` into consecutive micro-batches that cost at most `max_cost`. A sentence that costs
/// more is a micro-batch of its own. If `is_padded`, every sentence of a micro-batch costs as much as
/// the most expensive one.
pub fn split_micro_batches<'a>(
    shard: &'a [usize],
    costs: &[u64],
    max_cost: u64,
    is_padded: bool,
) -> Vec<&'a [usize]> {
    let mut micro_batches = Vec::new();
    let mut rest = shard;
    while !rest.is_empty() {
        let (mut total, mut highest) = (0, 0);
        let fitting = (1..).zip(rest).take_while(|&(count, &example)| {
            (total, highest) = (total + costs[example], highest.max(costs[example]));
            max_cost >= if is_padded { count * highest } else { total }
        });
        micro_batches.extend(rest.split_off(..fitting.count().max(1)));
    }
    micro_batches
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_numbers(random: &mut fastrand::Rng, most: usize) -> Vec<usize> {
        (0..random.usize(0..most)).map(|_| random.usize(1..40)).collect()
    }

    fn is_each_index_once(mut indices: Vec<usize>, count: usize) -> bool {
        indices.sort_unstable();
        indices.into_iter().eq(0..count)
    }

    #[test]
    fn an_epoch_takes_each_example_once_in_batches_of_similar_length() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (lengths, size) = (random_numbers(&mut random, 300), random.usize(1..70));
            let plan = build_batches(&lengths, size, random.u64(..));
            assert!(is_each_index_once(plan.concat(), lengths.len()));
            assert_eq!(plan.len(), lengths.len().div_ceil(size));
            let spread = |batch: &Vec<usize>| lengths[batch[batch.len() - 1]] - lengths[batch[0]];
            assert!(plan.iter().map(spread).sum::<usize>() < 40);
        }
    }

    #[test]
    fn the_seed_decides_the_order_and_the_company() {
        let lengths = [5; 100];
        assert_eq!(build_batches(&lengths, 10, 1), build_batches(&lengths, 10, 1));
        let other = build_batches(&lengths, 10, 2);
        assert!(build_batches(&lengths, 10, 1).iter().all(|batch| !other.contains(batch)));
    }

    #[test]
    fn shards_differ_by_at_most_one_sentence_and_micro_batches_keep_to_their_limit() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let lengths = random_numbers(&mut random, 80);
            let costs: Vec<u64> = lengths.iter().map(|words| (words * words) as u64).collect();
            let cost = |part: &[usize]| part.iter().map(|&example| costs[example]).sum::<u64>();
            let shards = shard_batch(&costs, random.usize(1..9));
            assert!(is_each_index_once(shards.concat(), costs.len()));
            let lightest = shards.iter().map(|shard| cost(shard)).min().unwrap();
            let limit = random.u64(1..5000);
            for shard in &shards {
                assert!(cost(shard) - lightest <= shard.last().map_or(0, |&last| costs[last]));
                let micro_batches = split_micro_batches(shard, &costs, limit, false);
                assert_eq!(micro_batches.concat(), *shard);
                assert!(micro_batches.iter().all(|part| part.len() == 1 || cost(part) <= limit));
            }
        }
    }

    #[test]
    fn padded_micro_batch_costs_its_size_times_its_highest_cost() {
        let (shard, costs) = ([0, 1, 2, 3], [6, 1, 1, 1]);
        assert_eq!(split_micro_batches(&shard, &costs, 12, false), [&shard[..]]);
        assert_eq!(split_micro_batches(&shard, &costs, 12, true), [[0, 1], [2, 3]]);
    }
}
