//! Work on the sentences of a batch that may be spread over threads.

use rayon::ThreadPool;
use rayon::prelude::*;

/// Fewer items than this are not worth a task.
const MIN_CHUNK_SIZE: usize = 8;

/// Applies `transform` to each of `items`, on `pool` if there is one. The results keep their order.
pub fn map_on_pool<T: Send, R: Send>(
    pool: Option<&ThreadPool>,
    items: impl IntoIterator<Item = T>,
    transform: impl Fn(T) -> R + Send + Sync,
) -> Vec<R> {
    let items: Vec<T> = items.into_iter().collect();
    match pool.filter(|_| items.len() >= 2 * MIN_CHUNK_SIZE) {
        Some(pool) => pool.install(|| {
            items.into_par_iter().with_min_len(MIN_CHUNK_SIZE).map(transform).collect()
        }),
        None => items.into_iter().map(transform).collect(),
    }
}
