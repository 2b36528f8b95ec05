//! Limits what deserializing may cost. A Java graph may share parts and have cycles, while the
//! result is a tree, so each visit to a value counts against the limits of size and depth.

use std::cell::Cell;

use super::{MappingError, Result};
use crate::jvm::graph::Node;
use crate::jvm::{JavaError, JavaLimits, JavaRef};

/// A value to deserialize, whose own size has been counted against the limits.
#[derive(Clone, Copy)]
pub(super) struct Source<'de, 'l> {
    pub(super) value: JavaRef<'de>,
    limits: &'l JavaLimits,
    /// The bytes counted so far, for the whole result.
    spent: &'l Cell<usize>,
    depth: usize,
}

impl<'de, 'l> Source<'de, 'l> {
    pub(super) fn root(
        value: JavaRef<'de>,
        limits: &'l JavaLimits,
        spent: &'l Cell<usize>,
    ) -> Result<Self> {
        let parent = Self {
            value,
            limits,
            spent,
            depth: 0,
        };
        parent.child(value)
    }

    pub(super) fn child(self, value: JavaRef<'de>) -> Result<Self> {
        if self.depth == self.limits.depth {
            return Err(MappingError::new(JavaError::TooDeep(self.depth)));
        }
        // An array is counted when its contents are read.
        let node = value.node().filter(|_| value.array_items().is_none());
        self.spend(node.map_or(0, Node::weight))?;
        let depth = self.depth + 1;
        Ok(Self {
            value,
            depth,
            ..self
        })
    }

    pub(super) fn spend(self, cost: usize) -> Result<()> {
        self.spent.set(self.spent.get().saturating_add(cost));
        match self.spent.get() <= self.limits.size {
            true => Ok(()),
            false => Err(MappingError::new(JavaError::TooLarge(self.limits.size))),
        }
    }
}
