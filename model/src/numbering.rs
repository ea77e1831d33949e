//! The classes of an output layer.

use std::collections::HashMap;
use std::hash::Hash;

use serde::{Deserialize, Serialize};

/// Distinct items, numbered in the order met.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<T>", into = "Vec<T>")]
pub(crate) struct Numbering<T: Clone + Eq + Hash> {
    items: Vec<T>,
    numbers: HashMap<T, usize>,
}

impl<T: Clone + Eq + Hash> Numbering<T> {
    pub fn add(&mut self, item: &T) -> usize {
        self.number(item).unwrap_or_else(|| {
            self.numbers.insert(item.clone(), self.items.len());
            self.items.push(item.clone());
            self.items.len() - 1
        })
    }

    pub fn number(&self, item: &T) -> Option<usize> {
        self.numbers.get(item).copied()
    }

    pub fn items(&self) -> &[T] {
        &self.items
    }
}

impl<T: Clone + Eq + Hash> From<Vec<T>> for Numbering<T> {
    fn from(items: Vec<T>) -> Self {
        Self { numbers: items.iter().cloned().zip(0..).collect(), items }
    }
}

impl<T: Clone + Eq + Hash> From<Numbering<T>> for Vec<T> {
    fn from(numbering: Numbering<T>) -> Self {
        numbering.items
    }
}
