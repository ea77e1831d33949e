//! Which labels may stand under which: TOP's rule that intents and slots alternate.

use super::{Node, Tree};

/// What a label's prefix says of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    /// `IN:`
    Intent,
    /// `SL:`
    Slot,
    /// No prefix. Such labels nest freely among themselves.
    Free,
}

impl Role {
    pub fn of(label: &str) -> Self {
        match label.get(..3) {
            Some("IN:") => Self::Intent,
            Some("SL:") => Self::Slot,
            _ => Self::Free,
        }
    }

    pub fn may_be_root(self) -> bool {
        self != Self::Slot
    }

    pub fn may_hold(self, child: Self) -> bool {
        matches!(
            (self, child),
            (Self::Intent, Self::Slot) | (Self::Slot, Self::Intent) | (Self::Free, Self::Free)
        )
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NestingError {
    #[error("the root is the slot {0:?}; put an intent (IN:) around it")]
    SlotAtRoot(String),
    #[error(
        "{child:?} is directly inside {parent:?}; intents (IN:) and slots (SL:) must alternate"
    )]
    Edge { parent: String, child: String },
}

impl Node {
    pub fn role(&self) -> Role {
        Role::of(&self.label)
    }
}

impl Tree {
    /// With `IN:` and `SL:` labels, a valid tree has an intent at the root, and intents and slots alternate.
    pub fn validate(&self) -> Result<(), NestingError> {
        if !self.root.role().may_be_root() {
            return Err(NestingError::SlotAtRoot(self.root.label.clone()));
        }
        validate_edges(&self.root)
    }

    pub fn is_valid(&self) -> bool {
        self.validate().is_ok()
    }
}

fn validate_edges(parent: &Node) -> Result<(), NestingError> {
    parent.child_nodes().try_for_each(|child| {
        if parent.role().may_hold(child.role()) {
            validate_edges(child)
        } else {
            Err(NestingError::Edge { parent: parent.label.clone(), child: child.label.clone() })
        }
    })
}
