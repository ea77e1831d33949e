//! Choosing one of several options in decoding.

/// The best of the `allowed` options in one row of scores, and its log-probability among them all.
pub(crate) fn choose(scores: &[f32], allowed: impl Fn(usize) -> bool) -> Option<(usize, f32)> {
    let options = (0..scores.len()).filter(|&option| allowed(option));
    let best = options.max_by(|&a, &b| scores[a].total_cmp(&scores[b]))?;
    let largest = scores.iter().copied().fold(scores[best], f32::max);
    let total: f32 = scores.iter().map(|score| (score - largest).exp()).sum();
    Some((best, scores[best] - largest - total.ln()))
}
